"""A folder of documents behind a search index. Neither searching nor reading opens a path that a model has named."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from fleet.core.errors import FleetError
from fleet.research.documents.document import Document
from fleet.research.search.analysis import terms
from fleet.research.search.folder import Folder, Loaded
from fleet.research.search.index import Index, Kind
from fleet.research.search.records import Contents, File, Hit, passage, unpacked

if TYPE_CHECKING:
    from fleet.research.search.semantic import Meanings

__all__ = ["Contents", "Corpus", "File", "Hit", "require_semantic_extra", "terms"]

_CANDIDATES = 100
_WORD_WEIGHT = 0.15  # what having every word of the query adds to the similarity of their meanings

Progress = Callable[[int, int], None]


def _quietly(done: int, total: int) -> None:
    pass


class Corpus:
    def __init__(self, folder: Path, exclude: Sequence[str] = (), semantic: bool = False) -> None:
        """``exclude`` has the paths in ``folder``, or glob patterns, of files and folders that are no sources."""
        self._folder = Folder(folder, exclude)
        self.folder, self.semantic = self._folder.path, semantic
        self.contents = Contents({}, 0)
        self.index = Index(str(self.folder))
        self.document = lru_cache(maxsize=16)(self._document)
        self._left_out: set[str] = set()  # Excluded files stay in the index, for the next job that wants them.
        self._meanings: Meanings | None = None

    def update(self, progress: Progress = _quietly) -> Contents:
        """Bring the index up to date with the folder, reading only the files that changed."""
        return self.take(self._folder.scan(), self._folder.load, progress)

    def take(
        self,
        wanted: Mapping[str, File],
        load: Callable[[Mapping[str, File]], Iterable[Loaded]],
        progress: Progress = _quietly,
        vectors: Callable[[Collection[str]], Iterable[tuple[str, bytes]]] = lambda names: (),
    ) -> Contents:
        """Make ``wanted`` the corpus. ``load`` and ``vectors`` are asked for what the index lacks."""
        self._meanings = _meanings(self.index) if self.semantic else None
        with self.index.changing():
            held = self.index.files()
            known = {name: held[name] for name, file in wanted.items() if name in held and _same(held[name], file)}
            missing = {name: file for name, file in wanted.items() if file.stamp and name not in known}
            self._left_out = held.keys() - known.keys() - missing.keys()
            # Seeing nothing at all is a missing mount more often than an emptied folder: keep the index.
            if known or missing:
                for name in [name for name in self._left_out if not self._folder.excludes(name)]:
                    self.index.remove(name)
                    self._left_out.remove(name)
            for done, (file, document) in enumerate(load(missing)):
                progress(done, len(missing))
                self.index.add(file, document)
                known[file.name] = file
            self.index.commit()
            self.document.cache_clear()
            self.contents = Contents({name: known.get(name, file) for name, file in wanted.items()}, len(missing))
            if self._meanings:
                self._meanings.update(self.contents.digests, progress, vectors)
        return self.contents

    def search(self, text: str, limit: int = 5, *, within: Collection[str] | None = None, page: int = 1) -> list[Hit]:
        """The best passages for ``text``, which is plain words and never query syntax, of all files or some."""
        first, last = limit * (page - 1), limit * page
        if self._meanings is None:
            return self.index.search(text, last, within, self._left_out)[first:]
        if not text.strip():
            return []
        most = max(last, _CANDIDATES)
        by_words = {(hit.source, hit.start): hit.score for hit in self.index.search(text, most, within, self._left_out)}
        bonuses = {key: _WORD_WEIGHT * min(score, 1.5) for key, score in by_words.items()}
        ranked = self._meanings.search(text, last, within, bonuses)[first:]
        stored = ((self.index.get(Kind.PASSAGE, name, number), score) for name, number, score in ranked)
        return [replace(Hit(**orjson.loads(record)), score=score) for record, score in stored if record]

    def read(self, source: str, part: int = 1) -> Hit | None:
        """One part of a document, counted from 1."""
        document = self.document(source)
        if document is None or not 1 <= part <= len(document.parts):
            return None
        return passage(source, document, document.parts[part - 1])

    def _document(self, source: str) -> Document | None:
        record = self.index.get(Kind.TEXT, source) if source in self.contents.digests else None
        return unpacked(record) if record else None


def _same(held: File, wanted: File) -> bool:
    return bool(wanted.stamp) and held.stamp == wanted.stamp and wanted.digest in ("", held.digest)


def require_semantic_extra() -> None:
    for module in ("numpy", "onnx", "onnxruntime", "tokenizers", "safetensors", "huggingface_hub"):
        if not find_spec(module):
            raise FleetError(f"--semantic needs {module}. Install Fleet's semantic extra, on workers too.")


def _meanings(index: Index) -> "Meanings":
    require_semantic_extra()
    from fleet.research.search.semantic import Meanings

    return Meanings(index)

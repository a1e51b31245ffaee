"""Search by meaning: the vectors of a corpus's passages, all compared with the query's."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from fleet.core.records import digest
from fleet.research.documents.document import split
from fleet.research.search.analysis import ENGLISH, language_of
from fleet.research.search.embedding import embedders
from fleet.research.search.index import Index, Kind
from fleet.research.search.records import passage_spans, unpacked

# The multilingual model is trained on a few sentences, so a passage has several vectors and scores as the best of them.
# The English ones do better on a whole passage.
_PIECE_CHARS = 400
_ONLY_ENGLISH = re.compile(r"(?i)\b(the|and|how|what|which|why|with|that|this|does|you)\b")


class Meanings:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._model, self._english = embedders()
        self._tag = digest(_PIECE_CHARS, *(model.identity for model in (self._model, *self._english))).encode()
        # A record for each piece. Only a passage's first has English vectors, and only if the passage is English.
        self._none = np.zeros((len(self._english), max((model.width for model in self._english), default=0)))
        vectors = [("vector", "<f2", (self._model.width,)), ("english", "<f2", self._none.shape)]
        self._layout = np.dtype([("passage", "<u4"), ("start", "<u4"), *vectors])

    def update(
        self,
        names: Collection[str],
        progress: Callable[[int, int], None],
        made_elsewhere: Callable[[Collection[str]], Iterable[tuple[str, bytes]]],
    ) -> None:
        """Get the vectors that the index lacks for these models, and load all. The index must be open to changes."""
        stored = {name: data for name, data in self._index.each(Kind.VECTORS) if data.startswith(self._tag)}
        for name, data in made_elsewhere([name for name in names if name not in stored]):
            if data.startswith(self._tag):
                stored[name] = data
                self._index.put(Kind.VECTORS, name, data)
        missing = [name for name in names if name not in stored]
        for done, name in enumerate(missing):
            progress(done, len(missing))
            stored[name] = self._embedded(name)
            self._index.put(Kind.VECTORS, name, stored[name])
        self._names = list(names)
        pieces = [np.frombuffer(stored[name], self._layout, offset=len(self._tag)) for name in names]
        table = np.concatenate([np.empty(0, self._layout), *pieces])
        self._vectors = table["vector"].astype(np.float32)
        files = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
        # A passage's pieces are adjacent, and these are the rows where each passage's begin.
        self._firsts = np.flatnonzero(np.diff(files, prepend=-1) | np.diff(table["passage"].astype(int), prepend=-1))
        self._english_vectors = table["english"][self._firsts].astype(np.float32)
        self._english_passages = self._english_vectors.any(axis=(1, 2))
        self._files, self._numbers = files[self._firsts], table["passage"][self._firsts]
        starts = zip(self._files.tolist(), table["start"][self._firsts].tolist(), strict=True)
        self._positions = {(self._names[file], start): at for at, (file, start) in enumerate(starts)}

    def search(
        self, text: str, limit: int, within: Collection[str] | None, bonuses: Mapping[tuple[str, int], float]
    ) -> list[tuple[str, int, float]]:
        """The file, number and score of the best passages. ``bonuses`` are by a passage's file and start."""
        if not len(self._firsts):
            return []
        scores = np.maximum.reduceat(self._model.similarity(text, self._vectors), self._firsts)
        if self._is_english(text):
            each = [model.similarity(text, self._english_vectors[:, at]) for at, model in enumerate(self._english)]
            scores = np.where(self._english_passages, np.mean(each, axis=0), scores)
        for key, bonus in bonuses.items():
            scores[self._positions[key]] += bonus
        wanted = set(self._names if within is None else within)
        allowed = np.flatnonzero(np.array([name in wanted for name in self._names])[self._files])
        best = allowed[np.argsort(-scores[allowed], kind="stable")[:limit]]
        return [(self._names[self._files[at]], int(self._numbers[at]), float(scores[at])) for at in best]

    def _embedded(self, name: str) -> bytes:
        document, done = unpacked(self._index.get(Kind.TEXT, name) or b""), 0
        rows = []
        for number, span in enumerate(passage_spans(document)):
            whole = document.text[span.start : span.stop]
            english: Any = [model.embed(whole) for model in self._english] if self._is_english(whole) else self._none
            for piece in split(document.text, done, span.stop, _PIECE_CHARS):  # without the overlap
                text = document.text[piece.start : piece.stop]
                rows.append((number, span.start, self._model.embed(text), english))
                english = self._none
            done = span.stop
        return self._tag + np.array(rows, self._layout).tobytes()

    def _is_english(self, text: str) -> bool:
        is_latin = sum(char > "\u024f" and char.isalpha() for char in text) * 10 < len(text)
        if not (self._english and is_latin and language_of(text, least=2) == ENGLISH):
            return False
        # A few keywords, or a language with no list of stop words, are taken for English too.
        return bool(_ONLY_ENGLISH.search(text)) or self._english[0].knows_the_words(text)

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
# The English one does better on a whole passage.
_PIECE_CHARS = 400
_ONLY_ENGLISH = re.compile(r"(?i)\b(the|and|how|what|which|why|with|that|this|does|you)\b")
_ENGLISH_SHARE = 0.7  # of the score, where both the query and the text are English


class Meanings:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._model, self._english = embedders()
        self._tag = digest(_PIECE_CHARS, self._model.identity, self._english and self._english.identity).encode()
        self._none = np.zeros(self._english.width if self._english else 0)
        vectors = [("vector", "<f2", self._model.width), ("english", "<f2", self._none.shape)]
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
        self._vectors, self._english_vectors = (table[name].astype(np.float32) for name in ("vector", "english"))
        self._is_english = self._english_vectors.any(axis=1)
        files = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
        # A passage's pieces are adjacent, and these are the rows where each passage's begin.
        self._firsts = np.flatnonzero(np.diff(files, prepend=-1) | np.diff(table["passage"].astype(int), prepend=-1))
        self._files, self._numbers = files[self._firsts], table["passage"][self._firsts]
        starts = zip(self._files.tolist(), table["start"][self._firsts].tolist(), strict=True)
        self._positions = {(self._names[file], start): at for at, (file, start) in enumerate(starts)}

    def search(
        self, text: str, limit: int, within: Collection[str] | None, bonuses: Mapping[tuple[str, int], float]
    ) -> list[tuple[str, int, float]]:
        """The file, number and score of the best passages. ``bonuses`` are by a passage's file and start."""
        if not len(self._firsts):
            return []
        scores = self._vectors @ self._model.embed(text)
        if (english := self._in_english(text)).any():
            scores += _ENGLISH_SHARE * self._is_english * (self._english_vectors @ english - scores)
        scores = np.maximum.reduceat(scores, self._firsts)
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
            english = self._in_english(document.text[span.start : span.stop])
            for piece in split(document.text, done, span.stop, _PIECE_CHARS):  # without the overlap
                text = document.text[piece.start : piece.stop]
                rows.append((number, span.start, self._model.embed(text), english))
            done = span.stop
        return self._tag + np.array(rows, self._layout).tobytes()

    def _in_english(self, text: str) -> Any:
        """The English model's vector, or zeros for text in another language."""
        is_latin = sum(char > "\u024f" and char.isalpha() for char in text) * 10 < len(text)
        if not (self._english and is_latin and language_of(text, least=2) == ENGLISH):
            return self._none
        # A few keywords, or a language with no list of stop words, are taken for English too.
        is_sure = _ONLY_ENGLISH.search(text) or self._english.knows_the_words(text)
        return self._english.embed(text) if is_sure else self._none

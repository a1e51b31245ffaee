"""What a corpus tells of its files and passages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import orjson

from fleet.core.records import digest
from fleet.research.documents.document import Document, Mark, split

_PASSAGE_CHARS, _OVERLAP_CHARS = 1400, 200


@dataclass(frozen=True, slots=True)
class Hit:
    """The passage ``text[start:end]`` of the document ``source``."""

    source: str
    start: int
    end: int
    part: int
    """The part of the document in which it starts."""
    place: str
    text: str
    header: str = ""
    """The first row of the table in which it starts, unless the values carry their columns' names."""
    score: float = 0


@dataclass(frozen=True, slots=True)
class File:
    name: str
    digest: str = ""
    """Of its bytes; empty when nothing of it could be read."""
    date: str = ""
    """When it was last saved or sent, by its own account or else the file system's, as YYYY-MM-DD."""
    size: int = 0
    chars: int = 0
    parts: int = 0
    problem: str = ""
    """Why it was not read in full; empty when it was."""
    stamp: str = ""
    """Changes whenever the file must be read again."""


@dataclass
class Contents:
    files: dict[str, File]
    """By path in the folder, in order, including those that could not be read."""
    indexed: int
    """How many files this update had to read."""

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: file.digest for name, file in self.files.items() if file.digest}

    @cached_property
    def problems(self) -> dict[str, str]:
        return {name: file.problem for name, file in self.files.items() if file.problem}

    @cached_property
    def version(self) -> str:
        return digest(sorted(self.digests.items()))


def passage(source: str, document: Document, span: range) -> Hit:
    start, end = span.start, span.stop
    place, header = document.place(start, end), document.mark_at(start).header
    return Hit(source, start, end, document.part_at(start), place, document.text[start:end], header)


def passage_spans(document: Document) -> Iterator[range]:
    """Each begins with the last sentences of the one before, and none runs from one sheet or inner file to the next."""
    text = document.text
    starts = [next(marks).start for _, marks in groupby(document.marks, lambda mark: mark.within)]
    for first, last in pairwise([*starts, len(text)]):
        for span in split(text, first, last, _PASSAGE_CHARS):
            earliest = max(span.start - _OVERLAP_CHARS, first)
            gaps = ((text.find(gap, earliest, max(span.start - 2, 0)), gap) for gap in (". ", "。", "\n", " "))
            yield range(next((at + len(gap) for at, gap in gaps if at >= 0), earliest), span.stop)


def packed(document: Document) -> bytes:
    marks = [(mark.start, mark.unit, mark.number, mark.within, mark.header) for mark in document.marks]
    return orjson.dumps([document.text, marks, document.date, document.problems])


def unpacked(data: bytes) -> Document:
    text, marks, date, problems = orjson.loads(data)
    return Document(text, [Mark(*mark) for mark in marks], date, problems)

"""A file as one text, in which every offset has a place that a person can look up."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleet.research.documents.text import MAX_TEXT_BYTES, clean
from fleet.research.documents.text import Unreadable as Unreadable

PART_CHARS = 8000
_MARK_EVERY = 32_000  # characters, so that finding a place never counts the lines of a whole file
_ONE_A_LINE = ("line", "paragraph", "row")


@dataclass(frozen=True, slots=True)
class Mark:
    """The place of the text from ``start`` up to the next mark. Lines, paragraphs and rows count on at each newline."""

    start: int
    unit: str
    number: int
    within: str = ""
    """The sheet, attachment or file of an archive."""
    header: str = ""
    """The row that names the columns, where the text is a table's body."""


@dataclass(frozen=True)
class Document:
    text: str
    marks: list[Mark]
    date: str = ""
    """When the file says that it was last saved or sent, as YYYY-MM-DD."""
    problems: list[str] = field(default_factory=list)
    """What of the file is missing from the text, and why."""
    recognised: bool = False
    """Whether OCR gave some of the text."""

    def mark_at(self, offset: int) -> Mark:
        mark = self.marks[max(bisect_right(self.marks, offset, key=lambda mark: mark.start) - 1, 0)]
        if mark.unit in _ONE_A_LINE:
            number = mark.number + self.text.count("\n", mark.start, offset)
            return Mark(mark.start, mark.unit, number, mark.within, mark.header)
        return mark

    def place(self, start: int, end: int = 0) -> str:
        """Where ``text[start:end]`` is, such as "pages 2-3", "sheet Vendors, row 4" or "report.docx, paragraph 7"."""
        first, last = self.mark_at(start), self.mark_at(max(start, end - 1))
        if (first.within, first.unit) != (last.within, last.unit):
            return f"{self.place(start)} to {self.place(end - 1)}"
        numbers = f" {first.number}" if first.number == last.number else f"s {first.number}-{last.number}"
        return ", ".join(filter(None, [first.within, first.unit + numbers]))

    @cached_property
    def parts(self) -> list[range]:
        """The offsets of the pieces in which an agent reads the text. Together they are all of it."""
        return list(split(self.text, 0, len(self.text), PART_CHARS))

    def part_at(self, offset: int) -> int:
        """The number of the part that holds ``offset``, counted from 1."""
        return bisect_right(self.parts, offset, key=lambda part: part.start)


def split(text: str, start: int, end: int, longest: int) -> Iterator[range]:
    """Consecutive spans of half to all of ``longest`` characters, each ending at the strongest break in reach."""
    while end - start > longest:
        earliest, limit = start + longest // 2, start + longest
        breaks = ((text.rfind(gap, earliest, limit), gap) for gap in ("\n\n", ".\n", "\n", ". ", "。", " "))
        stop = next((at + len(gap) for at, gap in breaks if at >= 0), limit)
        yield range(start, stop)
        start = stop
    yield range(start, end)


class Builder:
    """Collects a reader's lines, each with its place."""

    def __init__(self) -> None:
        self.date = ""
        self.recognised = False
        self.problems: list[str] = []
        self._pieces: list[str] = []
        self._marks: list[Mark] = []
        self._length = 0
        self._next: Mark | None = None  # the place that the next line has without a mark of its own

    def add(self, text: str, unit: str, number: int, within: str = "", header: str = "") -> None:
        text = clean(text) + "\n"
        for span in split(text, 0, len(text), _MARK_EVERY):
            mark, piece = Mark(0, unit, number, within, header), text[span.start : span.stop]
            if mark != self._next or self._length - self._marks[-1].start >= _MARK_EVERY // 2:
                self._marks.append(Mark(self._length, unit, number, within, header))
            number += piece.count("\n") if unit in _ONE_A_LINE else 0
            self._next = Mark(0, unit, number, within, header)
            self._append(piece)

    def include(self, name: str, inner: Document) -> None:
        """Add an attachment, or a file of an archive."""
        for mark in inner.marks:
            within = ", ".join(filter(None, [name, mark.within]))
            self._marks.append(replace(mark, start=self._length + mark.start, within=within))
        self.problems += [f"{name}: {problem}" for problem in inner.problems]
        self.recognised |= inner.recognised
        self._next = None
        self._append(inner.text)

    def build(self) -> Document:
        text = "".join(self._pieces)
        if not text or text.isspace():
            raise Unreadable("; ".join(self.problems[:3]) or "it has no text")
        return Document(text, self._marks, self.date, self.problems, self.recognised)

    def _append(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)
        if self._length > MAX_TEXT_BYTES:
            raise Unreadable(f"it has more than {MAX_TEXT_BYTES // 2**20} MB of text")

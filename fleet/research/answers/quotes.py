"""Finds a model's quote in a source's text, and widens it to the sentences that hold it.

A model that copies a text mends its spacing, hyphens and accents, leaves out Markdown's marks, and reads across the
header and footer between two pages. None of that makes a quote false, so both are folded for the comparison.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, pairwise, product

from fleet.research.documents.document import Document

REACH = 600
"""How far a sentence may stretch to either side of its quote, in characters."""
_MOST_TRIED = 10  # places in one text, since a page of repeated figures can match almost anywhere
_MARGIN_LINES = 3  # of a page's running header, or of its footer
_LOOKALIKES = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u201e": '"', "\u0131": "i"}
_DIGITS = re.compile(r"\d+")
_SPACED_LETTER = "[0-9A-Za-z\u00c0-\u024f\u0370-\u052f]"
# "12 staff" is not in "112 staff", nor "5 million" in "2.5 million", nor "legal" in "illegal".
# But each year is in "2008,2009".
_INSIDE_A_WORD = re.compile(
    rf"(?<={_SPACED_LETTER}){_SPACED_LETTER}|(?<=\d[.,])(?<!\d{{4}},)\d|(?<=\d)(?:\.|(?<!\d{{4}}),)\d"
)
_ABBREVIATION = re.compile(
    r"\b(?:[^\W\d]|No|Nos|Nr|Art|Sec|Inc|Ltd|Co|Corp|Mr|Mrs|Ms|Dr|St|vs|cf|ca|approx|incl|excl|bzw|Abs)\.$"
)
# A clause's number, or a day as German writes it.
_ORDINAL = re.compile(r"(?m)(?:^[ \t]*[\d.]+|\d(?=\. (?:Jan|Feb|M\u00e4r|Apr|Mai|Ju[nl]|Aug|Sep|Okt|Nov|Dez)))\. ")
_BREAK = re.compile(
    r"""(?P<stop>[.!?\u061f\u0964])["'\u201d\u2019)*]*\s+|[\u3002\uff01\uff1f]\s*"""
    r"|(?<![:\s])[ \t]*\n\s*\n"  # an empty line, but a list stays with the words that lead into it
    r"|\n"
)


class _Folding(dict[int, str]):
    """For ``str.translate``: what is left of each character."""

    def __missing__(self, code: int) -> str:
        letters = unicodedata.normalize("NFKD", _LOOKALIKES.get(chr(code), chr(code))).casefold()
        self[code] = "".join(
            letter
            for letter in letters
            if not (letter.isspace() or letter in "*\u2212\u02c6\u02c7")
            and unicodedata.category(letter) not in ("Mn", "Sk", "Pd")  # accents, joined or apart, and dashes
        )
        return self[code]


_FOLDING = _Folding()


def folded(text: str) -> str:
    return text.translate(_FOLDING)


@dataclass(frozen=True)
class Excerpt:
    """The part of a source that some agent was shown."""

    source: str
    document: Document
    start: int
    end: int

    @cached_property
    def _window(self) -> range:
        """A passage may break off inside a sentence, which the model then completes from another."""
        return range(max(self.start - REACH, 0), min(self.end + REACH, len(self.document.text)))

    def find(self, quote: str) -> Iterator[range]:
        """Where ``quote`` stands in the document, the most literal matches first."""
        text, window = self.document.text, self._window
        whole = folded(quote)
        # A model may put a quote in quotation marks, or close half a sentence with a full stop.
        forms = [form for form in dict.fromkeys([whole, whole.strip("\"'.,;:")]) if form]
        for first, reading in self._readings(len(quote)):
            for found in (found for form in forms for found in _occurrences(form, reading)):
                start, end = first + found.start, first + found.stop
                if (
                    _DIGITS.findall(reading, found.start, found.stop) == _DIGITS.findall(quote)  # "11 2" is not "112"
                    and not (_INSIDE_A_WORD.match(text, start) or _INSIDE_A_WORD.match(text, end))
                    and start in window
                    and start < self.end
                    and end > self.start
                ):
                    yield range(start, end)

    def _readings(self, length: int) -> Iterator[tuple[int, str]]:
        """The text with its offset, and then that around each page break with the lines beside the break blanked."""
        text, window = self.document.text, self._window
        yield window.start, text[window.start : window.stop]
        for last, mark in pairwise(self.document.marks):
            if mark.unit == "page" and mark.number != last.number and mark.start in window:
                first = max(mark.start - length - REACH, 0)
                above = text[first : mark.start].splitlines(keepends=True)
                below = text[mark.start : mark.start + length + REACH].splitlines(keepends=True)
                for footer, header in islice(product(range(_MARGIN_LINES + 1), repeat=2), 1, None):
                    kept = max(len(above) - footer, 0)
                    gap = " " * sum(map(len, above[kept:] + below[:header]))
                    yield first, "".join([*above[:kept], gap, *below[header:]])

    def sentences(self) -> Iterator[range]:
        edges = [self.start, *_breaks(self.document, self.start, self.end), self.end]
        return (range(start, end) for start, end in pairwise(edges) if start < end)


def _occurrences(wanted: str, text: str) -> Iterator[range]:
    haystack, at = folded(text), -1
    ends: list[int] = []  # of each character of the text, in the haystack
    for _ in range(_MOST_TRIED):
        if (at := haystack.find(wanted, at + 1)) < 0:
            return
        ends = ends or list(accumulate(map(len, map(_FOLDING.__getitem__, map(ord, text)))))
        yield range(bisect_right(ends, at), bisect_right(ends, at + len(wanted) - 1) + 1)


def widened(document: Document, quote: range) -> range:
    """The whole sentences that hold ``quote``, so that no "It is not true that" can be left out."""
    text = document.text
    first, last = max(quote.start - REACH, 0), min(quote.stop + REACH, len(text))
    breaks = []
    for at in _breaks(document, first, last):
        breaks.append(at)
        if at >= quote.stop:
            break
    # A sentence that is out of reach is cut between words.
    first = max(text.find(" ", first, quote.start), first) if first else 0
    last = max(text.rfind(" ", quote.stop, last), quote.stop) if last < len(text) else last
    start = max((at for at in breaks if at <= quote.start), default=first)
    end = min((at for at in breaks if at >= quote.stop), default=last)
    piece = text[start:end]
    return range(end - len(piece.lstrip()), start + len(piece.rstrip()))


def _breaks(document: Document, start: int, end: int) -> Iterator[int]:
    """The offsets at which a sentence begins."""
    text = document.text
    for match in _BREAK.finditer(text, start, end):
        at, ends_a_line = match.end(), "\n" in match[0]
        if ends_a_line and _ends_a_unit(document, match.start(), at):
            yield at
        elif match["stop"]:
            near = max(match.start() - 8, 0)
            ordinal = any(found.end() == at for found in _ORDINAL.finditer(text, near, at + 3))
            short = not ends_a_line and (ordinal or _ABBREVIATION.search(text, near, match.start() + 1))
            if not (short or text[at : at + 1].islower()):
                yield at
        elif match[0] != "\n":
            yield at


def _ends_a_unit(document: Document, start: int, end: int) -> bool:
    """Whether the line break here is more than the wrapping of a paragraph: it follows a heading or a table's row."""
    text = document.text
    line = text[max(text.rfind("\n", max(start - REACH, 0), start) + 1, start - REACH) : start + 1].strip()
    if line.endswith(":"):
        return False
    mark = document.mark_at(start)
    wrapped = mark.unit in ("line", "page") and not mark.header
    return not wrapped or line.startswith("#") or " | " in line or text.startswith("#", end)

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
from itertools import accumulate, islice, pairwise, product, takewhile

from fleet.research.documents.document import Document

REACH = 600
"""How far a sentence may stretch to either side of its quote, in characters."""
_CONTEXT = 20  # characters that are enough to recognise the end of a sentence
_MOST_TRIED = 10  # places in one text, since a page of repeated figures can match almost anywhere
_MARGIN_LINES = 3  # of a page's running header, or of its footer
_LIST_REACH = 4000  # from a list's item back to the words that lead into the list
# Quotation marks, and letters whose accent Unicode does not take off.
_LOOKALIKES = dict.fromkeys('"\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb\u2039\u203a', "'")
_LOOKALIKES |= zip("\u0131łŁøØđĐ", "illoodd", strict=True)
# What starts each line of a comment or a quoted mail, a link's target, a reference to a note, and emphasis.
_MARKS = re.compile(r"(?m)^[ \t]*(?:[#>;%]+|//+|\.$)|\[(?:note )?\d+\]|\]\([^\s()]{1,300}\)|[\[\]_]")
_ITEM = re.compile(
    r"[ \t]*(?:[-*+\u2013\u2022\u25a0-\u25ff\uf000-\uf0ff]|\(?(?:\d{1,2}|[a-z]|[ivx]+)[.)]|\d+(?:\.\d+)+\.?)\s", re.I
)
_DIGITS = re.compile(r"\d+")
_SPACED_LETTER = "[0-9A-Za-z\u00c0-\u024f\u0370-\u052f]"
# "12 staff" is not in "112 staff", nor "5 million" in "2.5 million", nor "legal" in "illegal".
# But each year is in "2008,2009".
_INSIDE_A_WORD = re.compile(
    rf"(?<={_SPACED_LETTER}){_SPACED_LETTER}|(?<=\d[.,])(?<!\d{{4}},)\d|(?<=\d)(?:\.|(?<!\d{{4}}),)\d"
)
_ABBREVIATION = re.compile(
    r"\b(?:[^\W\d]|No|Nos|Nr|[Aa]rt|[Ss]ec|[Pp]ara|[Cc]l|Fig|Vol|pp|Inc|Ltd|Co|Corp|Dept|Mr|Mrs|Ms|Dr|Prof|St|vs|cf|ca"
    r"|approx|[mM]ax|in[ck]l|excl|bzw|vgl|ggf|Abs|Ziff|Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec)\.$"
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
        forms = [form for form in dict.fromkeys([whole, whole.strip("'.,;:")]) if form]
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
        """With their offsets: the text, the text with its marks blanked, and each page break without its margins."""
        text, window = self.document.text, self._window
        yield window.start, (literal := text[window.start : window.stop])
        yield window.start, _MARKS.sub(lambda mark: " " * len(mark[0]), literal)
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
    """The whole sentences that hold ``quote``, so that no "It is not true that" or "shall not:" can be left out."""
    text = document.text
    colon = _lead_in_end(text, quote.start)
    start = _sentence_start(document, colon if colon and quote.start - colon < REACH else quote.start)
    last = min(quote.stop + REACH, len(text))
    ends = (at for at in _breaks(document, max(quote.start - _CONTEXT, 0), last) if at >= quote.stop)
    # A sentence that is out of reach is cut between words.
    end = next(ends, max(text.rfind(" ", quote.stop, last), quote.stop) if last < len(text) else last)
    piece = text[start:end]
    return range(end - len(piece.lstrip()), start + len(piece.rstrip()))


def lead_in(document: Document, sentences: range) -> str:
    """The words that lead into the list which ``sentences`` are far down in, or nothing."""
    colon = _lead_in_end(document.text, sentences.start)
    return " ".join(document.text[_sentence_start(document, colon) : colon + 1].split()) if colon else ""


def _sentence_start(document: Document, offset: int) -> int:
    text, first = document.text, max(offset - REACH, 0)
    starts = takewhile(lambda at: at <= offset, _breaks(document, first, min(offset + _CONTEXT, len(text))))
    return max(starts, default=max(text.find(" ", first, offset), first) if first else 0)


def _lead_in_end(text: str, offset: int) -> int | None:
    """The place of the colon that opens the list in which ``offset`` is."""
    first = max(offset - _LIST_REACH, 0)
    start, in_list = text.rfind("\n", first, offset) + 1, False
    while start > first:
        if _ITEM.match(text, start):
            in_list = True
        elif not text[start].isspace():  # neither an empty line nor the rest of an item
            break
        above = text[first : start - 1]
        if in_list and above.rstrip(" \t*").endswith((":", "\uff1a")):
            return first + len(above.rstrip(" \t*")) - 1
        start = first + above.rfind("\n") + 1
    return None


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

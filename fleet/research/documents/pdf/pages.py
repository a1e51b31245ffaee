"""Joins pages into one text: without running heads between them, and with their broken words and tables mended."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from fleet.research.documents.pdf.fragments import Box, Fragment, is_right_to_left, lines_of, text_of
from fleet.research.documents.pdf.layout import Grid, Span, blocks_of, cells_of, columns_under
from fleet.research.documents.reading import Reading
from fleet.research.documents.tables import Row, Table

_MARGIN, _FAR_OUT = 0.14, 0.08  # of the page's height
_FRONT_MATTER = 40  # the most by which a printed page number differs from the count
_WORD = re.compile(r"\w+(?:-\w+)*")
_BREAK = re.compile(r"(?<!\w)(\w+)[-\u2010]\n(\w+)(\S*)[ \n]?")
_PREFIXES = frozenset(["re", "co", "non", "self", "anti", "cross", "multi", "third"])


@dataclass
class Page:
    number: int
    height: float
    fragments: list[Fragment]
    rules: list[Box] = field(default_factory=list)
    """Its horizontal lines."""
    turned: list[str] = field(default_factory=list)
    """Text at an angle, such as a watermark."""


def write(pages: list[Page], out: Reading) -> None:
    blocks = [
        (page.number, block)
        for page, heads in zip(pages, _take_running_heads(pages), strict=True)
        for block in [*heads, *[""] * bool(heads), *blocks_of(page.fragments, page.rules)]
    ]
    hyphens = _Hyphens("\n".join(block for _, block in blocks if isinstance(block, str)))
    at = 0
    while at < len(blocks):
        number, block = blocks[at]
        if isinstance(block, Grid):
            table, at = _table(blocks, at, block.columns, hyphens)
            out.add_table(table, "page")
            continue
        lines = []
        while at < len(blocks) and blocks[at][0] == number and isinstance(line := blocks[at][1], str):
            lines.append(line)
            at += 1
        out.add(hyphens.mend("\n".join(lines)), "page", number)


def _take_running_heads(pages: list[Page]) -> Iterator[list[str]]:
    """Takes repeated headers, footers and page numbers off the pages, and gives each page those not seen before."""
    edges = [list(_edge_lines(page)) for page in pages]
    uses = Counter(key for lines in edges for _, keys in lines for key in keys)
    seen: set[str] = set()
    for page, lines in zip(pages, edges, strict=True):
        heads = [text for text in dict.fromkeys(page.turned) if text not in seen or len(page.turned) > 2]
        seen.update(heads)
        for line, keys in lines:
            # A line that is on a few pages only, and not far out, may be each page's own heading.
            least = 2 if abs(line[0].box.middle / page.height - 0.5) > 0.5 - _FAR_OUT else max(len(pages) / 2, 3)
            if repeated := {key for key in keys if uses[key] >= (2 if text_of(line).isdigit() else least)}:
                page.fragments = [fragment for fragment in page.fragments if fragment not in line]
                if not repeated & seen and not text_of(line).strip("- ").isdigit():
                    heads.append(text_of(line))
                seen |= repeated
        yield heads


def _edge_lines(page: Page) -> Iterator[tuple[list[Fragment], set[str]]]:
    """The lines that stand apart at the top and the bottom, each with the forms that it would have on other pages."""
    lines = lines_of(page.fragments)
    gaps = [at for at in range(1, len(lines)) if lines[at][0].box.top - lines[at - 1][0].box.bottom > lines[at][0].size]
    top = [line for line in lines[: gaps[0]] if line[0].box.middle < _MARGIN * page.height] if gaps else []
    bottom = [line for line in lines[gaps[-1] :] if line[0].box.middle > (1 - _MARGIN) * page.height] if gaps else []
    if gaps and not bottom and text_of(lines[-1]).isdigit():
        bottom = lines[-1:]
    for edge, extent in ((top, gaps[0]), (bottom, len(lines) - gaps[-1])) if gaps else ():
        for line in edge if extent <= 3 else ():
            text = f"{round(line[0].box.middle / 8)} {text_of(line)}"
            counted = {
                f"{text[: found.start()]}\0{int(found[0]) - page.number}\0{text[found.end() :]}"
                for found in re.finditer(r"(?<=\D)\d{1,5}(?!\d)", text)
                if abs(int(found[0]) - page.number) <= _FRONT_MATTER
            }
            yield line, {text} | counted


def _table(
    blocks: list[tuple[int, str | Grid]], at: int, columns: list[Span], hyphens: "_Hyphens"
) -> tuple[Table, int]:
    """The table at ``at``, with what goes on in its columns after a page break or a heading, and where it ends."""
    table: Table = []
    while True:
        number, grid = blocks[at]
        assert isinstance(grid, Grid)
        step = -1 if is_right_to_left(fragment for row in grid.rows for fragment in row) else 1
        for row in grid.rows:
            cells = [hyphens.mend("\n".join(lines)) for lines in cells_of(row, columns)]
            table.append(Row(cells[::step], number, all(fragment.bold for fragment in row)))
        at += 1
        following = next((i for i in range(at, min(at + 2, len(blocks))) if isinstance(blocks[i][1], Grid)), None)
        if following is None or not _fits(blocks[following][1], columns):
            return table, at
        table += [Row([str(text)], page) for page, text in blocks[at:following]]
        if following == at and blocks[at][0] == number:
            table.append(Row([], number))
        at = following


def _fits(grid: str | Grid, columns: list[Span]) -> bool:
    fragments = [fragment for row in grid.rows for fragment in row] if isinstance(grid, Grid) else []
    places = [columns_under(fragment, columns) for fragment in fragments]
    return all(len(place) == 1 for place in places) and len({*map(tuple, places)}) == len(getattr(grid, "columns", ()))


class _Hyphens:
    """Tells "agree-ment" from "re-sign" at the end of a line, by how the rest of the document spells them."""

    def __init__(self, text: str) -> None:
        self._words = set(_WORD.findall(_BREAK.sub(" ", text).lower()))
        # Word processors break lines only at hyphens that the author typed.
        self._breaks_words = any((head + tail).lower() in self._words for head, tail, _ in _BREAK.findall(text))

    def mend(self, text: str) -> str:
        return _BREAK.sub(lambda m: f"{m[1]}{'-' * self._is_typed(m[1], m[2])}{m[2]}{m[3]}\n", text).removesuffix("\n")

    def _is_typed(self, head: str, tail: str) -> bool:
        if not (head.isalpha() and tail.isalpha()) or tail[0].isupper() != head[-1].isupper():
            return True
        head, tail = head.lower(), tail.lower()
        if f"{head}-{tail}" in self._words or head + tail in self._words:
            return f"{head}-{tail}" in self._words
        return not self._breaks_words or head in _PREFIXES or {head, tail} <= self._words

"""Tables as lines of text. Where a table has a header, each value carries its column's name.

A row then means the same in a search hit or a quote as it does in its table: "Control: Backups | Planned: X".
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fleet.research.documents.text import MAX_TEXT_BYTES, Unreadable

MAX_COLUMNS = 1000
_LONGEST_NAME = 120
_FIGURE = re.compile(r"(?!(?:19|20)\d\d$)(?:[A-Z]{3} ?)?\W{0,2}\d[\d\W]*")  # a year can name a column
_TICKS = frozenset("xX✓✔☒☐☑")


@dataclass(slots=True)
class Row:
    cells: list[str]
    """A merged cell's text is in each place that it covers."""
    number: int = 0
    heading: bool = False
    """Whether the file marks it as a header, or sets it in bold."""


Table = list[Row]


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    number: int
    header: str = ""
    """The table's first row, where that may name the columns but is not sure enough to label the values."""


def table_lines(rows: Table) -> Iterator[Line]:
    if sum(len(cell) for row in rows for cell in row.cells) > MAX_TEXT_BYTES:  # A merged cell counts each time.
        raise Unreadable(f"it has more than {MAX_TEXT_BYTES // 2**20} MB of text")
    for row in rows:
        row.cells = [" ".join(cell.split()) for cell in row.cells]
    uses = Counter(cell for row in rows if not row.heading for cell in enumerate(row.cells) if cell[1])
    names: list[str] = []
    first: list[str] = []
    marked = sure = False
    previous: Row | None = None  # the last row with several values
    gap = title = after_header = False
    for index, row in enumerate(rows):
        values = list(dict.fromkeys(filter(None, row.cells)))
        if not values or (len(values) == 1 and _is_title(row, bool(names))):
            gap, title = True, title or bool(values)
            yield from (Line(value, row.number) for value in values)
            continue
        if after_header and _subdivides(names, [row]):
            below = _padded(row.cells, len(names))
            names = [" ".join(dict.fromkeys(filter(None, pair))) for pair in zip(names, below, strict=False)]
            after_header = False
        elif (_may_name(row, uses) or (not names and _is_plainly_header(row, rows[index + 1 : index + 2]))) and (
            (row.heading and (gap or not names))
            or (not names and (previous is None or gap or _width(row) > _width(previous)))
            # What was taken for the header is a line such as "Exported by | Finance" above the real one.
            or (after_header and not marked and names[0] and _width(row) > sum(map(bool, names)))
            or (gap and not marked and not after_header and previous and (title or _differs(previous, row)))
        ):
            names, marked, after_header = row.cells, row.heading, True
            # Two columns are as often a list of labels and their values.
            sure = marked or _width(row) > 2
        else:
            after_header = False
            if names and sure and row.cells != names:
                yield Line(_labelled(names, row.cells), row.number)
                previous, gap, title = row, False, False
                continue
        yield Line(_plain(row.cells), row.number, "" if sure or after_header else _plain(names or first)[:1000])
        first = first or row.cells
        previous, gap, title = row, False, False


def flattened(blocks: Iterable[str | Table]) -> str:
    """Paragraphs and tables as the text of one cell."""
    texts = (block if isinstance(block, str) else "; ".join(x.text for x in table_lines(block)) for block in blocks)
    return " ".join(texts)


def _is_title(row: Row, in_table: bool) -> bool:
    filled = [index for index, cell in enumerate(row.cells) if cell]
    return filled[0] == 0 or not in_table


def _width(row: Row) -> int:
    return sum(map(bool, row.cells))


def _may_name(row: Row, uses: Counter[tuple[int, str]]) -> bool:
    cells = [(column, cell) for column, cell in enumerate(row.cells) if cell]
    if len(cells) < 2 or any(cell in _TICKS or _FIGURE.fullmatch(cell) for _, cell in cells):
        return False
    if row.heading:
        return True
    # A value such as "Yes" comes again in its column. A name does so only where the whole header is repeated.
    repeated_alike = len({uses[cell] for cell in cells}) == 1
    return repeated_alike and not any(len(cell) > _LONGEST_NAME or cell.endswith(":") for _, cell in cells)


def _is_plainly_header(row: Row, following: Table) -> bool:
    """Marked as one, even if it has dates or figures, or spanning the names below it."""
    return (row.heading and _width(row) > 2) or _subdivides(row.cells, following)


def _subdivides(names: Sequence[str], following: Table) -> bool:
    """Whether the next row names the columns under a header cell that spans several."""
    below = _padded(following[0].cells if following else [], len(names))
    spans = [at for at in range(1, len(names)) if names[at] and names[at] == names[at - 1]]
    parted = all(below[at] and below[at - 1] and below[at] != below[at - 1] for at in spans)
    return bool(spans) and parted and not any(_FIGURE.fullmatch(cell) for cell in below)


def _differs(previous: Row, row: Row) -> bool:
    """Whether a row of names, after a gap, starts another table."""
    pairs = zip(previous.cells, row.cells, strict=False)
    return _width(row) > _width(previous) + 1 or any(name and _FIGURE.fullmatch(value) for value, name in pairs)


def _padded(cells: Sequence[str], width: int) -> list[str]:
    return [*cells, *[""] * (width - len(cells))]


def _labelled(names: Sequence[str], cells: Sequence[str]) -> str:
    pairs = zip(_padded(names, len(cells)), cells, strict=False)
    labelled = (f"{name[:_LONGEST_NAME].rstrip(':')}: {cell}" if name else cell for name, cell in pairs if cell)
    return " | ".join(labelled)


def _plain(cells: Sequence[str]) -> str:
    end = max((index + 1 for index, cell in enumerate(cells) if cell), default=0)
    return " | ".join(cells[:end]).strip()

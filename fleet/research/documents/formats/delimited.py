"""CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from fleet.research.documents.reading import Reading
from fleet.research.documents.tables import Row
from fleet.research.documents.text import decode

_SAMPLE_ROWS = 100
_MAX_CELL_CHARS = 1_000_000


def read(data: bytes, out: Reading) -> None:
    text = re.sub(r"\Asep=.\n", "\n", decode(data))  # Excel's hint
    csv.field_size_limit(_MAX_CELL_CHARS)
    separator = max("\t;|,", key=lambda separator: _fit(text, separator))
    try:
        rows = list(_rows(text, separator, strict=True))
    except csv.Error:  # An odd quotation mark would swallow the rows after it.
        rows = [Row(line.split(separator), number) for number, line in enumerate(text.split("\n"), 1)]
    if width := _fit(text, separator)[1]:
        if width == 2 and (first := next((row for row in rows if len(row.cells) == 2 and all(row.cells)), None)):
            first.heading = True  # In this format, even two columns have names.
        out.add_table(rows, "line")
    else:
        out.add(text.removesuffix("\n"), "line", 1)


def _rows(text: str, separator: str, strict: bool = False) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    for cells in reader:
        yield Row(cells, line)
        line = reader.line_num + 1


def _fit(text: str, separator: str) -> tuple[int, int]:
    """How many of the first rows this separator splits alike, and into how many cells."""
    sample = islice(_rows(text[:_MAX_CELL_CHARS], separator), _SAMPLE_ROWS)
    widths = Counter(len(row.cells) for row in sample if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))

"""Writes an XLSX sheet a row at a time. It holds only values, so nothing in it can run."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fleet.core.errors import FleetError
from fleet.research.tables.row import cell_text

CUT_MARK = " [cut: too long for a workbook; CSV holds it all]"
_MOST_ROWS, _MOST_CHARS = 1_048_576, 32_767
_ROWS_MEASURED = 200
_NARROWEST, _WIDEST = 10, 70


def write_workbook(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A cell may be a pair of a number and its format."""
    import xlsxwriter

    book = xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True, "nan_inf_to_errors": True})
    sheet = book.add_worksheet("Answers")

    @cache
    def style(pattern: str = "General", bold: bool = False) -> Any:
        return book.add_format({"num_format": pattern, "bold": bold, "text_wrap": True, "valign": "top"})

    rows = chain([header], rows)
    top = list(islice(rows, _ROWS_MEASURED))
    for column, cells in enumerate(zip(*top, strict=True)):
        longest = max(len(cell_text(cell)) for cell in cells)
        sheet.set_column(column, column, min(max(longest + 3, _NARROWEST), _WIDEST))
    sheet.freeze_panes(1, 0)
    for line, row in enumerate(chain(top, rows)):
        if line >= _MOST_ROWS:
            raise FleetError(f"A workbook holds {_MOST_ROWS:,} rows, and this table has more. Write CSV instead.")
        for column, cell in enumerate(row):
            if isinstance(cell, tuple):
                sheet.write_number(line, column, cell[0], style(cell[1]))
            elif isinstance(cell, int | float) and abs(cell) < 1e15:  # Excel keeps fifteen digits.
                sheet.write(line, column, cell, style())
            elif text := cell_text(cell):
                sheet.write_string(line, column, _storable(text), style(bold=line == 0))
    sheet.autofilter(0, 0, line, len(header) - 1)
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None


def _storable(text: str) -> str:
    if len(text) > _MOST_CHARS:
        text = text[: _MOST_CHARS - len(CUT_MARK)] + CUT_MARK
    # XlsxWriter takes a string of this shape for its own markup, and would write it unescaped.
    if text.startswith("<r>") and text.endswith("</r>"):
        text += " "
    return text.encode(errors="replace").decode()

"""Reads XLSX sheets. A number keeps its format, which is where a postcode's leading zeros live."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.datetime import to_excel
from openpyxl.utils.escape import unescape

from fleet.core.errors import FleetError
from fleet.research.documents.text import shown_value
from fleet.research.tables.row import Formula, Row
from fleet.research.tables.xlsx import Package


def sheets(path: Path, hidden: bool = False) -> dict[str, Callable[[], Iterator[Row]]]:
    """For each visible sheet, or for all, a function that reads it from the top."""
    chosen = (sheet for sheet in _open(path, results=False).worksheets if hidden or sheet.sheet_state == "visible")
    return {sheet.title: partial(_merged_down, path, sheet) for sheet in chosen}


def _merged_down(path: Path, sheet: Any) -> Iterator[Row]:
    """A cell that is merged over several rows belongs to each of them."""
    starting: dict[int, list[Any]] = {}
    with reading(path), Package(path) as package:
        for area in package.merges(sheet.title):
            starting.setdefault(area.min_row, []).append(area)
    reaching: dict[int, tuple[int, Row]] = {}  # by column: the last line, and the row that has the value
    for row in _rows(path, sheet):
        reaching = {column: found for column, found in reaching.items() if found[0] >= row.line}
        for column, (_, top) in reaching.items() if row.cells else ():
            row.cells += [""] * (column + 1 - len(row.cells))
            row.cells[column] = top.cells[column]
            if column in top.numbers:
                row.numbers[column] = top.numbers[column]
        for area in starting.get(row.line, ()):
            if area.min_col <= len(row.cells):
                reaching[area.min_col - 1] = (area.max_row, row)
        yield row


def _open(path: Path, results: bool) -> Any:
    with reading(path), warnings.catch_warnings():
        # openpyxl warns about features it would drop on saving, and this workbook is never saved.
        warnings.simplefilter("ignore")
        book = openpyxl.load_workbook(path, read_only=True, data_only=results)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some exporters state a wrong size, which would cut the sheet short.
    return book


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FleetError:
        raise
    except Exception as error:  # A damaged workbook surfaces as a zip, XML, key or value error.
        raise FleetError(
            f"{path} cannot be read as an XLSX workbook ({error}). Remove any password and save it again as XLSX."
        ) from None


def _cells(path: Path, sheet: Any) -> Iterator[list[tuple[Any, str]]]:
    """Each row's values with their formats. openpyxl gives formulas or their results, so both take two readings."""
    results = None
    for number, cells in enumerate(sheet.iter_rows()):
        values = [cell.value for cell in cells]
        if any(cell.data_type == "f" for cell in cells):
            results = results or enumerate(_open(path, results=True)[sheet.title].iter_rows())
            values = list(map(_result, cells, next(row for at, row in results if at == number)))
        yield [(value, cell.number_format) for value, cell in zip(values, cells, strict=True)]


def _result(written: Any, calculated: Any) -> Any:
    if written.data_type == "f" and calculated.data_type == "n" and calculated.value is None:
        return Formula(getattr(written.value, "text", written.value))
    return calculated.value


def _rows(path: Path, sheet: Any) -> Iterator[Row]:
    with reading(path):
        for number, cells in enumerate(_cells(path, sheet), 1):
            row = Row(number, [])
            for column, (value, pattern) in enumerate(cells):
                if isinstance(value, Formula | bool):
                    row.cells.append(value)
                elif value is None or isinstance(value, str):
                    row.cells.append(unescape(value or ""))
                else:
                    row.cells.append(shown_value(value, pattern))
                    row.numbers[column] = (value if isinstance(value, int | float) else to_excel(value), pattern)
            while row.cells and row.cells[-1] == "":
                row.cells.pop()
            yield row

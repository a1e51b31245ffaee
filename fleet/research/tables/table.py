"""Reads a table as people save it, one row at a time."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from fleet.core.errors import FleetError
from fleet.research.documents.text import encoding_of, fold, suggestion
from fleet.research.tables.row import Row, cell_text

HEADER_SEARCH_ROWS = 50
MAX_CELL_CHARS = 1_000_000
MAX_COLUMNS = 16_000
_SEPARATORS = ",;\t|"
_FENCE = "```"  # ends a table that was copied from a chat
_NO_SEPARATOR = "\x1f"


@dataclass
class Table:
    columns: list[str]
    needed: list[int]
    """Where the columns that were asked for are."""
    rows: Iterator[Row]
    skipped: int = 0
    """How many rows with text stood above the header."""
    from_spreadsheet: bool = False


@dataclass
class _Layout:
    """One way to read a file: a separator, or a sheet."""

    name: str
    read: Callable[[], Iterator[Row]]

    def top(self) -> list[Row]:
        rows: list[Row] = []
        try:
            rows.extend(islice(self.read(), HEADER_SEARCH_ROWS))
        except FleetError:
            # Quoting looks broken under a wrong separator. Under the right one, the full read reports it.
            return rows
        return rows


def open_table(path: Path, needed: Sequence[str], *, sheet: str | None = None, encoding: str | None = None) -> Table:
    """Open ``path`` at the header that has the ``needed`` columns."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise FleetError(f"{path} {problem}. Give a CSV, TSV, XLSX, JSON Lines or text file of questions.")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _open_workbook(path, needed, sheet)
    if sheet is not None:
        raise FleetError(f"--sheet {sheet!r} was given, but {path} is not an XLSX workbook. Leave --sheet out.")
    encoding = _checked_encoding(path, encoding)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _open_json_lines(path, encoding, needed)
    table = _open_text(path, encoding, needed, may_be_list=suffix not in (".csv", ".tsv"))
    table.from_spreadsheet = encoding.lower() not in ("ascii", "utf-8")
    return table


def _checked_encoding(path: Path, encoding: str | None) -> str:
    try:
        data = path.read_bytes()
        data.decode(encoding := encoding or encoding_of(data))
    except OSError as error:
        raise FleetError(f"{path} cannot be read: {error.strerror}.") from None
    except (UnicodeError, LookupError):
        raise FleetError(
            f"{path} is not a text file in {encoding}. Save it as CSV or XLSX, or name its encoding with --encoding."
        ) from None
    return encoding


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding, newline="") as file:
        yield from file


def _records(path: Path, encoding: str, separator: str, spaced: bool = False) -> Iterator[Row]:
    csv.field_size_limit(MAX_CELL_CHARS)
    reader = csv.reader(_lines(path, encoding), delimiter=separator, skipinitialspace=spaced, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, list(cells))
            line = reader.line_num + 1
    except csv.Error as error:
        problem = "text follows a closing quotation mark" if "expected after" in str(error) else error
        raise FleetError(
            f"{path}, line {line}: {problem}. A cell that starts with a quotation mark must end with one, "
            f"with any inside it doubled, and may hold {MAX_CELL_CHARS:,} characters."
        ) from None


def _open_text(path: Path, encoding: str, needed: Sequence[str], may_be_list: bool) -> Table:
    layouts = [_Layout(mark, lambda mark=mark: _records(path, encoding, mark)) for mark in _SEPARATORS]  # type: ignore[misc]
    found = _headers(layouts, needed)
    layout, header = max(found, key=lambda pair: len(pair[1].cells), default=(None, None))
    if may_be_list and len(needed) == 1 and (header is None or len(header.cells) == 1):
        lines = (Row(number, [line.strip()]) for number, line in enumerate(_lines(path, encoding), 1))
        title = header.line if header else 0
        return Table(list(needed), [0], (row for row in lines if row.line > title and row.filled()))
    if layout is None or header is None:
        raise _no_header(path, layouts, needed)
    # With one column there is nothing to separate, so a comma in a question is only a comma.
    separator = layout.name if len(header.cells) > 1 else _NO_SEPARATOR
    spaced = len(header.cells) > 1 and _is_prose(header)
    return _table(path, _records(path, encoding, separator, spaced), header.line, needed)


def _open_workbook(path: Path, needed: Sequence[str], sheet: str | None) -> Table:
    from fleet.research.tables.workbook import sheets

    layouts = [_Layout(name, read) for name, read in sheets(path).items()]
    if sheet is not None:
        names = [layout.name for layout in layouts]
        layouts = [layout for layout in layouts if fold(layout.name) == fold(sheet)]
        if not layouts:
            raise FleetError(f"{path} has no sheet {sheet!r}. Its sheets are: {', '.join(names)}.")
    found = _headers(layouts, needed)
    if not found:
        raise _no_header(path, layouts, needed)
    if len(found) > 1:
        names = [repr(layout.name) for layout, _ in found]
        raise FleetError(f"{path} has questions on the sheets {', '.join(names)}. Choose one with --sheet.")
    layout, header = found[0]
    table = _table(path, layout.read(), header.line, needed, widen=max(len(row.cells) for row in layout.top()))
    table.from_spreadsheet = True
    return table


def _headers(layouts: Sequence[_Layout], needed: Sequence[str]) -> list[tuple[_Layout, Row]]:
    """The layouts under which the file has a header, each with that row."""
    found = []
    for layout in layouts:
        candidates, widest_above, prose = [], 0, True
        for row in layout.top():
            filled = row.filled()
            # A row no wider than the block above it is data that happens to hold a column's name.
            stands_out = filled > widest_above or widest_above == 1 or (prose and not _is_prose(row))
            if stands_out and _has_names(row, needed):
                candidates.append(row)
            widest_above = max(widest_above, filled) if filled else 0
            prose = not filled or (prose and _is_prose(row))
        if candidates:
            found.append((layout, max(candidates, key=Row.filled)))
    return found


def _has_names(row: Row, needed: Sequence[str]) -> bool:
    return set(map(fold, needed)) <= {fold(cell_text(cell)).strip('"') for cell in row.cells}


def _is_prose(row: Row) -> bool:
    """A title such as "Survey, March 2024" has a space after each of its commas."""
    return all(cell_text(cell).startswith(" ") for cell in row.cells[1:] if cell)


def _no_header(path: Path, layouts: Sequence[_Layout], needed: Sequence[str]) -> FleetError:
    rows = [row for layout in layouts for row in layout.top()]
    if doubtful := next((row for row in rows if _has_names(row, needed)), None):
        return FleetError(
            f"{path} has no column named {needed[0]!r}, unless line {doubtful.line} is its header. "
            "If so, delete the rows above that line, or add an empty row between."
        )
    widest = max(rows, key=Row.filled, default=Row(0, []))
    return _missing_column(path, [cell_text(cell) for cell in widest.cells], needed)


def _missing_column(path: Path, columns: Sequence[str], needed: Sequence[str]) -> FleetError:
    names = [name.strip()[:60] for name in columns if name.strip()]
    if not names:
        return FleetError(f"{path} is empty. It needs a column named {needed[0]!r} and a row for each question.")
    missing = next((name for name in needed if fold(name) not in map(fold, names)), needed[0])
    return FleetError(
        f"{path} has no column named {missing!r}. Its columns are: {', '.join(map(repr, names[:40]))}."
        f"{suggestion(missing, names)} Rename a column, or put its name in braces in --ask."
    )


def _locate(path: Path, columns: Sequence[str], needed: Sequence[str]) -> list[int]:
    if len(columns) > MAX_COLUMNS:
        raise FleetError(f"{path} has {len(columns):,} columns, and the most is {MAX_COLUMNS:,}. Remove some.")
    folded = [fold(column) for column in columns]
    for name in needed:
        if folded.count(fold(name)) > 1:
            raise FleetError(f"{path} has {folded.count(fold(name))} columns named {name!r}. Rename all but one.")
        if fold(name) not in folded:
            raise _missing_column(path, columns, needed)
    return [folded.index(fold(name)) for name in needed]


def _table(path: Path, records: Iterator[Row], header_line: int, needed: Sequence[str], widen: int = 0) -> Table:
    skipped = 0
    columns: list[str] = []
    for row in records:
        if row.line >= header_line:
            columns = [cell_text(cell) for cell in row.cells]
            break
        skipped += bool(row.filled())
    columns += [""] * (widen - len(columns))

    def rows() -> Iterator[Row]:
        width = len(columns)
        for row in records:
            if Row(row.line, row.cells[width:]).filled():
                raise FleetError(
                    f"{path}, line {row.line} has {len(row.cells)} cells, but the header has {width}"
                    ". Name the extra column, or put quotation marks around a cell that holds the separator."
                )
            if row.filled() and row.cells != [_FENCE]:
                row.cells = row.cells[:width] + [""] * (width - len(row.cells))
                yield row

    return Table(columns, _locate(path, columns, needed), rows(), skipped)


def _open_json_lines(path: Path, encoding: str, needed: Sequence[str]) -> Table:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(_lines(path, encoding), 1):
            if not line.strip():
                continue
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", "too large or too deeply nested")
                raise FleetError(
                    f"{path}, line {number} is not JSON ({reason}). Put one object on each line."
                ) from None
            if not isinstance(value, dict):
                raise FleetError(f'{path}, line {number} is not an object. Write each as {{"{needed[0]}": "..."}}.')
            yield number, value

    columns = list({key: None for _, value in objects() for key in value})
    rows = (Row(number, [value.get(key) for key in columns]) for number, value in objects())
    return Table(columns, _locate(path, columns, needed), (row for row in rows if row.filled()))

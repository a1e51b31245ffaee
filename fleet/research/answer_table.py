"""Writes results as CSV, TSV, XLSX or JSON Lines, with no cell that can run."""

import csv
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fleet.core.errors import FleetError
from fleet.research.answers.fields import RESULT_COLUMNS
from fleet.research.answers.outcome import Status
from fleet.research.cells import Cell, Heading, Result, Review
from fleet.research.documents.text import fold
from fleet.research.tables.row import cell_text
from fleet.research.tables.workbook_writer import write_workbook

UNSUPPORTED_MARK = "[unsupported] "
PARTIAL_MARK = "[partial] "
_ABOUT_THE_ROW = (*RESULT_COLUMNS, "reasons", "error")
_FORMULA = re.compile(r"[\t\r]|[\s\x00]*[=+\-@\uff1d\uff0b\uff0d\uff20].", re.S)
_PLAIN_NUMBER = re.compile(r"\s*[+-]\d[\d.,]*(?:[eE][+-]?\d+)?%?\s*")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file that takes the place of ``path`` only if the block ends well."""
    path = path.resolve()
    draft = path.with_name(f".fleet-{secrets.token_hex(4)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        if path.exists():
            shutil.copymode(path, draft)
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise FleetError(
            f"{path} cannot be written: {error.strerror}. The answers are kept; "
            "run the command again, without --fresh, to write them."
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def added_columns(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """The output's own column names. One that the table already uses gets a prefix, and the user's stays."""
    taken = {fold(column) for column in columns}
    added = []
    for name in names:
        while fold(name) in taken:
            name = f"fleet_{name}"
        taken.add(fold(name))
        added.append(name)
    return added


def value_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "; ".join(map(value_text, value)) if isinstance(value, list) else cell_text(value)


class Columns:
    """An output's columns, by names that are all different. In the file, the user's own keep their names."""

    def __init__(self, heading: Heading) -> None:
        self.own = distinct(heading.columns)
        added = added_columns(self.own, [*heading.field_names, *_ABOUT_THE_ROW])
        self.fields = dict(zip(heading.field_names, added, strict=False))
        self.about = dict(zip(_ABOUT_THE_ROW, added[len(self.fields) :], strict=True))


def distinct(names: Iterable[str]) -> list[str]:
    """A name that is repeated gets its position."""
    keys: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        keys[f"{name}_{position}" if name in keys else name] = None
    return list(keys)


def shown(cell: Cell) -> str:
    if cell.status is Status.UNSUPPORTED:
        return UNSUPPORTED_MARK + ("not found" if cell.value is None else value_text(cell.value))
    return (PARTIAL_MARK if cell.status is Status.PARTIAL else "") + value_text(cell.value)


def write_table(
    draft: Path, suffix: str, heading: Heading, results: Iterable[Result], added: Sequence[str] = ()
) -> None:
    """Each row's cells are those of the user's own columns, followed by those of the ``added`` ones."""
    write_rows(draft, suffix, heading, rendered(suffix, heading, results, added), added)


def rendered(suffix: str, heading: Heading, results: Iterable[Result], added: Sequence[str] = ()) -> Iterator[Any]:
    """The rows as plain data, for ``write_rows``."""
    columns = Columns(heading)
    if suffix == ".jsonl":
        return _json_lines(columns, results, added)
    if suffix == ".xlsx":
        return (_cells(result, columns, formats=True) for result in results)
    return (list(map(_inert, _cells(result, columns))) for result in results)


def write_rows(draft: Path, suffix: str, heading: Heading, rows: Iterable[Any], added: Sequence[str] = ()) -> None:
    if suffix == ".jsonl":
        with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
            return file.writelines(rows)
    columns = Columns(heading)
    about = [name for key, name in columns.about.items() if key != "error"]
    header = [*heading.columns, *columns.fields.values(), *about, *added]
    if suffix == ".xlsx":
        return write_workbook(draft, header, rows)
    # Excel reads UTF-8 only after a byte-order mark, which in turn trips up scripts: follow the input.
    encoding = "utf-8-sig" if heading.from_spreadsheet else "utf-8"
    with draft.open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
        writer.writerow(map(_inert, header))
        writer.writerows(rows)


def _inert(cell: Any) -> str:
    text = cell_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def as_meant(text: str) -> str:
    """A cell that was read back, without the mark that kept it from running."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _cells(result: Result, columns: Columns, formats: bool = False) -> list[Any]:
    """With ``formats``, a number that has one is given as a pair of the two."""
    numbers, width = result.row.numbers if formats else {}, len(columns.own)
    own = [numbers.get(column, cell) for column, cell in enumerate(result.row.cells)]
    values = {c.name: c.value if _is_plain(c) and type(c.value) in (int, float) else shown(c) for c in result.cells}
    cost = "" if result.cost is None else (result.cost, "0.000000") if formats else f"{result.cost:.6f}"
    status = result.status
    about = [status.value, _sources(result), cost, result.run_id, _reasons(result, status)]
    return [*own[:width], *(values.get(name, "") for name in columns.fields), *about, *own[width:]]


def _is_plain(cell: Cell) -> bool:
    return cell.status not in (Status.UNSUPPORTED, Status.PARTIAL)


def _label(result: Result, cell: Cell) -> str:
    return f"[{cell.name}] " if len(result.cells) > 1 else ""


def _sources(result: Result) -> str:
    lines = [f"[error] {error}"] if (error := result.why(Status.FAILED, Status.PARTIAL)) else []
    for cell in result.cells:
        for citation in cell.citations:
            if not citation.problem:
                place = f", {citation.place}" if citation.place else ""
                lines.append(f'{_label(result, cell)}{citation.source}{place}: "{" ".join(citation.quote.split())}"')
    return "\n".join(lines)


def reason_of(cell: Cell) -> str:
    """Why a cell is as it is, in a sentence or two."""
    if cell.review is not Review.UNREVIEWED:
        changed = " Its sources have changed since; look at it again." * cell.sources_changed
        return f"{cell.review.capitalize()} by {cell.by or 'a person'}.{changed}"
    return "; ".join(cell.objections) or cell.reason or cell.status


def _reasons(result: Result, status: Status) -> str:
    if status in (Status.NOT_ATTEMPTED, Status.FAILED):
        return result.why(status)
    return "\n".join(f"{_label(result, c)}{c.date}{': ' * bool(c.date)}{reason_of(c)}" for c in result.cells)


def _json_lines(columns: Columns, results: Iterable[Result], added: Sequence[str]) -> Iterator[str]:
    header, width = [*columns.own, *columns.fields.values(), *columns.about.values(), *added], len(columns.own)
    for result in results:
        values = {cell.name: cell.value if _is_plain(cell) else shown(cell) for cell in result.cells}
        sources = [
            {"field": cell.name, **citation.model_dump(exclude={"problem"})}
            for cell in result.cells
            for citation in cell.citations
            if not citation.problem
        ]
        details = {"status", "date", "model", "review", "sources_changed"}
        reasons = {c.name: {"reason": reason_of(c), **c.model_dump(include=details)} for c in result.cells}
        error = result.why(Status.FAILED, Status.PARTIAL, Status.NOT_ATTEMPTED) or None
        about = [result.status, sources, result.cost, result.run_id or None, reasons, error]
        own = result.row.cells
        cells = [*own[:width], *map(values.get, columns.fields), *about, *own[width:]]
        yield json.dumps(dict(zip(header, cells, strict=True)), ensure_ascii=False) + "\n"

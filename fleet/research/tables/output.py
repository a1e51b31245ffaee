"""Writes results as CSV, TSV, XLSX or JSON Lines: all at once or not at all, and with no cell that can run."""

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
from fleet.research.answers.outcome import Outcome, Status, Value
from fleet.research.documents.text import fold
from fleet.research.sheet import Heading, Result
from fleet.research.tables.table import cell_text
from fleet.research.tables.workbook_writer import write_workbook

UNSUPPORTED_MARK = "[unsupported] "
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


def write_table(path: Path, heading: Heading, results: Iterable[Result]) -> None:
    names = [field.name for field in heading.spec.fields]
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix == ".jsonl":
            _write_json_lines(draft, heading.columns, names, results)
            return
        header = [*heading.columns, *added_columns(heading.columns, [*names, *RESULT_COLUMNS])]
        if suffix == ".xlsx":
            write_workbook(draft, header, _workbook_rows(results, len(names)))
            return
        # Excel reads UTF-8 only after a byte-order mark, which in turn trips up scripts: follow the input.
        encoding = "utf-8-sig" if heading.from_spreadsheet else "utf-8"
        with draft.open("w", encoding=encoding, errors="replace", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
            writer.writerow(map(_inert, header))
            for result in results:
                writer.writerow(map(_inert, [*result.row.cells, *_added_cells(result, len(names))]))


def _inert(cell: Any) -> str:
    text = cell_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def _cost(result: Result) -> float | None:
    return 0 if result.repeat else result.outcome.cost


def _added_cells(result: Result, width: int) -> list[Any]:
    outcome, cost = result.outcome, _cost(result)
    values = [_value_cell(value) for value in outcome.values] or [""] * width
    return [*values, outcome.status.value, _sources(outcome), "" if cost is None else f"{cost:.6f}", outcome.run_id]


def _value_cell(value: Value) -> Any:
    if value.status is Status.UNSUPPORTED:
        return UNSUPPORTED_MARK + value_text(value.value)
    return value.value if type(value.value) in (int, float) else value_text(value.value)


def _sources(outcome: Outcome) -> str:
    if outcome.status is Status.FAILED:
        return f"[error] {outcome.reason}"
    lines = []
    for value in outcome.values:
        label = f"[{value.name}] " if len(outcome.values) > 1 else ""
        for citation in value.citations:
            if not citation.problem:
                place = f", {citation.place}" if citation.place else ""
                lines.append(f'{label}{citation.source}{place}: "{" ".join(citation.quote.split())}"')
    return "\n".join(lines)


def _write_json_lines(draft: Path, columns: Sequence[str], names: Sequence[str], results: Iterable[Result]) -> None:
    # An object cannot hold a key twice, so a repeated column name is numbered.
    keys: dict[str, None] = {}
    for position, column in enumerate(columns, 1):
        keys[f"{column}_{position}" if column in keys else column] = None
    header = [*keys, *added_columns(list(keys), [*names, *RESULT_COLUMNS, "error"])]
    with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for result in results:
            outcome = result.outcome
            values = [_value_cell(v) if v.status is Status.UNSUPPORTED else v.value for v in outcome.values]
            sources = [
                {"field": value.name, **citation.model_dump(exclude={"problem"})}
                for value in outcome.values
                for citation in value.citations
                if not citation.problem
            ]
            added = [outcome.status.value, sources, _cost(result), outcome.run_id or None, outcome.reason or None]
            cells = [*result.row.cells, *(values or [None] * len(names)), *added]
            file.write(json.dumps(dict(zip(header, cells, strict=True)), ensure_ascii=False) + "\n")


def _workbook_rows(results: Iterable[Result], width: int) -> Iterator[list[Any]]:
    """A number that has a format is given as a pair of the two."""
    for result in results:
        cells = [result.row.numbers.get(column, cell) for column, cell in enumerate(result.row.cells)]
        *added, _, run_id = _added_cells(result, width)
        yield [*cells, *added, "" if (cost := _cost(result)) is None else (cost, "0.000000"), run_id]

"""``--redo ROWS[:FIELDS]``: choosing cells to ask again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.core.errors import FleetError
from fleet.research.answers.outcome import Status
from fleet.research.cells import Cell, Result, Review
from fleet.research.documents.text import fold, suggestion
from fleet.research.ledger.schema import transaction
from fleet.research.ledger.sheet import Sheet
from fleet.research.tables.row import cell_text

_NUMBERS = re.compile(r"(\d{1,9})(?: ?- ?(\d{1,9}))?")
_STATUSES = {fold(status): status for status in Status} | {"not-found": Status.NOT_FOUND}


@dataclass(frozen=True)
class Redone:
    cells: int
    reviewed: int
    """Chosen cells that are left as they are, since a person has approved or corrected them."""


def redo(sheet: Sheet, choices: Sequence[str]) -> Redone:
    """Have the next job ask the chosen cells. If a choice is a mistake, nothing changes."""
    parsed = [_parse(choice, sheet) for choice in choices]
    unmatched = {word for words, _ in parsed for word in words if word not in _STATUSES}
    cells = reviewed = 0
    with transaction(sheet.db):
        for row, result in sheet.rows_with_results():
            chosen: dict[str, Cell] = {}
            for words, fields in parsed:
                for cell in (cell for cell in result.cells if not fields or fold(cell.name) in fields):
                    if matching := {word for word in words if _selects(word, result, cell, sheet.heading.spec.fill)}:
                        chosen[cell.name] = cell
                        unmatched -= matching
            reviewed += sum(cell.review is not Review.UNREVIEWED for cell in chosen.values())
            cells += sheet.discard(row, list(chosen.values()))
        if unmatched:
            raise FleetError(
                f"--redo {min(unmatched)!r} matches no row. Give numbers from 1 to {sheet.size():,} as in 2,5-9, "
                "the text of a row's first cell, a status such as unsupported, or all."
            )
    return Redone(cells, reviewed)


def _parse(choice: str, sheet: Sheet) -> tuple[list[str], list[str]]:
    rows, _, fields = choice.partition(":")
    known = sheet.heading.field_names
    names = [fold(fields)] if fold(fields) in map(fold, known) else list(filter(None, map(fold, fields.split(","))))
    for name in set(names) - set(map(fold, known)):
        raise FleetError(
            f"--redo: there is no field {name!r}.{suggestion(name, known)} The fields are: {', '.join(known)}."
        )
    if not (rows.strip() or names):
        raise FleetError("--redo needs rows, as in 2,5-9 or all, or rows and fields, as in 3:founded.")
    return list(filter(None, map(fold, rows.split(",")))) or ["all"], names


def _selects(word: str, result: Result, cell: Cell, in_form: bool) -> bool:
    if word in ("all", "*") or _STATUSES.get(word) is cell.status:
        return True
    if numbers := _NUMBERS.fullmatch(word):
        return int(numbers[1]) <= result.position + 1 <= int(numbers[2] or numbers[1])
    return word == fold(cell_text(result.row.cells[0]) + (f"!{result.row.line}" if in_form else ""))

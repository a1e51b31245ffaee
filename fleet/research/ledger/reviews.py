"""What people have approved or corrected. No model's answer replaces it, under any settings.

A review holds for its question wherever the same sources are asked, and for the output file that it was made in.
"""

import datetime
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fleet.research.answers.citations import is_blank
from fleet.research.answers.outcome import Status, Value
from fleet.research.cells import Cell, Review
from fleet.research.documents.text import fold


def approved(value: Value, by: str = "") -> Cell:
    holding = [citation for citation in value.citations if not citation.problem]
    cell = corrected(value.name, value.value, by)
    return cell.model_copy(update={"review": Review.APPROVED, "reason": value.reason, "citations": holding})


def corrected(name: str, value: Any, by: str = "") -> Cell:
    """It has no quotes, since the model's were for another value."""
    status, value = (Status.NOT_FOUND, None) if is_blank(value) else (Status.ANSWERED, value)
    today = datetime.date.today().isoformat()
    return Cell(name=name, status=status, value=value, review=Review.CORRECTED, by=by, date=today)


def withdrawn(name: str) -> Cell:
    return Cell(name=name, status=Status.NOT_ATTEMPTED)


@dataclass(frozen=True)
class Reviewed:
    id: int
    corpus: str
    """The latest version of the corpus under which its sources were as the person saw them."""
    cell: Cell


class Reviews:
    def __init__(self, db: sqlite3.Connection, scope: str, output: str) -> None:
        self._db, self._scope, self._output = db, scope, output

    def any(self) -> bool:
        return self._db.execute("SELECT 1 FROM reviews LIMIT 1").fetchone() is not None

    def add(self, key: str, row: str, cell: Cell, corpus: str, outcome: int | None) -> None:
        """``outcome`` is the asking whose value the person saw."""
        values = (key, row, self._scope, self._output, corpus, outcome, cell.model_dump_json(exclude_defaults=True))
        self._db.execute("INSERT INTO reviews VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)

    def of_row(self, key: str, row: str, in_table: Callable[[str], bool]) -> dict[str, Reviewed]:
        """By folded field name. Of rows that ask the same question, each has its own reviews."""
        sql = """SELECT id, row, corpus, outcome, data FROM reviews
                 WHERE key = ? AND (scope = ? OR output = ?) ORDER BY id"""
        latest = {}
        for review_id, owner, corpus, outcome, data in self._db.execute(sql, (key, self._scope, self._output)):
            if owner == row or not in_table(owner):
                cell = Cell.model_validate_json(data).model_copy(update={"outcome": outcome})
                latest[fold(cell.name)] = Reviewed(review_id, corpus, cell)
        return {name: found for name, found in latest.items() if found.cell.review is not Review.UNREVIEWED}

    def still_holds(self, review: Reviewed, corpus: str) -> None:
        self._db.execute("UPDATE reviews SET corpus = ? WHERE id = ?", (corpus, review.id))

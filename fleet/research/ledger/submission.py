"""One job of a sheet: which cells it was asked for, and which of them have come back."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from fleet.core.records import new_id
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Outcome, Status
from fleet.research.cells import Cell, Review
from fleet.research.ledger.schema import transaction
from fleet.research.ledger.sheet import Sheet
from fleet.research.spec import Spec


@dataclass(frozen=True)
class Item:
    question: str
    documents: list[str] | None
    fields: list[Field]


@dataclass(frozen=True)
class Submission:
    sheet: Sheet
    job_id: str
    escalation: str | None = None
    """The stronger model, if the job takes the cells that the first one could not answer."""

    @classmethod
    def plan(cls, sheet: Sheet, escalation: str | None = None) -> Self | None:
        """Number the questions to be asked, each once, in the table's order. None if there are none."""

        def is_wanted(cell: Cell) -> bool:
            if escalation:
                return cell.status in (Status.UNSUPPORTED, Status.NOT_FOUND) and cell.model != escalation
            return cell.status is Status.NOT_ATTEMPTED

        planned, last_key, count = cls(sheet, new_id(), escalation), sheet.last_key(), 0
        with transaction(sheet.db):
            for row, result in sheet.rows_with_results():
                cells = zip(row.fields, result.cells, strict=True)
                fields = [index for index, cell in cells if cell.review is Review.UNREVIEWED and is_wanted(cell)]
                if fields and row.key and row.key <= last_key:
                    item = (planned.job_id, count, sheet.id, row.position, row.key, json.dumps(fields))
                    count += sheet.db.execute(
                        "INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?, ?, NULL)", item
                    ).rowcount
        return planned if count else None

    @property
    def spec(self) -> Spec:
        spec = self.sheet.heading.spec
        return spec.model_copy(update={"model": self.escalation}) if self.escalation else spec

    def _fields(self, stored: str) -> list[Field]:
        return [self.sheet.heading.spec.fields[index] for index in json.loads(stored)]

    def field_sets(self) -> list[list[Field]]:
        """The different sets of fields that its items want."""
        found = self.sheet.db.execute("SELECT DISTINCT fields FROM items WHERE job = ?", (self.job_id,))
        return [self._fields(fields) for (fields,) in found]

    def items(self) -> Iterator[Item]:
        sql = """SELECT question, documents, items.fields FROM items JOIN rows USING (sheet, position)
                 WHERE job = ? ORDER BY item"""
        for question, documents, fields in self.sheet.db.execute(sql, (self.job_id,)):
            yield Item(question, documents and json.loads(documents), self._fields(fields))

    def fields_of(self, item: int) -> list[Field]:
        sql = "SELECT fields FROM items WHERE job = ? AND item = ?"
        return self._fields(self.sheet.db.execute(sql, (self.job_id, item)).fetchone()[0])

    def waiting(self, below: int = 2**62) -> list[int]:
        """The items whose outcomes are not here yet."""
        sql = (
            "SELECT item FROM items INDEXED BY items_waiting WHERE job = ? AND item < ? AND done IS NULL ORDER BY item"
        )
        return [item for (item,) in self.sheet.db.execute(sql, (self.job_id, below))]

    def wanted_by(self, other: Sheet) -> tuple[int, int]:
        """How many of the waiting items have some cell that ``other`` wants too, and how many have only such."""
        sql = """SELECT fields, count(*) FROM items WHERE job = ? AND done IS NULL AND key <= ?
                 AND EXISTS (SELECT 1 FROM rows WHERE rows.sheet = ? AND rows.key = items.key) GROUP BY fields"""
        theirs, some, only = set(other.heading.spec.fields), 0, 0
        for fields, count in self.sheet.db.execute(sql, (self.job_id, other.last_key(), other.id)):
            some += count * (not theirs.isdisjoint(self._fields(fields)))
            only += count * theirs.issuperset(self._fields(fields))
        return some, only

    def share_with(self, later: Sheet) -> None:
        """Let a later sheet with the same settings show what the job has answered so far, where it has gaps."""
        ours, theirs = self.sheet.heading, later.heading
        settings = [(each.identity, each.corpus, each.spec.fields) for each in (ours, theirs)]
        if later.id != self.sheet.id and settings[0] == settings[1]:
            sql = """UPDATE rows SET (outcomes, statuses, cost, seconds) = (old.outcomes, old.statuses, old.cost,
                     old.seconds) FROM items JOIN rows AS old USING (sheet, position)
                     WHERE job = ? AND done AND rows.sheet = ? AND rows.key = old.key AND rows.fields IS old.fields
                     AND coalesce(instr(rows.outcomes, 'null'), 1)"""
            with transaction(later.db):
                later.db.execute(sql, (self.job_id, later.id))

    def start(self) -> None:
        """Noted before the job is submitted, so that no crash can leave one that the next run does not know of."""
        with transaction(self.sheet.db):
            self.sheet.db.execute("INSERT INTO jobs VALUES (?, ?, ?, 1)", (self.job_id, self.sheet.id, self.escalation))

    def close(self) -> None:
        """Note that the job has nothing more to give."""
        with transaction(self.sheet.db):
            self.sheet.db.execute("UPDATE jobs SET open = 0 WHERE id = ?", (self.job_id,))

    def record(self, outcomes: Iterable[tuple[int, Outcome]]) -> None:
        """Keep the outcomes of items. Recording one twice is harmless."""
        sql = "UPDATE items SET done = 1 WHERE job = ? AND item = ? AND done IS NULL RETURNING key, fields"
        if not (outcomes := list(outcomes)):
            return
        with transaction(self.sheet.db):
            for item, outcome in outcomes:
                for key, stored in self.sheet.db.execute(sql, (self.job_id, item)).fetchall():
                    fields = dict(zip(json.loads(stored), self._fields(stored), strict=True))
                    if self.escalation:  # Where the stronger model fails, the first one's result stays.
                        lost = (Status.FAILED, Status.NOT_ATTEMPTED)
                        fields = {i: f for i, f in fields.items() if outcome.value(f.name).status not in lost}
                    self.sheet.keep(key, fields, outcome)

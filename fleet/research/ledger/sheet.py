"""One run's copy of a table in the ledger: which outcome or review gives each of its cells."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fleet.core.errors import FleetError
from fleet.research.answers.answer_form import typed
from fleet.research.answers.citations import is_blank
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Outcome, Status
from fleet.research.cells import Cell, Heading, Result, Review, Summary
from fleet.research.documents.text import fold, suggestion
from fleet.research.ledger import reviews
from fleet.research.ledger.reviews import Reviewed, Reviews
from fleet.research.ledger.schema import transaction
from fleet.research.ledger.staleness import Changes, Search
from fleet.research.tables.row import Row

_PAGE = 500


@dataclass(slots=True)
class StoredRow:
    position: int
    name: str
    key: str | None
    question: str
    documents: list[str] | None
    fields: list[int]
    """Indexes into the heading's fields."""
    cells: str
    skip: str | None
    outcomes: list[int | None]
    """One for each of ``fields``."""


@dataclass(frozen=True)
class Reuse:
    rows: int
    """Those of which every cell was reused."""
    cells: int
    """In the other rows."""


def cost_and_seconds(outcomes: Collection[Outcome]) -> tuple[float | None, float]:
    costs = [outcome.cost for outcome in outcomes if outcome.cost is not None]
    return sum(costs) if costs else None, sum(outcome.span[1] - outcome.span[0] for outcome in outcomes)


class Sheet:
    def __init__(self, db: sqlite3.Connection, sheet_id: int, heading: Heading, output: str) -> None:
        """``output`` is the ledger's name for the sheet's own output file."""
        self.db, self.id, self.heading = db, sheet_id, heading
        self._reviews = Reviews(db, heading.scope, output)
        self._digests = [field.digest for field in heading.spec.fields]

    def _value(self, sql: str, *values: Any) -> Any:
        found = self.db.execute(sql, values).fetchone()
        return found and found[0]

    def size(self) -> int:
        return int(self._value("SELECT coalesce(max(position) + 1, 0) FROM rows WHERE sheet = ?", self.id))

    def skipped(self) -> int:
        return int(self._value("SELECT count(skip) FROM rows WHERE sheet = ?", self.id))

    def digests(self) -> dict[str, str]:
        """Of the files that its run read, by name."""
        return dict(json.loads(self._value("SELECT digests FROM corpora WHERE version = ?", self.heading.corpus)))

    def has_row(self, name: str) -> bool:
        return bool(self._value("SELECT 1 FROM rows WHERE sheet = ? AND name = ?", self.id, name))

    def last_key(self) -> str:
        """Rows with a key up to this one are in the sample.

        A key is a hash, so the lowest are a random sample: the same under any settings, and part of any larger one.
        """
        sql = "SELECT DISTINCT key FROM rows WHERE sheet = ? AND key IS NOT NULL ORDER BY key LIMIT 1 OFFSET ?"
        return (self.heading.sample and self._value(sql, self.id, self.heading.sample - 1)) or "z"

    def stored(self, first: int = 0, key: str | None = None) -> Iterator[StoredRow]:
        """The rows from position ``first``, or those with one key. They may be changed meanwhile."""
        source = "rows INDEXED BY rows_of_key WHERE key = :key AND" if key else "rows WHERE"
        sql = f"""SELECT position, name, key, question, documents, fields, cells, skip, outcomes
                  FROM {source} sheet = :sheet AND position >= :first ORDER BY position LIMIT {_PAGE}"""
        while True:
            page = self.db.execute(sql, {"sheet": self.id, "first": first, "key": key}).fetchall()
            for position, name, own_key, question, documents, fields, cells, skip, outcomes in page:
                own = json.loads(fields) if fields else list(range(len(self._digests)))
                pinned = json.loads(outcomes) if outcomes else [None] * len(own)
                files = documents and json.loads(documents)
                yield StoredRow(position, name, own_key, question, files, own, cells, skip, pinned)
            if len(page) < _PAGE:
                return
            first = page[-1][0] + 1

    def outcome(self, outcome_id: int) -> Outcome:
        return Outcome.model_validate_json(self._value("SELECT data FROM outcomes WHERE id = ?", outcome_id))

    def keep(self, key: str, fields: Collection[int], outcome: Outcome) -> None:
        """Store an outcome, and let it give these fields to every row that has this key."""
        digests = json.dumps([self._digests[index] for index in fields])
        sql = "INSERT INTO outcomes SELECT NULL, ?, identity, ?, ?, ? FROM sheets WHERE id = ?"
        added = self.db.execute(sql, (key, digests, self.heading.corpus, outcome.model_dump_json(), self.id)).lastrowid
        for row in self.stored(key=key):
            pinned = [added if i in fields else old for i, old in zip(row.fields, row.outcomes, strict=True)]
            self._pin(row, pinned, {added: outcome})

    def _pin(self, row: StoredRow, pinned: list[int | None], at_hand: Mapping[int | None, Outcome]) -> None:
        if pinned == row.outcomes:
            return
        outcomes = {each: at_hand.get(each) or self.outcome(each) for each in sorted(set(filter(None, pinned)))}
        statuses = {
            outcomes[each].value(self.heading.spec.fields[index].name).status if each else Status.NOT_ATTEMPTED
            for index, each in zip(row.fields, pinned, strict=True)
        }
        values = json.dumps(pinned), "|".join(sorted(statuses)), *cost_and_seconds(outcomes.values())
        sql = "UPDATE rows SET outcomes = ?, statuses = ?, cost = ?, seconds = ? WHERE sheet = ? AND position = ?"
        self.db.execute(sql, (*values, self.id, row.position))

    def reuse(self, search: Search, earlier: bool = True) -> Reuse:
        """Give each cell its latest outcome, unless that failed or its sources have changed.

        Without ``earlier``, what is new comes from a job that this run took over, and does not count as reused.
        """
        changes, rows, cells = Changes(self.db, self.heading.corpus, search), 0, 0
        with transaction(self.db):
            if earlier:
                sql = "UPDATE sheets SET reused_up_to = (SELECT coalesce(max(id), 0) FROM outcomes) WHERE id = ?"
                self.db.execute(sql, (self.id,))
            for row in self.stored():
                read: dict[int | None, Outcome] = {}
                self._pin(row, kept := self._reusable(row, changes, read), read)
                rows, cells = (rows + 1, cells) if all(kept) else (rows, cells + sum(map(bool, kept)))
        return Reuse(rows, cells)

    def _reusable(self, row: StoredRow, changes: Changes, read: dict[int | None, Outcome]) -> list[int | None]:
        """The outcomes that it has to decode are left in ``read``."""
        corpus, fields = self.heading.corpus, self.heading.spec.fields
        kept: dict[int, int | None] = {}
        sql = "SELECT id, fields, corpus, data FROM outcomes WHERE identity = ? AND key = ? ORDER BY id DESC"
        for outcome_id, digests, version, data in self.db.execute(sql, (self.heading.identity, row.key)).fetchall():
            if own := [index for index in row.fields if index not in kept and f'"{self._digests[index]}"' in digests]:
                outcome = read[outcome_id] = Outcome.model_validate_json(data)
                stale = changes.affect(outcome, version, row.documents)
                if version != corpus and not stale:
                    self.db.execute("UPDATE outcomes SET corpus = ? WHERE id = ?", (corpus, outcome_id))
                kept |= {i: outcome_id if not stale and self._is_final(outcome, fields[i]) else None for i in own}
        return [kept.get(index) for index in row.fields]

    def _is_final(self, outcome: Outcome, field: Field) -> bool:
        spec, status = self.heading.spec, outcome.value(field.name).status
        if status is Status.ANSWERED:
            return not (outcome.unchecked and spec.verify)
        return status in (Status.NOT_FOUND, Status.UNSUPPORTED) and (outcome.semantic or not spec.semantic)

    def check_reviews(self, search: Search) -> None:
        """Carry reviews whose sources stand over to this version of the corpus. The others show as flagged."""
        changes = Changes(self.db, self.heading.corpus, search)
        with transaction(self.db):
            for row in self.stored() if self._reviews.any() else ():
                for review in self._reviews_of(row).values():
                    if review.corpus != self.heading.corpus:
                        seen = self.outcome(review.cell.outcome) if review.cell.outcome else None
                        if not changes.affect(seen, review.corpus, row.documents):
                            self._reviews.still_holds(review, self.heading.corpus)

    def _reviews_of(self, row: StoredRow) -> dict[str, Reviewed]:
        return self._reviews.of_row(row.key or row.name, row.name, self.has_row)

    def results(self, first: int = 0) -> Iterator[Result]:
        """One result for each row from position ``first``, in order, however far the job has come."""
        return (result for _, result in self.rows_with_results(first))

    def result(self, position: int) -> Result:
        if position < 0 or (found := next(self.results(position), None)) is None:
            raise FleetError(f"There is no row {position + 1}. The table has {self.size():,}.")
        return found

    def summary(self) -> Summary:
        return Summary.of(self.results())

    def rows_with_results(self, first: int = 0) -> Iterator[tuple[StoredRow, Result]]:
        fields, last_key, has_reviews = self.heading.spec.fields, self.last_key(), self._reviews.any()
        reused_up_to = self._value("SELECT reused_up_to FROM sheets WHERE id = ?", self.id)
        seen: set[int] = set()
        for row in self.stored(first):
            outcomes = {each: self.outcome(each) for each in sorted(set(filter(None, row.outcomes)))}
            waiting = row.skip or ("it is not in the sample" if str(row.key) > last_key else "it has not finished")
            reviewed = self._reviews_of(row) if has_reviews else {}
            cells = []
            for name, pinned in zip((fields[index].name for index in row.fields), row.outcomes, strict=True):
                if reviewed and (review := reviewed.get(fold(name))):
                    flagged = review.corpus != self.heading.corpus
                    cells.append(review.cell.model_copy(update={"name": name, "sources_changed": flagged}))
                elif pinned:
                    cells.append(Cell.of(outcomes[pinned], name, pinned, pinned <= reused_up_to))
                else:
                    cells.append(Cell(name=name, status=Status.NOT_ATTEMPTED, problem=waiting))
            line, values, numbers = json.loads(row.cells)
            own = Row(line, values, {column: (number, pattern) for column, (number, pattern) in numbers})
            repeat = bool(outcomes) and seen.issuperset(outcomes)
            yield row, Result(row.position, own, row.question, cells, [*outcomes.values()], repeat, row.name, row.key)
            seen.update(outcomes)

    def approve(self, position: int, field: str, by: str = "") -> Cell:
        """Keep a cell's value as it is. For a flagged cell, this takes the flag away."""
        result, _, cell = self._find(position, field)
        if cell.status in (Status.FAILED, Status.NOT_ATTEMPTED):
            raise FleetError(f"{cell.name} of row {position + 1} has no value to approve. Correct it, or ask again.")
        kept = reviews.corrected(cell.name, cell.value, by) if cell.review is Review.CORRECTED else None
        return self._review(result, cell, kept or reviews.approved(cell, by))

    def correct(self, position: int, field: str, value: Any, by: str = "") -> Cell:
        """Give a cell a person's value, or None for a blank."""
        result, wanted, cell = self._find(position, field)
        try:
            value = None if is_blank(value) else typed(wanted, value)
        except ValueError as error:
            raise FleetError(f"{value!r} cannot be the {cell.name}: {error}.") from None
        return self._review(result, cell, reviews.corrected(cell.name, value, by))

    def withdraw(self, position: int, field: str) -> Cell:
        """Take a person's review of a cell back."""
        result, _, cell = self._find(position, field)
        return self._review(result, cell, reviews.withdrawn(cell.name))

    def ask_again(self, position: int, fields: Collection[str] | None = None) -> int:
        """Have the next run ask these cells of a row, or all of them, and say how many. Reviewed ones are left."""
        row, result = next(self.rows_with_results(self.result(position).position))
        names = None if fields is None else {self._find(position, name)[2].name for name in fields}
        return self.discard(row, [cell for cell in result.cells if names is None or cell.name in names])

    def discard(self, row: StoredRow, cells: list[Cell]) -> int:
        names = {cell.name for cell in cells if cell.review is Review.UNREVIEWED}
        chosen = [index for index in row.fields if self.heading.spec.fields[index].name in names]
        if not (chosen and row.key):
            return 0
        with transaction(self.db):
            self.keep(row.key, chosen, Outcome(status=Status.NOT_ATTEMPTED, reason="it is to be asked again"))
        return len(chosen)

    def _find(self, position: int, name: str) -> tuple[Result, Field, Cell]:
        row, result = next(self.rows_with_results(self.result(position).position))
        for index, cell in zip(row.fields, result.cells, strict=True):
            if fold(cell.name) == fold(name):
                return result, self.heading.spec.fields[index], cell
        raise FleetError(f"Row {position + 1} has no field {name!r}.{suggestion(name, self.heading.field_names)}")

    def _review(self, result: Result, old: Cell, new: Cell) -> Cell:
        with transaction(self.db):
            self._reviews.add(result.key or result.name, result.name, new, self.heading.corpus, old.outcome)
        return self._find(result.position, old.name)[2]

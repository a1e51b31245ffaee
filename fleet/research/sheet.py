"""One run's copy of a table in the ledger: which rows to ask, and what became of each."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import pydantic

from fleet.core.errors import FleetError
from fleet.research.answers.outcome import Outcome, Status
from fleet.research.ledger.staleness import Search, is_stale
from fleet.research.spec import Spec
from fleet.research.tables.table import Row

# The latest outcome of a row's question, if it is one that is not tried again.
_KEPT = f"""id = (SELECT max(id) FROM outcomes WHERE key = rows.key)
            AND status NOT IN ('{Status.FAILED}', '{Status.NOT_ATTEMPTED}')"""


class Heading(pydantic.BaseModel):
    """All that is needed, beside the rows, to write a sheet out."""

    spec: Spec
    identity: str
    """A digest of every setting that can change an answer."""
    cluster: str = ""
    columns: list[str] = []
    from_spreadsheet: bool = False
    corpus: str = ""
    unread: dict[str, str] = {}
    sample: int | None = None


@dataclass(slots=True)
class Result:
    row: Row
    question: str
    outcome: Outcome
    reused: bool
    repeat: bool
    """An earlier row asks the same question, and carries its cost."""


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    try:
        db.execute("BEGIN IMMEDIATE")
        with db:
            yield
    except sqlite3.OperationalError as error:
        raise FleetError(f"The database in which answers are kept cannot be written: {error}.") from None


class Sheet:
    def __init__(self, db: sqlite3.Connection, sheet_id: int, heading: Heading, job_id: str | None) -> None:
        self._db, self.id, self.heading, self.job_id = db, sheet_id, heading, job_id

    def _query(self, sql: str, **values: Any) -> sqlite3.Cursor:
        return self._db.execute(sql, {"sheet": self.id, **values})

    def _count(self, what: str, condition: str = "1", **values: Any) -> int:
        sql = f"SELECT count({what}) FROM rows WHERE sheet = :sheet AND {condition}"
        return int(self._query(sql, **values).fetchone()[0])

    def size(self) -> int:
        return self._count("*")

    def reused(self) -> int:
        return self._count("reused")

    def skipped(self) -> int:
        return self._count("skip")

    def unanswered(self) -> int:
        """How many different questions have no outcome."""
        return self._count("DISTINCT key", "outcome IS NULL")

    def waiting(self, below: int = 2**62) -> list[int]:
        """The job's items whose outcomes are not here yet."""
        sql = "SELECT item FROM rows WHERE sheet = :sheet AND item < :below AND outcome IS NULL ORDER BY item"
        return [item for (item,) in self._query(sql, below=below)]

    def waiting_for(self, other: "Sheet") -> int:
        """How many of the waiting items are questions that ``other`` wants answered too."""
        return self._count("item", f"outcome IS NULL AND key IN ({other._pilot()})")

    def reuse(self, search: Search, earlier: bool = True) -> None:
        """Give each row the latest outcome of its question, unless that failed or its sources have changed.

        Without ``earlier`` they come from a job that this run took over, and do not count as reused.
        """
        corpus = self.heading.corpus
        unaffected = [(corpus, outcome_id) for outcome_id in self._unaffected(search)]
        with transaction(self._db):
            self._db.executemany("UPDATE outcomes SET corpus = ? WHERE id = ?", unaffected)
            sql = f"""UPDATE rows
                      SET (outcome, reused) = (SELECT id, :earlier FROM outcomes WHERE {_KEPT} AND corpus = :corpus)
                      WHERE sheet = :sheet AND key IS NOT NULL AND outcome IS NULL"""
            self._query(sql, corpus=corpus, earlier=earlier or None)

    def _unaffected(self, search: Search) -> Iterator[int]:
        """The outcomes from other versions of the corpus that hold for this one too."""

        def files(version: str) -> set[tuple[str, str]]:
            (digests,) = self._query("SELECT digests FROM corpora WHERE version = :v", v=version).fetchone()
            return set(json.loads(digests).items())

        @cache
        def changed_since(version: str) -> set[str]:
            return {name for name, _ in files(version) ^ files(self.heading.corpus)}

        sql = f"SELECT id, corpus, data FROM rows JOIN outcomes ON {_KEPT} WHERE sheet = :sheet AND corpus != :corpus"
        for outcome_id, version, data in self._query(sql, corpus=self.heading.corpus):
            if not is_stale(Outcome.model_validate_json(data), changed_since(version), search):
                yield outcome_id

    def _pilot(self) -> str:
        # A key starts with its question's hash, so the lowest are a random sample: the same one under any settings,
        # and part of any larger one.
        return f"""SELECT DISTINCT key FROM rows WHERE sheet = {self.id} AND key IS NOT NULL
                   ORDER BY key LIMIT {self.heading.sample or -1}"""

    def plan(self) -> int:
        """Number the questions to be asked, each once, in the table's order, and return how many there are."""
        with transaction(self._db):
            first_rows = self._query(
                f"""SELECT min(position) FROM rows WHERE sheet = :sheet AND outcome IS NULL AND key IN ({self._pilot()})
                    GROUP BY key ORDER BY 1"""
            ).fetchall()
            self._db.executemany(
                "UPDATE rows SET item = ? WHERE sheet = ? AND position = ?",
                ((item, self.id, position) for item, (position,) in enumerate(first_rows)),
            )
        return len(first_rows)

    def questions(self) -> Iterator[str]:
        sql = "SELECT question FROM rows WHERE sheet = :sheet AND item IS NOT NULL ORDER BY item"
        return (question for (question,) in self._query(sql))

    def start(self, job_id: str) -> None:
        self.job_id = job_id
        self._query("UPDATE sheets SET job = :job, open = 1 WHERE id = :sheet", job=job_id)

    def close(self) -> None:
        """Note that the job has nothing more to give."""
        self._query("UPDATE sheets SET open = 0 WHERE id = :sheet")

    def record(self, outcomes: Iterable[tuple[int, Outcome]]) -> None:
        """Keep the outcomes of the job's items. Recording one twice is harmless."""
        with transaction(self._db):
            for item, outcome in outcomes:
                sql = "SELECT key FROM rows WHERE sheet = :sheet AND item = :item AND outcome IS NULL"
                for (key,) in self._query(sql, item=item).fetchall():
                    added = self._db.execute(
                        "INSERT INTO outcomes (key, corpus, status, cost, data) VALUES (?, ?, ?, ?, ?)",
                        (key, self.heading.corpus, outcome.status.value, outcome.cost, outcome.model_dump_json()),
                    )
                    sql = "UPDATE rows SET outcome = :id WHERE sheet = :sheet AND key = :key"
                    self._query(sql, id=added.lastrowid, key=key)

    def tally(self) -> Counter[Status]:
        sql = """SELECT status, count(*) FROM rows LEFT JOIN outcomes ON outcomes.id = outcome
                 WHERE sheet = :sheet GROUP BY status"""
        return Counter({Status(status or Status.NOT_ATTEMPTED): count for status, count in self._query(sql)})

    def cost(self) -> float:
        sql = "SELECT total(cost) FROM outcomes WHERE id IN (SELECT outcome FROM rows WHERE sheet = :sheet)"
        return float(self._query(sql).fetchone()[0])

    def failures(self) -> list[tuple[str, int, int]]:
        """The commonest reasons for failure, each with its count and first line."""
        sql = """SELECT json_extract(data, '$.reason'), count(*), min(json_extract(cells, '$[0]'))
                 FROM rows JOIN outcomes ON outcomes.id = outcome
                 WHERE sheet = :sheet AND status = :failed GROUP BY 1 ORDER BY 2 DESC, 3 LIMIT 3"""
        return self._query(sql, failed=Status.FAILED.value).fetchall()

    def pilot_outcomes(self) -> list[Outcome]:
        sql = f"""SELECT data FROM outcomes WHERE id IN
                  (SELECT outcome FROM rows WHERE sheet = :sheet AND key IN ({self._pilot()})
                   AND outcome IS NOT NULL ORDER BY key LIMIT 1000)"""
        return [Outcome.model_validate_json(data) for (data,) in self._query(sql)]

    def results(self) -> Iterator[Result]:
        """One result for each row of the table, in order, however far the job has come."""
        sql = """SELECT cells, question, skip, item, reused, outcome, data
                 FROM rows LEFT JOIN outcomes ON outcomes.id = outcome WHERE sheet = :sheet ORDER BY position"""
        seen = {None}
        for cells, question, skip, item, reused, outcome_id, data in self._query(sql):
            line, values, numbers = json.loads(cells)
            if data:
                outcome = Outcome.model_validate_json(data)
            else:
                waiting = "it is not in the sample" if self.heading.sample and item is None else "it has not finished"
                outcome = Outcome(status=Status.NOT_ATTEMPTED, reason=skip or waiting)
            row = Row(line, values, {column: (number, pattern) for column, (number, pattern) in numbers})
            yield Result(row, question, outcome, bool(reused), bool(data) and outcome_id in seen)
            seen.add(outcome_id)

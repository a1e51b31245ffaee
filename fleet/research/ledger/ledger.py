"""The record of research jobs on this machine, in SQLite, so that nothing is paid for twice."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from fleet.cluster.embedded.server import make_private
from fleet.core.codec import unreadable_version
from fleet.core.errors import FleetError
from fleet.research.answers.fields import Field
from fleet.research.cells import Heading
from fleet.research.ledger.schema import FORMAT_VERSION, Connection, transaction, upgrade, version_of
from fleet.research.ledger.sheet import Sheet
from fleet.research.ledger.submission import Submission
from fleet.research.questions import Question

SHEETS_KEPT = 5
_FILE = "research.sqlite"


class Ledger:
    """Any number of processes may have one open. Within a process, each thread opens its own."""

    def __init__(self, directory: Path) -> None:
        self.directory, path = directory, directory / _FILE
        try:
            make_private(directory)
            path.touch(mode=0o600)
            self.db = sqlite3.connect(path, timeout=120, isolation_level=None, factory=Connection)
            if version_of(self.db) < FORMAT_VERSION:
                upgrade(self.db)
            self.db.execute("PRAGMA synchronous = NORMAL")
        except (OSError, sqlite3.Error) as error:
            raise FleetError(f"{path}, where answers are kept, cannot be opened: {error}. Choose a --dir.") from None
        if (version := version_of(self.db)) > FORMAT_VERSION:
            raise unreadable_version(str(path), version, FORMAT_VERSION)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.db.close()

    @staticmethod
    def exists(directory: Path) -> bool:
        return (directory / _FILE).exists()

    def portable(self, path: Path) -> str:
        """A path as it stays when a project's folder is moved or renamed, with its ledger in it."""
        path, project = path.resolve(), self.directory.resolve().parent
        return str(path.relative_to(project) if path.is_relative_to(project) else path)

    def name_of(self, output: Path) -> str:
        """In ASCII, since SQLite refuses a file name that is not UTF-8."""
        return ascii(self.portable(output))

    def add(self, heading: Heading, questions: Iterable[Question], digests: Mapping[str, str]) -> Sheet:
        """Copy a table in. Reading it to the end here finds its mistakes before anything is spent."""
        source = self.name_of(heading.spec.input)
        with transaction(self.db):
            # Format 1 had the whole path.
            self.db.execute("UPDATE sheets SET input = ? WHERE input = ?", (source, ascii(str(heading.spec.input))))
            self.db.execute("INSERT OR IGNORE INTO corpora VALUES (?, ?)", (heading.corpus, json.dumps(digests)))
            (sheet,) = self.db.execute(
                "INSERT INTO sheets (input, identity, heading) VALUES (?, ?, ?) RETURNING id",
                # Not by pydantic, which refuses a file name that is not UTF-8.
                (source, heading.identity, json.dumps(heading.model_dump(), default=str)),
            ).fetchone()
            records = ((sheet, position, *_stored(question)) for position, question in enumerate(questions))
            self.db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL, NULL)", records)
            self._forget_old_sheets(source, sheet)
        return self.sheet(sheet)

    def _forget_old_sheets(self, source: str, newest: int) -> None:
        """Outcomes and reviews stay for good; only the copies of a table are limited."""
        old = self.db.execute(
            """SELECT id FROM sheets WHERE input = :input AND id < :newest - :kept
               AND id NOT IN (SELECT sheet FROM jobs WHERE open) AND id NOT IN
               (SELECT id FROM sheets WHERE input = :input AND id IN (SELECT sheet FROM jobs)
                ORDER BY id DESC LIMIT :kept)""",
            {"input": source, "newest": newest, "kept": SHEETS_KEPT},
        ).fetchall()
        for table, column in (("rows", "sheet"), ("items", "sheet"), ("jobs", "sheet"), ("sheets", "id")):
            self.db.executemany(f"DELETE FROM {table} WHERE {column} = ?", old)

    def adopt(self, heading: Heading, old_identity: Callable[[Sequence[Field]], str]) -> None:
        """Take over what format 1 stored under these settings, with any fields that it is known to have had."""
        fields = heading.spec.fields
        known = [sheet.heading.spec.fields for sheet in self.sheets()]
        with transaction(self.db):
            for old in (*known, *(fields[: count + 1] for count in range(len(fields)))):
                values = {"new": heading.identity, "old": old_identity(old)}
                values["fields"] = json.dumps([field.digest for field in old])
                self.db.execute("UPDATE outcomes SET identity = :new, fields = :fields WHERE identity = :old", values)
                self.db.execute("UPDATE sheets SET identity = :new WHERE identity = :old", values)

    def sheet(self, sheet_id: int) -> Sheet:
        found = self.db.execute("SELECT identity, heading FROM sheets WHERE id = ?", (sheet_id,)).fetchone()
        if found is None:
            raise FleetError(f"There is no table {sheet_id} in {self.directory}.")
        heading = self.localised(Heading(**json.loads(found[1]) | {"identity": found[0]}))
        return Sheet(self.db, sheet_id, heading, self.name_of(heading.spec.output))

    def localised(self, heading: Heading) -> Heading:
        """A stored heading as it holds on this machine."""
        return heading

    def sheets(self) -> list[Sheet]:
        """Oldest first."""
        return [self.sheet(each) for (each,) in self.db.execute("SELECT id FROM sheets ORDER BY id").fetchall()]

    def outputs(self) -> list[Path]:
        """The files that recent runs were to write."""
        specs = [sheet.heading.spec for sheet in self.sheets()]
        return [path for spec in specs for path in (spec.out, spec.report) if path]

    def submission(self, job_id: str) -> Submission | None:
        return next(iter(self._submissions("id = ?", job_id)), None)

    def latest_job(self) -> str | None:
        found = self.db.execute("SELECT id FROM jobs ORDER BY rowid DESC").fetchone()
        return found[0] if found else None

    def latest_submission(self, output: Path) -> Submission | None:
        """Of the runs that write this file."""
        return next((s for s in reversed(self._submissions("1")) if s.sheet.heading.spec.output == output), None)

    def open_submissions(self, like: Heading | None = None) -> list[Submission]:
        """Jobs that may hold outcomes that are not here yet: all, or those with the same settings."""
        if like is None:
            return self._submissions("open")
        found = self._submissions("open AND sheet IN (SELECT id FROM sheets WHERE identity = ?)", like.identity)
        return [each for each in found if each.sheet.heading.cluster == like.cluster]

    def _submissions(self, condition: str, *values: str) -> list[Submission]:
        found = self.db.execute(f"SELECT sheet, id, escalation FROM jobs WHERE {condition} ORDER BY rowid", values)
        return [Submission(self.sheet(sheet), job, escalation) for sheet, job, escalation in found.fetchall()]


def _stored(question: Question) -> tuple[str | None, ...]:
    row = question.row
    documents, fields = (json.dumps(each) if each else None for each in (question.documents, question.fields))
    cells = json.dumps([row.line, row.cells, list(row.numbers.items())])
    return question.name, question.key, question.text, documents, fields, cells, question.skip

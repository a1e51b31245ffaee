"""The record of research jobs on this machine, in SQLite, so that nothing is paid for twice.

``sheets``    one for each run of the command: its settings, columns and job
``rows``      a copy of that run's table; each row points at its outcome, or at its item in the job
``outcomes``  what became of a question, found again by a key of the settings and the question
``corpora``   the digest of every file in each version of a corpus, to tell whose sources changed
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fleet.cluster.embedded.server import make_private
from fleet.core.codec import unreadable_version
from fleet.core.errors import FleetError
from fleet.core.records import digest
from fleet.research.documents.text import clean
from fleet.research.sheet import Heading, Sheet, transaction
from fleet.research.tables.table import Formula, Table, cell_text
from fleet.research.tables.template import Template

FORMAT_VERSION = 1
SHEETS_KEPT = 5
_FILE = "research.sqlite"
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS sheets (id INTEGER PRIMARY KEY AUTOINCREMENT, input, identity, heading, job, open);
CREATE TABLE IF NOT EXISTS rows (
    sheet INTEGER, position INTEGER, key TEXT, item INTEGER, outcome INTEGER, reused, question, cells, skip,
    PRIMARY KEY (sheet, position));
CREATE INDEX IF NOT EXISTS rows_by_key ON rows (sheet, key);
CREATE INDEX IF NOT EXISTS rows_waiting ON rows (sheet, item) WHERE outcome IS NULL;
CREATE TABLE IF NOT EXISTS outcomes (id INTEGER PRIMARY KEY, key TEXT, corpus, status, cost, data);
CREATE INDEX IF NOT EXISTS outcomes_by_key ON outcomes (key);
CREATE TABLE IF NOT EXISTS corpora (version TEXT PRIMARY KEY, digests);
"""


class Ledger:
    def __init__(self, directory: Path) -> None:
        self.directory, path = directory, directory / _FILE
        try:
            make_private(directory)
            path.touch(mode=0o600)
            self.db = sqlite3.connect(path, timeout=120, isolation_level=None)
            (version,) = self.db.execute("PRAGMA user_version").fetchone()
            if not version:
                self.db.executescript(f"{_SCHEMA} PRAGMA user_version = {FORMAT_VERSION};")
        except (OSError, sqlite3.Error) as error:
            raise FleetError(f"{path}, where answers are kept, cannot be opened: {error}. Choose a --dir.") from None
        if version > FORMAT_VERSION:
            raise unreadable_version(str(path), version, FORMAT_VERSION)

    @staticmethod
    def exists(directory: Path) -> bool:
        return (directory / _FILE).exists()

    def add(self, heading: Heading, table: Table, template: Template, digests: Mapping[str, str]) -> Sheet:
        """Copy a table in. Reading it to the end here finds its mistakes before anything is spent."""

        def records(sheet: int) -> Iterator[tuple[Any, ...]]:
            for position, row in enumerate(table.rows):
                needed = [row.cells[column] for column in table.needed]
                values = [clean(cell_text(cell)).strip() for cell in needed]
                cells = json.dumps([row.line, row.cells, list(row.numbers.items())])
                if skip := next(filter(None, map(_obstacle, template.names, needed, values)), None):
                    yield sheet, position, None, "", cells, skip
                else:
                    question = template.fill(values)
                    yield sheet, position, digest(question, size=16) + heading.identity, question, cells, None

        heading = heading.model_copy(update={"columns": table.columns, "from_spreadsheet": table.from_spreadsheet})
        source = ascii(str(heading.spec.input))
        with transaction(self.db):
            self.db.execute("INSERT OR IGNORE INTO corpora VALUES (?, ?)", (heading.corpus, json.dumps(digests)))
            (sheet,) = self.db.execute(
                "INSERT INTO sheets (input, identity, heading) VALUES (?, ?, ?) RETURNING id",
                (source, heading.identity, _stored(heading)),
            ).fetchone()
            self.db.executemany(
                "INSERT INTO rows (sheet, position, key, question, cells, skip) VALUES (?, ?, ?, ?, ?, ?)",
                records(sheet),
            )
            self._forget_old_sheets(source, sheet)
        return Sheet(self.db, sheet, heading, None)

    def _forget_old_sheets(self, source: str, newest: int) -> None:
        """Outcomes stay for good; only the copies of a table are limited."""
        old = self.db.execute(
            """SELECT id FROM sheets WHERE input = :input AND id < :newest AND open IS NOT 1 AND id NOT IN
               (SELECT id FROM sheets WHERE input = :input AND job IS NOT NULL ORDER BY id DESC LIMIT :kept)
               AND id < :newest - :kept""",
            {"input": source, "newest": newest, "kept": SHEETS_KEPT},
        ).fetchall()
        self.db.executemany("DELETE FROM rows WHERE sheet = ?", old)
        self.db.executemany("DELETE FROM sheets WHERE id = ?", old)

    def sheet_of(self, job_id: str) -> Sheet | None:
        return next(iter(self._sheets("job = ?", job_id)), None)

    def latest_job(self) -> str | None:
        found = self.db.execute("SELECT job FROM sheets WHERE job IS NOT NULL ORDER BY id DESC").fetchone()
        return found[0] if found else None

    def outputs(self) -> list[Path]:
        """The files that recent runs were to write."""
        specs = [sheet.heading.spec for sheet in self._sheets("1")]
        return [path for spec in specs for path in (spec.out, spec.report) if path]

    def open_sheets(self, like: Heading | None = None) -> list[Sheet]:
        """Earlier runs whose jobs may hold outcomes that are not here yet: all, or those with the same settings."""
        if like is None:
            return self._sheets("open")
        sheets = self._sheets("open AND identity = ?", like.identity)
        return [sheet for sheet in sheets if sheet.heading.cluster == like.cluster]

    def _sheets(self, condition: str, *values: str) -> list[Sheet]:
        found = self.db.execute(f"SELECT id, heading, job FROM sheets WHERE {condition} ORDER BY id", values)
        return [Sheet(self.db, sheet, Heading(**json.loads(heading)), job) for sheet, heading, job in found]


def _stored(heading: Heading) -> str:
    """Not by pydantic, which refuses a file name that is not UTF-8."""
    return json.dumps(heading.model_dump(), default=str)


def _obstacle(name: str, cell: Any, text: str) -> str | None:
    """Why a cell cannot be asked about."""
    if isinstance(cell, Formula):
        return f"its {name!r} cell is a formula with no result; open the workbook and save it again"
    return None if text else f"its {name!r} cell is empty"

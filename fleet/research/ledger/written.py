"""What was written to an output file, so that what differs from it later is known to be a person's edit."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pydantic

from fleet.research.cells import Heading
from fleet.research.ledger.ledger import Ledger


class Layout(pydantic.BaseModel):
    heading: Heading
    form: str = ""
    """For a filled form, a digest of the workbook that it is a copy of."""
    added: list[str] = []
    """The columns that a person has added."""


@dataclass
class WrittenRow:
    name: str
    run_id: str
    """Each version of a row is kept, since a person may save an edit of an older file over a newer one."""
    key: str
    corpus: str
    outcomes: dict[str, int | None]
    """By field."""
    texts: dict[str, str]
    """By column."""


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Written:
    def __init__(self, ledger: Ledger, path: Path) -> None:
        self._db, self.name = ledger.db, ledger.name_of(path)
        found = self._db.execute("SELECT digest, layout FROM outputs WHERE path = ?", (self.name,)).fetchone()
        self.digest: str = found[0] if found else ""
        self.layout = Layout(**json.loads(found[1])) if found else None

    def save(self, layout: Layout, digest: str) -> None:
        self.layout, self.digest = layout, digest
        stored = json.dumps(layout.model_dump(), default=str)
        self._db.execute("REPLACE INTO outputs VALUES (?, ?, ?)", (self.name, digest, stored))

    def put(self, row: WrittenRow) -> None:
        values = (self.name, row.name, row.run_id, row.key, row.corpus, json.dumps(row.outcomes), json.dumps(row.texts))
        self._db.execute("REPLACE INTO written VALUES (?, ?, ?, ?, ?, ?, ?)", values)

    def versions(self, name: str) -> Iterator[WrittenRow]:
        """Of one row, the latest first."""
        return self._rows("row = ? ORDER BY rowid DESC", name)

    def of_run(self, run_id: str) -> Iterator[WrittenRow]:
        return self._rows("run_id = ? ORDER BY rowid", run_id)

    def _rows(self, condition: str, value: str) -> Iterator[WrittenRow]:
        sql = f"SELECT row, run_id, key, corpus, outcomes, texts FROM written WHERE output = ? AND {condition}"
        for name, run_id, key, corpus, outcomes, texts in self._db.execute(sql, (self.name, value)).fetchall():
            yield WrittenRow(name, run_id, key, corpus, json.loads(outcomes), json.loads(texts))

    def has_notes(self) -> bool:
        return self._db.execute("SELECT 1 FROM notes WHERE output = ? LIMIT 1", (self.name,)).fetchone() is not None

    def note(self, row: WrittenRow, texts: dict[str, str]) -> None:
        """Keep what a person wrote in columns that are no answers."""
        stored = json.dumps(self.notes(row.key, row.name, lambda name: True) | texts)
        self._db.execute("REPLACE INTO notes VALUES (?, ?, ?, ?)", (self.name, row.key, row.name, stored))

    def notes(self, key: str, name: str, in_table: Callable[[str], bool]) -> dict[str, str]:
        """If the row has since changed in the input, the input's cells win and only added columns are kept."""
        added = self.layout.added if self.layout else []
        found: dict[str, str] = {}
        sql = "SELECT row, texts FROM notes WHERE output = ? AND key = ? ORDER BY rowid"
        for owner, texts in self._db.execute(sql, (self.name, key)).fetchall():
            if owner == name or not in_table(owner):
                found |= {
                    column: text for column, text in json.loads(texts).items() if owner == name or column in added
                }
        return found

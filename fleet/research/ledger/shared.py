"""A ledger that several machines share. The truth is a log in the history database, and each has a copy in SQLite.

A transaction takes the log's lease, brings the copy up to date, and appends the rows that it changed before it commits.
So a copy never has what the log lacks, and may be deleted at any time. The log's first entry has all the rows.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fleet.core import codec
from fleet.core.errors import NotFound
from fleet.research.cells import Heading
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.schema import FORMAT_VERSION, locally
from fleet.stores.base import Unreachable
from fleet.stores.history.research import Lease, ResearchStore, StoredFile

_LOG = "ledger"
_ROWS_AT_ONCE = 500
_WAIT_SECONDS, _POLL_SECONDS = 120, 0.02
_WORTH_COMPACTING = 2**20  # bytes


class SharedLedger(Ledger):
    def __init__(
        self,
        directory: Path,
        store: ResearchStore,
        id: str,
        localised: Callable[[Heading], Heading],
        leases: Sequence[Lease] = (),
    ) -> None:
        """``localised`` gives a heading this machine's paths. Nothing is written once one of ``leases`` is lost."""
        super().__init__(directory)
        self._store, self._id, self._localised, self._leases = store, id, localised, leases
        self._tables: list[str] = []
        try:
            self.db.execute("CREATE TABLE IF NOT EXISTS applied (name, key)")  # the latest entry that the copy has
            self._catch_up()
        except BaseException:
            self.db.close()
            raise
        self.db.execute("PRAGMA query_only = ON")  # a write outside a transaction would never reach the log
        self.db.writing = self._writing

    def localised(self, heading: Heading) -> Heading:
        return self._localised(heading)

    def _applied(self) -> tuple[str, str]:
        return self.db.execute("SELECT name, key FROM applied").fetchone() or ("", "")

    def _mark(self, entry: StoredFile) -> None:
        self.db.execute("REPLACE INTO applied (rowid, name, key) VALUES (1, ?, ?)", (entry.name[-12:], entry.key))

    def _own_tables(self) -> list[str]:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('applied', 'sqlite_sequence')"
        return [name for (name,) in self.db.execute(sql).fetchall()]

    def _lacking(self) -> tuple[list[StoredFile], bool]:
        """The entries that the copy lacks, and whether it must start anew since its own latest is not in the log."""
        name, key = self._applied()
        entries = self._store.files(self._id, _LOG, first=name)
        if not name or (entries and entries[0].key == key):
            return entries[bool(name) :], False
        return self._store.files(self._id, _LOG), True

    def _catch_up(self) -> None:
        while any(self._lacking()):
            # An entry is not found if the log is compacted meanwhile.
            with contextlib.suppress(NotFound), locally(self.db):
                entries, anew = self._lacking()
                for table in (*self._own_tables(), "applied") if anew else ():
                    self.db.execute(f"DELETE FROM {table}")
                for entry, pieces in self._store.pieces(entries):
                    for piece in filter(None, pieces):
                        self._apply(*codec.unpack(piece))
                    self._mark(entry)
                return

    def _apply(self, version: int, table: str, columns: list[str], gone: list[int], rows: list[list[Any]]) -> None:
        if version > FORMAT_VERSION:
            raise codec.unreadable_version("The research job", version, FORMAT_VERSION)
        self.db.executemany(f"DELETE FROM {table} WHERE rowid = ?", zip(gone))
        self.db.executemany(f"REPLACE INTO {table} ({','.join(columns)}) VALUES ({','.join('?' * len(columns))})", rows)

    def _pieces(self, table: str, changed: Iterator[tuple[int]]) -> Iterator[bytes]:
        while ids := [id for (id,) in itertools.islice(changed, _ROWS_AT_ONCE)]:
            found = self.db.execute(f"SELECT rowid, * FROM {table} WHERE rowid IN ({','.join(map(str, ids))})")
            rows, columns = found.fetchall(), ["rowid", *(column[0] for column in found.description[1:])]
            yield codec.pack([FORMAT_VERSION, table, columns, sorted(set(ids) - {row[0] for row in rows}), rows])

    def _watch(self) -> None:
        if not self._tables:
            self._tables = self._own_tables()
            self.db.execute("CREATE TEMP TABLE changed (name, id, PRIMARY KEY (name, id)) WITHOUT ROWID")
            for table in self._tables:
                for event, row in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old")):
                    self.db.execute(
                        f"""CREATE TEMP TRIGGER {table}_{event} AFTER {event} ON main.{table}
                            BEGIN INSERT INTO changed VALUES ('{table}', {row}.rowid) ON CONFLICT DO NOTHING; END"""
                    )
        self.db.execute("DELETE FROM changed")

    @contextlib.contextmanager
    def _turn(self) -> Iterator[Lease]:
        deadline = time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._store.lease(f"ledger:{self._id}") as lease:
                if lease:
                    self.db.execute("PRAGMA query_only = OFF")
                    try:
                        self._catch_up()
                        yield lease
                    finally:
                        self.db.execute("PRAGMA query_only = ON")
                    return
            time.sleep(_POLL_SECONDS)
        raise Unreachable(f"Another server has been writing to the research job {self._id} for too long.")

    def _append(self, lease: Lease, ids: str, replacing: str | None = None) -> None:
        """``ids`` is a query for the rows of the table in its braces."""
        pieces = (piece for each in self._tables for piece in self._pieces(each, self.db.execute(ids.format(each))))
        entry = f"{_LOG}/{int(self._applied()[0] or 0) + 1:012}", pieces
        self._mark(*self._store.save(self._id, [entry], replacing=replacing, leases=[lease, *self._leases]))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._turn() as lease:
            self._watch()
            with locally(self.db):
                yield
                if self.db.execute("SELECT 1 FROM changed").fetchone():
                    self._append(lease, "SELECT id FROM changed WHERE name = '{}'")

    def compact(self) -> None:
        """Replace the log by one entry, if most of it is of rows that have since changed or gone."""
        (size,) = self.db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
        if sum(entry.size for entry in self._store.files(self._id, _LOG)) > 2 * size + _WORTH_COMPACTING:
            with self._turn() as lease:
                self._watch()
                with locally(self.db):
                    self._append(lease, "SELECT rowid FROM {}", replacing=_LOG)

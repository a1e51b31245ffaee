"""One connection to SQLite or PostgreSQL, on a thread of its own. All that differs between the two is here.

Writes take one lock for the whole database, so each may read and then write without a race. Readers never wait.
"""

from __future__ import annotations

import asyncio
import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from fleet.core.codec import unreadable_version
from fleet.core.errors import FleetError
from fleet.core.text import one_line
from fleet.stores.base import Unreachable
from fleet.stores.history.schema import MIGRATIONS, OLDEST_READER

T = TypeVar("T")

SQLITE = "sqlite:///"  # followed by the path
_REPLY_SECONDS = 60
_RETRY_SECONDS = 1  # for this long after a failure, requests fail without trying
_MOST_KEYS = 500
_WRITE_LOCK = 0x666C6574  # any number that no other program uses
_FROZEN_SECONDS = 15
_END_FROZEN_WRITER = """
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid::bigint = ? AND granted AND datname = current_database()
    AND wait_event = 'ClientRead' AND state_change < now() - make_interval(secs => ?)
"""


class HistoryUnavailable(Unreachable):
    """The history database is down, full, or refuses what was asked."""


def checked_url(url: str) -> str:
    """With an absolute path, since processes in other folders open it too."""
    if url.startswith(SQLITE) and url != SQLITE:
        return f"{SQLITE}{Path(url.removeprefix(SQLITE)).expanduser().resolve()}"
    if not url.startswith(("postgresql://", "postgres://")):  # the URL is left out, since it may hold a password
        raise FleetError("FLEET_HISTORY_URL must be postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///PATH.")
    try:
        _psycopg().conninfo.conninfo_to_dict(url)
    except _psycopg().Error:
        raise FleetError("FLEET_HISTORY_URL cannot be read. %-encode any special characters in its password.") from None
    return url


def _psycopg() -> Any:
    try:
        import psycopg
    except ImportError:
        raise FleetError("The history is in PostgreSQL. Run `pip install 'fleet-agents[postgres]'`.") from None
    return psycopg


_zstd = threading.local()  # a context takes longer to make than a small run to pass through it, and serves one thread


def _contexts() -> Any:
    if not vars(_zstd):
        import zstandard

        _zstd.compressor, _zstd.decompressor = zstandard.ZstdCompressor(3), zstandard.ZstdDecompressor()
    return _zstd


def compress(data: bytes) -> bytes:
    return bytes(_contexts().compressor.compress(data))


def decompress(data: bytes) -> bytes:
    return bytes(_contexts().decompressor.decompress(data))


class Sql:
    """An open connection. Statements mark their parameters with `?`."""

    def __init__(self, url: str) -> None:
        self.is_sqlite = url.startswith(SQLITE)
        self._connection: Any
        if self.is_sqlite:
            path = Path(url.removeprefix(SQLITE))
            if not path.exists():  # closing a file would drop the locks that this process has on it
                path.touch(0o600)
            self._connection = sqlite3.connect(path, timeout=20, isolation_level=None)
            if not self.rows("PRAGMA page_count")[0][0]:
                self.run("PRAGMA auto_vacuum = INCREMENTAL")
            # FULL, because Redis's copy is deleted as soon as a write returns.
            for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
                self.run(f"PRAGMA {setting}")
        else:
            options = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "client_encoding": "utf8"}
            self._connection = _psycopg().connect(url, autocommit=True, prepare_threshold=None, **options)
            with contextlib.suppress(_psycopg().errors.InsufficientPrivilege):
                self.run(_END_FROZEN_WRITER, _WRITE_LOCK, _FROZEN_SECONDS)
        self.close = self._connection.close

    def run(self, statement: str, *values: Any) -> Any:
        return self._connection.execute(self._marked(statement), _storable(values))

    def rows(self, statement: str, *values: Any) -> list[Any]:
        return list(self.run(statement, *values).fetchall())

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.cursor().executemany(self._marked(statement), list(map(_storable, rows)))

    def among(self, statement: str, keys: Sequence[str], *before: Any) -> list[Any]:
        """Run a statement whose last parameter is `IN (??)`, for any number of keys."""
        found: list[Any] = []
        for first in range(0, len(keys), _MOST_KEYS):
            page = keys[first : first + _MOST_KEYS]
            cursor = self.run(statement.replace("??", ",".join("?" * len(page))), *before, *page)
            found += cursor.fetchall() if cursor.description else []
        return found

    def _marked(self, statement: str) -> str:
        return statement if self.is_sqlite else statement.replace("?", "%s")

    @contextlib.contextmanager
    def transaction(self, writes: bool) -> Iterator[None]:
        """After an error the connection is closed, which rolls it back."""
        if self.is_sqlite:
            self.run("BEGIN IMMEDIATE" if writes else "BEGIN")
        elif writes:  # after the timeout a new connection is opened, which ends a writer that has frozen
            self._connection.execute(
                f"BEGIN; SET LOCAL lock_timeout = '{_FROZEN_SECONDS + 1}s'; SET LOCAL synchronous_commit = on;"
                f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
            )
        else:
            self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        yield
        self.run("COMMIT")

    def migrate(self) -> None:
        if self._version() >= len(MIGRATIONS):
            return
        types = {"bytes": "BLOB", "id": "TEXT"} if self.is_sqlite else {"bytes": "BYTEA", "id": 'TEXT COLLATE "C"'}
        with self.transaction(writes=True):
            self.run("CREATE TABLE IF NOT EXISTS fleet_schema (version BIGINT PRIMARY KEY, oldest_reader BIGINT)")
            for version in range(self._version(), len(MIGRATIONS)):
                for statement in MIGRATIONS[version]:
                    self.run(statement.format(**types))
                self.run("INSERT INTO fleet_schema VALUES (?, ?)", version + 1, OLDEST_READER)

    def _version(self) -> int:
        exists = "FROM sqlite_master WHERE name = 'fleet_schema'" if self.is_sqlite else _POSTGRES_HAS_SCHEMA
        if not self.rows(f"SELECT 1 {exists}"):
            return 0
        ((version, oldest_reader),) = self.rows("SELECT MAX(version), MAX(oldest_reader) FROM fleet_schema")
        if (oldest_reader or 0) > len(MIGRATIONS):
            raise unreadable_version("The history database", version, len(MIGRATIONS))
        return int(version or 0)

    def reclaim(self) -> None:
        """Give back the space of deleted rows. SQLite's log, which still has their old pages, is emptied too."""
        if not self.is_sqlite:
            tables = ("runs", "jobs", "inputs", "blobs", "tallies", "labels", "research_pieces")
            self.run(f"VACUUM {', '.join(f'fleet_{table}' for table in tables)}")
            return
        while self.rows("PRAGMA freelist_count")[0][0] and self.rows("PRAGMA auto_vacuum")[0][0]:
            self._connection.executescript("PRAGMA incremental_vacuum(10000)")  # in pieces, so that moves go on
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def size(self) -> int:
        """In bytes."""
        sqlite = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.rows(sqlite if self.is_sqlite else "SELECT pg_database_size(current_database())")[0][0])


_POSTGRES_HAS_SCHEMA = "FROM pg_class WHERE relname = 'fleet_schema' AND pg_table_is_visible(oid)"


def _storable(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold a NUL, and models make up names."""
    return [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in values]


class Database:
    """For one process, and any of its event loops."""

    def __init__(self, url: str) -> None:
        self.url = url
        # An open SQLite connection is unsafe in a forked child, and a new one costs little.
        self.stays_open = not url.startswith(SQLITE)
        self._thread, self._open = ThreadPoolExecutor(1, "fleet-history"), list[Sql]()
        self._failure, self._failed_at = "", -float("inf")

    def __str__(self) -> str:
        """Without its password."""
        if self.url.startswith(SQLITE):
            return self.url.removeprefix(SQLITE)
        return "postgresql://" + self.url.partition("://")[2].rpartition("@")[2].partition("?")[0]

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await self.use(_in_transaction(work, writes=False))

    async def write(self, work: Callable[[Sql], T]) -> T:
        return await self.use(_in_transaction(work, writes=True))

    async def use(self, work: Callable[[Sql], T], seconds: float | None = _REPLY_SECONDS) -> T:
        """`work` must be safe to repeat."""
        if time.monotonic() - self._failed_at > _RETRY_SECONDS:
            errors = (sqlite3.Error, OSError) if self.url.startswith(SQLITE) else (_psycopg().Error, OSError)
            try:
                async with asyncio.timeout(seconds):
                    return await asyncio.wrap_future(self._thread.submit(self._attempt, work, self._open, errors))
            except errors as error:
                self._failure, self._failed_at = one_line(str(error), 300) or "it does not answer", time.monotonic()
                if isinstance(error, TimeoutError):  # its thread may never come back
                    self.close()
                    self._thread, self._open = ThreadPoolExecutor(1, "fleet-history"), []
        raise HistoryUnavailable(f"Cannot use the history database at {self}: {self._failure.rstrip('.')}.")

    def _attempt(self, work: Callable[[Sql], T], opened: list[Sql], errors: tuple[type[Exception], ...]) -> T:
        """A second try is for a connection that was dropped while idle, or two processes making one SQLite file."""
        may_retry = bool(opened) or self.url.startswith(SQLITE)
        while True:
            try:
                if not opened:
                    opened.append(Sql(self.url))
                    opened[0].migrate()
                return work(opened[0])
            except Exception as error:
                _close(opened)
                if not (may_retry and isinstance(error, errors)):
                    raise
                may_retry = False
            finally:
                if not self.stays_open:
                    _close(opened)

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is closed already, or the interpreter is exiting
            self._thread.submit(_close, self._open)
        self._thread.shutdown(wait=False)


def _close(opened: list[Sql]) -> None:
    if opened:
        opened.pop().close()


def _in_transaction(work: Callable[[Sql], T], writes: bool) -> Callable[[Sql], T]:
    def whole(sql: Sql) -> T:
        with sql.transaction(writes):
            return work(sql)

    return whole

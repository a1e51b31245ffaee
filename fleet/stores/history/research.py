"""What servers share of research jobs: a record and files for each, and leases on them. Every method blocks.

A file is written in pieces under a random key, over as many transactions as it takes, and exists once it has a name.
"""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from fleet.core.errors import FleetError, NotFound
from fleet.event_loop import shared_loop, wait_for
from fleet.stores.base import Unreachable
from fleet.stores.history.database import Database, Sql, compress, decompress

T = TypeVar("T")

PIECE_BYTES = 2**22
_LEASE_SECONDS = 10
_LEAST_FILE_BYTES = 4096  # what a file counts for, so that a quota bounds their number too
_DAY = 86_400_000
_RECORDS = "SELECT id, tenant, created, size, activity, unfinished, again FROM fleet_research"


class Record(NamedTuple):
    id: str
    tenant: str  # empty for the operator's own
    created: int | None  # None if it was not uploaded, and has no files here
    size: int = 0
    activity: str = "{}"
    unfinished: int = 0  # a run has begun and not ended, so some server must drive it
    again: int = 0  # more has been asked since that run read the table


class StoredFile(NamedTuple):
    name: str
    key: str
    size: int
    at: int


class OverQuota(FleetError):
    pass


class LeaseLost(Unreachable):
    """This process stood still for so long that another has taken its work over."""


class Lease(NamedTuple):
    name: str
    holder: str


def _now(sql: Sql) -> int:
    """By the database's clock, since those of servers differ."""
    seconds = "(julianday('now') - 2440587.5) * 86400" if sql.is_sqlite else "extract(epoch FROM clock_timestamp())"
    return int(sql.rows(f"SELECT {seconds} * 1000")[0][0])


def _require(sql: Sql, leases: Sequence[Lease]) -> None:
    if not all(sql.rows("SELECT 1 FROM fleet_leases WHERE name = ? AND holder = ?", *lease) for lease in leases):
        raise LeaseLost("Another server has taken the research job over.")


def _forget_files(sql: Sql, condition: str, *values: object) -> None:
    keys = [key for (key,) in sql.rows(f"DELETE FROM fleet_research_files WHERE {condition} RETURNING key", *values)]
    sql.among("DELETE FROM fleet_research_pieces WHERE key IN (??)", keys)


class ResearchStore:
    def __init__(self, url: str) -> None:
        self.database = Database(url)

    def _read(self, work: Callable[[Sql], T]) -> T:
        return wait_for(self.database.read(work))

    def _write(self, work: Callable[[Sql], T]) -> T:
        return wait_for(self.database.write(work))

    def _records(self, condition: str, *values: object) -> list[Record]:
        return [Record(*row) for row in self._read(lambda sql: sql.rows(f"{_RECORDS} WHERE {condition}", *values))]

    def record(self, id: str) -> Record | None:
        return next(iter(self._records("id = ?", id)), None)

    def uploads(self, tenant: str | None) -> list[Record]:
        """One tenant's or everyone's, newest first."""
        whose, values = ("", []) if tenant is None else ("AND tenant = ?", [tenant])
        return self._records(f"created IS NOT NULL {whose} ORDER BY created DESC, id", *values)

    def unfinished(self) -> list[Record]:
        return self._records("unfinished = 1")

    def used(self, tenant: str) -> int:
        """Bytes, before compression."""
        return self._read(lambda sql: _used(sql, tenant))

    def changed(self, id: str) -> int:
        """When its latest file was written."""
        query = "SELECT COALESCE(MAX(at), 0) FROM fleet_research_files WHERE research = ?"
        return int(self._read(lambda sql: sql.rows(query, id))[0][0])

    def ensure(self, record: Record) -> None:
        self._write(lambda sql: _ensure(sql, record))

    def update(self, id: str, leases: Sequence[Lease] = (), **columns: str | int) -> None:
        def update(sql: Sql) -> None:
            _require(sql, leases)
            changes = ", ".join(f"{column} = ?" for column in columns)
            sql.run(f"UPDATE fleet_research SET {changes} WHERE id = ?", *columns.values(), id)

        self._write(update)

    def remove(self, id: str) -> None:
        def remove(sql: Sql) -> None:
            _forget_files(sql, "research = ?", id)
            sql.run("DELETE FROM fleet_research WHERE id = ?", id)

        self._write(remove)

    def files(self, id: str, folder: str, first: str = "", limit: int = 2**62) -> list[StoredFile]:
        """Those in a folder, at any depth, in the order of their names from `first` on. Names are within the folder."""
        query = (
            "SELECT name, key, size, at FROM fleet_research_files"
            " WHERE research = ? AND name >= ? AND name < ? ORDER BY name LIMIT ?"
        )
        found = self._read(lambda sql: sql.rows(query, id, f"{folder}/{first}", f"{folder}0", limit))  # 0 follows /
        return [StoredFile(name.removeprefix(f"{folder}/"), *rest) for name, *rest in found]

    def pieces(self, files: Sequence[StoredFile]) -> Iterator[tuple[StoredFile, Iterator[bytes]]]:
        """Small files are fetched together. Raises NotFound if one has been replaced or removed since it was listed."""
        query = "SELECT key, data FROM fleet_research_pieces WHERE number = ? AND key IN (??)"

        def fetch(number: int, page: Sequence[StoredFile]) -> dict[str, bytes]:
            found = dict(self._read(lambda sql: sql.among(query, [file.key for file in page], number)))
            if len(found) < len(page):
                raise NotFound("A file of the research job has just been replaced or removed. Try again.")
            return found

        def of(file: StoredFile, first: bytes) -> Iterator[bytes]:
            number, size = 0, len(piece := decompress(first))
            yield piece
            while size < file.size:
                number += 1
                size += len(piece := decompress(fetch(number, [file])[file.key]))
                yield piece

        page, size = [], 0
        for count, file in enumerate(files, 1):
            page.append(file)
            if (size := size + file.size) >= PIECE_BYTES or count == len(files):
                firsts = fetch(0, page)
                yield from ((each, of(each, firsts[each.key])) for each in page)
                page, size = [], 0

    def save(
        self,
        id: str,
        files: Iterable[tuple[str, Iterable[bytes]]],
        *,
        new: Record | None = None,
        replacing: str | None = None,
        quota: int | None = None,
        leases: Sequence[Lease] = (),
    ) -> list[StoredFile]:
        """All of them or none. Each takes the place of a file of its name, and together of the folder `replacing`."""
        at, saved, waiting = int(time.time() * 1000), list[StoredFile](), list[tuple[str, int, int, bytes]]()

        def put(sql: Sql) -> None:
            sql.many("INSERT INTO fleet_research_pieces VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", waiting)

        def name_them(sql: Sql) -> None:
            if saved and sql.rows("SELECT 1 FROM fleet_research_files WHERE key = ?", saved[0].key):
                return  # it is being repeated
            _require(sql, leases)
            if new:
                _ensure(sql, new)
            if not (owner := sql.rows("SELECT tenant FROM fleet_research WHERE id = ?", id)):
                raise NotFound(f"The research job {id} has been removed.")
            put(sql)
            if replacing:
                _forget_files(sql, "research = ? AND name >= ? AND name < ?", id, f"{replacing}/", f"{replacing}0")
            for file in saved:
                _forget_files(sql, "research = ? AND name = ?", id, file.name)
            sql.many("INSERT INTO fleet_research_files VALUES (?, ?, ?, ?, ?)", [(id, *file) for file in saved])
            size = f"SELECT COALESCE(SUM(size + {_LEAST_FILE_BYTES}), 0) FROM fleet_research_files WHERE research = ?"
            sql.run(f"UPDATE fleet_research SET size = ({size}) WHERE id = ?", id, id)
            if quota is not None and _used(sql, owner[0][0]) > quota:
                raise over_quota(quota)

        try:
            held = 0
            for name, pieces in files:
                key, size = secrets.token_hex(12), 0
                for number, piece in enumerate(_at_least_one(pieces)):
                    waiting.append((key, number, at, compress(piece)))
                    size += len(piece)
                    if (held := held + len(waiting[-1][3])) >= PIECE_BYTES:
                        self._write(put)
                        waiting, held = [], 0
                saved.append(StoredFile(name, key, size, at))
            self._write(name_them)
        except (OverQuota, NotFound):
            keys = [file.key for file in saved]
            self._write(lambda sql: sql.among("DELETE FROM fleet_research_pieces WHERE key IN (??)", keys))
            raise
        return saved

    def tidy(self) -> None:
        """Remove what servers that died have left for a day."""

        def tidy(sql: Sql) -> None:
            nameless = "NOT EXISTS (SELECT 1 FROM fleet_research_files f WHERE f.key = fleet_research_pieces.key)"
            sql.run(f"DELETE FROM fleet_research_pieces WHERE {nameless} AND at < ?", _now(sql) - _DAY)
            sql.run("DELETE FROM fleet_leases WHERE expires < ?", _now(sql) - _DAY)

        self._write(tidy)

    def is_leased(self, name: str) -> bool:
        query = "SELECT 1 FROM fleet_leases WHERE name = ? AND expires > ?"
        return bool(self._read(lambda sql: sql.rows(query, name, _now(sql))))

    @contextlib.contextmanager
    def lease(self, name: str) -> Iterator[Lease | None]:
        """Held while the block lasts and the process lives. None if another holds it."""
        lease = Lease(name, secrets.token_hex(12))

        def take(sql: Sql) -> bool:
            now = _now(sql)
            sql.run("DELETE FROM fleet_leases WHERE name = ? AND (expires <= ? OR holder = ?)", name, now, lease.holder)
            taking = "INSERT INTO fleet_leases VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
            return bool(sql.rows(taking, *lease, now + _LEASE_SECONDS * 1000))

        def renew(sql: Sql) -> None:
            expires = _now(sql) + _LEASE_SECONDS * 1000
            sql.run("UPDATE fleet_leases SET expires = ? WHERE name = ? AND holder = ?", expires, *lease)

        async def keep() -> None:
            while True:
                await asyncio.sleep(_LEASE_SECONDS / 5)
                with contextlib.suppress(Unreachable):
                    await self.database.write(renew)

        if not self._write(take):
            yield None
            return
        keeping = asyncio.run_coroutine_threadsafe(keep(), shared_loop())
        try:
            yield lease
        finally:
            keeping.cancel()
            with contextlib.suppress(Unreachable):  # then it expires
                self._write(lambda sql: sql.run("DELETE FROM fleet_leases WHERE name = ? AND holder = ?", *lease))


def over_quota(quota: int) -> OverQuota:
    return OverQuota(f"Research jobs may take {quota / 2**20:,.0f} MiB with their answers. Delete some that are done.")


def _ensure(sql: Sql, record: Record) -> None:
    sql.run("INSERT INTO fleet_research VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", *record)


def _used(sql: Sql, tenant: str) -> int:
    return int(sql.rows("SELECT COALESCE(SUM(size), 0) FROM fleet_research WHERE tenant = ?", tenant)[0][0])


def _at_least_one(pieces: Iterable[bytes]) -> Iterator[bytes]:
    pieces = iter(pieces)
    yield next(pieces, b"")
    yield from pieces

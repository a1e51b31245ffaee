"""The operations on jobs and their inputs, wherever they lie. `lua/jobs.lua` has the rules."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from fleet.core import codec
from fleet.core.errors import FleetError, NotFound
from fleet.core.messages import Json, Setup
from fleet.core.records import JobSpec
from fleet.stores.history import tables
from fleet.stores.history.database import Sql
from fleet.stores.history.filters import JobFilter
from fleet.stores.redis import history
from fleet.stores.redis.connection import Link
from fleet.stores.redis.snapshots import Inputs, Progress

log = logging.getLogger("fleet")

_PAGE = 500


class Intake(Enum):
    """What became of a new job, or of a batch's inputs."""

    STORED = b"stored"
    FULL = b"full"  # Redis is close to its memory limit
    EVICTS = b"evicts"  # Redis would drop keys at that limit
    TAKEN = b"taken"  # a run has the job's id
    CLOSED = b"closed"  # the batch is complete or cancelled
    LOST = b"lost"  # Redis has lost the job or earlier inputs


class NextItems(NamedTuple):
    job: JobSpec
    first: int
    inputs: list[bytes]  # up to two more than there is room for
    room: int
    total: int


def limits_of(job: JobSpec) -> Json:
    return {"max_runs": job.limits.job_max_runs, "cap": job.limits.job_cap}


def _now() -> int:
    return int(time.time() * 1000)


def _readable(replies: Iterable[tuple[str, Any]]) -> list[Progress]:
    found = []
    for id, reply in replies:
        try:
            found += [Progress.decode(*reply)] if reply else []
        except FleetError as error:
            log.warning("Job %s is left out. %s", id, error)
    return found


class Jobs:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def make(self, job: JobSpec, root: Json | None, setup: Setup | None = None) -> Intake | JobSpec:
        """Gives the spec of the job that has this id, if one has. `root` is from `RedisStore.new_run`."""
        cell = {name: getattr(job, name) for name in ("id", "batch", "priority", "window", "economy", "queue")}
        cell |= {"tiers": []} if job.then else {}
        cell |= {name: value for name in ("tenant", "stream", "notify") if (value := getattr(job, name))}
        cell |= {"home": job.home} if job.notify else {}
        first_setup = setup and (setup.digest, setup.packed)
        reply = await self._link.call("make_job", cell | limits_of(job), codec.pack_job(job), root, first_setup)
        return codec.unpack_job(reply[0]) if isinstance(reply, list) else Intake(reply)

    async def add_inputs(self, id: str, inputs: Sequence[bytes], so_far: Inputs, last: bool) -> Intake:
        """`so_far` counts these too."""
        reply = Intake(await self._link.call("add_items", id, inputs, so_far, last))
        return Intake.CLOSED if reply == Intake.LOST and any(job.ended for job in await self.some([id])) else reply

    async def inputs(self, id: str, first: int, count: int) -> list[bytes]:
        """Up to `count` inputs, or none if the first of them has started."""
        if (found := await self._link.call("peek_items", id, first, count)) is False:
            return await history.ask(self._link, lambda sql: tables.inputs(sql, id, first, count), list[bytes]())
        return list(found)

    async def next_items(self, id: str) -> NextItems | None:
        reply = await self._link.call("next_items", id)
        return NextItems(codec.unpack_job(reply[0]), *reply[1:]) if reply else None

    async def admit(self, id: str, first: int, roots: Sequence[Json]) -> bool:
        """Start these items. False if someone else has."""
        return bool(await self._link.call("admit", id, first, roots))

    async def _stored(self, ids: Sequence[str]) -> list[Any]:
        def moved(sql: Sql, ids: Sequence[str]) -> dict[str, Any]:
            return {id: [*row, _now()] for id, row in tables.jobs(sql, ids).items()}

        return await history.fill(self._link, ids, await self._link.each("jobs", ids), moved)

    async def get(self, id: str) -> Progress:
        if not (reply := (await self._stored([id]))[0]):
            raise NotFound(f"There is no job {id!r} on this cluster. `fleet jobs` lists the ones that there are.")
        return Progress.decode(*reply)

    async def some(self, ids: Sequence[str]) -> list[Progress]:
        """Jobs that are unknown or cannot be read are left out."""
        return _readable(zip(ids, await self._stored(ids), strict=True))

    async def in_redis(self, chosen: JobFilter, only_open: bool = False, limit: int | None = None) -> list[Progress]:
        """At least the latest `limit` of the chosen jobs that have not moved."""
        ids = [id.decode() for id in await self._link.call("job_ids", only_open)]
        found: list[Progress] = []
        while ids and (only_open or limit is None or len(found) < limit):
            ids, page = ids[:-_PAGE], ids[-_PAGE:]
            jobs = _readable(zip(page, await self._link.each("jobs", page), strict=True))
            found += [job for job in jobs if chosen.matches(job.facts)]
        return found

    async def find(
        self, chosen: JobFilter | None = None, *, only_open: bool = False, limit: int | None = None
    ) -> list[Progress]:
        """The latest `limit` of the chosen jobs, oldest first."""
        wanted = chosen or JobFilter()
        found = await self.in_redis(wanted, only_open, limit)
        if not only_open and wanted.status not in ("queued", "running", "paused"):
            live = {job.spec.id for job in found} | await self.ids_in_redis()  # a reopened job's row is out of date
            query = functools.partial(tables.find_jobs, chosen=wanted, limit=limit, without=live)
            rows = await history.ask(self._link, query, dict[str, Any]())
            found += _readable((id, [*row, _now()]) for id, row in rows.items())
        return sorted(found, key=lambda job: (job.created, job.spec.id))[-(limit or 0) :]

    async def resume(self, id: str, cap: int | None = None, uncapped: bool = False) -> None:
        await self._link.call("resume", id, uncapped or cap)

    async def mark(self, id: str, *, detached: bool = False, collected: bool = False, archive: str = "") -> None:
        """Set those that are given. `Progress` says what they mean."""
        marks = {"detached": detached, "collected": collected, "archive": archive}
        marks = {name: value for name, value in marks.items() if value}

        def amend(sql: Sql) -> None:
            tables.amend_job(sql, id, lambda cell: codec.pack(codec.unpack(cell) | marks), as_of)

        if marks and (as_of := await self._link.call("mark_job", id, marks)):
            await history.ask(self._link, amend, None, writes=True)

    async def forget_runs(self, ids: Sequence[str]) -> None:
        await history.ask(self._link, lambda sql: tables.forget_runs(sql, ids), None, writes=True)
        await self._link.each("forget_runs", ids)

    async def forget(self, jobs: Sequence[Progress]) -> int:
        """Remove jobs that have ended and have no run left in Redis. Gives how many runs the history still had."""
        facts, runs, done = [job.facts for job in jobs], 0, False
        while not done:
            more, done = await history.ask(
                self._link, lambda sql: tables.forget_jobs(sql, facts), (0, True), writes=True
            )
            runs += more
        await asyncio.gather(*(self._link.call("forget_job", job.id) for job in facts))
        return runs

    async def ids_in_redis(self) -> set[str]:
        return {id.decode() for id in await self._link.call("job_ids", False)}

    async def erase_traces(self) -> None:
        """Give back the space of what was forgotten, and leave no copy of it in the files of Redis or SQLite."""
        if database := await history.database_of(self._link):
            live = await self.ids_in_redis()
            await database.write(lambda sql: tables.expire(sql, live))
            await database.use(Sql.reclaim, seconds=None)
        await self._link.rewrite_files()

    def on_change(
        self, id: str, listener: Callable[[bytes | None], None]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Hear when the job's status changes or an item finishes."""
        return self._link.listening(f"job:{id}", listener)

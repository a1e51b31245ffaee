"""Moving finished runs and jobs from Redis to the history database. Every worker does it.

A move takes a copy, writes it, and only then confirms, which deletes it from Redis if it has not changed since. So a
kill at any point leaves it in Redis to be taken again, and writing it twice changes nothing. See `lua/history.lua`.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from collections.abc import Sequence
from typing import Any

from fleet.core import codec
from fleet.core.errors import FleetError, describe
from fleet.core.history import RunStatus
from fleet.stores.history import stats, tables
from fleet.stores.history.database import Database, Sql
from fleet.stores.redis import history
from fleet.stores.redis.connection import Link
from fleet.stores.redis.jobs import Jobs
from fleet.stores.redis.reader import StoredRun
from fleet.stores.redis.snapshots import Damaged, Progress

log = logging.getLogger("fleet")

_IDLE_SECONDS, _BUSY_SECONDS = 0.5, 0.05
_INPUTS_AT_ONCE = 1000


class Mover:
    """`url` is announced to the cluster once it has answered. Without one, it uses what others have announced."""

    def __init__(self, link: Link, url: str | None, lease_seconds: float) -> None:
        self.moved = 0  # runs
        self._link, self._url, self._lease_ms = link, url, int(lease_seconds * 1000)
        self._announced = False
        self._trouble: str | None = None

    async def propose(self) -> None:
        """Before the worker takes a run: with no database, subagents start whatever room Redis has."""
        await self._link.call("propose_history", self._url)

    async def serve(self) -> None:
        pause = _IDLE_SECONDS
        while True:
            try:
                pause = 0 if await self.move() else min(2 * pause or _BUSY_SECONDS, _IDLE_SECONDS)
            except Exception as error:
                if (trouble := describe(error)) != self._trouble:
                    log.warning("Finished runs stay in Redis for now. %s", trouble)
                self._trouble, pause = trouble, 2 * _IDLE_SECONDS
                with contextlib.suppress(FleetError):
                    await self._link.call("history_failed", trouble, self._url)
            await asyncio.sleep(pause)

    async def move(self) -> bool:
        """One round. False if there was nothing to do."""
        database = await history.database_of(self._link)
        if self._url and not (database and self._announced):
            with contextlib.closing(Database(self._url)) as own:
                await own.read(lambda sql: None)
            await history.announce(self._link, self._url)
            self._announced = True
            return True
        if not database:
            return False
        database.stays_open = True
        if self._trouble:  # nothing is taken while it could not be written
            await database.write(lambda sql: None)
        runs, jobs, more = await self._link.call("take_finished", self._lease_ms)
        if not (runs or jobs or self._trouble):
            return bool(more)
        try:
            confirmed = await self._write(database, runs, jobs)
        except BaseException:
            self._link.call(
                "put_back", [b"run:" + run[0] for run in runs] + [b"job:" + job[0] for job in jobs if job[3]]
            ).cancel()
            raise
        await self._link.call("confirm_moved", confirmed)
        if self._trouble:
            log.warning("Finished runs move to the history database again.")
        self._trouble = None
        return True

    async def _write(self, database: Database, runs: list[Any], jobs: list[Any]) -> list[tuple[str, int]]:
        """`jobs` are those of the runs, and those that move themselves, which have an `as_of`."""
        known: dict[bytes, Progress] = {}
        job_rows = []
        for id, cell, spec, as_of in jobs:
            with contextlib.suppress(Damaged, codec.NewerFormat):  # it stays, for a worker that can read it
                known[id] = job = Progress.decode(cell, spec, 0)
                if as_of:
                    await self._write_inputs(database, job)
                    job_rows.append(tables.JobRow(job.facts, as_of, cell, spec))
        run_rows, setups = await asyncio.to_thread(_rows_of, runs, known)

        def save(sql: Sql) -> None:
            tables.save_runs(sql, run_rows, setups)
            tables.save_jobs(sql, job_rows)

        await database.write(save)
        self.moved += len(run_rows)
        return [(f"run:{row.id}", row.as_of) for row in run_rows] + [
            (f"job:{row.job.id}", row.as_of) for row in job_rows
        ]

    async def _write_inputs(self, database: Database, job: Progress) -> None:
        first = job.items_started
        while first < job.items and (inputs := await Jobs(self._link).inputs(job.spec.id, first, _INPUTS_AT_ONCE)):
            await database.write(functools.partial(tables.save_inputs, job=job.facts, first=first, inputs=inputs))
            first += len(inputs)


def _rows_of(
    runs: Sequence[Any], jobs: dict[bytes, Progress]
) -> tuple[list[tables.RunRow], dict[tuple[str, str], bytes]]:
    rows, setups, facts = [], {}, {id: job.facts for id, job in jobs.items()}
    for id, job_id, as_of, node, digest, (chunks, setup, totals) in runs:
        if not (job := facts.get(job_id)):
            continue
        try:
            counted = stats.stats_of(StoredRun(chunks, None, totals).state())
        except codec.NewerFormat:
            continue
        except Damaged:
            counted = {}
        failed = int(codec.unpack(totals)[0] != RunStatus.DONE)
        digest = digest.decode() if digest else None
        if digest and setup:
            setups[job.id, digest] = setup
        rows.append(
            tables.RunRow(
                id.decode(), job, as_of, failed, node, digest, tables.pack_log(chunks, totals, counted), counted
            )
        )
    return rows, setups

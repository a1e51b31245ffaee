"""The operations on jobs and their inputs. `lua/jobs.lua` has the rules."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

from fleet.core import codec
from fleet.core.errors import FleetError, NotFound
from fleet.core.messages import Json, Setup
from fleet.core.records import JobSpec
from fleet.stores.redis.connection import Link
from fleet.stores.redis.snapshots import Inputs, Progress

log = logging.getLogger("fleet")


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


class Jobs:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def make(self, job: JobSpec, root: Json | None, setup: Setup | None = None) -> Intake | JobSpec:
        """Gives the spec of the job that has this id, if one has. `root` is from `RedisStore.new_run`."""
        cell = {name: getattr(job, name) for name in ("id", "batch", "priority", "window", "economy", "queue")}
        first_setup = setup and (setup.digest, setup.packed)
        reply = await self._link.call("make_job", cell | limits_of(job), codec.pack_job(job), root, first_setup)
        return codec.unpack_job(reply[0]) if isinstance(reply, list) else Intake(reply)

    async def add_inputs(self, id: str, inputs: Sequence[bytes], so_far: Inputs, last: bool) -> Intake:
        """`so_far` counts these too."""
        return Intake(await self._link.call("add_items", id, inputs, so_far, last))

    async def inputs(self, id: str, first: int, count: int) -> list[bytes]:
        """Up to `count` inputs, or none if the first of them has started."""
        return list(await self._link.call("peek_items", id, first, count))

    async def next_items(self, id: str) -> NextItems | None:
        reply = await self._link.call("next_items", id)
        return NextItems(codec.unpack_job(reply[0]), *reply[1:]) if reply else None

    async def admit(self, id: str, first: int, roots: Sequence[Json]) -> bool:
        """Start these items. False if someone else has."""
        return bool(await self._link.call("admit", id, first, roots))

    async def get(self, id: str) -> Progress:
        if not (reply := (await self._link.call("jobs", [id]))[0]):
            raise NotFound(f"There is no job {id!r} on this cluster. `fleet jobs` lists the ones that there are.")
        return Progress.decode(*reply)

    async def some(self, ids: Sequence[str]) -> list[Progress]:
        """Jobs that are unknown or cannot be read are left out."""
        found = []
        for id, reply in zip(ids, await self._link.each("jobs", ids), strict=True):
            try:
                found += [Progress.decode(*reply)] if reply else []
            except FleetError as error:
                log.warning("Job %s is left out. %s", id, error)
        return found

    async def find(self, only_open: bool = False) -> list[Progress]:
        """Oldest first."""
        found = await self.some([id.decode() for id in await self._link.call("job_ids", only_open)])
        return sorted(found, key=lambda job: job.created)

    async def resume(self, id: str, cap: int | None = None, uncapped: bool = False) -> None:
        await self._link.call("resume", id, uncapped or cap)

    async def mark(self, id: str, *, detached: bool = False, collected: bool = False, archive: str = "") -> None:
        """Set those that are given. `Progress` says what they mean."""
        marks = {"detached": detached, "collected": collected, "archive": archive}
        await self._link.call("mark_job", id, {name: value for name, value in marks.items() if value})

    async def forget(self, id: str) -> bool:
        """False if it has not ended. Its runs must have been forgotten."""
        return bool(await self._link.call("forget_job", id))

    async def forget_runs(self, ids: Sequence[str]) -> None:
        await self._link.each("forget_runs", ids)

    def on_change(
        self, id: str, listener: Callable[[bytes | None], None]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Hear when the job's status changes or an item finishes."""
        return self._link.listening(f"job:{id}", listener)

    def on_event(
        self, id: str, listener: Callable[[bytes | None], None]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """While the job is watched, hear `[run id]` for each step, and `[run id, text, turn]` for streamed text."""
        return self._link.listening(f"feed:{id}", listener)

    async def watch(self, id: str, seconds: float) -> None:
        await self._link.call("watch_job", id, int(seconds * 1000))

    async def echo(self, id: str, event: bytes) -> None:
        await self._link.call("signal", f"feed:{id}", event)

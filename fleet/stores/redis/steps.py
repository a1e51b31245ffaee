"""A job's steps in their order, read from the store or heard as they happen. See `lua/events.lua`."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

import msgpack

from fleet.core import codec
from fleet.core.history import Entry
from fleet.core.records import Record
from fleet.stores.redis.snapshots import Damaged, Node, Progress, decoding
from fleet.stores.redis.store import RedisStore

_NODES_AT_ONCE = 1000


class Mark(NamedTuple):
    """Which part of a run's log a step is. The log's first element is the record, and the rest are chunks."""

    number: int
    run_id: str
    first: int
    end: int


class StoredStep(NamedTuple):
    number: int
    run_id: str
    entries: Sequence[Entry] = ()
    record: Record | None = None  # in a run's first step
    given: Sequence[Entry] = ()  # ... with what it was started from


class Piece(NamedTuple):
    """Streamed text, which follows the step of this number."""

    number: int
    run_id: str
    offset: int
    text: str


@functools.lru_cache(maxsize=16)  # many watchers of one job hear the same signal in a row
def decode_signal(signal: bytes) -> Mark | StoredStep | Piece:
    """A step that is too large for a signal comes as its Mark."""
    kind, number, run_id, *rest = msgpack.unpackb(signal, raw=True)
    if kind == b"text":
        return Piece(number, run_id.decode(), rest[0], rest[1].decode())
    mark = Mark(number, run_id.decode(), rest[0], rest[1])
    return mark if rest[2] is False else decode_step(mark, rest[2])


def decode_step(mark: Mark, log: Sequence[bytes]) -> StoredStep:
    """A step that is damaged or pruned is empty, so that it hides no other run's."""
    with contextlib.suppress(Damaged), decoding("run"):
        if mark.first:
            return StoredStep(mark.number, mark.run_id, codec.unpack_chunks(log))
        record, given = codec.unpack_record(log[0]), codec.unpack_chunks(log[1:2])
        return StoredStep(mark.number, mark.run_id, codec.unpack_chunks(log[2:]), record, given)
    return StoredStep(mark.number, mark.run_id)


def _marks_of(node: Node) -> list[Mark]:
    marks: list[Mark] = []
    for end, number in (each.split(":") for each in node.marks.split()):
        marks.append(Mark(int(number), node.id, marks[-1].end if marks else 0, int(end)))
    return marks


class Steps:
    def __init__(self, store: RedisStore, job_id: str, only_run: str | None = None) -> None:
        self._store, self._job_id, self._only_run = store, job_id, only_run
        self._logs: dict[str, list[bytes]] = {}  # of runs that have more steps to be read

    def listening(self, listener: Callable[[bytes | None], None]) -> contextlib.AbstractAsyncContextManager[None]:
        """An empty signal says that the job's status may have changed. The others are for `decode_signal`."""
        return self._store.link.listening(f"events:{self._job_id}", listener)

    async def watch(self, seconds: float, joins: bool) -> Progress:
        """Have signals sent for this long."""
        self._store.link.call("watch_job", self._job_id, int(seconds * 1000), joins).cancel()
        return await self._store.jobs.get(self._job_id)

    async def marks(self, job: Progress, after: int) -> list[Mark]:
        """In order, up to the job's latest."""
        found: list[Mark] = []
        async for nodes in self._nodes(job):
            found += [mark for node in nodes for mark in _marks_of(node) if after < mark.number <= job.steps]
        return sorted(found)

    async def unnumbered(self, job: Progress, after: int) -> list[Mark]:
        """What Fleet 0.1.0 stored, put after the rest in the order of its times. The job must have ended."""
        found: list[tuple[int, str, int, int]] = []
        async for nodes in self._nodes(job):
            for node in nodes:
                log, first = await self._store.chunks(node.id, 0), max([0, *(m.end for m in _marks_of(node))])
                time = 0
                for end in range(max(first + 1, 3), len(log) + 1):
                    time = max([time, *(entry.at for entry in codec.unpack_chunks(log[end - 1 : end])[:1])])
                    found.append((time, node.id, first, end))
                    first = end
        numbered = enumerate(sorted(found), job.steps + 1)
        return [Mark(number, id, first, end) for number, (_, id, first, end) in numbered if number > after]

    async def _nodes(self, job: Progress) -> AsyncIterator[list[Node]]:
        if self._only_run:
            yield await self._store.nodes([self._only_run])
            return
        ids = [job.root_id(index) for index in range(job.roots)]
        while ids:
            nodes = await self._store.nodes(ids[-_NODES_AT_ONCE:])
            del ids[-_NODES_AT_ONCE:]
            ids += [child for node in nodes for child in node.children]
            yield nodes

    async def read(self, marks: Sequence[Mark], last: dict[str, int]) -> list[StoredStep]:
        """`last` gives the number of each run's last step that will be asked for. Its log is kept until then."""
        firsts = {mark.run_id: mark.first for mark in reversed(marks) if mark.run_id not in self._logs}
        whole = [id for id, first in firsts.items() if not first]
        while whole:
            page = await self._store.page(whole)
            self._logs |= {id: stored.log if stored else [] for id, stored in zip(whole, page, strict=False)}
            del whole[: len(page)]
        await asyncio.gather(*(self._read_end(id, first) for id, first in firsts.items() if first))
        steps = [decode_step(mark, self._logs[mark.run_id][mark.first : mark.end]) for mark in marks]
        for mark in marks:
            if mark.number == last[mark.run_id]:
                del self._logs[mark.run_id]
        return steps

    async def _read_end(self, id: str, first: int) -> None:
        self._logs[id] = [b""] * first + await self._store.chunks(id, first)

    def forget_logs(self) -> None:
        self._logs.clear()

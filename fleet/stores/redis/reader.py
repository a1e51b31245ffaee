"""Reading runs from outside their leases, in Redis or, once they have moved, in the history database."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from fleet.core import codec
from fleet.core.errors import NotFound
from fleet.core.history import RunStatus, Stop
from fleet.core.messages import Setup
from fleet.core.state import State, StateSource
from fleet.event_loop import on_loop, wait_for
from fleet.stores.base import RunSummary
from fleet.stores.history import tables
from fleet.stores.history.database import HistoryUnavailable
from fleet.stores.redis import history
from fleet.stores.redis.connection import Link
from fleet.stores.redis.snapshots import Node, decoding

_PAGE_BYTES = 2**22


class StoredRun(NamedTuple):
    """A run that has not been decoded yet."""

    log: list[bytes]  # its record, then one chunk of entries for each step
    setup: bytes | None
    totals: bytes  # its status, and what its subtree has spent

    def state(self, source: StateSource | None = None) -> State:
        with decoding("run"):
            record = codec.unpack_record(self.log[0])  # first, since it says whether a later Fleet wrote the rest
            state = State.of(record, codec.unpack_chunks(self.log[1:]), source)
            state.setup = Setup.unpack(self.setup) if self.setup else None
        status, spend, state.presumed = codec.unpack(self.totals)
        state.status, state.spend = RunStatus(status), dict(spend)  # Lua cannot tell an empty map from a list
        return state

    def summary(self) -> RunSummary:
        """Of a finished run, without decoding what precedes its Stop."""
        record = codec.unpack_record(self.log[0])
        backwards = (entry for chunk in self.log[:0:-1] for entry in codec.unpack_entries(chunk))
        stop = next(entry for entry in backwards if isinstance(entry, Stop))
        return RunSummary(RunStatus(stop.status), stop, record.resident, record.background)


def _summary(status: bytes, stop: bytes, resident: bool, background: bool) -> RunSummary:
    last: Any = codec.unpack_entries(stop)[0] if stop else None
    assert last is None or isinstance(last, Stop)
    return RunSummary(RunStatus(status.decode()), last, resident, background)


class RunReader:
    """Belongs to the event loop that first uses it, except for `load` and `aload`."""

    def __init__(self, link: Link) -> None:
        self.link = link

    async def page(self, ids: Sequence[str], while_finished: bool = False) -> list[StoredRun | None]:
        """As many of these runs as fit in one reply, or as precede the first that has not finished."""
        replies = await self.link.call("load", ids, while_finished)
        missing = [id for id, reply in zip(ids, replies, strict=False) if not reply]
        moved = dict.fromkeys(missing)
        if missing:
            moved = await history.ask(self.link, lambda sql: tables.logs(sql, missing, _PAGE_BYTES), moved)
        found = itertools.takewhile(lambda each: each[1] or each[0] in moved, zip(ids, replies, strict=False))
        return [StoredRun(*stored) if (stored := reply or moved[id]) else None for id, reply in found]

    async def states(self, ids: Sequence[str], moved_too: bool = True) -> list[State | None]:
        replies = await self.link.each("load", ids)
        if moved_too:
            replies = await history.fill(self.link, ids, replies, tables.logs)
        return [StoredRun(*reply).state(self) if reply else None for reply in replies]

    async def aload(self, id: str) -> State:
        (state,) = await on_loop(self.states([id]), self.link.loop)
        if state is None:
            raise NotFound(f"There is no run {id!r} on this cluster. It may have been pruned.")
        return state

    def load(self, id: str) -> State:
        return wait_for(self.aload(id), self.link.loop)

    async def chunks(self, id: str, first: int) -> list[bytes]:
        """A run's log from this element on. Its record is the first."""
        if (chunks := await self.link.call("tail", id, first)) is False:
            (moved,) = await self.page([id])
            return moved.log[first:] if moved else []
        return list(chunks)

    async def summaries(self, ids: Sequence[str], watch: bool = False) -> list[RunSummary | None]:
        replies = await self.link.each("summaries", ids, watch)
        moved: dict[str, Any] = {}
        if missing := [id for id, reply in zip(ids, replies, strict=True) if not reply]:
            # A run that is going has all its children in Redis, so it need not wait for a database that is down.
            with contextlib.suppress(*[HistoryUnavailable] * bool(self.link.worker)):
                moved = await history.ask(self.link, lambda sql: tables.logs(sql, missing), moved, waits=False)
        summaries = {id: StoredRun(*stored).summary() for id, stored in moved.items() if stored}
        return [_summary(*reply) if reply else summaries.get(id) for id, reply in zip(ids, replies, strict=True)]

    async def nodes(self, ids: Sequence[str]) -> list[Node]:
        """Unknown ids are left out."""
        replies = await history.fill(self.link, ids, await self.link.each("nodes", ids), tables.nodes)
        return [Node.decode(reply) for reply in replies if reply]

    async def failed(self, job_id: str) -> list[str]:
        """The ids of a job's runs that ended in any way but done. Those of 0.1.0 show once they have moved."""
        live = {id.decode() for id in await self.link.call("failed", job_id)}
        return sorted(live.union(await history.ask(self.link, lambda sql: tables.failed(sql, job_id), list[str]())))

"""The store of a cluster. `lua/keys.lua` describes what it keeps."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from fleet.core import codec
from fleet.core.errors import FleetError, NotFound, describe
from fleet.core.history import Entry, RunStatus, Stop, now
from fleet.core.messages import Json, Setup
from fleet.core.state import State, StateSource
from fleet.event_loop import on_loop, wait_for
from fleet.stores.base import (
    CancelRequest,
    Child,
    Claim,
    CommitResult,
    Lease,
    LeaseLost,
    Row,
    RunSummary,
    Step,
    Swap,
    Transition,
)
from fleet.stores.redis.connection import Link

LEASE_SECONDS = 8.0
_DECLINED_LEASES = 37.5  # how long a run waits for a worker that can run it: five minutes by default
AT_ONCE = 1000  # ids in one operation


class Damaged(FleetError):
    """What is stored for a run cannot be decoded."""


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError) as error:
        raise Damaged(f"The run's State in Redis is damaged ({describe(error)}). Submit it again.") from None


def unpack_halt(packed: bytes) -> CancelRequest:
    return CancelRequest(*codec.unpack(packed))


def _verdict(reply: list[Any]) -> CommitResult:
    halt, paused, held, refused_by, *rest = reply
    return CommitResult(
        unpack_halt(halt) if halt else None,
        paused,
        None if held is False else held,
        None if refused_by is False else refused_by.decode(),
        *rest,
    )


def _committed(reply: Any) -> CommitResult:
    if not reply:
        raise LeaseLost
    return _verdict(reply)


def _standing(reply: Any) -> RunSummary | None:
    if not reply:
        return None
    status, packed, resident, background = reply
    stop = codec.unpack_entries(packed)[0] if packed else None
    assert stop is None or isinstance(stop, Stop)
    return RunSummary(RunStatus(status.decode()), stop, resident, background)


class RedisStore:
    """Belongs to the event loop that first uses it. `message_for` gives the Celery message that wakes a new run."""

    def __init__(self, link: Link, message_for: Callable[[Child], bytes], lease: float = LEASE_SECONDS) -> None:
        self.link = link
        self.lease_ms = int(lease * 1000)
        self.source: StateSource = self  # where the States that it gives out open their children
        self._message_for = message_for

    def state_from(self, contents: list[Any]) -> State:
        log, setup, money = contents
        with _decoding():
            record = codec.unpack_record(log[0])  # first, since it says whether a later Fleet wrote the rest
            state = State.of(record, [entry for chunk in log[1:] for entry in codec.unpack_entries(chunk)], self.source)
            state.setup = Setup.unpack(setup) if setup else None
        status, spend, state.presumed = codec.unpack(money)
        state.status, state.spend = RunStatus(status), dict(spend)  # Lua cannot tell an empty map from a list
        return state

    def new_run(self, child: Child) -> Json:
        record = child.state.record
        log = (self._message_for(child), codec.pack_record(record), codec.pack_entries(child.state.history))
        new: Json = {"id": record.id, "name": record.name, "queue": record.queue, "log": log}
        if child.joins:
            new["joins"] = child.group
        if child.window:
            new["window"], new["window_size"] = child.window
        if record.resident:
            new["resident"] = True
        if record.background:
            new["background"] = True
        if child.state.spend:
            new["spend"] = child.state.spend
        return new

    async def claim(self, lease: Lease) -> Claim | None:
        if not (reply := await self.link.call("claim", *lease, self.lease_ms)):
            return None
        contents, job, verdict, crashes = reply
        result = _verdict(verdict)
        try:
            with _decoding():
                return Claim(self.state_from(contents), codec.unpack_job(job), result, crashes)
        except codec.NewerFormat as error:
            if not (halt := result.halt):
                await self.decline(lease, str(error))
                return None
            own = halt if halt.target == lease.run_id else CancelRequest(lease.run_id, halt.detail)
            stop = Stop(own.status, own.cause, detail=own.detail, at=now())
        except Damaged as error:  # no worker could do better, and its parent waits
            stop = Stop("failed", "error", detail=str(error), at=now())
        await self.commit(lease, 1, Step([stop], then=Transition.FINISH))
        return None

    def commit(self, lease: Lease, number: int, step: Step) -> Awaitable[CommitResult]:
        entries = step.entries
        fields: Json = {
            "spend": step.spend,
            "settle": step.settle,
            "presume": step.presume,
            "rows": step.rows,
            "cap": step.cap,
            "max_runs": step.max_runs,
            "queue": step.queue,
            "stalled": step.stalled,
            "excused": step.excused,
            "progress": step.progress,
            "traced": step.traced,
        }
        sent = {name: value for name, value in fields.items() if value}
        if step.then != Transition.STAY:
            sent["next"] = step.then.value
        if step.then == Transition.FINISH:  # the Stop is a chunk by itself, so that a parent can read it alone
            *entries, stop = entries
            assert isinstance(stop, Stop)
            sent["stop"], sent["status"] = codec.pack_entries([stop]), str(stop.status)
        if entries:
            sent["chunk"] = codec.pack_entries(entries)
        if step.setup:
            sent["setup"] = (step.setup.digest, step.setup.packed)
        if step.reserve:
            sent["reserve"] = step.reserve
        if step.children:
            sent["children"] = [self.new_run(child) for child in step.children]
        if job := step.job:
            sent["job"] = {"spec": codec.pack_job(job), "max_runs": job.limits.job_max_runs, "cap": job.limits.job_cap}
        if step.timeout:
            sent["timeout"] = int(step.timeout * 1000)
        return self.link.call("commit", *lease, number, sent, parse=_committed)

    async def release(self, lease: Lease) -> None:
        await self.link.call("release", *lease)

    async def decline(self, lease: Lease, reason: str, if_untried: bool = False) -> bool:
        patience = None if if_untried else int(self.lease_ms * _DECLINED_LEASES)
        return bool(await self.link.call("decline", *lease, reason, patience))

    async def time_out(self, request: CancelRequest) -> float | None:
        left = await self.link.call("time_out", request.target, codec.pack(request))
        return left / 1000 if left else None

    async def each(self, operation: str, ids: Sequence[str], *more: Any) -> list[Any]:
        """One reply for each id, asked for in pieces that do not hold Redis up."""
        found: list[Any] = []
        while len(found) < len(ids):
            found += await self.link.call(operation, ids[len(found) : len(found) + AT_ONCE], *more)
        return found

    async def standings(self, ids: Sequence[str], watch: bool = False) -> list[RunSummary | None]:
        return [_standing(reply) for reply in await self.each("standings", ids, watch)]

    async def states(self, ids: Sequence[str]) -> list[State | None]:
        return [self.state_from(contents) if contents else None for contents in await self.each("load", ids)]

    async def aload(self, id: str) -> State:
        (state,) = await on_loop(self.states([id]), self.link.loop)
        if state is None:
            raise NotFound(f"There is no run {id!r} on this cluster. It may have been pruned.")
        return state

    def load(self, id: str) -> State:
        return wait_for(self.aload(id), self.link.loop)

    async def halt(self, halt: CancelRequest, by: Lease | None = None) -> bool:
        order = (halt.target, codec.pack(halt), halt.detail, halt.status == "cancelled")
        reply = await (self.link.call("halt_as", *by, order) if by else self.link.call("halt", *order))
        if reply == b"unknown":
            raise NotFound(f"There is no job or run {halt.target!r} on this cluster. `fleet jobs` lists the jobs.")
        return bool(reply)

    async def halts(self, ids: Sequence[str]) -> list[CancelRequest | None]:
        """The order that binds each of these runs, if any does."""
        return [unpack_halt(packed) if packed else None for packed in await self.each("halts", ids)]

    async def pause(self, job_id: str, cause: str) -> None:
        await self.link.call("pause", job_id, cause)

    async def explain(self, job_id: str, trouble: str, seconds: float) -> None:
        await self.link.call("explain", job_id, trouble, int(seconds * 1000))

    async def append(self, run_id: str, key: str, entry: Entry, rows: Sequence[Row] = ()) -> bool:
        return bool(await self.link.call("append", run_id, key, codec.pack_entries([entry]), rows))

    def stream(self, job_id: str, run_id: str, text: str, turn: int = 0) -> None:
        self.link.call("signal", f"feed:{job_id}", codec.pack([run_id, text, turn])).cancel()

    async def swap(self, table: str, key: str, old: bytes | None, new: bytes | None) -> Swap:
        done, value, milliseconds = await self.link.call("swap", table, key, old, new)
        return Swap(done, None if value is False else value, milliseconds / 1000)

    async def rows(self, table: str) -> dict[str, bytes]:
        flat = await self.link.call("rows", table)
        return {key.decode(): value for key, value in zip(flat[::2], flat[1::2], strict=True)}

"""The store of a cluster. `lua/keys.lua` describes what it keeps."""

from __future__ import annotations

import itertools
import operator
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from fleet.core import codec
from fleet.core.errors import NotFound
from fleet.core.history import Compaction, Entry, RunStatus, Stop, StopCause, now
from fleet.core.messages import Json
from fleet.core.pauses import PauseCause
from fleet.stores.base import (
    CancelRequest,
    Child,
    Claim,
    CommitResult,
    Lease,
    LeaseLost,
    Row,
    Step,
    Swap,
    Transition,
)
from fleet.stores.history import tables
from fleet.stores.redis import history
from fleet.stores.redis.connection import Link
from fleet.stores.redis.holdings import Holdings
from fleet.stores.redis.jobs import Jobs, limits_of
from fleet.stores.redis.reader import RunReader, StoredRun
from fleet.stores.redis.snapshots import Damaged, decoding
from fleet.stores.redis.tiers import Tiers
from fleet.stores.redis.workers import Workers

LEASE_SECONDS = 8.0
_SENT_AS_THEY_ARE: tuple[str, ...] = ("spend", "settle", "presume", "reserve", "rows", "cap", "max_runs", "queue")
_SENT_AS_THEY_ARE += ("throttled", "excused", "progress", "traced", "idle", "asking")
_fields_of = operator.attrgetter(*_SENT_AS_THEY_ARE)
_DECLINED_LEASES = 37.5  # how long a run waits for a worker that can run it: five minutes by default


def _truthy(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _commit_result(reply: list[Any]) -> CommitResult:
    allowance, packed, paused, held, refused_by, *flags = reply
    request = CancelRequest(*codec.unpack(packed)) if packed else None
    refuser = None if refused_by is False else refused_by.decode()
    return CommitResult._make((request, paused, None if held is False else held, refuser, *flags, allowance or None))


def _committed(reply: Any) -> CommitResult:
    if not reply:
        raise LeaseLost
    return _commit_result(reply)


def _follows_its_parent(packed_record: bytes) -> bool:
    try:
        record = codec.unpack_record(packed_record)
    except codec.NewerFormat:
        return False
    return record.resident and not record.background


class RedisStore(RunReader):
    """`message_for` gives the Celery message that wakes a new run."""

    def __init__(self, link: Link, message_for: Callable[[Child], bytes], lease: float = LEASE_SECONDS) -> None:
        super().__init__(link)
        self.jobs, self.workers = Jobs(link), Workers(link)
        self.tiers = Tiers(link)
        self.lease_ms = int(lease * 1000)
        self.holdings = Holdings()
        self._message_for = message_for

    def new_run(self, child: Child) -> Json:
        record = child.state.record
        log = (self._message_for(child), codec.pack_record(record), codec.pack_entries(child.state.history))
        window, size = child.window or (None, None)
        optional: Json = {"joins": child.joins and child.group, "window": window, "window_size": size}
        optional |= {"resident": record.resident, "background": record.background, "spend": child.state.spend}
        return {"id": record.id, "name": record.name, "queue": record.queue, "log": log, **_truthy(optional)}

    async def claim(self, lease: Lease) -> Claim | None:
        self.holdings.claiming += 1
        try:
            if not (reply := await self.link.call("claim", *lease, self.lease_ms)):
                return None
        finally:
            self.holdings.claiming -= 1
        contents, job, as_claimed, crashes = reply
        self.holdings.claimed(lease.token, contents[0])
        result = _commit_result(as_claimed)
        try:
            with decoding("job"):
                return Claim(StoredRun(*contents).state(self), codec.unpack_job(job), result, crashes)
        except codec.NewerFormat as error:
            if not (request := result.cancel_request):
                if _follows_its_parent(contents[0][0]):  # so it is the parent that must go to another worker
                    await self.release(lease)
                    raise
                await self.decline(lease, str(error))
                return None
            own = request if request.target == lease.run_id else CancelRequest(lease.run_id, request.detail)
            stop = Stop(own.status, own.cause, detail=own.detail, at=now())
        except Damaged as error:  # no worker could do better, and its parent waits
            stop = Stop(RunStatus.FAILED, StopCause.ERROR, detail=str(error), at=now())
        await self.commit(lease, 1, Step([stop], then=Transition.FINISH))
        return None

    def commit(self, lease: Lease, number: int, step: Step) -> Awaitable[CommitResult]:
        entries = step.entries
        values = _fields_of(step)
        sent = dict(itertools.compress(zip(_SENT_AS_THEY_ARE, values, strict=True), values))
        if step.then != Transition.STAY:
            sent["next"] = step.then.value
        if step.then == Transition.FINISH:  # the Stop is a chunk by itself, so that a parent can read it alone
            *entries, stop = entries
            assert isinstance(stop, Stop)
            sent["stop"], sent["status"] = codec.pack_entries([stop]), str(stop.status)
        if entries:
            sent["chunk"] = codec.pack_entries(entries)
            if isinstance(entries[0], Compaction):
                sent["checkpoint"] = True
        if step.setup:
            sent["setup"] = (step.setup.digest, step.setup.packed)
        if step.children:
            sent["children"] = [self.new_run(child) for child in step.children]
        if job := step.job:
            sent["job"] = {"spec": codec.pack_job(job), **limits_of(job)}
        if step.timeout:
            sent["timeout"] = int(step.timeout * 1000)
        holdings, token = self.holdings, lease.token
        if step.then != Transition.STAY:
            holdings.drop(token)
        else:
            waits = bool(step.children) or (holdings.is_parent(token) and not step.reserve)
            holdings.grow(token, len(sent.get("chunk", b"")), waits)
            if step.reserve and (shed := holdings.shed(token)):
                sent["shed"] = shed
        return self.link.call("commit", *lease, number, sent, parse=_committed)

    async def release(self, lease: Lease) -> None:
        self.holdings.drop(lease.token)
        await self.link.call("release", *lease)

    async def decline(self, lease: Lease, reason: str, if_untried: bool = False) -> bool:
        patience = None if if_untried else int(self.lease_ms * _DECLINED_LEASES)
        if declined := bool(await self.link.call("decline", *lease, reason, patience)):
            self.holdings.drop(lease.token)
        return declined

    async def time_out(self, request: CancelRequest) -> float | None:
        left = await self.link.call("time_out", request.target, codec.pack(request))
        return left / 1000 if left else None

    async def request_cancel(self, request: CancelRequest, by: Lease | None = None) -> bool:
        order = (request.target, codec.pack(request), request.detail, request.status == "cancelled")
        reply = await (self.link.call("halt_as", *by, order) if by else self.link.call("halt", *order))
        if reply == b"unknown":
            if by or await self.jobs.some([request.target]) or await self.nodes([request.target]):
                return False  # it has finished and moved
            raise NotFound(f"There is no job or run {request.target!r} on this cluster. `fleet jobs` lists the jobs.")
        return bool(reply)

    async def close_unstarted(self, target: str, stop: Stop, traced: bool) -> AsyncIterator[tuple[str, list[str]]]:
        """Give this Stop to the subagents in a backlog that the request on `target` binds. Yields their job and ids."""
        packed, skip = codec.pack_entries([stop]), dict[bytes, int]()
        while reply := await self.link.call("close_unstarted", target, packed, traced, skip):
            job_id, ids, queue, skip[queue] = reply
            yield job_id.decode(), [id.decode() for id in ids]

    async def cancel_requests(self, ids: Sequence[str]) -> list[CancelRequest | None]:
        """The request that binds each of these runs, if any does."""
        return [CancelRequest(*codec.unpack(each)) if each else None for each in await self.link.each("halts", ids)]

    async def acquire(self, name: str, limit: int, token: str) -> bool:
        return bool(await self.link.call("acquire", name, limit, token))

    async def relinquish(self, name: str, token: str) -> None:
        await self.link.call("relinquish", name, token)

    async def pause(self, job_id: str, detail: str, cause: PauseCause = PauseCause.TROUBLE) -> None:
        await self.link.call("pause", job_id, detail or cause.value, cause.value)

    async def explain(self, job_id: str, trouble: str, seconds: float) -> None:
        await self.link.call("explain", job_id, trouble, int(seconds * 1000))

    async def append(self, run_id: str, key: str, entry: Entry, rows: Sequence[Row] = ()) -> bool:
        chunk = codec.pack_entries([entry])
        if isinstance(reply := await self.link.call("append", run_id, key, chunk, rows), bool):
            return reply
        return await history.ask(self.link, lambda sql: tables.append(sql, run_id, chunk, reply), False, writes=True)

    def stream(self, lease: Lease, offset: int, text: str, on_sent: Callable[[int], None]) -> None:
        sent = self.link.call("stream", *lease, offset, text)
        sent.add_done_callback(lambda _: None if sent.cancelled() or sent.exception() else on_sent(sent.result()))

    async def swap(self, table: str, key: str, old: bytes | None, new: bytes | None) -> Swap:
        done, value, milliseconds = await self.link.call("swap", table, key, old, new)
        return Swap(done, None if value is False else value, milliseconds / 1000)

    async def rows(self, table: str) -> dict[str, bytes]:
        flat = await self.link.call("rows", table)
        return {key.decode(): value for key, value in zip(flat[::2], flat[1::2], strict=True)}

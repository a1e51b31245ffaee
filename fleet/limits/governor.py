"""One process's share of a cluster-wide quota.

The rules are in `quota` and `fairness`. Here one loop gathers this process's waiting calls and everything that its
replies have shown, applies the rules to the shared state, and writes it back with one compare-and-swap. So the store
sees a few dozen small writes a second from a busy worker, however many calls it makes, and none from an idle one.
"""

import asyncio
import contextlib
import logging
import os
import random
import secrets
import weakref
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import orjson

from fleet.core.quota import Quota
from fleet.limits.fairness import LEADER_HORIZON_SECONDS, Grant, Turns
from fleet.limits.health import Health
from fleet.limits.health import now as _now
from fleet.limits.quota import (
    LONGEST_COOL_DOWN_SECONDS,
    Amounts,
    QuotaState,
    Report,
    add,
    amounts,
)
from fleet.limits.slow_start import SlowStart
from fleet.models.base import ErrorKind, Model, ModelError, client_for
from fleet.stores.base import Tables

log = logging.getLogger(__name__)

TABLE = "quota"
SYNC_SECONDS, SLOWEST_SYNC_SECONDS = 0.03, 0.25
WORKERS_AT_FULL_SPEED = 8  # more than this sync less often, so that their swaps seldom collide
OPEN_SECONDS = 1.0  # how long "no quota" is believed before the shared state is read again
FORGOTTEN_SECONDS = 600.0  # an unused quota is learned afresh


@dataclass(eq=False, slots=True)
class Ticket:
    """Leave to make one call. Hand it back through `replied`, `refused`, `failed` or `refund`."""

    job_id: str
    priority: int
    input_tokens: int
    max_output_tokens: int
    charged: Amounts
    tenant: str = ""


class Governor:
    def __init__(self, tables: Tables, key: str, ceiling: Quota | None = None) -> None:
        self._tables = tables
        self._key = key
        self._ceiling = ceiling
        self._name = secrets.token_hex(4)
        # Each waiter gets the time, on this process's clock, at which it may start.
        self._queues: OrderedDict[str, OrderedDict[Ticket, asyncio.Future[float | None]]] = OrderedDict()
        self._booked = 0
        self._report = Report()
        self._stored: bytes | None = None
        self._clock_offset: float | None = None
        self._open_until = -1.0  # 0 means known to be paced; any other time in the past, only not looked at lately
        self._synced = asyncio.Event()
        self._cool_until = 0.0
        self.health = Health(shared=bool(key))
        self._slow_start = SlowStart()
        self._news = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def open(self) -> bool:
        """Whether a call may go without a ticket."""
        return _now() < self._open_until

    async def may_go(self, ticket: Ticket | None) -> bool:
        """Just before a call is sent. False if it turns out to need a ticket, or a new one."""
        if not self.open:
            return ticket is not None and _now() >= self._cool_until  # a refusal may have come since it was issued
        await self._slow_start.enter()  # with a ticket too, since all who wait get theirs as the quota opens
        return self.open

    async def refresh(self) -> None:
        """If it is closed only for want of news, read the shared state. That takes one round trip."""
        if self._open_until and not self.open:
            self._wake()
            await self._synced.wait()

    async def ticket(
        self,
        job_id: str,
        priority: int,
        input_tokens: int,
        max_output_tokens: int,
        first: bool = False,
        tenant: str = "",
    ) -> Ticket | None:
        """Wait for a call's turn, or for None if its job is dismissed.

        `first` puts it before its job's other calls, as for a run whose prompt is still in the provider's cache.
        """
        ticket = Ticket(job_id, priority, input_tokens, max_output_tokens, {}, tenant)
        try:
            while await self._wait_for_start(ticket, first):
                if _now() >= self._cool_until:
                    return ticket
                self.refund(ticket)  # it was booked before the cool-down began
                first = True
        except asyncio.CancelledError:
            self._dequeue(ticket)
            self.refund(ticket)
            raise
        return None

    def dismiss(self, job_id: str) -> None:
        """Send away the waiting calls of a job that has been paused."""
        self.health.dismiss(job_id)
        for start in self._queues.pop(job_id, OrderedDict()).values():
            if not start.cancelled():
                start.set_result(None)

    def refund(self, ticket: Ticket | None) -> None:
        """The call used nothing of the quota."""
        if ticket and ticket.charged:
            add(self._report.corrections, ticket.charged, -1)
            ticket.charged = {}
            self._wake()

    def replied(
        self,
        ticket: Ticket | None,
        headers: Mapping[str, str],
        input_tokens: int,
        output_tokens: int,
        first_try: bool = True,
    ) -> None:
        """The call succeeded. `input_tokens` leaves out cache reads, as the provider's quota does."""
        report = self._report
        report.replies += 1
        report.read(headers)
        self.health.succeeded(first_try)
        self._slow_start.answered()
        if ticket:
            self.refund(ticket)
            add(report.corrections, amounts(input_tokens, output_tokens))
            report.measured += 1
            report.input_declared += ticket.input_tokens
            report.input_used += input_tokens
            report.output_used += output_tokens
        if report.limits:
            self._open_until = 0.0
        if _now() > self._open_until - OPEN_SECONDS / 2:
            self._wake()

    def refused(self, ticket: Ticket | None, headers: Mapping[str, str], retry_after: float | None) -> None:
        """The provider answered 429."""
        report = self._report
        report.refusals += 1
        report.read(headers)
        if retry_after is not None and retry_after <= LONGEST_COOL_DOWN_SECONDS:
            report.retry_after = max(report.retry_after or 0, retry_after)
        self._open_until = 0.0
        self._slow_start.refused()
        self._cool_until = max(self._cool_until, _now() + (report.retry_after or SYNC_SECONDS))
        self.refund(ticket)
        self.failed(None)

    def failed(self, ticket: Ticket | None) -> None:
        """The call met another transient error. It may have used its share, so that stays charged."""
        self._report.failures += 1
        self._wake()

    def met(self, error: ModelError, ticket: Ticket | None, job_id: str, first_try: bool) -> None:
        """The call failed in any way."""
        self.health.failed(error, job_id, first_try)
        if error.kind == ErrorKind.QUOTA:
            self.refused(ticket, error.headers, error.retry_after)
        elif error.kind != ErrorKind.TRANSIENT:
            self.refund(ticket)
        elif self.health.mostly_failing:
            self.failed(ticket)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
            self._task = None

    async def _wait_for_start(self, ticket: Ticket, first: bool) -> bool:
        queue = self._queues.setdefault(ticket.job_id, OrderedDict())
        start = queue[ticket] = asyncio.get_running_loop().create_future()
        queue.move_to_end(ticket, last=not first)
        self._wake()
        if (start_at := await start) is None:
            return False
        if (delay := start_at - _now()) > 0:
            self._booked += 1
            try:
                await asyncio.sleep(delay)
            finally:
                self._booked -= 1
        return True

    def _dequeue(self, ticket: Ticket) -> asyncio.Future[float | None] | None:
        queue = self._queues.get(ticket.job_id)
        if queue is None:
            return None
        start = queue.pop(ticket, None)
        self._queues.move_to_end(ticket.job_id)
        if not queue:
            del self._queues[ticket.job_id]
        return start

    def _wake(self) -> None:
        self._news.set()
        if self._task is None:
            self._task = asyncio.create_task(self._keep_in_step(), name=f"governor {self._key}")

    async def _keep_in_step(self) -> None:
        while True:
            self._news.clear()
            report, self._report = self._report, Report()
            while True:
                try:
                    rest, nothing_before = await self._sync(report)
                    break
                except Exception:
                    log.warning("The shared quota %s could not be updated. Trying again.", self._key, exc_info=True)
                    await asyncio.sleep(1)
            self._synced.set()
            self._synced.clear()
            await asyncio.sleep(rest * random.uniform(0.7, 1.3))
            busy = self._queues or self._booked
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(nothing_before - _now(), SLOWEST_SYNC_SECONDS) if busy else None):
                    await self._news.wait()

    async def _sync(self, report: Report) -> tuple[float, float]:
        """Return how long to rest, and the earliest time at which a waiting call could be booked."""
        if self._clock_offset is None:
            await self._swap(None)
        while True:
            offset = self._clock_offset or 0.0
            now = _now() + offset
            quota, turns = _decode(self._stored, now)
            turns.forget_old_claims(now)
            quota.learn(report, self._ceiling, now, anyone_waits=bool(turns.claims))
            queues = [iter(queue) for queue in self._queues.values()]
            granted = turns.grant(quota, self._ceiling, self._name, queues, now)
            if await self._swap(orjson.dumps([now, quota, turns])):
                break
        self._hand_out(granted, offset)
        self.health.has_answered |= quota.replied
        paces = quota.paces(self._ceiling)
        if not (paces or self._report.refusals or self._report.limits):
            self._open_until = _now() + OPEN_SECONDS
        else:
            self._open_until = 0.0
        self._cool_until = max(self._cool_until, quota.cool_until - offset)
        since = quota.failing_since
        self.health.failing_since = None if since is None or self._report.replies else since - offset
        self.health.next_start = quota.free_at(paces) - offset
        self.health.in_outage = bool(quota.outage_seconds) and not self._report.replies
        crowd = max(len(turns.claims) / WORKERS_AT_FULL_SPEED, 1)
        rest = min(SYNC_SECONDS * crowd, SLOWEST_SYNC_SECONDS) if self._queues or (paces and quota.replied) else 0
        return rest, quota.free_at(paces) - LEADER_HORIZON_SECONDS - offset

    async def _swap(self, new: bytes | None) -> bool:
        done, self._stored, store_time = await self._tables.swap(TABLE, self._key, self._stored, new)
        self._clock_offset = store_time - _now()
        return done

    def _hand_out(self, granted: dict[Ticket, Grant], offset: float) -> None:
        for ticket, grant in granted.items():
            ticket.charged = grant.charged
            start = self._dequeue(ticket)
            if start and not start.cancelled():
                start.set_result(grant.start - offset)
            else:
                self.refund(ticket)


class _Unpaced(Governor):
    """For a model with no provider behind it."""

    open = True

    async def may_go(self, ticket: Ticket | None) -> bool:
        return True

    def _wake(self) -> None:
        pass


_unpaced: dict[int, Governor] = {}  # by the id of a live model


async def governor_for(model: Model, tables: Tables) -> Governor:
    if (account := model.account) is None:
        if id(model) not in _unpaced:
            _unpaced[id(model)] = _Unpaced(tables, "")
            weakref.finalize(model, _unpaced.pop, id(model))
        return _unpaced[id(model)]
    key = f"{account}/{model.source}"

    def make() -> Governor:
        return Governor(tables, key, model.quota or Quota.parse(os.environ.get("FLEET_QUOTA", "")))

    return await client_for((Governor, key, model.quota), make, Governor.close)


def _decode(stored: bytes | None, now: float) -> tuple[QuotaState, Turns]:
    if stored:
        written_at, quota, turns = orjson.loads(stored)
        if abs(now - written_at) < FORGOTTEN_SECONDS:
            turns["claims"] = {worker: tuple(claim) for worker, claim in turns["claims"].items()}
            return _known_part(QuotaState, quota), _known_part(Turns, turns)
    return QuotaState(started_at=now), Turns()


def _known_part(kind: Any, values: dict[str, Any]) -> Any:
    """During a deploy, a later release may write more."""
    return kind(**{field.name: values[field.name] for field in fields(kind) if field.name in values})

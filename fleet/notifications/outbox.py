"""The outbox: telling channels and hooks how background subagents and jobs ended, at least once each.

A run's last commit also writes two rows for each recipient: the payload, and its delivery in the table of the worker's
queue. Any worker of that queue takes a delivery that is due by moving its time ahead, and keeps moving it while it
sends. So if that worker dies the delivery falls due again, and nothing has to notice the death.

The store itself writes the rows for a job, since no worker may see it end.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from fleet.core import codec
from fleet.core.callbacks import call_back, exits_contained
from fleet.core.endings import shortfall
from fleet.core.errors import describe
from fleet.core.limits import SHORT_PATIENCE
from fleet.core.records import digest, new_id
from fleet.event_loop import Tasks
from fleet.notifications.registry import Completed, DeliveryError, Target, channels, hooks, targets_of
from fleet.observers import Observer, Visit
from fleet.stores.base import Step, Tables

log = logging.getLogger("fleet")

GIVE_UP_SECONDS = 86_400  # on a cluster. A process, which cannot exit meanwhile, tries for its job's `patience`.
_PAYLOADS = "letters"
_HOOK = ":"  # begins a hook's recipient, and no target
_LONGEST_ATTEMPT_SECONDS, _LONGEST_WAIT_SECONDS = 600.0, 300.0
_MOST_CRASHES = 4
_AT_ONCE = 8  # for each recipient, so that one that hangs holds up no other


class _Delivery(NamedTuple):
    """Small, since every look at the outbox reads them all. Times are the store's."""

    recipient: str
    patience: float = GIVE_UP_SECONDS
    due: float = 0
    attempts: int = 0
    first_tried: float = 0
    unfinished: int = 0  # attempts in a row that never came to an end


def _table(queue: str) -> str:
    return f"outbox:{queue}"


def _job_table(queue: str) -> str:
    return f"job-outbox:{queue}"


async def unsent(tables: Tables, queue: str) -> int:
    return len(await tables.rows(_table(queue))) + len(await tables.rows(_job_table(queue)))


class Outbox(Observer):
    """A worker gives its `queues`, and runs `serve`. In a process, it sends by itself while there is something to."""

    def __init__(
        self,
        tables: Tables,
        tasks: Tasks,
        queues: Sequence[str] = (),
        lease: float = 8.0,
        describe_ending: Callable[[str, bytes], Awaitable[Completed]] | None = None,
    ) -> None:
        self._tables, self._tasks, self._lease = tables, tasks, lease
        self._queues, self._on_worker = list(queues) or [new_id()], bool(queues)
        self._job_tables = [_job_table(queue) for queue in queues] if describe_ending else []
        self._describe_ending = describe_ending
        self.closing = False  # nothing more is started
        self._sending: dict[str, set[str]] = {}  # keys, by recipient
        self._resting: dict[str, float] = {}  # until when a recipient has asked to be left alone
        self._news = asyncio.Event()
        self._serving = self._on_worker

    def finishing(self, visit: Visit, step: Step) -> None:
        state, record, stop = visit.state, visit.state.record, visit.state.stop
        if not record.background or stop is None:
            return
        origin = record.origin or visit.job.origin or {}
        table = _table(visit.job.home if visit.job.home in self._queues else self._queues[0])
        patience = GIVE_UP_SECONDS if self._on_worker else visit.job.limits.patience or SHORT_PATIENCE
        outcome = (state.name, state.messages[0].text, str(stop.status), stop.answer, shortfall(state.name, stop))
        for recipient in [*map(str, targets_of(record.deliver, origin)), *(_HOOK + name for name in hooks)]:
            id = digest(record.id, record.created + state.rewinds, state.turn, recipient)
            payload = Completed(id, record.job, record.id, *outcome, origin.get("session_id"))
            step.rows.append((_PAYLOADS, id, codec.pack(dataclasses.astuple(payload))))
            step.rows.append((table, id, codec.pack(_Delivery(recipient, patience))))

    def left(self, visit: Visit) -> None:
        if (visit.finished and visit.state.record.background) or (visit.job_ended and visit.job.notify):
            self._news.set()
            if not self._serving:
                self._serving = True
                self._tasks.spawn(self.serve())

    @property
    def busy(self) -> bool:
        """A draining worker waits for what is being sent, and so repeats no message."""
        return bool(self._sending)

    async def serve(self) -> None:
        while not self.closing:
            self._news.clear()
            try:
                tables = [*map(_table, self._queues), *self._job_tables]
                waits = [wait for table in tables for wait in await self._start_what_is_due(table)]
            except Exception:
                log.exception("The outbox could not be read. Trying again.")
                waits = [1]
            if not waits and not self._on_worker and not self._news.is_set():
                break
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min([*waits, 1 if channels or hooks else 10])):
                    await self._news.wait()
        self._serving = False

    async def _start_what_is_due(self, table: str) -> list[float]:
        """Returns, for each delivery, how soon it is worth looking again."""
        tables = self._tables
        if not (rows := await tables.rows(table)):
            return []
        now, waits = (await tables.swap(table, "", None, None)).now, []
        deliveries = {key: _Delivery(*codec.unpack(packed)) for key, packed in rows.items()}
        for key, delivery in sorted(deliveries.items(), key=lambda pair: pair[1].due):
            sending = self._sending.get(delivery.recipient, ())
            wait = max(delivery.due, self._resting.get(delivery.recipient, 0)) - now
            if wait <= 0 and len(sending) < _AT_ONCE and key not in sending:
                self._sending.setdefault(delivery.recipient, set()).add(key)
                self._tasks.spawn(self._deliver(table, key, delivery, rows[key], now))
            waits.append(max(wait, 0.05) if wait > 0 else 1)
        return waits

    async def _deliver(self, table: str, key: str, delivery: _Delivery, stored: bytes, now: float) -> None:
        try:
            await self._attempt(table, key, delivery, stored, now)
        finally:
            self._sending[delivery.recipient].discard(key)
            if not self._sending[delivery.recipient]:
                del self._sending[delivery.recipient]
            self._news.set()

    async def _attempt(self, table: str, key: str, delivery: _Delivery, stored: bytes, now: float) -> None:
        tables = self._tables

        async def change(new: _Delivery | None) -> bool:
            """False if another worker has the delivery."""
            nonlocal delivery, stored, now
            done, _, now = await tables.swap(table, key, stored, codec.pack(new) if new else None)
            delivery = new or delivery
            stored = codec.pack(delivery)
            return done

        taken = delivery._replace(due=now + self._lease, first_tried=delivery.first_tried or now)
        if not await change(taken._replace(attempts=delivery.attempts + 1, unfinished=delivery.unfinished + 1)):
            return
        # The payload is removed first, so a delivery without one has been sent.
        if payload := (await tables.swap(_PAYLOADS, key, None, None)).value:
            describe_ending = self._describe_ending if table in self._job_tables else None
            completed = await describe_ending(key, payload) if describe_ending else Completed(*codec.unpack(payload))
            sending = self._tasks.spawn(_send(delivery, completed, self._on_worker))
            while not (await asyncio.wait([sending], timeout=self._lease / 4))[0]:
                await change(delivery._replace(due=now + self._lease * 1.25))
            if error := sending.result():
                await change(delivery)  # for the store's time
                if due := self._next_try(delivery, completed, error, now):
                    await change(delivery._replace(due=due, unfinished=0))
                    return
            await tables.swap(_PAYLOADS, key, payload, None)
        await change(None)

    def _next_try(self, delivery: _Delivery, completed: Completed, error: DeliveryError, now: float) -> float | None:
        wait = random.uniform(0.5, 1) * min(0.25 * 2 ** min(delivery.attempts, 20), _LONGEST_WAIT_SECONDS)
        if error.retry_after:
            wait = min(error.retry_after, 3600)
            self._resting[delivery.recipient] = now + wait
        who = f"the hook {delivery.recipient[1:]}" if delivery.recipient.startswith(_HOOK) else delivery.recipient
        failure = f"Could not tell {who} of run {completed.run_id}: {str(error).rstrip('.')}."
        if error.final or now + wait > delivery.first_tried + delivery.patience:
            log.error("%s Given up at attempt %d; the run keeps its result.", failure, delivery.attempts)
            return None
        log.warning("%s Trying again in %.1f s.", failure, wait)
        return now + wait


async def _send(delivery: _Delivery, completed: Completed, on_worker: bool) -> DeliveryError | None:
    if delivery.unfinished > _MOST_CRASHES:
        return DeliveryError(f"its worker died {_MOST_CRASHES} times while trying", final=True)
    try:
        async with asyncio.timeout(min(delivery.patience, _LONGEST_ATTEMPT_SECONDS)):
            with exits_contained():
                await _tell(delivery.recipient, completed, on_worker)
    except Exception as error:
        return error if isinstance(error, DeliveryError) else DeliveryError(describe(error))
    return None


async def _tell(recipient: str, completed: Completed, on_worker: bool) -> None:
    target, hook = Target.parse(recipient), hooks.get(recipient.removeprefix(_HOOK))
    if target.platform in channels:
        await channels[target.platform].send(target, completed)
    elif target.platform or hook is None:  # during a deploy, another worker may have it
        raise DeliveryError("the app has not registered it", final=not on_worker)
    else:
        await call_back(hook, completed)

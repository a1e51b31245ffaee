"""The outbox: telling channels and hooks how background subagents ended, at least once each.

A run's last commit also writes two rows for each recipient: the letter, and its slip in the table of the worker's
queue. Any worker of that queue takes a slip that is due by moving its time ahead, and keeps moving it while it
sends. So if that worker dies the slip falls due again, and nothing has to notice the death.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
import random
from typing import NamedTuple

from fleet.core import codec
from fleet.core.callbacks import call_back, exits_contained
from fleet.core.errors import describe
from fleet.core.limits import SHORT_PATIENCE
from fleet.core.records import digest, new_id
from fleet.core.stopped import shortfall
from fleet.engine.run import Run
from fleet.engine.runner import Runner
from fleet.notifications.registry import Completed, DeliveryError, Target, channels, hooks, targets_of
from fleet.stores.base import Tables

log = logging.getLogger("fleet")

GIVE_UP_SECONDS = 86_400  # on a cluster. A process, which cannot exit meanwhile, tries for its job's `patience`.
_LETTERS = "letters"
_HOOK = ":"  # begins a hook's recipient, and no target
_LONGEST_ATTEMPT_SECONDS, _LONGEST_WAIT_SECONDS = 600.0, 300.0
_MOST_CRASHES = 4
_AT_ONCE = 8  # for each recipient, so that one that hangs holds up no other


class _Slip(NamedTuple):
    """Small, since every look at the outbox reads them all. Times are the store's."""

    recipient: str
    patience: float
    due: float = 0
    attempts: int = 0
    first_tried: float = 0
    unfinished: int = 0  # attempts in a row that never came to an end


def _table(queue: str) -> str:
    return f"outbox:{queue}"


async def unsent(tables: Tables, queue: str) -> int:
    return len(await tables.rows(_table(queue)))


class Deliveries:
    """An observer of runs. A worker also runs `serve`; in a process, it sends by itself while there is something."""

    def __init__(self, runner: Runner, lease: float = 8.0) -> None:
        self._runner, self._lease = runner, lease
        self._queues = list(runner.queues) if runner.distributed else [new_id()]
        self._sending: dict[str, set[str]] = {}  # keys, by recipient
        self._resting: dict[str, float] = {}  # until when a recipient has asked to be left alone
        self._news = asyncio.Event()
        self._serving = runner.distributed

    def finishing(self, run: Run) -> None:
        state, record, stop = run.state, run.state.record, run.state.stop
        if not record.background or stop is None:
            return
        origin = record.origin or run.job.origin or {}
        table = _table(run.job.home if run.job.home in self._queues else self._queues[0])
        patience = GIVE_UP_SECONDS if self._runner.distributed else run.job.limits.patience or SHORT_PATIENCE
        outcome = (state.name, state.messages[0].text, str(stop.status), stop.answer, shortfall(state.name, stop))
        for recipient in [*map(str, targets_of(record.deliver, origin)), *(_HOOK + name for name in hooks)]:
            id = digest(record.id, record.created, state.turn, recipient)
            letter = Completed(id, record.job, record.id, *outcome, origin.get("session_id"))
            run.step.rows.append((_LETTERS, id, codec.pack(dataclasses.astuple(letter))))
            run.step.rows.append((table, id, codec.pack(_Slip(recipient, patience))))

    def left(self, run: Run) -> None:
        if run.finished and run.state.record.background:
            self._news.set()
            if not self._serving:
                self._serving = True
                self._runner.spawn(self.serve())

    async def serve(self) -> None:
        while not self._runner.draining:
            self._news.clear()
            try:
                waits = [wait for queue in self._queues for wait in await self._start_what_is_due(_table(queue))]
            except Exception:
                log.exception("The outbox could not be read. Trying again.")
                waits = [1]
            if not waits and not self._runner.distributed and not self._news.is_set():
                break
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min([*waits, 1 if channels or hooks else 10])):
                    await self._news.wait()
        self._serving = False

    async def _start_what_is_due(self, table: str) -> list[float]:
        """Returns, for each slip, how soon it is worth looking again."""
        tables = self._runner.tables
        if not (rows := await tables.rows(table)):
            return []
        now, waits = (await tables.swap(table, "", None, None)).now, []
        slips = {key: _Slip(*codec.unpack(packed)) for key, packed in rows.items()}
        for key, slip in sorted(slips.items(), key=lambda pair: pair[1].due):
            sending = self._sending.get(slip.recipient, ())
            wait = max(slip.due, self._resting.get(slip.recipient, 0)) - now
            if wait <= 0 and len(sending) < _AT_ONCE and key not in sending:
                self._sending.setdefault(slip.recipient, set()).add(key)
                self._runner.spawn(self._deliver(table, key, slip, now))
            waits.append(max(wait, 0.05) if wait > 0 else 1)
        return waits

    async def _deliver(self, table: str, key: str, slip: _Slip, now: float) -> None:
        self._runner.leases.add(key)  # a draining worker waits for these, and so repeats no message
        try:
            await self._attempt(table, key, slip, now)
        finally:
            self._runner.leases.discard(key)
            self._sending[slip.recipient].discard(key)
            if not self._sending[slip.recipient]:
                del self._sending[slip.recipient]
            self._news.set()

    async def _attempt(self, table: str, key: str, slip: _Slip, now: float) -> None:
        tables = self._runner.tables

        async def change(new: _Slip | None) -> bool:
            """False if another worker has the slip."""
            nonlocal slip, now
            done, _, now = await tables.swap(table, key, codec.pack(slip), codec.pack(new) if new else None)
            slip = new or slip
            return done

        taken = slip._replace(due=now + self._lease, first_tried=slip.first_tried or now)
        if not await change(taken._replace(attempts=slip.attempts + 1, unfinished=slip.unfinished + 1)):
            return
        # The letter is removed first, so a slip without one has been sent.
        if letter := (await tables.swap(_LETTERS, key, None, None)).value:
            completed = Completed(*codec.unpack(letter))
            sending = self._runner.spawn(_send(slip, completed, self._runner.distributed))
            while not (await asyncio.wait([sending], timeout=self._lease / 4))[0]:
                await change(slip._replace(due=now + self._lease * 1.25))
            if error := sending.result():
                await change(slip)  # for the store's time
                if due := self._next_try(slip, completed, error, now):
                    await change(slip._replace(due=due, unfinished=0))
                    return
            await tables.swap(_LETTERS, key, letter, None)
        await change(None)

    def _next_try(self, slip: _Slip, completed: Completed, error: DeliveryError, now: float) -> float | None:
        wait = random.uniform(0.5, 1) * min(0.25 * 2 ** min(slip.attempts, 20), _LONGEST_WAIT_SECONDS)
        if error.retry_after:
            wait = min(error.retry_after, 3600)
            self._resting[slip.recipient] = now + wait
        who = f"the hook {slip.recipient[1:]}" if slip.recipient.startswith(_HOOK) else slip.recipient
        failure = f"Could not tell {who} of run {completed.run_id}: {str(error).rstrip('.')}."
        if error.final or now + wait > slip.first_tried + slip.patience:
            log.error("%s Given up at attempt %d; the run keeps its result.", failure, slip.attempts)
            return None
        log.warning("%s Trying again in %.1f s.", failure, wait)
        return now + wait


async def _send(slip: _Slip, completed: Completed, distributed: bool) -> DeliveryError | None:
    if slip.unfinished > _MOST_CRASHES:
        return DeliveryError(f"its worker died {_MOST_CRASHES} times while trying", final=True)
    try:
        async with asyncio.timeout(min(slip.patience, _LONGEST_ATTEMPT_SECONDS)):
            with exits_contained():
                await _tell(slip.recipient, completed, distributed)
    except Exception as error:
        return error if isinstance(error, DeliveryError) else DeliveryError(describe(error))
    return None


async def _tell(recipient: str, completed: Completed, distributed: bool) -> None:
    target, hook = Target.parse(recipient), hooks.get(recipient.removeprefix(_HOOK))
    if target.platform in channels:
        await channels[target.platform].send(target, completed)
    elif target.platform or hook is None:  # during a deploy, another worker may have it
        raise DeliveryError("the app has not registered it", final=not distributed)
    else:
        await call_back(hook, completed)

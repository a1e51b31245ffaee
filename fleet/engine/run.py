"""A run while this process holds its lease.

Invariants:
- `record` applies an entry at once and leaves it in `step`; `save` commits all of `step` atomically.
- Nothing with an effect outside Fleet (a model call, a tool) starts before what precedes it is saved.
- Once `check` raises, it always raises.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any

from fleet.core.errors import describe
from fleet.core.history import Charge, Entry, Note, Reply, Stop, now
from fleet.core.limits import LONG_PATIENCE, SHORT_PATIENCE, Limits, tightest
from fleet.core.reporting import narrate
from fleet.core.usage import add_to
from fleet.engine.addresses import AgentScope
from fleet.engine.definition import Definition
from fleet.engine.quarantine import SUSPECT_AFTER, Isolation, clears_count
from fleet.engine.slots import Slot
from fleet.stores.base import CancelRequest, Claim, CommitResult, Lease, LeaseLost, Reserve, Step, Transition

if TYPE_CHECKING:
    from fleet.engine.runner import Runner

log = logging.getLogger("fleet")


class Leave(Exception):
    """The run gives up its lease, to be woken by a message."""

    def __init__(self, then: Transition) -> None:
        self.then = then


class Ended(Exception):
    """The run cannot go on, for a reason that is no error."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


class Run:
    def __init__(self, runner: Runner, lease: Lease, claim: Claim, above: AgentScope, slot: Slot) -> None:
        self.runner, self.lease = runner, lease
        self.state, self.job, self.verdict, self.crashes = claim[:4]
        self.inherited = len(self.state.history)  # entries from before this claim
        self.resident = self.state.record.resident or not runner.distributed
        self.level = above  # its own, once its agent has been found
        self.found = False
        self.limits: list[Limits] = []  # its own, without the job's
        self.step = Step()
        self.after_save: list[Callable[[], None]] = []
        self.work: asyncio.Task[Stop] | None = None
        self.timer: asyncio.TimerHandle | None = None
        self.halt: CancelRequest | None = claim.verdict.halt
        self.abandoned = False  # its lease is lost, or the worker is shutting down
        self.finished = False  # its end has been saved, by this process
        self.in_flight = False  # a request has been sent that may be billed
        self.between_steps = False  # it waits for money or quota, and would lose nothing by moving
        self.cut_short: dict[str, Any] = {}  # the contexts of calls that ended without a result
        self.failed_call: str | None = None  # the one whose exception ends the run
        self._steps = 0
        self._asked = time.monotonic()
        self._slot: Slot | None = slot
        self._idlers = 0
        self._isolation: Isolation | None = None

    @property
    def agent(self) -> Definition:
        agent: Definition = self.level.agent
        return agent

    @property
    def is_stale(self) -> bool:
        """Whether this process could have been frozen, and have lost the lease, since it last asked the store."""
        return time.monotonic() - self._asked > self.runner.stale_after

    def limit(self, name: str) -> float | None:
        return tightest(getattr(self.job.limits, name), *[getattr(own, name) for own in self.limits])

    @property
    def patience(self) -> float:
        return self.limit("patience") or (LONG_PATIENCE if self.runner.distributed else SHORT_PATIENCE)

    async def save_if_large(self) -> None:
        """Many long results would together be more than one write may hold."""
        if sum(len(getattr(entry, "content", "")) for entry in self.step.entries[-1:]) > 2**20:
            await self.save()

    def stop(self, status: str, cause: str, answer: Any = None, detail: str = "") -> Stop:
        return Stop(status, cause, answer, detail, self.state.turn - self.state.turns_before)

    def cut_off(self, cause: str, detail: str = "") -> Stop:
        return self.stop("stopped", cause, self.state.last_text or None, detail)

    def record(self, entry: Entry) -> None:
        if self.crashes and isinstance(entry, Reply) and clears_count(self.state.history):
            self.step.progress = True
        self.state.apply(entry)
        self.step.entries.append(entry)
        if isinstance(entry, Reply | Charge):
            add_to(self.step.spend, entry.source, entry.tally)
            if self.runner.distributed:  # in a process, the store adds it to this very State
                add_to(self.state.spend, entry.source, entry.tally)
        if self.level.reporter and not isinstance(entry, Stop):  # the end is told once it is saved
            self.tell(narrate, entry)

    def note(self, key: str, value: Any) -> None:
        self.record(Note(key, value, now()))

    def tell(self, event: str | Callable[..., None], *details: Any) -> None:
        """Call the reporter, whose mistakes must not cost the run its work."""
        if (reporter := self.level.reporter) is None:
            return
        try:
            if isinstance(event, str):
                getattr(reporter, event)(self.state, *details)
            else:
                event(reporter, self.state, *details)
        except BaseException:
            log.exception("%s raised. The run goes on.", type(reporter).__name__)

    def settle(self, presume: bool = False) -> None:
        """With the next save, give up the money held for a call. `presume` counts it as spent."""
        self.step.settle, self.step.presume, self.in_flight = True, presume, False

    async def save(
        self, then: Transition = Transition.STAY, reserve: Reserve | None = None, stalled: bool = False
    ) -> CommitResult:
        step, self.step = self.step, Step()
        after, self.after_save = self.after_save, []
        step.then, step.reserve, step.stalled = then, reserve, stalled
        if step.progress:
            self.crashes = 0
            self._end_isolation()
        step.excused = self.crashes >= SUSPECT_AFTER and not (self._isolation and self._isolation.exposed)
        self._steps += 1
        store, number, self._asked = self.runner.store, self._steps, time.monotonic()
        try:
            committed = store.commit(self.lease, number, step)
            if step.settle:
                self.runner.lines.money_freed(self.job.id)
            if self.level.store and (step.entries or step.setup):
                self.level.store.save(self.state)
            verdict = await committed
            while self.is_stale and then == Transition.STAY:  # sending a number again changes nothing
                self._asked = time.monotonic()
                verdict = await store.commit(self.lease, number, Step())
        except asyncio.CancelledError:  # the step is applied all the same
            self.after_save[:0] = after
            raise
        except Exception as error:
            if not isinstance(error, LeaseLost):
                await self._fail_unsaved(error)
            self.abandon()
            raise asyncio.CancelledError from None
        self.verdict = verdict
        for action in after:
            action()
        if verdict.halt:
            self.interrupt(verdict.halt)
        if verdict.hungry:
            self.runner.on_hungry(self.job.id)
        return verdict

    async def _fail_unsaved(self, error: Exception) -> None:
        """What is in memory is now ahead of the store, so the run is ended by whoever claims it next."""
        if not self.runner.distributed:
            raise error
        log.error("A step of run %s could not be stored.", self.state.id, exc_info=error)
        await self.order(
            CancelRequest(self.state.id, f"A step could not be stored: {describe(error)}", "failed", "error")
        )

    async def order(self, halt: CancelRequest) -> None:
        """Halt this run or another, unless this one's lease has been lost."""
        await self.runner.store.halt(halt, self.lease)

    def recent_halt(self) -> CancelRequest | None:
        """An order on this run or above it that this process has just heard of."""
        record = self.state.record
        return next(filter(None, map(self.runner.recent_halts.get, (record.id, *record.lineage, record.job))), None)

    def interrupt(self, halt: CancelRequest) -> None:
        self.halt = self.halt or halt
        self._cancel_work()

    def abandon(self) -> None:
        self.abandoned = True
        self._cancel_work()

    def _cancel_work(self) -> None:
        work, self.work = self.work, None
        if work:
            work.cancel()

    def check(self) -> None:
        """Raise if nothing new may start."""
        if self.runner.recent_halts:
            self.halt = self.halt or self.recent_halt()
        if self.halt or self.abandoned:
            raise asyncio.CancelledError

    def leave_if_draining(self) -> None:
        if self.runner.draining and not self.resident:
            raise Leave(Transition.RETURN)

    async def take_slot(self) -> None:
        if self.crashes >= SUSPECT_AFTER and not self._isolation and not self.halt:
            return await self._isolate()
        if self._slot is None:
            self._slot = self.runner.slots.ask()
        if not self._slot.done():
            if self.verdict.small:
                self.runner.slots.hurry(self._slot)
            await asyncio.shield(self._slot)

    async def _isolate(self) -> None:
        self.give_up_slot()
        self._isolation = isolation = Isolation(self.runner.quarantine, self.crashes)
        for stage in (lambda: asyncio.shield(isolation.place), self.take_slot, isolation.clear_worker):
            await stage()
            if self._isolation is not isolation:  # another of its calls has begun to wait, and will come here in turn
                return
        isolation.exposed = True
        await self.save()

    def _end_isolation(self) -> None:
        if isolation := self._isolation:
            self._isolation = None
            isolation.end()

    def give_up_slot(self) -> None:
        self._end_isolation()
        if self._slot:
            slot, self._slot = self._slot, None
            self.runner.slots.give_back(slot)

    @contextlib.asynccontextmanager
    async def idle(self) -> AsyncIterator[None]:
        """Wait without a slot, so that whatever is waited for can have it."""
        self._idlers += 1
        exposed = self._isolation and self._isolation.exposed
        self.give_up_slot()
        try:
            if exposed:
                await self.save()
            yield
        finally:
            self._idlers -= 1
        if not self._idlers:
            await self.take_slot()

    @contextlib.contextmanager
    def movable(self) -> Iterator[None]:
        """While this lasts, a draining worker hands the run back at once."""
        self.leave_if_draining()
        self.between_steps = True
        try:
            yield
        finally:
            self.between_steps = False

    async def park(self) -> None:
        """Wait until a note is appended from outside. Unless the run is resident, it does so off the worker."""
        if not self.resident:
            raise Leave(Transition.PARK)
        known = set(self.state.notes)
        await self.save()
        async with self.idle():
            while (notes := (await self.runner.store.aload(self.state.id)).notes).keys() <= known:
                await asyncio.sleep(0.25)
        self.state.notes.update(notes)

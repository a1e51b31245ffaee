"""A run while this process holds its lease.

Invariants:
- Whatever changes the run is applied in memory at once and kept in a private step. `save` commits that atomically.
- Nothing with an effect outside Fleet (a model call, a tool) starts before what precedes it is saved.
- Once `check` raises, it always raises.
"""

from __future__ import annotations

import asyncio
import contextlib
import enum
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from fleet.core.callbacks import Interruption
from fleet.core.codec import NewerFormat
from fleet.core.errors import describe
from fleet.core.history import PAID, Ending, Entry, Note, Reply, RunStatus, Stop, StopCause, now
from fleet.core.limits import LONG_PATIENCE, SHORT_PATIENCE, Limits, tightest
from fleet.core.messages import Setup
from fleet.core.records import JobSpec
from fleet.core.reporting import Reporter, narrate
from fleet.core.state import UNSIGNED
from fleet.core.tools import Result, Tool
from fleet.core.usage import add_to
from fleet.engine.addresses import AgentScope
from fleet.engine.definition import Definition
from fleet.engine.exits import Abandoned, Cancelled, Failed, Finished, Released, SaveFailed
from fleet.engine.host import Host
from fleet.engine.quarantine import Seat, clears_count
from fleet.limits.fallback import Route
from fleet.observers import Visit
from fleet.stores.base import (
    CancelRequest,
    Child,
    Claim,
    CommitResult,
    Lease,
    LeaseLost,
    Reserve,
    Row,
    Step,
    Transition,
)

log = logging.getLogger("fleet")

_LARGE_STEP = 2**23  # characters of results, after which a step should be saved before more are added


class Phase(enum.Enum):
    WORKING = enum.auto()
    WAITING = enum.auto()  # between steps, for money or quota, so it would lose nothing by moving to another worker
    CALLING = enum.auto()  # a request is in flight, and may be billed
    LEAVING = enum.auto()  # its work is over, and what is left to do cannot be interrupted
    FINISHED = enum.auto()  # its end has been saved


class UnfinishedCall(NamedTuple):
    """What becomes of a tool call that was under way when its run ended."""

    result: Result
    started: int | None = None
    after_save: Callable[[], None] | None = None


class Run:
    def __init__(self, host: Host, lease: Lease, claim: Claim, above: AgentScope, seat: Seat) -> None:
        self.host, self.lease, self.seat = host, lease, seat
        self.state, self.job, self.last_commit = claim.state, claim.job, claim.result
        self.scope = above  # its own, once its agent has been found
        self.limits: list[Limits] = []  # its own, without the job's
        self.phase, self.claimed_at = Phase.WORKING, 0.0
        self.cancel_request = claim.result.cancel_request
        # Its open calls will be made again on that worker, so their subagents must live on.
        self.needs_newer_worker: NewerFormat | None = None
        self.unfinished_calls: dict[str, UnfinishedCall] = {}
        self.routes: list[Route] = []  # once it has asked its model
        self.kept_by_model: dict[object, Any] = {}
        self._agent: Definition | None = None
        self._inherited = len(self.state.recent)
        self._step, self._step_number, self._step_size = Step(), 0, 0
        self._after_save: list[Callable[[], None]] = []
        self._work: asyncio.Task[Ending] | None = None
        self._lost: Released | Abandoned | None = None
        self._asked_store_at = time.monotonic()
        self._idlers = 0

    def bind(self, scope: AgentScope) -> None:
        self.scope, self._agent, self.state.output = scope, scope.agent, scope.agent.output

    @property
    def agent(self) -> Definition:
        assert self._agent, "a run without an agent can only be ended"
        return self._agent

    def tool(self, name: str) -> Tool | None:
        return self._agent.toolbox.get(name) if self._agent else None

    @property
    def context_window(self) -> int:
        return self._agent.model.context_window if self._agent else 0

    def limit(self, name: str) -> float | None:
        return tightest(getattr(self.job.limits, name), *[getattr(own, name) for own in self.limits])

    @property
    def patience(self) -> float:
        return self.limit("patience") or (LONG_PATIENCE if self.host.cluster else SHORT_PATIENCE)

    @property
    def visit(self) -> Visit:
        finished = self.phase is Phase.FINISHED
        return Visit(self.state, self.job, self.lease, self._inherited, finished, self.last_commit.job_ended)

    def cut_off(self, cause: StopCause, detail: str = "") -> Finished:
        state = self.state
        return Finished(
            Ending(RunStatus.STOPPED, cause, (state.reply and state.reply.text) or state.last_text or None, detail)
        )

    def report(self, event: Callable[[Reporter], object]) -> None:
        """Call the reporter, whose mistakes must not cost the run its work."""
        if reporter := self.scope.reporter:
            try:
                event(reporter)
            except BaseException:
                log.exception("%s raised. The run goes on.", type(reporter).__name__)

    # Building the next step.

    def record(self, entry: Entry) -> None:
        if self.seat.crashes and isinstance(entry, Reply) and clears_count(self.state.recent):
            self._step.progress = True
        self.state.apply(entry)
        self._step.entries.append(entry)
        self._step_size += len(getattr(entry, "content", ""))
        if isinstance(entry, PAID):
            add_to(self._step.spend, entry.source, entry.tally)
            if self.host.cluster:  # in a process, the store adds it to this very State
                add_to(self.state.spend, entry.source, entry.tally)
        if self.scope.reporter and not isinstance(entry, Stop):  # the end is told once it is saved
            self.report(lambda reporter: narrate(reporter, self.state, entry))

    def note(self, key: str, value: Any) -> None:
        self.record(Note(key, value, now()))

    def put_row(self, row: Row) -> None:
        self._step.rows.append(row)

    def add_children(self, children: Iterable[Child]) -> None:
        self._step.children += children

    def use_setup(self, setup: Setup) -> None:
        """Signatures on earlier thinking cover the setup, so a change leaves that thinking out."""
        if self.state.setup is None or self.state.setup.digest != setup.digest:
            if self.state.is_signed:
                self.note(UNSIGNED, True)
            self.state.setup = self._step.setup = setup

    def use_job(self, job: JobSpec) -> None:
        self.job = self._step.job = job

    def bound_subtree(self, cap: int | None, max_runs: int | None, timeout: float | None) -> None:
        self._step.cap, self._step.max_runs, self._step.timeout = cap, max_runs, timeout

    def move_to_queue(self, queue: str) -> None:
        self._step.queue = queue

    def settle(self, presume: bool = False) -> None:
        """Give up the money that is held for a call. `presume` counts it as spent."""
        self._step.settle, self._step.presume = True, presume or self._step.presume
        self.phase = Phase.WORKING if self.phase is Phase.CALLING else self.phase

    def wait_for_person(self) -> None:
        """Until the save after the next."""
        self._step.asking = True

    def after_save(self, action: Callable[[], None]) -> None:
        self._after_save.append(action)

    @property
    def has_unsaved_entries(self) -> bool:
        return bool(self._step.entries)

    @property
    def has_open_chord(self) -> bool:
        return bool(self.last_commit.joining) or any(child.joins for child in self._step.children)

    # Committing it.

    async def save(
        self, then: Transition = Transition.STAY, reserve: Reserve | None = None, throttled: bool = False
    ) -> CommitResult:
        step, self._step, self._step_size = self._step, Step(), 0
        after, self._after_save = self._after_save, []
        if step.progress:
            self.seat.clear_crashes()
        step.then, step.reserve, step.throttled, step.excused = then, reserve, throttled, self.seat.excused
        try:
            self.last_commit = result = await self._commit(step)
        except asyncio.CancelledError:  # the step is applied all the same
            self._after_save[:0] = after
            raise
        except LeaseLost:
            raise self._lose(Released()) from None
        except Exception as error:
            if not self.host.cluster:
                raise
            log.error("A step of run %s could not be stored.", self.state.id, exc_info=error)
            detail = f"A step could not be stored: {describe(error)}"
            await self.cancel(CancelRequest(self.state.id, detail, RunStatus.FAILED, StopCause.ERROR))
            raise self._lose(SaveFailed()) from None
        for action in after:
            action()
        if result.cancel_request:
            self.interrupt(result.cancel_request)
        if result.wants_items and self.host.cluster:
            self.host.cluster.on_wants_items(self.job.id)
        return result

    async def _commit(self, step: Step) -> CommitResult:
        self._step_number += 1
        store, number, self._asked_store_at = self.host.store, self._step_number, time.monotonic()
        committed = store.commit(self.lease, number, step)
        if step.settle:
            self.host.lines.money_freed(self.job.id)
        if self.scope.store and (step.entries or step.setup):
            self.scope.store.save(self.state)
        result = await committed
        while self.is_stale and step.then == Transition.STAY:  # sending a number again changes nothing
            self._asked_store_at = time.monotonic()
            result = await store.commit(self.lease, number, Step())
        return result

    async def save_if_large(self) -> None:
        """Many long results would together be more than one write may hold."""
        if self._step_size > _LARGE_STEP:
            await self.save()

    async def finish(self, ending: Ending) -> None:
        stop = Stop(*ending, self.state.turn - self.state.turns_before, now(), self.host.name)
        if ending.cause == StopCause.ANSWER and (output := self.state.output):
            stop.output = f"{output.__module__}:{output.__qualname__}"
        self.record(stop)
        visit = self.visit
        for observer in self.host.observers:
            try:
                observer.finishing(visit, self._step)
            except Exception:
                log.exception("%s failed as run %s ended.", type(observer).__name__, self.state.id)
        await self.save(Transition.FINISH)
        self.phase = Phase.FINISHED
        self.report(lambda reporter: narrate(reporter, self.state, stop))

    @property
    def is_stale(self) -> bool:
        """Whether this process could have been frozen, and have lost the lease, since it last asked the store."""
        cluster = self.host.cluster
        return cluster is not None and time.monotonic() - self._asked_store_at > cluster.stale_after

    async def cancel(self, request: CancelRequest) -> None:
        """Store a request to end this run or another, unless this one's lease has been lost."""
        await self.host.store.request_cancel(request, self.lease)

    # Working, and being interrupted.

    async def work(self, steps: Coroutine[Any, Any, Ending]) -> Interruption:
        """Run `steps` in a task that `interrupt` can cancel, and give the way out that they came to."""
        self._work = asyncio.create_task(steps)
        way_out: Interruption
        try:
            way_out = Finished(await self._work)
        except Interruption as raised:
            way_out = raised
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():  # the event loop is shutting down
                raise
            way_out = self.interruption or Failed(error)
        self.settle(presume=self.phase is Phase.CALLING)
        self.phase, self._work = Phase.LEAVING, None
        return self._lost if isinstance(self._lost, Released) else way_out

    @property
    def interruption(self) -> Interruption | None:
        """Why nothing new may start, if that is so."""
        if self.host.recent_cancels and not self.cancel_request:
            self.cancel_request = self.recent_cancel()
        return self._lost or (Cancelled(self.cancel_request) if self.cancel_request else None)

    def check(self) -> None:
        if interruption := self.interruption:
            raise interruption

    @property
    def is_held(self) -> bool:
        return self._lost is None

    def recent_cancel(self) -> CancelRequest | None:
        """A request on this run or above it that this process has just heard of.

        The claim has told it of earlier ones, unless a retry has lifted them.
        """
        record = self.state.record
        heard = filter(None, map(self.host.recent_cancels.get, (record.id, *record.lineage, record.job)))
        return next((request for request, at in heard if at >= self.claimed_at), None)

    def interrupt(self, request: CancelRequest) -> None:
        self.cancel_request = self.cancel_request or request
        self._cancel_work()

    def abandon(self) -> None:
        self._lose(self._lost or Abandoned())

    def _lose(self, how: Released | Abandoned) -> Interruption:
        self._lost = how
        self._cancel_work()
        return how

    def _cancel_work(self) -> None:
        work, self._work = self._work, None
        if work:
            work.cancel()

    # Its slot.

    async def take_slot(self) -> None:
        if await self.seat.take(self.last_commit.small, harmless=bool(self.cancel_request)):
            await self.save()  # from here on, a crash counts against it

    @contextlib.asynccontextmanager
    async def idle(self) -> AsyncIterator[None]:
        """Wait without a slot, so that whatever is waited for can have it."""
        self._idlers += 1
        try:
            self._step.idle = bool(self.job.tenant) and self.phase is not Phase.WAITING
            if self.seat.give_up() or self._step.idle:
                await self.save()
            yield
        finally:
            self._idlers -= 1
        if not self._idlers:
            await self.take_slot()

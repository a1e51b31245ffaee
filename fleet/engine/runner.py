"""Advancing a run: claim it, think and use tools in turn, then finish it or leave it to be woken."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import math
import os
from collections.abc import Callable, Collection, Coroutine
from typing import Any, Protocol

from fleet.core.callbacks import exits_contained
from fleet.core.codec import NewerFormat
from fleet.core.context import current_call, current_judging
from fleet.core.errors import FleetError, JobPaused
from fleet.core.history import Stop
from fleet.core.limits import DEFAULT_TURNS, Limits, cap, tightest
from fleet.core.state import ENDING, UNSIGNED
from fleet.engine import approvals
from fleet.engine import finalize as ending
from fleet.engine.addresses import AgentScope, App, UnknownAgent, resolve
from fleet.engine.answers import conclude
from fleet.engine.definition import Definition, require_price
from fleet.engine.model_turn import think
from fleet.engine.quarantine import GIVE_UP_AFTER, SUSPECT_AFTER, Quarantine
from fleet.engine.run import Ended, Leave, Run
from fleet.engine.slots import Slots
from fleet.engine.tool_call import Judging
from fleet.engine.tool_calls import use_tools
from fleet.limits import admission
from fleet.stores.base import CancelRequest, Lease, RunStore, Tables, Transition
from fleet.telemetry import tracing


class Observer(Protocol):
    """Something that follows every run in a process: tracing, metrics, deliveries."""

    def finishing(self, run: Run) -> None:
        """The run's Stop is recorded. What this adds to `run.step` is committed with it."""

    def left(self, run: Run) -> None:
        """This process holds the run no longer, whether or not it is `finished`."""


class Runner:
    """`app` is what addresses are resolved in. Without one, there is no other process, and every run is resident."""

    def __init__(
        self, store: RunStore, slots: int, *, app: App | None = None, name: str = "", queues: Collection[str] = ()
    ) -> None:
        self.store, self.app, self.name, self.queues = store, app, name, queues
        self.distributed = app is not None
        self.tables: Tables = store  # what outlives this runner uses these
        self.slots = Slots(slots)
        self.lines = admission.Lines()
        self.quarantine = Quarantine(self.slots)
        self.stale_after = math.inf  # seconds after which a commit's answer no longer shows that the lease holds
        self.observers: list[Observer] = []
        self.on_hungry: Callable[[str], None] = lambda job_id: None
        self.draining = False
        self.leases: set[str] = set()  # tokens, from before their claim is sent
        self.held: dict[str, Run] = {}  # by token
        self.recent_halts: dict[str, CancelRequest] = {}  # by target
        self.residents: dict[str, asyncio.Task[Run | None]] = {}
        self.starting = asyncio.Lock()  # held by the parent whose resident children are being started
        self.awaited: dict[str, asyncio.Future[None]] = {}  # runs elsewhere that someone here waits for
        self.tasks: set[asyncio.Task[Any]] = set()
        self._interrupting: asyncio.Handle | None = None

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def start_resident(self, run_id: str, above: AgentScope, agent: Definition | None) -> asyncio.Task[Run | None]:
        """Advance a run here, beside its parent. It is not cancelled with whoever waits for it."""
        if run_id not in self.residents:
            context = contextvars.copy_context()
            context.run(current_call.set, None)  # what its reporter starts is no subagent
            context.run(current_judging.set, None)
            self.residents[run_id] = task = context.run(self.spawn, self.advance(run_id, above, agent))
            task.add_done_callback(lambda _: self.residents.pop(run_id))
        return self.residents[run_id]

    def forewarn(self, halt: CancelRequest) -> None:
        """From any thread: no run under this halt may start anything, even before `interrupt` has had its turn."""
        self.recent_halts[halt.target] = halt

    def interrupt(self, halt: CancelRequest) -> None:
        """Thousands of deadlines may pass together, so the halts of one tick share one look at the runs."""
        loop = asyncio.get_running_loop()
        self.forewarn(halt)
        self._interrupting = self._interrupting or loop.call_soon(self._interrupt_halted)
        # A claim that was answered just before the halt may not have become a run yet.
        loop.call_later(1, self.recent_halts.pop, halt.target, None)

    def _interrupt_halted(self) -> None:
        self._interrupting = None
        for run in self.held.values():
            if halt := run.recent_halt():
                run.interrupt(halt)

    def finished_elsewhere(self, run_id: str | None) -> None:
        """None means that any of the awaited runs may have."""
        for id in [run_id] if run_id else list(self.awaited):
            if future := self.awaited.pop(id, None):
                future.set_result(None)

    async def advance(
        self,
        run_id: str,
        above: AgentScope | None = None,
        agent: Definition | None = None,
        on_claim: Callable[[Run], None] | None = None,
    ) -> Run | None:
        """Take a run as far as it can go here. A resident run is given the level above it. None if not claimed."""
        lease, slot = Lease(run_id, os.urandom(8).hex()), self.slots.ask()
        self.leases.add(lease.token)
        run = None
        try:
            if (claim := await self.store.claim(lease)) is None:
                return None
            self.held[lease.token] = run = Run(self, lease, claim, above or AgentScope(), slot)
            tracing.current_run.set(run.state.record)
            if on_claim:
                on_claim(run)
            await self._hold(run, above, agent)
            return run
        finally:
            self.leases.discard(lease.token)
            if run is None:
                self.slots.give_back(slot)
            else:
                del self.held[lease.token]
                run.give_up_slot()
                if run.timer:
                    run.timer.cancel()
                for observer in self.observers:
                    observer.left(run)

    async def _hold(self, run: Run, above: AgentScope | None, agent: Definition | None) -> None:
        run.state.stop = None
        try:
            try:
                # The work is a task of its own, so that it can be interrupted while its ending cannot.
                run.work = asyncio.create_task(self._contained_work(run, above, agent))
                stop = await run.work
            except Leave as leave:
                return await ending.leave(run, leave)
            except (UnknownAgent, NewerFormat) as unknown:
                if not (run.resident or run.halt):
                    await self.store.decline(run.lease, str(unknown))
                    return
                stop = ending.stop_for(run, unknown)
            except Ended as ended:
                stop = ended.stop
            except JobPaused:  # only in a process, where pausing unwinds the whole tree
                await run.save()
                await self.store.release(run.lease)
                raise
            except (Exception, asyncio.CancelledError) as error:
                if _being_cancelled():
                    raise
                if run.abandoned:
                    return await ending.hand_back(run)
                stop = ending.stop_for(run, error)
            await ending.finish(run, stop)
        except asyncio.CancelledError:
            if _being_cancelled():
                raise
            await self.store.release(run.lease)  # a commit found the lease gone, or the store behind it

    async def _contained_work(self, run: Run, above: AgentScope | None, agent: Definition | None) -> Stop:
        with exits_contained():
            return await self._work(run, above, agent)

    async def _work(self, run: Run, above: AgentScope | None, agent: Definition | None) -> Stop:
        state = run.state
        if run.crashes >= GIVE_UP_AFTER and not run.halt:
            run.crashes = 0  # nothing more of it will run
            raise FleetError(
                f"Its worker died {GIVE_UP_AFTER} times in a row while running it, so it was set aside. "
                "Look for a tool that crashes the process or uses too much memory."
            )
        if run.crashes >= SUSPECT_AFTER:  # its factory may be what crashes
            await run.take_slot()
        if not run.halt or state.calls or run.resident:  # what is cancelled before it starts needs no agent
            self._find_agent(run, above, agent)
        run.check()
        run.leave_if_draining()
        self._begin(run)
        if run.level.ruled or run.level.silent:
            await approvals.prepare(run)
        await self._choose_setup(run)
        await run.take_slot()
        most_turns = run.limit("max_turns") or DEFAULT_TURNS
        while True:
            run.check()
            if state.calls:
                await use_tools(run)
            elif ENDING in state.notes:
                return run.stop(*state.notes[ENDING])
            elif state.reply and (stop := await conclude(run, state.reply)):
                return stop
            elif state.turn - state.turns_before >= most_turns:
                return run.cut_off("turns")
            else:
                await think(run)

    async def _choose_setup(self, run: Run) -> None:
        """A run that is under way keeps its setup through a deploy. One that is continued takes its new agent's."""
        state = run.state
        under_way = self.distributed and state.turn > state.turns_before
        setup = state.setup if under_way and state.setup else run.agent.setup
        if run.level.ruled:
            with Judging(run):
                setup = await approvals.offered(run, setup)
        if state.setup is None or state.setup.digest != setup.digest:
            if state.is_signed:
                run.note(UNSIGNED, True)
            state.setup = run.step.setup = setup

    def _find_agent(self, run: Run, above: AgentScope | None, agent: Definition | None) -> None:
        record = run.state.record
        try:
            if record.lineage and record.parent_call_id is None:  # a rule's judge cannot be subject to that rule
                run.level = run.level._replace(policies=(), ruled=False)
            if agent:
                run.level = run.level.below(agent)
            else:
                run.level = resolve(record.address[-1:] if above else record.address, run.level, self.app, record.job)
            run.found, run.state.output = True, run.agent.output
        finally:
            if run.resident or not run.state.setup:
                run.tell("on_run_start")

    def _begin(self, run: Run) -> None:
        record, agent = run.state.record, run.agent
        if record.rejected:
            raise FleetError(record.rejected)
        if self.distributed and agent.queue and agent.queue not in self.queues:
            if run.resident:
                raise FleetError(
                    f"{record.name} needs the queue {agent.queue!r}, but it or an agent above it was made inside "
                    "a tool and cannot leave this worker. Define them at the top level of the app."
                )
            run.step.queue = agent.queue  # only its factory knew
            raise Leave(Transition.RETURN)
        is_root = not record.lineage
        if is_root and run.job.by_name:
            limits = agent.job_limits(run.job.limits, run.job.batch)
            run.job = run.step.job = dataclasses.replace(run.job, limits=limits, by_name=False)
        own = agent.limits
        if own and is_root and not run.job.batch and own.budget == run.job.limits.budget:
            own = dataclasses.replace(own, budget=None)  # it is the job's, which `resume` can raise
        run.limits = [limits for limits in (own, record.limits and Limits(**record.limits)) if limits]
        require_price(agent.model, [run.job.limits, *run.limits])
        run.step.max_runs = min((own.max_runs for own in run.limits if own.max_runs), default=None)
        run.step.cap = cap(tightest(run.job.limits.item_budget if is_root else None, *[x.budget for x in run.limits]))
        outlives = is_root or record.background  # no deadline above it need last as long as it does
        if timeout := run.limit("timeout") if outlives else tightest(*[x.timeout for x in run.limits]):
            run.step.timeout = timeout
            run.after_save.append(lambda: self._time_out(run, timeout))

    def _time_out(self, run: Run, seconds: float) -> None:
        """The store keeps the deadline too, for when the run has left, but looks at it only once a second."""

        async def ask() -> None:
            if (left := await self.store.time_out(ending.overdue(run.state.id))) and run.lease.token in self.held:
                self._time_out(run, left)

        run.timer = asyncio.get_running_loop().call_later(seconds, lambda: self.spawn(ask()))


def _being_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())

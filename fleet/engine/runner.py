"""Advancing a run: claim it, take model turns and use tools until there is a way out, and leave by that."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import dataclasses
import os
import time
from collections.abc import Callable

from fleet.context import values
from fleet.core.callbacks import Interruption, exits_contained
from fleet.core.codec import NewerFormat
from fleet.core.context import current_call
from fleet.core.errors import FleetError
from fleet.core.history import SILENT, Ending, StopCause
from fleet.core.limits import DEFAULT_TURNS, Limits, cap, tightest
from fleet.core.state import ENDING
from fleet.engine import approvals, finalize, inbox, placement
from fleet.engine.addresses import AgentScope, UnknownAgent, resolve
from fleet.engine.answers import conclude
from fleet.engine.caller import current_caller
from fleet.engine.definition import Definition, require_price
from fleet.engine.exits import Abandoned, Declined, Failed
from fleet.engine.host import Host
from fleet.engine.model_turn import take_turn
from fleet.engine.quarantine import GIVE_UP_AFTER, SUSPECT_AFTER, Seat
from fleet.engine.run import Run
from fleet.engine.tool_calls import use_tools
from fleet.stores.base import CancelRequest, Lease
from fleet.telemetry import tracing


class Runner(Host):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.leases: set[str] = set()  # tokens, from before their claim is sent
        self.held: dict[str, Run] = {}  # by token
        self._timers: dict[Run, asyncio.TimerHandle] = {}
        self._interrupting: asyncio.Handle | None = None

    def start_inline(self, id: str, above: AgentScope, agent: Definition | None) -> asyncio.Task[Interruption | None]:
        if id not in self.inline:
            context = contextvars.copy_context()
            context.run(current_call.set, None)  # it is no part of the code that started it
            context.run(current_caller.set, None)
            self.inline[id] = task = context.run(self.tasks.spawn, self.advance(id, above, agent))
            task.add_done_callback(lambda _: self.inline.pop(id))
        return self.inline[id]

    async def advance(
        self,
        run_id: str,
        above: AgentScope | None = None,
        agent: Definition | None = None,
        on_claim: Callable[[Run], None] | None = None,
    ) -> Interruption | None:
        """Take a run as far as it can go here, and give its way out. None if it could not be claimed."""
        lease, seat, run = Lease(run_id, os.urandom(8).hex()), Seat(self.quarantine), None
        self.leases.add(lease.token)
        asked_at = time.monotonic() if self.cluster else 0
        try:
            if (claim := await self.store.claim(lease)) is None:
                return None
            seat.crashes, claim.state.stop = claim.crashes, None
            claim.state.load_whole = self.cluster.load_whole if self.cluster else None
            self.held[lease.token] = run = Run(self, lease, claim, above or AgentScope(), seat)
            run.claimed_at = asked_at
            tracing.current_run.set(run.state.record)
            values.current.set(values.JobContext(claim.job.context, claim.job.tenant, self.resources))
            if on_claim:
                on_claim(run)
            way_out = await run.work(self._work(run, inherits=above is not None, agent=agent))
            if isinstance(way_out, Failed) and isinstance(way_out.error, UnknownAgent | NewerFormat):
                record = run.state.record
                if isinstance(way_out.error, NewerFormat) and record.resident and not record.background:
                    await finalize.leave(run, Abandoned())
                    raise way_out.error  # up to the nearest run that can go to another worker
                way_out = Declined(str(way_out.error)) if placement.can_leave(run) else way_out
            await finalize.leave(run, way_out)
            return way_out
        finally:
            self.leases.discard(lease.token)
            seat.give_up()
            if run:
                del self.held[lease.token]
                if timer := self._timers.pop(run, None):
                    timer.cancel()
                visit = run.visit
                for observer in self.observers:
                    observer.left(visit)

    async def _work(self, run: Run, inherits: bool, agent: Definition | None) -> Ending:
        with exits_contained():
            await self._get_ready(run, inherits, agent)
            state = run.state
            most_turns = run.limit("max_turns") or DEFAULT_TURNS
            while True:
                run.check()
                if state.calls:
                    await use_tools(run)
                elif ENDING in state.notes:
                    return Ending(*state.notes[ENDING])
                elif run.last_commit.unread:
                    await inbox.read(run)
                elif state.reply and (ending := await conclude(run, state.reply)):
                    return ending
                elif state.turn - state.turns_before >= most_turns:
                    raise run.cut_off(StopCause.TURNS)
                else:
                    with contextlib.suppress(inbox.MessageWaiting):
                        await take_turn(run)

    async def _get_ready(self, run: Run, inherits: bool, agent: Definition | None) -> None:
        if run.seat.crashes >= GIVE_UP_AFTER and not run.cancel_request:
            run.seat.clear_crashes()  # nothing more of it will run
            raise FleetError(
                f"Its worker died {GIVE_UP_AFTER} times in a row while running it, so it was set aside. "
                "Look for a tool that crashes the process or uses too much memory."
            )
        if run.seat.crashes >= SUSPECT_AFTER:  # its factory may be what crashes
            await run.take_slot()
        if not run.cancel_request or run.state.calls or inherits:  # what is cancelled before it starts needs no agent
            self._find_agent(run, inherits, agent)
        run.check()
        placement.leave_if_draining(run)
        await self._begin(run)
        with placement.free_to_go(run):
            await run.take_slot()

    def _find_agent(self, run: Run, inherits: bool, agent: Definition | None) -> None:
        """A run that `inherits` was given the scope above it. Any other walks its whole address."""
        record, scope = run.state.record, run.scope
        if record.lineage and record.parent_call_id is None:  # a rule's judge cannot be subject to that rule
            scope = scope._replace(policies=(), ruled=False)
        try:
            steps, app = record.address[-1:] if inherits else record.address, self.cluster.app if self.cluster else None
            run.bind(scope.below(agent) if agent else resolve(steps, scope, app, record.job))
        finally:
            if inherits or not run.state.setup:
                run.report(lambda reporter: reporter.on_run_start(run.state))

    async def _begin(self, run: Run) -> None:
        state, agent = run.state, run.agent
        if state.record.rejected:
            raise FleetError(state.record.rejected)
        placement.require_queue(run, agent.queue)
        self._apply_limits(run)
        if run.scope.silent and self.cluster and SILENT not in state.notes:
            run.note(SILENT, True)
        # A run that is under way keeps its setup through a deploy. One that is continued takes its new agent's.
        setup = state.setup if self.cluster and state.turn > state.turns_before and state.setup else agent.setup
        if run.scope.ruled:
            setup = await approvals.prepare(run, setup)
        run.use_setup(setup)

    def _apply_limits(self, run: Run) -> None:
        record, own, is_root = run.state.record, run.agent.limits, not run.state.record.lineage
        if is_root and run.job.by_name:
            limits = run.agent.job_limits(run.job.limits, run.job.batch)
            run.use_job(dataclasses.replace(run.job, limits=limits, by_name=False))
        if own and is_root and not run.job.batch and own.budget == run.job.limits.budget:
            own = dataclasses.replace(own, budget=None)  # it is the job's, which `resume` can raise
        run.limits = [limits for limits in (own, record.limits and Limits(**record.limits)) if limits]
        require_price(run.agent.model, [run.job.limits, *run.limits])
        item_budget = run.job.limits.item_budget if is_root and not record.tier else None
        budget = tightest(item_budget, *[each.budget for each in run.limits])
        outlives = is_root or record.background  # no deadline above it need last as long as it does
        timeout = run.limit("timeout") if outlives else tightest(*[each.timeout for each in run.limits])
        run.bound_subtree(
            cap(budget), min((each.max_runs for each in run.limits if each.max_runs), default=None), timeout
        )
        if timeout:
            run.after_save(lambda: self._time_out(run, timeout))

    def _time_out(self, run: Run, seconds: float) -> None:
        """The store keeps the deadline too, for when the run has left, but looks at it only once a second."""

        async def ask() -> None:
            if (left := await self.store.time_out(finalize.overdue(run.state.id))) and run in self._timers:
                self._time_out(run, left)

        self._timers[run] = asyncio.get_running_loop().call_later(seconds, lambda: self.tasks.spawn(ask()))

    def forewarn(self, request: CancelRequest) -> None:
        """From any thread: no run under this request may start anything, even before `interrupt` has had its turn."""
        self.recent_cancels[request.target] = request, time.monotonic()

    def interrupt(self, request: CancelRequest) -> None:
        """Thousands of deadlines may pass together, so the requests of one tick share one look at the runs."""
        loop = asyncio.get_running_loop()
        self.forewarn(request)
        self._interrupting = self._interrupting or loop.call_soon(self._interrupt_cancelled)
        # A claim that was answered just before the request may not have become a run yet.
        loop.call_later(1, self.recent_cancels.pop, request.target, None)

    def _interrupt_cancelled(self) -> None:
        self._interrupting = None
        for run in self.held.values():
            if request := run.recent_cancel():
                run.interrupt(request)

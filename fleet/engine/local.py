"""Running a job in this process, with no server."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

from fleet.context.lifespans import Lifespans
from fleet.core.errors import NotFound
from fleet.core.history import RunStatus, now
from fleet.core.limits import Limits
from fleet.core.records import AddressStep, JobSpec, Record, Via
from fleet.core.run_errors import JobPaused
from fleet.core.state import NO_CALL, State, StateSource
from fleet.core.tools import Assignment
from fleet.core.usage import add_to
from fleet.engine import background, gc_tuning
from fleet.engine.addresses import AgentScope
from fleet.engine.definition import Definition
from fleet.engine.exits import Paused
from fleet.engine.runner import Runner
from fleet.engine.slots import Slots
from fleet.event_loop import Tasks, wait_for
from fleet.notifications.outbox import Outbox
from fleet.observers import Observer
from fleet.stores.base import CancelRequest
from fleet.stores.memory import MemoryStore, MemoryTables
from fleet.telemetry import tracing
from fleet.telemetry.span_export import Spans
from fleet.terminal import Terminal, TerminalHuman

SLOTS = 5000
_running: set[State] = set()
_lingering: dict[asyncio.Task[None], MemoryStore] = {}  # the event loop holds tasks only weakly


async def run_here(agent: Definition, state: State, limits: Limits | None, **options: Any) -> State:
    """Advance `state` to its end. What is in the background, itself included, goes on afterwards on the same loop."""
    if state in _running or background.is_running(state.id):
        raise ValueError(f"Run {state.id} is running already. Give each run a State of its own.")
    if agent.store:
        agent.store.check(state)
    at_a_terminal = all(stream and not stream.closed and stream.isatty() for stream in (sys.stdin, sys.stderr))
    above = AgentScope(reporter=Terminal(), human=TerminalHuman() if at_a_terminal else None)
    job = JobSpec(state.id, agent.name or "agent", limits=agent.job_limits(limits), created=now(), **options)
    store, tables, tasks = MemoryStore(job), MemoryTables(), Tasks()
    observers: list[Observer] = [Outbox(tables, tasks), *filter(None, [Spans.if_wanted()])]
    runner = Runner(store, Slots(SLOTS), tables, observers=observers, tasks=tasks)
    store.on_cancel, store.on_large = runner.interrupt, lambda: gc_tuning.collect_seldom(store)
    lifespans = Lifespans()
    _running.add(state)
    try:
        runner.resources = await lifespans.open()
        for child in await _take_in(store, state, _root_record(state, job, agent)):
            background.start(runner, child, above.below(agent), None)
        if state.record.background:
            background.start(runner, state, above, agent)
        else:
            await _wait_for_root(runner, store, runner.start_inline(state.id, above, agent))
    finally:
        _running.discard(state)
        if all(task.done() for task in runner.tasks):
            gc_tuning.collect_as_before(store)
            await lifespans.close()
        else:
            _lingering[lingering := asyncio.create_task(_linger(runner, lifespans))] = store
            lingering.add_done_callback(lambda _: gc_tuning.collect_as_before(_lingering.pop(lingering)))
    return state


async def _wait_for_root(runner: Runner, store: MemoryStore, work: asyncio.Task[Any]) -> None:
    job = store.job
    try:
        await asyncio.wait([work])
        if isinstance(work.result(), Paused):  # what is in the background must stop too, to go on with the rest
            await _until_done(runner.inline.values())
    except asyncio.CancelledError:
        await store.request_cancel(CancelRequest(job.id, "the caller cancelled it"))
        await _until_done(runner.inline.values())
        raise
    if isinstance(work.result(), Paused):
        assert store.paused
        unpriced = store.load(job.id).usage.cost is None
        message = store.paused.message(job.limits.job_cap, *store.spent, unpriced, store.needed)
        raise JobPaused(f"{message} Pass this error's `state` to `run` to go on.", store.load(job.id))


async def _linger(runner: Runner, lifespans: Lifespans) -> None:
    await _until_done(runner.tasks)
    await lifespans.close()


async def _until_done(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """`tasks` is a live collection, which may grow meanwhile."""
    while going := [task for task in tasks if not task.done()]:
        await asyncio.wait(going)


async def background_work(cancel: bool = False) -> None:
    """Wait for the subagents and deliveries that outlived their jobs on this loop."""
    while here := {t: store for t, store in _lingering.copy().items() if t.get_loop() is asyncio.get_running_loop()}:
        for store in here.values() if cancel else ():
            await store.request_cancel(CancelRequest(store.job.id, "its process was interrupted"))
        await asyncio.wait(here)


def _finish_at_exit() -> None:
    if _lingering:
        wait_for(background_work(cancel=isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)))


os.register_at_fork(after_in_child=_lingering.clear)
# Unlike atexit's, this hook runs while thread pools still take work, which sync tools need.
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]


def _root_record(state: State, job: JobSpec, agent: Definition) -> Record:
    task = agent.assigned[1] if agent.assigned else Assignment(job.name, "")
    record = dataclasses.replace(
        state.record, job=job.id, lineage=(), max_depth=job.limits.job_max_depth, resident=True
    )
    record.name, record.address = job.name, [AddressStep(Via.HERE, job.name, task.arguments)]
    record.background, record.deliver, record.origin = task.background, task.deliver, task.origin
    # A run that was interrupted goes on in the same trace, and must find the same children.
    if not (state.calls or (record.trace_id and state.turn > state.turns_before)):
        record.created = job.created
        record.trace_id, record.parent_span_id, record.sampled = tracing.origin()
    return record


def _moved(child: Record, parent: Record) -> Record:
    lineage, max_depth = (*parent.lineage, parent.id), min(child.max_depth, parent.max_depth)
    return dataclasses.replace(child, job=parent.job, lineage=lineage, max_depth=max_depth, resident=True)


class _Sources:
    """A continued State has children in this job, and others wherever it was before."""

    def __init__(self, store: MemoryStore, earlier: StateSource | None) -> None:
        before = earlier._sources if isinstance(earlier, _Sources) else [earlier] if earlier else []
        self._sources: list[StateSource] = [store, *before]

    def load(self, id: str) -> State:
        for source in self._sources[:-1]:
            with contextlib.suppress(NotFound):
                return source.load(id)
        return self._sources[-1].load(id)

    async def aload(self, id: str) -> State:
        for source in self._sources[:-1]:
            with contextlib.suppress(NotFound):
                return await source.aload(id)
        return await self._sources[-1].aload(id)


async def _take_in(store: MemoryStore, state: State, record: Record) -> list[State]:
    """Add a run to the job, with the children that a pause or a crash left half way. Gives those in the background."""
    earlier = state.source
    state.record, state.source = record, _Sources(store, earlier)
    if not record.lineage or not state.status.finished:
        state.status = RunStatus.QUEUED
    store.add(state)
    if earlier is None:
        state.delegated.clear()
        return []
    awaited = {id: call.id for call in state.pending for id in state.children_of(call.id)}
    awaited |= {id: NO_CALL for id, turn in state.judges.items() if turn == state.turn}
    detached = [] if record.lineage else [id for id in state.background_ids if not background.is_running(id)]
    taken = []
    for id in dict.fromkeys([*awaited, *detached]):
        try:
            child = await earlier.aload(id)
        except NotFound:  # it had not saved anything yet, so the call is simply made again
            state.delegated.pop(awaited.get(id, ""), None)
            continue
        # A background child that began on a cluster is left to that cluster's workers.
        if id in awaited or (child.stop is None and child.record.address[0].via == Via.HERE):
            await _take_in(store, child, _moved(child.record, record))
            taken.append(child)
    if taken:
        await _recount(state)
    return [child for child in taken if child.record.background and child.stop is None]


async def _recount(state: State) -> None:
    """A saved run knows nothing of what its children spent after its own last step."""
    total = state.own_spend
    for id in state.child_ids:
        with contextlib.suppress(NotFound):  # it is kept in another store
            for source, tally in (await state.achild(id)).spend.items():
                add_to(total, source, tally)
    state.spend |= {source: list(map(max, tally, state.spend.get(source, tally))) for source, tally in total.items()}

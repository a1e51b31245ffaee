"""Whether a run travels through the queue or runs inline beside its parent, and so how it waits.

A queued run leaves its worker whenever it waits for long, and a message wakes it. An inline run waits in memory,
without its slot. Every run of a job in one process is inline. On a cluster a run is inline only if no other worker
could build its agent, or its parent is inline. No other module knows the difference.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence

from fleet.core.callbacks import Interruption
from fleet.core.errors import FleetError
from fleet.core.history import RunStatus
from fleet.core.pauses import PauseCause
from fleet.core.records import AddressStep, Via
from fleet.core.state import State
from fleet.core.tools import Assignment
from fleet.engine import background
from fleet.engine.definition import Definition
from fleet.engine.exits import Abandoned, Paused, Released, Suspended
from fleet.engine.run import Phase, Run
from fleet.stores.base import Child, RunSummary, Transition

_LOOK_AGAIN_SECONDS = 10  # a signal is not stored, so it could be lost
_CHILDREN_A_STEP = 256  # so that the first ones start while the rest are still being made

Group = tuple[Sequence[str], int | None]
"""Runs, and how many of them may work at once if they are inline."""


def can_leave(run: Run) -> bool:
    """Whether another worker could take the run up."""
    return bool(run.host.cluster) and not run.state.record.resident


def address_of(run: Run, agent: Definition, task: Assignment, stay_here: bool) -> AddressStep:
    """For an agent that code runs inside this run."""
    cluster = run.host.cluster
    found = cluster.app.step_to(agent) if cluster and can_leave(run) and not stay_here else None
    return found or AddressStep(Via.HERE, task.name, task.arguments)


def place(run: Run, child: State, agent: Definition | None = None) -> Child:
    """Decide where a new child runs. A queued one that answers a delegation is part of its parent's chord."""
    record = child.record
    record.resident = inline = not can_leave(run) or record.address[-1].via == Via.HERE
    if record.background and inline:
        run.after_save(lambda: background.start(run.host, child, run.scope, agent))
    return Child(child, joins=not (inline or record.background or agent))


async def send_early(run: Run, children: list[Child]) -> None:
    """Commit a wide fan-out in pieces, and leave only its last in `children`."""
    while can_leave(run) and len(children) > _CHILDREN_A_STEP:
        run.add_children(children[:_CHILDREN_A_STEP])
        del children[:_CHILDREN_A_STEP]
        await run.save()


def start_early(run: Run, ids: Sequence[str]) -> None:
    """Let stored children begin while their parent is busy. Queued ones have."""
    for id in () if can_leave(run) else ids:
        run.host.start_inline(id, run.scope, None)


def require_queue(run: Run, queue: str | None) -> None:
    if not (queue and run.host.cluster) or queue in run.host.cluster.queues:
        return
    if not can_leave(run):
        raise FleetError(
            f"{run.state.name} needs the queue {queue!r}, but it or an agent above it was made inside "
            "a tool and cannot leave this worker. Define them at the top level of the app."
        )
    run.move_to_queue(queue)  # only its factory knew
    raise Suspended(Transition.RETURN)


async def offer_to_others(run: Run, reason: str) -> None:
    """Hand the run to a worker that may have another release. Return if every one has tried."""
    if can_leave(run):
        await run.save()
        if await run.host.store.decline(run.lease, reason, if_untried=True):
            raise Released


def shed_history(run: Run) -> None:
    """After a compaction. The next claim loads only what follows it, which keeps a long run's memory flat."""
    if can_leave(run):
        raise Suspended(Transition.RETURN)


def leave_if_draining(run: Run) -> None:
    if run.host.draining and can_leave(run):
        raise Suspended(Transition.RETURN)


@contextlib.asynccontextmanager
async def between_steps(run: Run) -> AsyncIterator[None]:
    """Wait without a slot, and then for one."""
    leave_if_draining(run)
    with free_to_go(run):
        async with run.idle():
            yield


@contextlib.contextmanager
def free_to_go(run: Run) -> Iterator[None]:
    """Nothing of the run is in flight, so its worker may hand it back."""
    run.phase = Phase.WAITING if can_leave(run) else run.phase
    try:
        yield
    finally:
        run.phase = Phase.WORKING


async def wait_for_note(run: Run) -> None:
    """Until a note is appended from outside, such as a person's decision."""
    if can_leave(run):
        raise Suspended(Transition.PARK)
    known = set(run.state.notes)
    run.wait_for_person()
    await run.save()
    async with run.idle():
        while (notes := (await run.host.store.aload(run.state.id)).notes).keys() <= known:
            await asyncio.sleep(0.25)
    run.state.notes.update(notes)


async def wait_for_resume(run: Run, budget_exhausted: bool) -> None:
    if can_leave(run):
        raise Suspended(Transition.AWAIT_BUDGET if budget_exhausted else Transition.RETURN)
    if budget_exhausted:
        await run.host.store.pause(run.job.id, "", PauseCause.BUDGET)
    if not run.host.cluster:
        raise Paused
    await asyncio.sleep(0.5)


async def wait_for_delegated(run: Run, groups: Sequence[Group]) -> dict[str, RunSummary]:
    """A queued run leaves until its chord is done, and comes here again."""
    if run.has_unsaved_entries and not run.has_open_chord:
        await run.save()
    if run.has_open_chord:
        raise Suspended(Transition.JOIN)
    run.check()
    return await wait_in_memory(run, groups)


async def wait_in_memory(
    run: Run, groups: Sequence[Group], *, agent: Definition | None = None, for_background: bool = False
) -> dict[str, RunSummary]:
    """How these runs ended, in order. Unknown ids are left out. Background runs are only started, unless asked."""
    host, going = run.host, [id for group, _ in groups for id in group]
    found: dict[str, RunSummary] = {}
    while True:
        found |= {id: summary for id, summary in zip(going, await host.store.summaries(going), strict=True) if summary}
        going = [id for id in going if id in found and not found[id].status.finished]
        if not for_background:
            if detached := [id for id in going if found[id].background and found[id].resident]:
                for id in detached:
                    host.start_inline(id, run.scope, None)
                await asyncio.sleep(0)  # they are claimed before the run can record that it started them
            going = [id for id in going if not found[id].background]
        if not going:
            return found
        inline = [id for id in going if found[id].resident]
        here = {id for id in inline if found[id].status == RunStatus.QUEUED or id in host.inline}
        async with run.idle():
            if here:
                await _drive(run, [([id for id in group if id in here], size) for group, size in groups], agent)
            else:
                await _listen(run, going, 1 if inline else _LOOK_AGAIN_SECONDS)


async def _drive(run: Run, groups: Sequence[Group], agent: Definition | None) -> None:
    """Advance inline runs. If the job pauses, each still gets as far as it can."""
    tasks: list[asyncio.Task[Interruption | None]] = []

    async def lane(waiting: Iterator[str]) -> None:
        for id in waiting:
            tasks.append(task := run.host.start_inline(id, run.scope, agent))
            await asyncio.wait([task])

    lanes = []
    for ids, size in groups:
        if size and size < len(ids):
            waiting = iter(ids)
            lanes += [lane(waiting) for _ in range(size)]
            continue
        # A few a tick, from all parents together. Early ones finish meanwhile, so far fewer sockets live at once.
        async with run.host.starting:
            for id in ids:
                tasks.append(run.host.start_inline(id, run.scope, agent))
                if len(tasks) % 4 == 0:
                    await asyncio.sleep(0)
    await asyncio.gather(*lanes)
    await asyncio.wait(tasks)
    ways_out = [task.result() for task in tasks]
    if any(isinstance(way_out, Paused) for way_out in ways_out):
        raise Paused
    if not run.is_held:
        raise Abandoned
    if not any(ways_out):  # someone else has them, or their message is on its way
        await asyncio.sleep(0.5)


async def _listen(run: Run, ids: Sequence[str], seconds: float) -> None:
    host, loop = run.host, asyncio.get_running_loop()
    signals = [host.awaited.setdefault(id, loop.create_future()) for id in ids]
    for id, summary in zip(ids, await host.store.summaries(ids, watch=True), strict=True):
        if summary is None or summary.status.finished:
            host.finished_elsewhere(id)
    try:
        await asyncio.wait(signals, timeout=seconds)
    finally:
        for id in ids:
            host.finished_elsewhere(id)

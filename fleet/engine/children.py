"""Starting subagents, and getting their outcomes back.

A child's id follows from its parent, the call, its name, its prompt and how often that prompt came before. So a
step that is repeated after a crash asks for the same children, and the store skips those that it has.
"""

from __future__ import annotations

import asyncio
import dataclasses
import os
from collections import Counter
from collections.abc import Sequence

from fleet.core.attempts import request_key
from fleet.core.codec import NewerFormat
from fleet.core.errors import NotFound, ToolError, describe
from fleet.core.history import BACKGROUND, Delegation, Entry, InputMessage, now
from fleet.core.limits import Limits
from fleet.core.messages import ToolCall
from fleet.core.prompts import content_of
from fleet.core.records import AddressStep, Record, Via, digest
from fleet.core.results import as_text
from fleet.core.run_errors import RunCancelled
from fleet.core.state import NO_CALL, State
from fleet.core.tools import Assignment, ChildResult, Delegate, Result
from fleet.engine import background, placement
from fleet.engine.caller import current_caller
from fleet.engine.context import record_result
from fleet.engine.definition import Definition
from fleet.engine.exits import Paused
from fleet.engine.run import Run, UnfinishedCall
from fleet.engine.tool_gates import lend_thread
from fleet.limits.warming import shared_prefix
from fleet.stores.base import CancelRequest, Child, RunSummary
from fleet.telemetry import tracing


def _new_child(run: Run, call_id: str, task: Assignment, step: AddressStep, id: str, entries: list[Entry]) -> State:
    parent = run.state.record
    above = parent.max_depth if parent.lineage else run.job.limits.job_max_depth
    own = [parent.depth + each.max_depth for each in run.limits if each.max_depth is not None]
    max_depth = min(depth for depth in (above, *own, task.max_depth) if depth is not None)
    if parent.depth >= max_depth and call_id != NO_CALL:  # only code starts a judge, so it is exempt
        raise ToolError(f"the depth limit of {max_depth} levels of subagents is reached. Do the work yourself")
    span = tracing.span_above(parent, run.state.turn, call_id, run.state.rewinds, run.state.follow_ups)
    address, lineage = (*parent.address, step), (*parent.lineage, parent.id)
    record = Record(id, parent.job, task.name, address, lineage, parent.id, call_id or None, now())
    record.queue, record.max_depth, record.item = task.queue or run.job.home, max_depth, parent.item
    record.background, record.deliver, record.origin = task.background, task.deliver, task.origin
    record.trace_id, record.parent_span_id, record.sampled = parent.trace_id, span, parent.sampled
    if task.background:
        run.note(BACKGROUND + id, True)
    return State.of(record, entries)


def _too_many(run: Run) -> str:
    limits = [run.job.limits.job_max_runs, *run.scope.max_runs, *(own.max_runs for own in run.limits)]
    return f"the limit of {min(filter(None, limits))} runs in one tree is reached. Do the work yourself"


async def delegate(run: Run, calls: Sequence[tuple[Delegate, ToolCall]]) -> None:
    """Put the calls' children into the run's step. Those of one reply form one chord."""
    state, group = run.state, f"{run.state.id}-{run.state.turn}"
    slots: dict[str, list[str | list[str]]] = {}
    made: list[Child] = []
    position = sum(map(len, state.delegated.values()))
    counts, reusable = Counter(state.children_started), {key: iter(ids) for key, ids in state.reusable.items()}
    for tool, call in calls:
        try:
            tasks = tool.assign(call.args)
        except ToolError as error:
            record_result(run, call, Result(str(error), "error"))
            continue
        except Exception as error:
            run.unfinished_calls[call.id] = UnfinishedCall(Result(describe(error), "error"))
            raise
        slots[call.id] = []
        window = (digest(group, call.id), tool.window) if tool.window else None
        for number, task in enumerate(tasks):
            try:
                if isinstance(task, str):
                    raise ToolError(task)
                prompt = InputMessage("user", content_of(task.prompt), now())
                key = request_key(tool.name, task.name, task.arguments, prompt.content) if reusable else ""
                if key in reusable and not task.background and (earlier := next(reusable[key], None)):
                    slots[call.id].append(earlier)  # a turn that a repair has dropped asked for the same
                    continue
                id = digest(state.id, state.salt, state.turn, call.id, task.name, prompt.content, number)
                child = _new_child(run, call.id, task, AddressStep(Via.TOOL, tool.name, task.arguments), id, [prompt])
            except ToolError as refusal:
                slots[call.id].append([str(refusal)])
                continue
            child.record.index = counts[tool.name]
            counts[tool.name] += 1
            slots[call.id].append(id)
            joins = placement.place(run, child).joins
            made.append(Child(child, joins, group, position + len(made), window if joins else None))
    _mark_siblings([child.state for child in made])
    try:
        await placement.send_early(run, made)
    finally:  # even an interrupted run must list the children that it has, in order to wait for them
        if slots and run.is_held:
            run.add_children(made)
            run.record(Delegation(slots, now()))


def _mark_siblings(states: list[State]) -> None:
    """Tell each child what it has in common with the others of its name, for the provider's cache."""
    by_name: dict[str, list[State]] = {}
    for state in states:
        by_name.setdefault(state.name, []).append(state)
    for siblings in by_name.values():
        shared = shared_prefix([state.transcript[0]["content"] for state in siblings])
        for state in siblings:
            state.record.siblings, state.record.shared_prefix = len(siblings), shared


def delegated_calls(run: Run) -> list[tuple[ToolCall, int | None]]:
    """The calls that wait for children, each with how many of those may be open at once."""
    pending = (call for call in run.state.pending if call.id in run.state.delegated)
    return [(call, getattr(run.tool(call.name), "window", None)) for call in pending]


async def collect(run: Run, calls: Sequence[tuple[ToolCall, int | None]]) -> None:
    """Record the result of each of these calls, once all their children are done."""
    children_of = run.state.children_of
    unbounded = [id for call, window in calls if not window for id in children_of(call.id)]
    groups = [(children_of(call.id), window) for call, window in calls if window]
    summaries = await placement.wait_for_delegated(run, [(unbounded, None), *groups])
    run.check()
    for call, _ in calls:
        record_delegated(run, call, summaries)
        await run.save_if_large()


def record_delegated(run: Run, call: ToolCall, summaries: dict[str, RunSummary]) -> None:
    children = []
    for slot in run.state.delegated[call.id]:
        if isinstance(slot, str) and slot in summaries:
            children.append(ChildResult(slot, summaries[slot].stop, background=summaries[slot].background))
        else:
            children.append(ChildResult(None, refusal=_too_many(run) if isinstance(slot, str) else slot[0]))
    if isinstance(tool := run.tool(call.name), Delegate):
        result = tool.report(call.args, children)
    else:  # the agent has changed since, but what its children did still stands
        result = Result(as_text([each.stop.answer if each.stop else each.refusal for each in children]))
    started = run.state.reply.at if run.state.reply else None
    record_result(run, call, result, started, [each.run_id for each in children if each.run_id])


async def end_strays(run: Run, ids: Sequence[str], reason: str) -> dict[str, RunSummary]:
    """Cancel those of these children that are still going, and wait until they have ended. The background goes on."""
    summaries = zip(ids, await run.host.store.summaries(ids), strict=True)
    going = [id for id, found in summaries if found and not found.stop and not found.background]
    await asyncio.gather(*(run.cancel(CancelRequest(id, reason)) for id in going))
    return await placement.wait_in_memory(run, [(ids, None)])


class Parent:
    """While this is entered, a run that code starts is a subagent: of one tool call, or without one a judge."""

    def __init__(self, run: Run, call_id: str = NO_CALL) -> None:
        self.agent, self.state = run.agent, run.state
        self.loop, self.process_id = asyncio.get_running_loop(), os.getpid()
        self.joined: set[str] = set()
        self._run, self._call_id, self._over = run, call_id, False
        self._asked: Counter[str] = Counter()

    def __enter__(self) -> None:
        self._outside = current_caller.set(self)

    def __exit__(self, *exception: object) -> None:
        self._over = True
        current_caller.reset(self._outside)

    async def subagent(self, agent: Definition, given: State, limits: Limits | None) -> State:
        run, state, call_id = self._run, self._run.state, self._call_id
        if self._over or run.interruption:
            raise RunCancelled("The call is over, so it can start no run.")
        lend_thread.get()()
        task = agent.assigned[1] if agent.assigned else Assignment(agent.name or "subagent", "", queue=agent.queue)
        key = digest(task.name, given.transcript, task.arguments)
        id = digest(state.id, state.salt, state.turn, call_id, key, self._asked[key])
        step = placement.address_of(run, agent, task, stay_here=call_id == NO_CALL)
        try:
            child = _new_child(run, call_id, task, step, id, given.history)
        except ToolError as refusal:
            raise ToolError(f"{task.name} was not started: {refusal}.") from None
        child.record.index, child.record.limits = self._asked.total(), dataclasses.asdict(limits) if limits else None
        child.spend, child.presumed = dict(given.spend), given.presumed
        self._asked[key] += 1
        if id not in state.linked.get(call_id, state.judges):
            run.record(Delegation({call_id: [id]}, now(), inside_tool=True))
        run.add_children([placement.place(run, child, agent)])
        try:
            await run.save()
            found = await placement.wait_in_memory(run, [([id], None)], agent=agent, for_background=not task.background)
            finished = await run.host.store.aload(id) if id in found else None
        except NewerFormat as error:
            run.needs_newer_worker = error
            raise
        except asyncio.CancelledError:
            if not (run.interruption or run.needs_newer_worker):
                run.host.tasks.spawn(run.cancel(CancelRequest(id, "the tool stopped waiting for it")))
            raise
        if finished is None:
            raise ToolError(f"{task.name} was not started: {_too_many(run)}.")
        run.check()
        finished.output = agent.output
        self.joined.add(id)
        return finished

    async def background_state(self, id: str, wait: bool) -> State | None:
        run = self._run
        if ending := background.ending_of(id):
            if wait and not ending.done():
                async with run.idle():
                    await asyncio.wrap_future(ending)
            if ending.done() and (ours := (await run.host.store.summaries([id]))[0]) and not ours.stop:
                raise Paused  # it goes on when the job does, and so does this call
            return ending.result() if ending.done() else None
        if BACKGROUND + id not in run.state.notes:
            raise NotFound(id)
        if wait and run.host.cluster:
            await placement.wait_in_memory(run, [([id], None)], for_background=True)
        # If this run was loaded from a cluster, the child may still be running there, and can only be polled.
        while (child := await run.state.achild(id)).stop is None and wait:
            async with run.idle():
                await asyncio.sleep(0.25)
        return child

"""Starting subagents, and getting their outcomes back.

A child's id follows from its parent, the call, its name, its prompt and how often that prompt came before. So a
step that is repeated after a crash asks for the same children, and the store skips those that it has.
"""

from __future__ import annotations

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fleet.core.errors import ToolError
from fleet.core.history import BACKGROUND, Delegation, Entry, InputMessage, ToolResult, now
from fleet.core.limits import Limits
from fleet.core.messages import ToolCall
from fleet.core.records import Record, digest
from fleet.core.results import as_text
from fleet.core.state import NO_CALL, State
from fleet.core.tools import Assignment, ChildResult, Delegate, Result
from fleet.engine import background
from fleet.engine.definition import Definition
from fleet.engine.recording import record_result
from fleet.engine.run import Leave, Run
from fleet.engine.wait_children import join
from fleet.limits.warming import shared_prefix
from fleet.stores.base import CancelRequest, Child, RunSummary, Transition
from fleet.telemetry import tracing

_CHILDREN_A_STEP = 256  # so that the first ones start while the rest are still being made
_ANY = ""  # counts every run that one call has asked for


def _new_child(run: Run, call_id: str, task: Assignment, step: list[Any], id: str, entries: list[Entry]) -> State:
    parent = run.state.record
    above = parent.max_depth if parent.lineage else run.job.limits.job_max_depth
    own = [parent.depth + each.max_depth for each in run.limits if each.max_depth is not None]
    max_depth = min(depth for depth in (above, *own, task.max_depth) if depth is not None)
    if parent.depth >= max_depth and call_id != NO_CALL:  # code chose a judge, and no model can multiply it
        raise ToolError(f"the depth limit of {max_depth} levels of subagents is reached. Do the work yourself")
    record = Record(
        id,
        parent.job,
        task.name,
        (*parent.address, step),
        (*parent.lineage, parent.id),
        parent.id,
        call_id or None,
        now(),
        task.queue or run.job.home,
        max_depth,
        parent.item,
        background=task.background,
        resident=run.resident or step[0] == "here",
        trace_id=parent.trace_id,
        parent_span_id=tracing.tool_span_id(parent, run.state.turn, call_id)
        if call_id
        else tracing.run_span_id(parent),
        sampled=parent.sampled,
        deliver=task.deliver,
        origin=task.origin,
    )
    return State.of(record, entries)


def _send_off(run: Run, child: State, agent: Definition | None = None) -> None:
    """Remember a background child. If it is resident, it starts as soon as it is stored."""
    run.note(BACKGROUND + child.id, True)
    if child.record.resident:
        run.after_save.append(lambda: background.start(run.runner, child, run.level, agent))


def _too_many(run: Run) -> str:
    limits = [run.job.limits.job_max_runs, *run.level.max_runs, *(own.max_runs for own in run.limits)]
    return f"the limit of {min(filter(None, limits))} runs in one tree is reached. Do the work yourself"


def _earlier(state: State) -> Counter[str]:
    """How many children each tool has started in earlier turns."""
    counts: Counter[str] = Counter()
    for entry in state.history:
        if isinstance(entry, ToolResult) and entry.child_ids:
            counts[entry.call.name] += len(entry.child_ids)
    return counts


async def delegate(run: Run, calls: Sequence[tuple[Delegate, ToolCall]]) -> None:
    """Put the calls' children into the run's step. Those of one reply form one chord."""
    if not calls:
        return
    state, group = run.state, f"{run.state.id}-{run.state.turn}"
    slots: dict[str, list[str | list[str]]] = {}
    made: list[Child] = []
    counts, position = _earlier(state), sum(map(len, state.delegated.values()))
    for tool, call in calls:
        try:
            tasks = tool.assign(call.args)
        except ToolError as error:
            record_result(run, call, Result(str(error), "error"))
            continue
        except Exception:
            run.failed_call = call.id
            raise
        slots[call.id] = []
        window = (digest(group, call.id), tool.window) if tool.window else None
        for number, task in enumerate(tasks):
            try:
                if isinstance(task, str):
                    raise ToolError(task)
                id = digest(state.id, state.record.created, state.turn, call.id, task.name, task.prompt, number)
                prompt = InputMessage("user", as_text(task.prompt), now())
                child = _new_child(run, call.id, task, ["tool", tool.name, task.arguments], id, [prompt])
            except ToolError as refusal:
                slots[call.id].append([str(refusal)])
                continue
            child.record.index = counts[tool.name]
            counts[tool.name] += 1
            slots[call.id].append(id)
            if task.background:
                _send_off(run, child)
            joins = not (task.background or run.resident)
            made.append(Child(child, joins, group, position + len(made), window if joins else None))
    _mark_siblings([child.state for child in made])
    first = 0
    try:
        while not run.resident and len(made) - first > _CHILDREN_A_STEP:
            run.step.children, first = made[first : first + _CHILDREN_A_STEP], first + _CHILDREN_A_STEP
            await run.save()
    finally:  # even an interrupted run must list the children that it has, in order to wait for them
        if slots and not run.abandoned:
            run.step.children += made[first:]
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


def _waiting_calls(run: Run) -> list[ToolCall]:
    return [call for call in run.state.pending if call.id in run.state.delegated]


def start_residents(run: Run) -> None:
    """Let resident children begin while the reply's functions run."""
    for call in _waiting_calls(run):
        if not getattr(run.agent.toolbox.get(call.name), "window", None):
            for id in run.state.children_of(call.id):
                run.runner.start_resident(id, run.level, None)


async def collect(run: Run) -> None:
    """Record the result of each call whose children are done. Until they all are, the run leaves its worker."""
    calls = _waiting_calls(run)
    if not run.resident and (any(child.joins for child in run.step.children) or run.verdict.joining):
        raise Leave(Transition.JOIN)
    if run.step.entries:
        if (await run.save()).joining:
            raise Leave(Transition.JOIN)
        run.check()
    groups: dict[tuple[str, int] | None, list[str]] = {}
    for call in calls:
        window = getattr(run.agent.toolbox.get(call.name), "window", None)
        groups.setdefault((call.id, window) if window else None, []).extend(run.state.children_of(call.id))
    standings = await join(run, [(ids, key and key[1]) for key, ids in groups.items()], background=False)
    run.check()
    for call in calls:
        record_delegated(run, call, standings)
        await run.save_if_large()


def record_delegated(run: Run, call: ToolCall, standings: dict[str, RunSummary]) -> None:
    handbacks = []
    for slot in run.state.delegated[call.id]:
        if isinstance(slot, str) and slot in standings:
            handbacks.append(ChildResult(slot, standings[slot].stop, background=standings[slot].background))
        else:
            handbacks.append(ChildResult(None, refusal=_too_many(run) if isinstance(slot, str) else slot[0]))
    if isinstance(tool := run.agent.toolbox.get(call.name) if run.found else None, Delegate):
        result = tool.report(call.args, handbacks)
    else:  # the agent has changed since, but what its children did still stands
        result = Result(as_text([each.stop.answer if each.stop else each.refusal for each in handbacks]))
    started = run.state.reply.at if run.state.reply else None
    record_result(run, call, result, started, [each.run_id for each in handbacks if each.run_id])


async def run_inside(
    run: Run, call_id: str, agent: Definition, given: State, limits: Limits | None, asked: Counter[str]
) -> State:
    """A run that a tool starts. Unless that is in the background, the tool waits in memory, without its slot."""
    state, app = run.state, run.runner.app
    task = agent.assigned[1] if agent.assigned else Assignment(agent.name or "subagent", "", queue=agent.queue)
    name = task.name
    key = digest(name, given.transcript, task.arguments)
    id = digest(state.id, state.record.created, state.turn, call_id, key, asked[key])
    asked.update([key, _ANY])
    step = (app and call_id and not run.resident and app.step_to(agent)) or ["here", name, task.arguments]
    try:
        child = _new_child(run, call_id, task, step, id, given.history)
    except ToolError as refusal:
        raise ToolError(f"{name} was not started: {refusal}.") from None
    child.record.index = asked[_ANY] - 1
    child.record.limits = dataclasses.asdict(limits) if limits else None
    child.spend, child.presumed = dict(given.spend), given.presumed
    if id not in state.linked.get(call_id, state.judges):
        run.record(Delegation({call_id: [id]}, now(), inside_tool=True))
    run.step.children.append(Child(child))
    if task.background:
        _send_off(run, child, agent)
    try:
        await run.save()
        standings = await join(run, [([id], None)], agent=agent, background=not task.background)
    except asyncio.CancelledError:
        if not run.abandoned and not run.halt:
            run.runner.spawn(run.order(CancelRequest(id, "the tool stopped waiting for it")))
        raise
    if id not in standings:
        raise ToolError(f"{name} was not started: {_too_many(run)}.")
    run.check()
    finished = await run.runner.store.aload(id)
    finished.output = agent.output
    return finished


async def end_strays(run: Run, ids: Sequence[str], reason: str) -> dict[str, RunSummary]:
    """Cancel those of these children that are still going, and wait until they have ended. The background goes on."""
    standings = zip(ids, await run.runner.store.standings(ids), strict=True)
    going = [id for id, found in standings if found and not found.stop and not found.background]
    await asyncio.gather(*(run.order(CancelRequest(id, reason)) for id in going))
    return await join(run, [(ids, None)], background=False)

"""Answering the calls of one reply: permissions first, then money, then functions here and subagents anywhere.

It may be entered many times for the same reply, after a crash or a wake-up. The State says what is left to do.
"""

from __future__ import annotations

import asyncio

from fleet.core.history import Charge, Ending, RunStatus, StopCause, ToolStart, now
from fleet.core.messages import ToolCall
from fleet.core.permissions import Denied
from fleet.core.read_result import read_result
from fleet.core.results import as_text
from fleet.core.slips import decoded
from fleet.core.state import ENDING
from fleet.core.tools import Delegate, DirectTool, Result, Tool
from fleet.core.usage import Tally, to_nanos
from fleet.engine import admission, approvals, children, placement
from fleet.engine.context import record_result
from fleet.engine.exits import Paused
from fleet.engine.run import Run
from fleet.engine.tool_call import execute, record_unknown
from fleet.engine.tool_gates import may_wait
from fleet.stores.base import Reserve

_Direct = list[tuple[DirectTool, ToolCall]]


async def use_tools(run: Run) -> None:
    placement.leave_if_draining(run)
    allowed, unanswered = await _sort_out(run)
    direct = await _pay_for(run, [(tool, call) for tool, call in allowed if isinstance(tool, DirectTool)])
    if delegates := [(tool, call) for tool, call in allowed if isinstance(tool, Delegate)]:
        await children.delegate(run, delegates)
    if direct:
        await _run_here(run, direct)
    if delegated := children.delegated_calls(run):
        await children.collect(run, delegated)
    elif unanswered:
        await placement.wait_for_note(run)


async def _sort_out(run: Run) -> tuple[list[tuple[Tool, ToolCall]], bool]:
    """Settle the calls that will not run. Give those that may, and whether any still waits for a person."""
    state, allowed, unanswered = run.state, [], False
    for call in state.pending:
        if call.id in state.delegated:
            continue
        if call.id in state.started:
            await record_unknown(run, call)
            continue
        if (tool := run.tool(call.name) or (read_result if call.name == read_result.name else None)) is None:
            if state.setup and any(spec["name"] == call.name for spec in state.setup.tools):
                await placement.offer_to_others(run, f"This worker's {state.name} has no tool named {call.name}.")
            known = ", ".join(run.agent.toolbox) or "none"
            record_result(run, call, Result(f"There is no tool named {call.name}. The tools are: {known}.", "error"))
            continue
        # Before the rules see it, so that they judge what would run.
        state.calls[call.id] = call = ToolCall(call.name, decoded(call.args, tool.schema, tool.schema), call.id)
        if run.scope.ruled and (verdict := await approvals.permit(run, tool, call)) is None:
            unanswered = True
        elif not (run.scope.ruled and isinstance(verdict, Denied)):
            allowed.append((tool, state.calls[call.id]))
        else:
            record_result(run, call, Result(f"Denied: {verdict.reason}", "denied"))
            if verdict.stop:
                _stop_for(run, verdict)
                return [], False
    return allowed, unanswered


def _stop_for(run: Run, denial: Denied) -> None:
    state = run.state
    run.note(ENDING, Ending(RunStatus.STOPPED, StopCause.PERMISSION, state.last_text or None, as_text(denial.reason)))
    for other in state.pending:
        if other.id not in state.delegated and other.id not in state.started:
            record_result(run, other, Result("Not run, because the run was stopped.", "denied"))


async def _pay_for(run: Run, calls: _Direct) -> _Direct:
    """Give the calls that may run now: at least one. Near a cap, those that do not fit stay pending."""
    priced = {call.id: [part for part, _ in tool.parts(call) or [(tool, call)] if part.price] for tool, call in calls}
    prices = {id: sum(to_nanos(part.price) for part in parts) for id, parts in priced.items() if parts}
    if not prices:
        return calls
    # The charges are saved before any tool starts, so a crash forfeits nothing that was only held.
    money = await admission.reserve(run, Reserve(sum(prices.values()), min(prices.values()), safe=True))
    run.settle()
    paid = []
    for tool, call in calls:
        if (price := prices.get(call.id, 0)) <= money:
            money -= price
            paid.append((tool, call))
            for part in priced[call.id]:
                run.record(Charge(f"tool/{part.name}", Tally(to_nanos(part.price)), now()))
    return paid


async def _run_here(run: Run, direct: _Direct) -> None:
    if once := [call.id for tool, call in direct if not (tool.repeatable or may_wait(tool, len(direct)))]:
        run.record(ToolStart(once, now()))
    await run.save()
    run.check()
    for call, window in children.delegated_calls(run):
        if not window:
            placement.start_early(run, run.state.children_of(call.id))
    if len(direct) == 1:
        return await execute(run, *direct[0])  # its result is saved with whatever comes next
    left, paused = len(direct), False

    async def one(tool: DirectTool, call: ToolCall) -> None:
        nonlocal left, paused
        try:
            await execute(run, tool, call)
        except Paused:  # the others may still finish, and keep their results
            paused = True
        left -= 1
        if left:
            await run.save()

    tasks = [asyncio.create_task(one(tool, call)) for tool, call in direct]
    try:
        await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        raise
    if paused:
        raise Paused

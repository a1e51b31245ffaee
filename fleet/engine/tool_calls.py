"""Answering the calls of one reply: permissions first, then functions here and subagents anywhere.

It may be entered many times for the same reply, after a crash or a wake-up. The State says what is left to do.
"""

from __future__ import annotations

import asyncio

from fleet.core.errors import JobPaused
from fleet.core.history import ToolStart, now
from fleet.core.messages import ToolCall
from fleet.core.permissions import Denied
from fleet.core.read_result import read_result
from fleet.core.results import as_text
from fleet.core.slips import decoded
from fleet.core.state import ENDING
from fleet.core.tools import Delegate, DirectTool, Result, Tool
from fleet.engine import approvals, children
from fleet.engine.recording import record_result
from fleet.engine.run import Run
from fleet.engine.tool_call import Judging, execute, record_unknown
from fleet.limits.priced_tools import pay_for


async def use_tools(run: Run) -> None:
    run.leave_if_draining()
    with Judging(run):
        allowed, unanswered = await _sort_out(run)
    direct = [(tool, call) for tool, call in allowed if isinstance(tool, DirectTool)]
    if direct:
        direct = await pay_for(run, direct)
    await children.delegate(run, [(tool, call) for tool, call in allowed if isinstance(tool, Delegate)])
    if direct:
        await _run_here(run, direct)
    if any(call.id in run.state.delegated for call in run.state.pending):
        await children.collect(run)
    elif unanswered:
        await run.park()


async def _sort_out(run: Run) -> tuple[list[tuple[Tool, ToolCall]], bool]:
    """Settle the calls that will not run. Give those that may, and whether any still waits for a person."""
    state, toolbox = run.state, run.agent.toolbox
    allowed, unanswered = [], False
    for call in state.pending:
        if call.id in state.delegated:
            continue
        if known_tool := toolbox.get(call.name):  # before the rules see it, so that they judge what would run
            args = decoded(call.args, known_tool.schema, known_tool.schema)
            state.calls[call.id] = call = ToolCall(call.name, args, call.id)
        if call.id in state.started:
            await record_unknown(run, call)
        elif (tool := toolbox.get(call.name, read_result if call.name == read_result.name else None)) is None:
            known = ", ".join(toolbox) or "none"
            record_result(run, call, Result(f"There is no tool named {call.name}. The tools are: {known}.", "error"))
        elif not run.level.ruled:
            allowed.append((tool, call))
        elif (verdict := await approvals.permit(run, tool, call)) is None:
            unanswered = True
        elif not isinstance(verdict, Denied):
            allowed.append((tool, call))
        else:
            record_result(run, call, Result(f"Denied: {verdict.reason}", "denied"))
            if verdict.stop:
                run.note(ENDING, ["stopped", "permission", state.last_text or None, as_text(verdict.reason)])
                for other in state.pending:
                    if other.id not in state.delegated and other.id not in state.started:
                        record_result(run, other, Result("Not run, because the run was stopped.", "denied"))
                return [], False
    return allowed, unanswered


async def _run_here(run: Run, direct: list[tuple[DirectTool, ToolCall]]) -> None:
    if once := [call.id for tool, call in direct if not (tool.read_only or tool.idempotent)]:
        run.record(ToolStart(once, now()))
    await run.save()
    run.check()
    if run.resident:
        children.start_residents(run)
    if len(direct) == 1:
        await execute(run, *direct[0])  # its result is saved with whatever comes next
    else:
        await _run_together(run, direct)


async def _run_together(run: Run, direct: list[tuple[DirectTool, ToolCall]]) -> None:
    left, paused = len(direct), False

    async def one(tool: DirectTool, call: ToolCall) -> None:
        nonlocal left, paused
        try:
            await execute(run, tool, call)
        except JobPaused:  # the others may still finish, and keep their results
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
        raise JobPaused("")

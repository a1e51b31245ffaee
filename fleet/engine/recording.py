"""Recording a call's result: whole in the history, and as much as fits for the model."""

from __future__ import annotations

from collections.abc import Iterable

from fleet.core.history import ToolResult, now
from fleet.core.messages import ToolCall
from fleet.core.read_result import read_result
from fleet.core.results import READ_RESULT, clip, clip_items, head, share
from fleet.core.text import whole_characters
from fleet.core.tools import Result
from fleet.engine.run import Run


def room_for(run: Run, call: ToolCall) -> int:
    state = run.state
    room = share(run.agent.model.context_window if run.found else 0, state.measured[0], len(state.calls))
    tool = run.agent.toolbox.get(call.name) if run.found else None
    return min(room, tool.max_result_bytes) if tool and tool.max_result_bytes else room


def _offer_the_rest(run: Run) -> bool:
    """Whether the model has `read_result`. It can be added late, unless signatures cover the list of tools."""
    state, setup = run.state, run.state.setup
    if setup and any(tool["name"] == READ_RESULT for tool in setup.tools):
        return not run.found or run.agent.toolbox.get(READ_RESULT, read_result) is read_result
    if setup is None or state.is_signed:
        return False
    state.setup = run.step.setup = setup.with_tools([*setup.tools, read_result.spec])
    return True


def record_result(
    run: Run, call: ToolCall, result: Result, started: int | None = None, child_ids: Iterable[str] = ()
) -> None:
    content, shown = whole_characters(result.content), None
    if (result.items or len(content) > 100) and head(content, room := room_for(run, call)) != content:
        call_id = call.id if _offer_the_rest(run) else None
        shown = clip_items(result.items, room, call_id) if result.items else clip(content, room, call_id)
    ended, worker = now(), run.runner.name
    run.record(ToolResult(call.id, result.outcome, content, started or ended, ended, tuple(child_ids), shown, worker))

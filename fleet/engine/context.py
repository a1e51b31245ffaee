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
    room = share(run.context_window, state.measured.tokens, len(state.calls))
    tool = run.tool(call.name)
    return min(room, tool.max_result_bytes) if tool and tool.max_result_bytes else room


def _offer_the_rest(run: Run) -> bool:
    """Whether the model has `read_result`. It can be added late, unless signatures cover the list of tools."""
    state, setup = run.state, run.state.setup
    if setup and any(tool["name"] == READ_RESULT for tool in setup.tools):
        return run.tool(READ_RESULT) in (None, read_result)
    if setup is None or state.is_signed:
        return False
    run.use_setup(setup.with_tools([*setup.tools, read_result.spec]))
    return True


def record_result(
    run: Run, call: ToolCall, result: Result, started: int | None = None, child_ids: Iterable[str] = ()
) -> None:
    content, shown = whole_characters(result.content), None
    if (result.items or len(content) > 100) and head(content, room := room_for(run, call)) != content:
        call_id = call.id if _offer_the_rest(run) else None
        shown = clip_items(result.items, room, call_id) if result.items else clip(content, room, call_id)
    ended, worker = now(), run.host.name
    run.record(ToolResult(call.id, result.outcome, content, started or ended, ended, tuple(child_ids), shown, worker))

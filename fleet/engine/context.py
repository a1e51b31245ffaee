"""Recording a call's result: whole in the history, and as much as fits for the model."""

from __future__ import annotations

from collections.abc import Iterable

from fleet.core import media
from fleet.core.history import EDITED, ToolResult, now
from fleet.core.messages import ToolCall
from fleet.core.read_result import read_result
from fleet.core.results import READ_RESULT, as_text, clip, clip_items, head, share
from fleet.core.text import whole_characters
from fleet.core.tools import Result
from fleet.engine.run import Run

_LARGEST_MEDIA_SHARE = 0.7


def room_for(run: Run, call: ToolCall) -> int:
    state = run.state
    room = share(run.context_window, state.measured.tokens, len(state.calls))
    tool = run.tool(call.name)
    return min(room, tool.max_result_bytes) if tool and tool.max_result_bytes else room


def can_read_results(run: Run) -> bool:
    """A run that an earlier release began may lack the tool, and an agent may have its own by that name."""
    offered = run.state.setup and any(tool["name"] == READ_RESULT for tool in run.state.setup.tools)
    return bool(offered) and run.tool(READ_RESULT) in (None, read_result)


def record_result(
    run: Run, call: ToolCall, result: Result, started: int | None = None, child_ids: Iterable[str] = ()
) -> None:
    attached = media.media_in(result.blocks) if result.blocks else []
    if attached and (tokens := media.likely_size_of(attached)) > run.context_window * _LARGEST_MEDIA_SHARE:
        problem = f"It would take about {tokens:,} tokens of a context window of {run.context_window:,}"
        result = Result(f"The result cannot be shown. {problem}: {result.content}", "error")
    content, shown, blocks = whole_characters(result.content), None, result.blocks
    if (result.items or len(content) > 100) and head(content, room := room_for(run, call)) != content:
        call_id = call.id if can_read_results(run) else None
        shown = clip_items(result.items, room, call_id) if result.items else clip(content, room, call_id)
        blocks = blocks and [{"type": "text", "text": shown}, *attached]
    if EDITED + call.id in run.state.notes:  # the transcript still has the model's own arguments
        notice = f"(A person changed the arguments to {as_text(call.args)}.)\n"
        shown, blocks = notice + (shown or content), blocks and [{"type": "text", "text": notice}, *blocks]
    ended, ids = now(), tuple(child_ids)
    run.record(ToolResult(call.id, result.outcome, content, started or ended, ended, ids, shown, run.host.name, blocks))

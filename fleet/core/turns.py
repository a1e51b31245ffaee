"""A run as nested turns for a user interface. They are plain dicts, so they are JSON as they stand."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from fleet.core.errors import NotFound
from fleet.core.history import InputMessage, Reply, ToolResult
from fleet.core.media import describe
from fleet.core.messages import Json
from fleet.core.state import State


class Part(TypedDict, total=False):
    """Text and thinking have only `text`. An "agent" is a call that started subagents."""

    kind: Literal["text", "thinking", "tool", "agent", "provider_tool"]
    text: str
    call_id: str
    name: str
    input: Json
    status: str  # running, or the call's outcome
    result: Any
    children: list[Turn]  # the turns of its subagents, one run after another


class Turn(TypedDict):
    id: str
    run_id: str
    agent: str
    run_status: str
    role: str
    parts: list[Part]


def nested_turns(state: State) -> list[Turn]:
    """The run as it stands, finished or not. It opens every subagent, so async code calls it in a thread."""
    turns: list[Turn] = []
    calls: dict[str, Part] = {}
    for entry in state.attempt[:]:
        if isinstance(entry, ToolResult):
            calls[entry.call_id].update({"status": entry.outcome, "result": entry.content})
            _nest(calls[entry.call_id], state, list(entry.child_ids))
            continue
        if isinstance(entry, InputMessage):
            role, parts = entry.role, [Part(kind="text", text=describe(entry.content))]
        elif isinstance(entry, Reply) and entry.kept:
            role, parts = "assistant", _parts(entry, calls)
        else:
            continue
        id, status = f"{state.id}:{len(turns)}", str(state.status)
        turns.append(Turn(id=id, run_id=state.id, agent=state.name, run_status=status, role=role, parts=parts))
    for call in state.pending:
        if call.id in calls:
            _nest(calls[call.id], state, state.children_of(call.id))
    return turns


def _parts(reply: Reply, calls: dict[str, Part]) -> list[Part]:
    parts: list[Part] = []
    for block in reply.blocks:
        kind = block["type"]
        if kind == "text" and parts and parts[-1]["kind"] == "text":  # citations split a sentence into blocks
            parts[-1]["text"] += block["text"]
        elif kind in ("text", "thinking") and block[kind]:
            parts.append(Part(kind=kind, text=block[kind]))
        elif kind == "server_tool_use" or (kind == "tool_use" and reply.stop_reason == "tool_use"):
            part = Part(call_id=block["id"], name=block["name"], input=block["input"], status="running", result=None)
            part["kind"] = "tool" if kind == "tool_use" else "provider_tool"
            calls[block["id"]] = part
            parts.append(part)
        elif block.get("tool_use_id") in calls:
            content = block.get("content")
            failed = isinstance(content, dict) and "error_code" in content
            calls[block["tool_use_id"]].update({"status": "error" if failed else "done", "result": content})
    return parts


def _nest(part: Part, state: State, child_ids: list[str]) -> None:
    if not child_ids:
        return
    part["kind"], part["children"] = "agent", []
    for id in child_ids:
        try:
            child = state.child(id)
        except NotFound:  # it is kept in another store, or was refused at the limit on runs
            continue
        part["children"] += nested_turns(child)

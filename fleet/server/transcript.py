"""A run's history as steps for a reader: what was said and called, how long it took and what it cost."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, Field

from fleet.cluster.client.as_json import timestamp
from fleet.core.history import (
    ASKED,
    DECIDED,
    Charge,
    Decision,
    Delegation,
    Entry,
    InputMessage,
    LateResult,
    Note,
    Reply,
    Rewind,
    Stop,
    ToolResult,
    ToolStart,
)
from fleet.core.media import Content, is_medium
from fleet.core.messages import Json
from fleet.core.state import State
from fleet.core.usage import Tally, Usage

_MOST_CHILDREN = 100  # of one step; the run's children have a route of their own


class Part(BaseModel):
    type: Literal["text", "thinking", "tool_call", "provider_result", "image", "document"]
    text: str | None = None
    call_id: str | None = None
    tool: str | None = None
    args: Any = None
    media_type: str | None = None
    size: int | None = Field(default=None, description="In bytes")
    url: str | None = Field(default=None, description="The route that gives a medium")


class Step(BaseModel):
    """Fields that do not apply to its kind are left out."""

    index: int
    kind: str = Field(
        description="message, reply, tool_result, late_result, usage, approval, compaction, rewind or stop"
    )
    at: str
    seconds: float | None = None
    cost: float | None = Field(default=None, description="Of this step alone; left out if the model has no price")
    parts: list[Part] = []
    role: str | None = None
    model: str | None = None
    input_tokens: int | None = Field(default=None, description="Cached ones too")
    output_tokens: int | None = None
    stop_reason: str | None = None
    waited: float | None = Field(default=None, description="Seconds before a reply began, on money, quota and retries")
    retries: int | None = None
    worker: str | None = None
    call_id: str | None = None
    tool: str | None = None
    outcome: str | None = Field(default=None, description="Of a call, an approval or the run; a rewind's reason")
    child_ids: list[str] | None = Field(default=None, description=f"The first {_MOST_CHILDREN} subagents of a call")
    children: int | None = None
    by: str | None = Field(default=None, description="Who decided an approval")
    args: Any = Field(default=None, description="Those that an approval put in place of the call's")
    answer: Any = None
    detail: str | None = None


def _shown(state: State) -> list[Entry]:
    def is_bookkeeping(entry: Entry) -> bool:
        if isinstance(entry, Note):
            return not entry.key.startswith((ASKED, DECIDED))
        return isinstance(entry, ToolStart | Delegation)

    return [entry for entry in state.history if not is_bookkeeping(entry)]


def _blocks(entry: Entry) -> list[Json]:
    content: Content = getattr(entry, "blocks", None) or getattr(entry, "content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _is_stored_medium(block: Json) -> bool:
    return is_medium(block) and block["source"]["type"] == "bytes"


def media_of(state: State, step: int) -> list[Json]:
    return [block for entry in _shown(state)[step : step + 1] for block in _blocks(entry) if _is_stored_medium(block)]


def steps_of(state: State, offset: int, limit: int) -> tuple[list[Step], int]:
    """A page of them, and how many there are."""
    entries = _shown(state)
    steps = [
        Step.model_validate(
            {"index": index, "kind": entry.kind, "at": timestamp(entry.at / 1e6)}
            | {"parts": _parts(_blocks(entry), f"/v1/runs/{state.id}/steps/{index}/media")}
            | _facts(entry, state)
        )
        for index, entry in enumerate(entries[offset : offset + limit], offset)
    ]
    return steps, len(entries)


def _parts(blocks: list[Json], media_route: str) -> list[Part]:
    parts, media = [], 0
    for block in blocks:
        kind = block["type"]
        if kind in ("text", "thinking") and block[kind]:
            parts.append(Part(type=kind, text=block[kind]))
        elif kind.endswith("tool_use"):
            parts.append(Part(type="tool_call", call_id=block["id"], tool=block["name"], args=block["input"]))
        elif kind.endswith("_tool_result"):
            parts.append(Part(type="provider_result", call_id=block.get("tool_use_id"), text=_sources(block)))
        elif _is_stored_medium(block):
            source = block["source"]
            file = {"media_type": source["media_type"], "size": len(source["data"]), "url": f"{media_route}/{media}"}
            parts.append(Part(type=kind, text=block.get("title"), **file))
            media += 1
    return parts


def _sources(block: Json) -> str:
    """The pages that a provider's own tool found. Their text is encrypted, or very long."""
    found = block.get("content")
    pages = [page for page in (found if isinstance(found, list) else [found]) if isinstance(page, dict)]
    return "\n".join(" ".join(str(page[k]) for k in ("title", "url", "error_code") if page.get(k)) for page in pages)


def _money(source: str, tally: Tally) -> Json:
    tokens = {"input_tokens": tally.prompt_tokens, "output_tokens": tally.output_tokens}
    return {"model": source, "cost": Usage.of({source: tally}).cost, **tokens}


def _facts(entry: Entry, state: State) -> Json:
    if isinstance(entry, InputMessage):
        return {"role": "feedback" if entry.feedback else entry.role}
    if isinstance(entry, Reply):
        pace = {"seconds": (entry.at - entry.started) / 1e6, "waited": entry.waited / 1e6, "retries": entry.retries}
        return {"stop_reason": entry.stop_reason, "worker": entry.worker, **pace, **_money(entry.source, entry.tally)}
    if isinstance(entry, ToolResult):
        call = {"call_id": entry.call_id, "tool": entry.call.name, "outcome": entry.outcome, "worker": entry.worker}
        children = {"child_ids": entry.child_ids[:_MOST_CHILDREN], "children": len(entry.child_ids)}
        return {"seconds": (entry.at - entry.started) / 1e6, **call, **(children if entry.child_ids else {})}
    if isinstance(entry, LateResult):
        return {"call_id": entry.call_id, "outcome": entry.outcome}
    if isinstance(entry, Charge):
        return _money(entry.source, entry.tally)
    if isinstance(entry, Note):
        if entry.key.startswith(ASKED):
            return {"kind": "approval", "outcome": "asked", "call_id": entry.value}
        given = Decision(*entry.value)
        decision: Json = {"outcome": "approved"} if given.allowed else {"outcome": "denied", "detail": given.reason}
        decision |= {"by": given.by or None, "args": given.args}
        return {"kind": "approval", "call_id": state.notes.get(ASKED + entry.key.removeprefix(DECIDED)), **decision}
    if isinstance(entry, Rewind):
        return {"outcome": entry.reason}
    if isinstance(entry, Stop):
        return {"outcome": entry.status, "stop_reason": entry.cause, "answer": entry.answer, "detail": entry.detail}
    return {}

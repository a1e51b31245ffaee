"""A run's history as steps for a reader: what was said and called, how long it took and what it cost."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field

from fleet.cluster.client.as_json import timestamp
from fleet.core import codec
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
from fleet.core.media import Content, describe, is_medium
from fleet.core.messages import Json, Setup
from fleet.core.usage import Tally, Usage
from fleet.stores.redis.reader import StoredRun
from fleet.stores.redis.snapshots import decoding

_BOOKKEEPING = (ToolStart.kind, Delegation.kind, Note.kind)
MOST_PARTS = 100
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
    more_parts: int | None = Field(default=None, description=f"How many follow the first {MOST_PARTS}")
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


def _blocks(entry: Entry) -> list[Json]:
    content: Content = getattr(entry, "blocks", None) or getattr(entry, "content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _is_stored_medium(block: Json) -> bool:
    return is_medium(block) and block["source"]["type"] == "bytes"


def _is_part(block: Json) -> bool:
    if (kind := block["type"]) in ("text", "thinking"):
        return bool(block[kind])
    return kind.endswith(("tool_use", "_tool_result")) or _is_stored_medium(block)


def _is_approval(kind: str, chunk: bytes) -> bool:
    note = codec.unpack_entries(chunk)[0] if kind == Note.kind else None
    return isinstance(note, Note) and note.key.startswith((ASKED, DECIDED))


def _decoded(shown: list[tuple[str, bytes]], step: int) -> Entry:
    with decoding("run"):
        return codec.unpack_entries(shown[step][1])[0]


class Transcript:
    """Entries are decoded only as they are shown, since making the State of a very wide run takes seconds."""

    def __init__(self, run: StoredRun) -> None:
        with decoding("run"):
            self.record = codec.unpack_record(run.log[0])
            self.setup = Setup.unpack(run.setup) if run.setup else None
            stored = itertools.chain.from_iterable(map(codec.split_entries, run.log[1:]))
            self._shown = [each for each in stored if each[0] not in _BOOKKEEPING or _is_approval(*each)]
        _, spend, presumed = codec.unpack(run.totals)
        self.usage = Usage.of(dict(spend), presumed)
        self._entry = functools.cache(functools.partial(_decoded, self._shown))

    def __len__(self) -> int:
        return len(self._shown)

    def _steps_of(self, *kinds: type[Entry]) -> list[int]:
        wanted = {each.kind for each in kinds}
        return [index for index, (kind, _) in enumerate(self._shown) if kind in wanted]

    @property
    def prompt(self) -> str:
        first = self._entry(0) if self._shown else None
        return describe(first.content) if isinstance(first, InputMessage) else ""

    @functools.cached_property
    def stop(self) -> Stop | None:
        latest = [self._entry(step) for step in self._steps_of(InputMessage, Reply, Rewind, Stop)[-1:]]
        return next((entry for entry in latest if isinstance(entry, Stop)), None)

    @property
    def turns(self) -> int:
        """A Stop says how many it took since the one before, so those replies need no decoding."""
        turns, counted = 0, False
        for step in reversed(self._steps_of(Reply, Rewind, Stop)):
            if counted and self._shown[step][0] == Reply.kind:
                continue
            if isinstance(entry := self._entry(step), Rewind):
                return turns + entry.turn
            counted = isinstance(entry, Stop) and entry.turns > 0
            turns += entry.turns if isinstance(entry, Stop) else isinstance(entry, Reply) and entry.kept
        return turns

    def _blocks_at(self, step: int) -> list[Json]:
        return _blocks(self._entry(step)) if step < len(self) else []

    def media(self, step: int) -> list[Json]:
        return list(filter(_is_stored_medium, self._blocks_at(step)))

    def parts(self, step: int, offset: int, limit: int) -> tuple[list[Part], int]:
        """A page of a step's, and how many it has."""
        blocks = list(filter(_is_part, self._blocks_at(step)))
        urls = map(
            f"/v1/runs/{self.record.id}/steps/{step}/media/{{}}".format,
            itertools.count(sum(map(_is_stored_medium, blocks[:offset]))),
        )
        return [_part(block, urls) for block in blocks[offset : offset + limit]], len(blocks)

    def steps(self, offset: int, limit: int) -> list[Step]:
        @functools.cache
        def tools_of(reply: int) -> dict[str, str]:
            return {block["id"]: block["name"] for block in self._blocks_at(reply) if block["type"] == "tool_use"}

        steps, replies = [], self._steps_of(Reply)
        asked = {note.key: note.value for note in map(self._entry, self._steps_of(Note)) if isinstance(note, Note)}
        for index in range(offset, min(offset + limit, len(self))):
            entry = self._entry(index)
            parts, total = self.parts(index, 0, MOST_PARTS)
            step = {"index": index, "kind": entry.kind, "at": timestamp(entry.at / 1e6), "parts": parts}
            step |= {"more_parts": total - len(parts) or None} | _facts(entry, asked)
            if isinstance(entry, ToolResult):  # after a rewind, its call may be in any earlier reply
                earlier = map(tools_of, reversed(replies[: bisect.bisect(replies, index)]))
                step["tool"] = next((tools[entry.call_id] for tools in earlier if entry.call_id in tools), None)
            steps.append(Step.model_validate(step))
        return steps


def _part(block: Json, media_urls: Iterator[str]) -> Part:
    kind = block["type"]
    if kind in ("text", "thinking"):
        return Part(type=kind, text=block[kind])
    if kind.endswith("tool_use"):
        return Part(type="tool_call", call_id=block["id"], tool=block["name"], args=block["input"])
    if kind.endswith("_tool_result"):
        return Part(type="provider_result", call_id=block.get("tool_use_id"), text=_sources(block))
    media_type, size = block["source"]["media_type"], len(block["source"]["data"])
    return Part(type=kind, text=block.get("title"), media_type=media_type, size=size, url=next(media_urls))


def _sources(block: Json) -> str:
    """The pages that a provider's own tool found. Their text is encrypted, or very long."""
    found = block.get("content")
    pages = [page for page in (found if isinstance(found, list) else [found]) if isinstance(page, dict)]
    return "\n".join(" ".join(str(page[k]) for k in ("title", "url", "error_code") if page.get(k)) for page in pages)


def _money(source: str, tally: Tally) -> Json:
    tokens = {"input_tokens": tally.prompt_tokens, "output_tokens": tally.output_tokens}
    return {"model": source, "cost": tally.cost, **tokens}


def _facts(entry: Entry, asked: dict[str, str]) -> Json:
    if isinstance(entry, InputMessage):
        return {"role": "feedback" if entry.feedback else entry.role}
    if isinstance(entry, Reply):
        pace = {"seconds": (entry.at - entry.started) / 1e6, "waited": entry.waited / 1e6, "retries": entry.retries}
        return {"stop_reason": entry.stop_reason, "worker": entry.worker, **pace, **_money(entry.source, entry.tally)}
    if isinstance(entry, ToolResult):
        call = {"call_id": entry.call_id, "outcome": entry.outcome, "worker": entry.worker}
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
        return {"kind": "approval", "call_id": asked.get(ASKED + entry.key.removeprefix(DECIDED)), **decision}
    if isinstance(entry, Rewind):
        return {"outcome": entry.reason}
    if isinstance(entry, Stop):
        return {"outcome": entry.status, "stop_reason": entry.cause, "answer": entry.answer, "detail": entry.detail}
    return {}

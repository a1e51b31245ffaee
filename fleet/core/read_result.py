"""The tool with which a model reads a result that was too long to show, or that compaction has cleared."""

from __future__ import annotations

import re

import orjson

from fleet.core.context import ToolContext
from fleet.core.errors import ToolError
from fleet.core.history import Entry, InputMessage, Reply, ToolResult
from fleet.core.messages import Json, text_of
from fleet.core.results import READ_RESULT, head, text_of_item
from fleet.core.tools import DirectTool, Result

_SCHEMA = {
    "type": "object",
    "properties": {
        "call_id": {"type": "string"},
        "item": {"type": "integer", "description": "Of a batch"},
        "offset": {"type": "integer", "description": "First character; below zero counts from the end"},
        "search": {"type": "string", "description": "Without call_id: find these words in earlier turns"},
    },
}
_MOST_HITS, _AROUND_HIT = 20, 200


class ReadResult(DirectTool):
    read_only = True

    def __init__(self) -> None:
        super().__init__(READ_RESULT, "Read a tool result that was cut short or cleared.", _SCHEMA)

    async def call(self, args: Json, context: ToolContext) -> str | Result:
        state, call_id = context.state, args.get("call_id")
        result = _result_of(call_id, recent := state.recent if state.skipped else state.attempt)
        history = await context.in_thread(lambda: state.attempt) if state.skipped and not result else recent
        if not call_id and (words := args.get("search")):
            return _search(str(words), history)
        if (result := result or _result_of(call_id, history)) is None:
            raise ToolError(f"No earlier call has the id {call_id!r}.")
        item, offset = args.get("item"), args.get("offset") or 0
        if result.blocks and item is None and not offset:
            return Result(result.content, blocks=result.blocks)
        try:
            text = result.content if item is None else text_of_item(orjson.loads(result.content)[item])
            start = max(len(text) + offset, 0) if offset < 0 else offset
            room = min(context.room - 200, 100_000)
            end = min(start + len(head(text[start : start + room], room)), len(text))
            rest = f"Read on with offset={end}." if end < len(text) else "That is the end."
            return f"{text[start:end]}\n[Characters {start:,} to {end:,} of {len(text):,}. {rest}]"
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ToolError(f"Call {call_id} has no item {item!r} with an offset {offset!r}.") from None


def _result_of(call_id: object, history: list[Entry]) -> ToolResult | None:
    return next((each for each in reversed(history) if isinstance(each, ToolResult) and each.call_id == call_id), None)


def _search(words: str, history: list[Entry]) -> str:
    pattern, hits = re.compile(re.escape(words), re.IGNORECASE), []
    for entry in history:
        if isinstance(entry, ToolResult) and entry.call.name != READ_RESULT:
            where, text = f'call_id="{entry.call_id}"', entry.content
        elif isinstance(entry, InputMessage | Reply):
            where, text = (
                ("your reply", entry.text) if isinstance(entry, Reply) else ("a message", text_of(entry.content))
            )
        else:
            continue
        if found := pattern.search(text):
            start = max(found.start() - _AROUND_HIT, 0)
            hits.append(f"[{where}, offset={start}] {text[start : found.end() + _AROUND_HIT]}")
    more = f"\n[The first {_MOST_HITS} of {len(hits)} places. Search for more words.]" * (len(hits) > _MOST_HITS)
    return "\n".join(hits[:_MOST_HITS]) + more or "No earlier turn has these words in this order."


read_result = ReadResult()

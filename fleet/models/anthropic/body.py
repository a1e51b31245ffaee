"""The JSON body of a Messages API request, with its cache breakpoints."""

from __future__ import annotations

import functools
from collections.abc import Set
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from fleet.core.messages import Json, Setup
from fleet.models.anthropic.messages import Conversation, blocks_of
from fleet.models.anthropic.schemas import output_format, tool_spec
from fleet.models.base import Request
from fleet.models.hosted import Remedy
from fleet.models.schemas import asking_for
from fleet.models.wire import encode

_BREAKPOINTS = {"5m": {"type": "ephemeral"}, "1h": {"type": "ephemeral", "ttl": "1h"}}
_LOOKBACK_BLOCKS = 20
_MICROSECONDS_A_DAY = 86_400 * 10**6


class _Prefix(NamedTuple):
    fields: Json  # the system prompt and the tools, encoded
    format: Json | None
    aliases: dict[str, dict[str, str]]


@functools.lru_cache(maxsize=256)
def _prefix(setup: Setup, ttl: str | None, day: int, show_schema: bool) -> _Prefix:
    """What comes before the messages. With a `ttl`, it ends in a breakpoint."""
    specs = [tool_spec(spec) for spec in setup.tools]
    tools = [spec for spec, _ in specs]
    system: Any = setup.system
    if any(tool.get("type", "").startswith("web_search") for tool in tools):
        # The day on which the run began, since a change would void its thinking and its cache.
        date = f"Today's date is {datetime.fromtimestamp(day * 86_400, UTC):%Y-%m-%d}, as of this conversation's start."
        system = f"{system}\n\n{date}" if system else date
    format = output_format(setup.output_schema) if setup.output_schema and not show_schema else None
    if setup.output_schema and not format:
        system = asking_for(setup.output_schema, system)
    if ttl and system:
        system = [{"type": "text", "text": system, "cache_control": _BREAKPOINTS[ttl]}]
    elif ttl and tools:
        tools[-1] = {**tools[-1], "cache_control": _BREAKPOINTS[ttl]}
    fields = {name: orjson.Fragment(encode(part)) for name, part in (("system", system), ("tools", tools)) if part}
    return _Prefix(fields, format, {spec["name"]: aliases for spec, aliases in specs if aliases})


def body_of(model: str, request: Request, cache: bool, remedies: Set[Remedy], marks_last_block: bool) -> Json:
    """A `max_tokens` of 0 gives the request that warms the cache with what the run shares with its siblings.

    `marks_last_block` is for an API that may not take `cache_control` at the top level.
    """
    state, setup, record = request.state, request.setup, request.state.record
    body = {"model": model, **request.options, "max_tokens": request.max_tokens}
    marks = cache and "cache_control" not in body  # breakpoints of ours could contradict one that was asked for
    # A first question without tools has no next turn to read what it would write.
    keeps_history = marks and request.cache_for and (setup.tools or state.turn) and request.max_tokens
    ttl = request.cache_for or "5m"  # one for all, since the API refuses a longer one after a shorter
    prefix_ttl = ttl if keeps_history or (marks and record.siblings > 1) else None
    prefix = _prefix(setup, prefix_ttl, record.created // _MICROSECONDS_A_DAY, Remedy.SHOW_SCHEMA in remedies)
    body |= prefix.fields
    if prefix.format:
        body["output_config"] = {**body.get("output_config", {}), "format": prefix.format}
    messages = _conversation(request).messages(state.transcript, prefix.aliases, Remedy.DROP_THINKING in remedies)
    shared, split = [], record.shared_prefix
    if cache and split and isinstance(prompt := messages[0]["content"], str) and prompt[split:].strip():
        shared = [{"type": "text", "text": prompt[:split], **({"cache_control": _BREAKPOINTS[ttl]} if marks else {})}]
        messages = [{"role": "user", "content": [*shared, {"type": "text", "text": prompt[split:]}]}, *messages[1:]]
    if not request.max_tokens:
        messages = [{"role": "user", "content": [*shared, {"type": "text", "text": "."}]}]
    if keeps_history:
        if not request.probably_last and marks_last_block:
            messages = _marked(messages, len(messages) - 1, _BREAKPOINTS[ttl])
        elif not request.probably_last:
            body["cache_control"] = _BREAKPOINTS[ttl]
        if len(messages) > 2 and messages[-3]["role"] == "user" and (request.probably_last or _out_of_reach(messages)):
            messages = _marked(messages, len(messages) - 3, _BREAKPOINTS[ttl])  # where the request before ended
    body["messages"] = messages
    return body


def pieces_of(body: Json, request: Request) -> list[bytes]:
    """The body's JSON. Most pieces were encoded for the run's earlier requests, and are not copied."""
    messages = _conversation(request).encoded(body["messages"])
    separated = [b","] * (2 * len(messages) - 1)
    separated[::2] = messages
    others = encode({name: value for name, value in body.items() if name != "messages"})
    return [others[:-1], b',"messages":[', *separated, b"]}"]


def _conversation(request: Request) -> Conversation:
    if Conversation not in request.kept:
        request.kept[Conversation] = Conversation()
    conversation: Conversation = request.kept[Conversation]
    return conversation


def _out_of_reach(messages: list[Json]) -> bool:
    """After a reply with many calls, the API would not look back as far as the entry of the request before."""
    return len(blocks_of(messages[-2])) + len(blocks_of(messages[-1])) >= _LOOKBACK_BLOCKS


def _marked(messages: list[Json], index: int, breakpoint: Json) -> list[Json]:
    *earlier, last = blocks_of(messages[index])
    marked = {**messages[index], "content": [*earlier, {**last, "cache_control": breakpoint}]}
    return [*messages[:index], marked, *messages[index + 1 :]]

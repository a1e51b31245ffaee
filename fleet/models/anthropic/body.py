"""The JSON body of a Messages API request, with its cache breakpoints."""

from __future__ import annotations

import functools
from typing import Any

import orjson

from fleet.core.messages import Json, Setup
from fleet.models.base import Request

_BREAKPOINTS = {"5m": {"type": "ephemeral"}, "1h": {"type": "ephemeral", "ttl": "1h"}}
_LOOKBACK_BLOCKS = 20


@functools.lru_cache(maxsize=256)
def _prefix(setup: Setup, ttl: str | None) -> Json:
    """What comes before the messages, encoded once. With a `ttl`, it ends in a breakpoint."""
    tools: list[Json] = list(setup.tools)
    system: Any = setup.system
    if ttl and system:
        system = [{"type": "text", "text": system, "cache_control": _BREAKPOINTS[ttl]}]
    elif ttl and tools:
        tools[-1] = {**tools[-1], "cache_control": _BREAKPOINTS[ttl]}
    return {name: orjson.Fragment(orjson.dumps(part)) for name, part in (("system", system), ("tools", tools)) if part}


@functools.lru_cache(maxsize=256)
def _output_format(setup: Setup) -> Json:
    import anthropic

    assert setup.output_schema
    return {"type": "json_schema", "schema": anthropic.transform_schema(setup.output_schema)}


def body_of(model: str, request: Request, cache: bool) -> Json:
    """A `max_tokens` of 0 gives the request that warms the cache with what the run shares with its siblings."""
    state, setup, messages = request.state, request.setup, request.state.transcript
    body = {"model": model, **request.options, "max_tokens": request.max_tokens}
    marks = cache and "cache_control" not in body  # breakpoints of ours could contradict one that was asked for
    # A first question without tools has no next turn to read what it would write.
    keeps_history = marks and request.cache_for and (setup.tools or state.turn) and request.max_tokens
    ttl = request.cache_for or "5m"  # one for all, since the API refuses a longer one after a shorter
    body |= _prefix(setup, ttl if keeps_history or (marks and state.record.siblings > 1) else None)
    if setup.output_schema:
        body["output_config"] = {**body.get("output_config", {}), "format": _output_format(setup)}
    shared = []
    if cache and (split := state.record.shared_prefix):
        prompt = messages[0]["content"]
        shared = [{"type": "text", "text": prompt[:split], **({"cache_control": _BREAKPOINTS[ttl]} if marks else {})}]
        messages = [{"role": "user", "content": [*shared, {"type": "text", "text": prompt[split:]}]}, *messages[1:]]
    if not request.max_tokens:
        messages = [{"role": "user", "content": [*shared, {"type": "text", "text": "."}]}]
    if keeps_history:
        if not request.probably_last:
            body["cache_control"] = _BREAKPOINTS[ttl]
        if len(messages) > 2 and (request.probably_last or _is_out_of_reach(messages)):
            messages = _with_last_request_marked(messages, _BREAKPOINTS[ttl])
    body["messages"] = messages
    return body


def _is_out_of_reach(messages: list[Json]) -> bool:
    """After a reply with many calls, the API would not look back as far as the entry of the request before."""
    return len(_blocks(messages[-2])) + len(_blocks(messages[-1])) >= _LOOKBACK_BLOCKS


def _with_last_request_marked(messages: list[Json], breakpoint: Json) -> list[Json]:
    if messages[-3]["role"] != "user":
        return messages
    *earlier, last = _blocks(messages[-3])
    marked = {"role": "user", "content": [*earlier, {**last, "cache_control": breakpoint}]}
    return [*messages[:-3], marked, *messages[-2:]]


def _blocks(message: Json) -> list[Json]:
    content: str | list[Json] = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content

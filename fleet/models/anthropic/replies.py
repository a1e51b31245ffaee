"""Reading what the Messages API answers: whole replies, streams and errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fleet.core.messages import Json
from fleet.models.anthropic import usage
from fleet.models.anthropic.schemas import name_behind
from fleet.models.base import Completion, ErrorKind, Login, ModelError, arguments_of
from fleet.models.failures import Refused, ended_early
from fleet.models.wire import parse, storable

if TYPE_CHECKING:
    import anthropic

STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "validationException": 400,
    "throttlingException": 429,
}
"""For an error inside a stream or a batch, which has only a type. The last two are Bedrock's."""


def completion_of(message: Json, headers: Mapping[str, str], tariff: usage.Tariff) -> Completion:
    counts, blocks = message["usage"], message["content"]
    if not isinstance(counts, dict) or not isinstance(blocks, list):
        raise KeyError("content and usage")
    for block in blocks:
        if block["type"] == "tool_use":
            block["input"] = {name_behind(key): value for key, value in arguments_of(block["input"]).items()}
    passes, searches = usage.passes_of(counts), (counts.get("server_tool_use") or {}).get("web_search_requests") or 0
    return Completion(
        blocks,
        message["stop_reason"] or "",
        usage.tally_of(passes, searches),
        headers,
        usage.written_for_an_hour(passes),
        usage.cost_of(message, searches, tariff),
        usage.context_tokens(message),
    )


async def read_stream(events: anthropic.AsyncStream[object], on_text: Callable[[str], None] | None) -> Json:
    """The message that an unstreamed request would have given."""
    message: Json = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    event: Any
    async with events:
        async for event in events:
            if event["type"] == "message_start":
                message = event["message"]
            elif event["type"] == "content_block_start":
                message["content"].append(event["content_block"])
            elif event["type"] == "content_block_delta":
                delta = event["delta"]
                if delta.pop("type") == "citations_delta":
                    block = message["content"][event["index"]]
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
                    continue
                for name, piece in delta.items():
                    pieces.setdefault((event["index"], name), []).append(piece or "")
                if on_text and delta.get("text"):
                    on_text(delta["text"])
            elif event["type"] == "message_delta":
                message |= event["delta"]
                message["usage"] |= {name: count for name, count in event["usage"].items() if count is not None}
    if not message.get("stop_reason"):  # the SDK raises nothing when a stream ends early
        raise ended_early()
    for (index, name), parts in pieces.items():
        block, text = message["content"][index], "".join(parts)
        if name != "partial_json":
            block[name] = (block.get(name) or "") + text
        elif text and message["stop_reason"] in ("tool_use", "end_turn", "pause_turn", "stop_sequence"):
            block["input"] = parse(text)
    whole: Json = storable(message)
    return whole


def failure_of(error: Exception, model: str, login: Login) -> ModelError:
    import anthropic

    from fleet.models.connections import BROKEN, connection_failed

    if isinstance(error, anthropic.APIStatusError):
        body = error.body[0] if isinstance(error.body, list) and error.body else error.body  # Vertex sends a list
        inner = body.get("error", body) if isinstance(body, dict) else None
        said = str(inner.get("message") or inner.get("Message") or body) if isinstance(inner, dict) else error.message
        mid_stream = error.status_code == 200
        status = STATUSES.get(error.type or "", 500) if mid_stream else error.status_code
        headers, code = error.response.headers, error.error_code or ""
        return Refused(model, status, login.redact(said), headers, code=code, key=login.key_source, billed=mid_stream)
    if isinstance(error, anthropic.APIConnectionError):
        return connection_failed(model, error.request.url, error)
    if isinstance(error, BROKEN):
        return connection_failed(model, login.url, error)
    return ModelError(f"{model} cannot be called: {error}", ErrorKind.PERMANENT)

"""Reading what the Messages API answers: whole replies, streams and errors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fleet.core.messages import Json
from fleet.core.usage import Tally
from fleet.models.base import Completion, ErrorKind, ModelError
from fleet.models.hosted import error_for, parse, storable, whole_characters

if TYPE_CHECKING:
    import anthropic

_SPEND_LIMITS = (
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "linked_organization_spend_limit_reached",
)
_STATUS_IN_STREAM = {"rate_limit_error": 429, "invalid_request_error": 400, "authentication_error": 401}


def completion_of(message: Json, headers: Mapping[str, str]) -> Completion:
    usage, blocks = message["usage"], message["content"]
    if not isinstance(usage, dict) or not isinstance(blocks, list):
        raise KeyError("content and usage")
    if any(block["type"] == "tool_use" and not isinstance(block["input"], dict) for block in blocks):
        raise KeyError("a tool's input")
    used = Tally(
        input_tokens=usage.get("input_tokens") or 0,
        output_tokens=usage.get("output_tokens") or 0,
        cache_read_tokens=usage.get("cache_read_input_tokens") or 0,
        cache_write_tokens=usage.get("cache_creation_input_tokens") or 0,
        searches=(usage.get("server_tool_use") or {}).get("web_search_requests") or 0,
    )
    for_an_hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
    return Completion(blocks, message["stop_reason"] or "", used, headers, for_an_hour)


async def read_stream(
    client: anthropic.AsyncAnthropic, body: bytes, on_text: Callable[[str], None] | None
) -> Completion:
    import anthropic

    stream_type = anthropic.AsyncStream[object]  # plain dicts: typed events cost ten times as much
    events = await client.post("/v1/messages", content=body, cast_to=object, stream=True, stream_cls=stream_type)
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
                    on_text(whole_characters(delta["text"]))
            elif event["type"] == "message_delta":
                message |= event["delta"]
                message["usage"] |= {name: count for name, count in event["usage"].items() if count is not None}
    if not message.get("stop_reason"):  # the SDK raises nothing when a stream ends early
        raise ModelError("The reply's stream ended early.", ErrorKind.TRANSIENT, billed=True)
    for (index, name), parts in pieces.items():
        block, text = message["content"][index], "".join(parts)
        if name != "partial_json":
            block[name] = (block.get(name) or "") + text
        elif text and message["stop_reason"] in ("tool_use", "end_turn", "pause_turn", "stop_sequence"):
            block["input"] = parse(text)
    return completion_of(storable(message), events.response.headers)


def classify(error: Exception, model: str) -> ModelError:
    import anthropic

    if not isinstance(error, anthropic.APIStatusError):
        from fleet.models.anthropic.connection import was_sent

        cause, sent = error.__cause__ or error, was_sent(error)
        what = f"The connection to {model} broke" if sent else f"Cannot reach {model}"
        return ModelError(
            f"{what}: {str(cause).rstrip('.') or type(cause).__name__}.",
            ErrorKind.TRANSIENT,
            billed=sent,
            unreached=not sent,
        )
    headers, said = error.response.headers, error.api_message or error.message[:300]
    mid_stream = error.status_code == 200
    status = _STATUS_IN_STREAM.get(error.type or "", 500) if mid_stream else error.status_code
    text = whole_characters(f"{model} answered {status}: {said.rstrip('.')}.")
    out_of_credit = status == 400 and any(words in said for words in ("usage limits", "spend limit", "credit balance"))
    key, spent = "ANTHROPIC_API_KEY where the agents run", out_of_credit or error.error_code in _SPEND_LIMITS
    return error_for(status, text, headers, key=key, spent=spent, billed=mid_stream)

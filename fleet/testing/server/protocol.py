"""The rules for which the real API answers 400."""

import re
from collections.abc import Iterator
from itertools import pairwise

from fleet.testing.server import media, schemas
from fleet.testing.server.cache import MAX_BREAKPOINTS, breakpoints
from fleet.testing.server.reply import Failure
from fleet.testing.server.request import Json, Request, blocks

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
THINKING = ("thinking", "redacted_thinking")


def check(request: Request, context_window: int) -> None:
    """Raise a `Failure` that names the first rule this request breaks."""
    try:
        fault = next(_faults(request, context_window), None)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        fault = f"malformed request: {error!r}"
    if fault:
        raise Failure(400, fault)


def _faults(request: Request, context_window: int) -> Iterator[str]:
    yield from _parameters(request)
    yield from _tools(request)
    yield from _conversation(request.messages)
    yield from _calls(request.messages)
    yield from _server_calls(request.messages)
    users = [position.block for position in request.positions if position.role == "user"]
    inside = [inner for block in users if block["type"] == "tool_result" for inner in blocks(block.get("content", []))]
    yield from media.faults(users + inside, context_window)
    yield from _signatures(request)
    yield from _caching(request)
    if request.whole.tokens > context_window:
        yield f"prompt is too long: {request.whole.tokens} tokens > {context_window} maximum"


def _parameters(request: Request) -> Iterator[str]:
    body = request.body
    yield from (f"{name}: Field required" for name in ("model", "max_tokens", "messages") if name not in body)
    yield from (f"{name} is not supported" for name in ("temperature", "top_p", "top_k") if name in body)
    if not body["messages"]:
        yield "messages: at least one message is required"
    if body["max_tokens"] < 0:
        yield "max_tokens: must be at least 0"
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "tool_choice: a forced choice is not supported"
    if body["max_tokens"] == 0 and (body.get("stream") or request.schema or request.batch_id):
        yield "max_tokens: 0 cannot be streamed, batched or combined with output_config.format"
    if request.batch_id and body.get("stream"):
        yield "stream: a request in a batch cannot be streamed"
    if request.schema:
        yield from schemas.strict_faults(request.schema, "output_config.format.schema")
        if any(p.block.get("type") == "document" and p.block.get("citations") for p in request.positions):
            yield "citations cannot be combined with output_config.format"


def _tools(request: Request) -> Iterator[str]:
    if len(set(request.tools)) < len(request.tools):
        yield "tools: Tool names must be unique"
    for tool in request.body.get("tools", ()):
        if not TOOL_NAME.fullmatch(tool["name"]):
            yield f"tools: the name {tool['name']!r} must match {TOOL_NAME.pattern}"
        if tool.get("type", "custom") == "custom":
            yield from schemas.tool_faults(tool["input_schema"], f"tools.{tool['name']}.input_schema")
        if tool.get("strict"):
            yield from schemas.strict_faults(tool["input_schema"], f"tools.{tool['name']}.input_schema")


def _conversation(messages: list[Json]) -> Iterator[str]:
    unanswered: list[str] = []
    for index, message in enumerate(messages):
        content = blocks(message["content"])
        if message["role"] not in ("user", "assistant"):
            yield f"messages.{index}: unexpected role {message['role']!r}"
        texts = [b["text"] for b in content if b["type"] == "text"]
        words = ["".join(texts)] if texts and message["role"] == "assistant" else texts  # citations split its text
        if message["role"] == "assistant" and content and content[-1]["type"] in THINKING:
            yield f"messages.{index}: The final block in an assistant message cannot be `thinking`"
        if not (content and all(texts) and all(text.strip() for text in words)):
            yield f"messages.{index}: content and text blocks must be non-empty"
        if message["role"] == "user" and any(b["type"] == "text" and b.get("citations") for b in content):
            yield f"messages.{index}: citations are not allowed on user text"
        answered = [b["tool_use_id"] for b in content if b["type"] == "tool_result"]
        if sorted(answered) != sorted(unanswered):
            yield f"messages.{index}: each tool_use needs exactly one tool_result in the next message"
        if any(b["type"] != "tool_result" for b in content[: len(answered)]):
            yield f"messages.{index}: tool_result blocks must come first"
        unanswered = [b["id"] for b in content if b["type"] == "tool_use"]
    if unanswered:
        yield "messages: the last tool_use has no tool_result"
    last = messages[-1]
    # A paused turn is the one case in which the conversation may end with the model's own words.
    if last["role"] == "assistant" and not any(b["type"] == "server_tool_use" for b in blocks(last["content"])):
        yield "messages: prefill is not supported, so the conversation must end with a user message"


def _calls(messages: list[Json]) -> Iterator[str]:
    content = [block for message in messages for block in blocks(message["content"])]
    calls = [block for block in content if block["type"] == "tool_use"]
    if len({call["id"] for call in calls}) < len(calls):
        yield "messages: tool_use ids must be unique"
    if not all(CALL_ID.fullmatch(call["id"]) and isinstance(call["input"], dict) for call in calls):
        yield f"messages: a tool_use needs an id that matches {CALL_ID.pattern}, and an object as its input"
    for block in content:
        if block.get("is_error") and any(inner["type"] != "text" for inner in blocks(block.get("content", []))):
            yield "tool_result: all content must be type `text` if `is_error` is true"


def _server_calls(messages: list[Json]) -> Iterator[str]:
    pending: set[str] = set()
    for message in messages:
        for block in blocks(message["content"]):
            if message["role"] == "user" and block["type"] != "tool_result" and pending:
                yield f"messages: the server tool use {min(pending)} was found without its result"
            elif block["type"] == "server_tool_use":
                pending.add(block["id"])
            elif block["type"].startswith("web_") and block["tool_use_id"] not in pending:
                yield f"messages: the result for {block['tool_use_id']} has no server_tool_use before it"
            pending.discard(block.get("tool_use_id", ""))


def _signatures(request: Request) -> Iterator[str]:
    for before, position in pairwise(request.positions):
        if position.block.get("type") == "thinking" and position.block["signature"] != before.prefix.digest:
            yield "Invalid `signature` in `thinking` block: the system prompt, tools or earlier messages were changed"


def _caching(request: Request) -> Iterator[str]:
    marks = breakpoints(request)
    if len(marks) > MAX_BREAKPOINTS:
        yield f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided. Found {len(marks)}."
    if ("5m", "1h") in pairwise(marks.values()):
        yield "cache_control: a ttl of 1h must not come after a ttl of 5m"
    if any(request.positions[index].block.get("type") == "thinking" for index in marks):
        yield "cache_control cannot be set on a thinking block"

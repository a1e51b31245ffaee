"""Between the Messages API's blocks, in which every history is kept, and the Chat Completions format."""

from __future__ import annotations

import re
from collections.abc import Iterator

import orjson

from fleet.core.messages import Json, text_of
from fleet.core.records import digest
from fleet.core.usage import Tally
from fleet.models.base import ErrorKind, ModelError, Request
from fleet.models.hosted import parse

INVALID_JSON = "INVALID_JSON"
"""The only argument of a call whose arguments were no JSON object. Tools refuse it, and the model tries again."""
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


def body_of(model: str, request: Request, official: bool) -> Json:
    """`official` is for OpenAI's own models, which differ from the servers that copy its API in two ways."""
    setup, system = request.setup, request.setup.system
    limit = "max_completion_tokens" if official else "max_tokens"
    body: Json = {"model": model, **request.options, limit: request.max_tokens}
    if setup.tools:
        body["tools"] = [_function(spec, model) for spec in setup.tools]
    if schema := setup.output_schema:
        # Other servers hold the whole reply to the format, tool calls included, and never show the model the schema.
        if official or not setup.tools:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        if not official:
            rule = f"Give your final answer as JSON alone, in this schema: {orjson.dumps(schema).decode()}"
            system = f"{system}\n\n{rule}" if system else rule
    messages = [{"role": "system", "content": system}] if system else []
    body["messages"] = messages + [each for message in request.state.transcript for each in _messages(message)]
    return body


def _function(spec: Json, model: str) -> Json:
    if "input_schema" not in spec:
        raise ModelError(f"{model} cannot run {spec['name']}, a tool of Anthropic's. Give it to a Claude subagent.")
    function = {"name": spec["name"], "description": spec["description"], "parameters": spec["input_schema"]}
    return {"type": "function", "function": function}


def _messages(message: Json) -> Iterator[Json]:
    role, content = message["role"], message["content"]
    if isinstance(content, str):
        yield message
    elif role == "assistant":  # another provider's thinking and searches mean nothing here
        calls = [_call(block) for block in content if block["type"] == "tool_use"]
        yield {"role": role, "content": text_of(content), **({"tool_calls": calls} if calls else {})}
    else:
        for block in content:
            if block["type"] == "tool_result":
                text = "Error: " * bool(block.get("is_error")) + text_of(block["content"])
                yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}
        if parts := [_part(block) for block in content if block["type"] != "tool_result"]:
            yield {"role": role, "content": parts}


def _call(block: Json) -> Json:
    function = {"name": block["name"], "arguments": orjson.dumps(block["input"]).decode()}
    return {"id": block["id"], "type": "function", "function": function}


def _part(block: Json) -> Json:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    if block["type"] != "image" or (source := block["source"])["type"] not in ("url", "base64"):
        raise ModelError(f"Chat Completions takes text and images, not this {block['type']} block. Send its text.")
    url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
    return {"type": "image_url", "image_url": {"url": url}}


def read_reply(choice: Json, request: Request) -> tuple[list[Json], str]:
    """The blocks and the stop reason."""
    message = choice["message"]
    calls = message.get("tool_calls") or ()
    blocks = [{"type": "text", "text": message["content"]}] if message.get("content") else []
    earlier = (each["content"] for each in request.state.transcript if calls and isinstance(each["content"], list))
    taken = {block.get("id") for content in earlier for block in content}
    for call in calls:
        id, function = call.get("id") or "", call["function"]
        if id in taken or not re.fullmatch(r"[\w-]+", id, re.ASCII):  # some servers number each reply's from zero
            id = f"call_{digest(request.turn, len(blocks))}"
        taken.add(id)
        blocks.append({"type": "tool_use", "id": id, "name": function["name"], "input": _input(function)})
    # Servers say "stop" after tool calls as often as "tool_calls".
    reason = _STOP_REASONS.get(choice.get("finish_reason") or "", "tool_use" if calls else "end_turn")
    return blocks, "refusal" if message.get("refusal") else reason


def _input(function: Json) -> Json:
    arguments = function.get("arguments") or {}
    try:
        parsed = parse(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {INVALID_JSON: arguments}


def tally_of(usage: Json | None, sent: bytes, blocks: list[Json]) -> Tally:
    if not usage:  # an estimate, since a budget could not hold against replies that look free
        return Tally(input_tokens=len(sent) // 3, output_tokens=len(orjson.dumps(blocks)) // 3)
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return Tally(
        input_tokens=max(usage["prompt_tokens"] - cached, 0),
        output_tokens=usage["completion_tokens"],
        cache_read_tokens=cached,
    )


class StreamedReply:
    """Puts a stream's chunks together into what an unstreamed request would have given."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._calls: list[Json] = []
        self._by_index: dict[int | None, Json] = {}
        self._refused = False
        self._reason: str | None = None
        self._usage: Json | None = None

    def add(self, chunk: Json) -> str:
        """Returns the chunk's text."""
        self._usage = chunk.get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        self._reason = choice.get("finish_reason") or self._reason
        self._refused |= bool(delta.get("refusal"))
        for piece in delta.get("tool_calls") or ():
            call, function = self._by_index.get(piece.get("index")), piece.get("function") or {}
            if call is None or (function.get("name") and piece.get("id") not in (None, call["id"])):
                call = self._by_index[piece.get("index")] = {"id": piece.get("id"), "name": "", "pieces": []}
                self._calls.append(call)
            call["name"] = call["name"] or function.get("name") or ""
            call["pieces"].append(function.get("arguments") or "")
        self._text.append(delta.get("content") or "")
        return self._text[-1]

    def whole(self) -> Json:
        if not self._reason:
            raise ModelError("The reply's stream ended early.", ErrorKind.TRANSIENT, billed=True)
        calls = [
            {"id": c["id"], "function": {"name": c["name"], "arguments": "".join(c["pieces"])}} for c in self._calls
        ]
        message = {"content": "".join(self._text), "tool_calls": calls, "refusal": self._refused}
        return {"choices": [{"message": message, "finish_reason": self._reason}], "usage": self._usage}

"""Between the Messages API's blocks and the Responses API. OpenAI stores nothing: each request has the whole history.

A thinking block from this API has `items`: the reply's output in order, with its encrypted reasoning. Its messages and
calls are there only in outline, since their contents are the text and tool_use blocks that follow.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from fleet.core.messages import Json, Setup, text_of
from fleet.models.base import Request
from fleet.models.blocks import plain_text_of, with_thinking_of
from fleet.models.failures import ended_early
from fleet.models.openai.common import Target, file_of, format_of, functions_of, short_id, short_name, tool_use, url_of
from fleet.models.schemas import asking_for
from fleet.models.wire import encode

PATH = "/responses"
_LEAST_OUTPUT_TOKENS = 16
_CHAT_ONLY_OPTIONS = frozenset(
    {"frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "n", "prediction", "seed", "stop"}
    | {"response_format", "web_search_options"}
)
_WITHOUT_REASONING = re.compile(r"gpt-[34]|chatgpt|-chat")
_STOP_REASONS = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}


def can_take(request: Request) -> bool:
    return request.max_tokens >= _LEAST_OUTPUT_TOKENS and not request.options.keys() & _CHAT_ONLY_OPTIONS


def body_of(request: Request, target: Target) -> Json:
    setup, system = request.setup, request.setup.system
    body: Json = {"model": target.model, "store": False, **request.options, "max_output_tokens": request.max_tokens}
    # These options go by other names in Chat Completions, and either name will do.
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {"effort": effort, **body.get("reasoning", {})}
    if verbosity := body.pop("verbosity", None):
        body["text"] = {"verbosity": verbosity, **body.get("text", {})}
    if isinstance(choice := body.get("tool_choice"), dict) and "function" in choice:
        body["tool_choice"] = {"type": "function", "name": short_name(choice["function"]["name"])}
    if not _WITHOUT_REASONING.search(target.model):
        body["include"] = sorted({*body.get("include", ()), "reasoning.encrypted_content"})
    if setup.tools:  # left out, `strict` would make every optional parameter a required one
        body["tools"] = [{"type": "function", **each, "strict": False} for each in functions_of(setup, target.model)]
    if format := format_of(setup, target):
        body["text"] = {**body.get("text", {}), "format": {"type": "json_schema", **format, "strict": False}}
    elif setup.output_schema:
        system = asking_for(setup.output_schema, system)
    if system:
        body["instructions"] = system
    if request.on_text:
        body["stream"] = True
    messages = with_thinking_of(target.origin, request.state.transcript, target.drop_thinking)
    return body | {"input": [item for message in messages for item in _items(message, target.model)]}


def _items(message: Json, model: str) -> Iterator[Json]:
    content = message["content"]
    if isinstance(content, str):
        yield message
    elif message["role"] == "assistant":
        yield from _assistant(content)
    else:
        for block in content:
            if block["type"] == "tool_result":
                result, lead = block.get("content", ""), "Error: " * bool(block.get("is_error"))
                if isinstance(result, str):
                    output: str | list[Json] = lead + result
                else:
                    output = [{"type": "input_text", "text": lead}] * bool(lead) + [_part(b, model) for b in result]
                yield {"type": "function_call_output", "call_id": short_id(block["tool_use_id"]), "output": output}
        if parts := [_part(block, model) for block in content if block["type"] != "tool_result"]:
            yield {"role": "user", "content": parts}


def _assistant(blocks: list[Json]) -> list[Json]:
    texts = [block for block in blocks if block["type"] == "text"]
    calls = [_call(block) for block in blocks if block["type"] == "tool_use"]
    items: list[Json] = []
    for item in (item for block in blocks if block["type"] == "thinking" for item in block.get("items", ())):
        if item["type"] == "reasoning" or "content" in item:
            items.append(item)
        elif item["type"] == "message" and texts:
            items.append(_message(item, texts.pop(0)["text"]))
        elif item["type"] == "function_call" and calls:
            items.append(item | calls.pop(0))
    while items and items[-1]["type"] == "reasoning":  # the API refuses reasoning without the item that followed it
        items.pop()
    return items + ([{"role": "assistant", "content": text_of(texts)}] if texts else []) + calls


def _message(outline: Json, text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {**outline, "role": "assistant", "status": "completed", "content": content}


def _call(block: Json) -> Json:
    call = {"call_id": short_id(block["id"]), "name": short_name(block["name"])}
    return {"type": "function_call", **call, "arguments": encode(block["input"]).decode()}


def _part(block: Json, model: str) -> Json:
    if (text := plain_text_of(block)) is not None:
        return {"type": "input_text", "text": text}
    if block["type"] == "image":  # "auto" lets some models take a large picture at full size, past its bound in tokens
        return {"type": "input_image", "image_url": url_of(block, model), "detail": "high"}
    if url := block.get("source", {}).get("url"):
        return {"type": "input_file", "file_url": url}
    return {"type": "input_file", **file_of(block, model)}


def error_in(reply: Json) -> Json | None:
    """A failure that came under HTTP 200."""
    unfinished = reply.get("status") in ("failed", "cancelled", "queued", "in_progress")
    return {"message": f"its status is {reply['status']!r}"} if unfinished else None


def read(reply: Json, setup: Setup, target: Target) -> tuple[list[Json], str]:
    """The blocks and the stop reason."""
    output = reply["output"]
    has_calls = any(item["type"] == "function_call" for item in output)
    blocks, items, refused = [], [], False
    for item in output:
        outline = {name: item[name] for name in ("type", "id", "phase") if item.get(name)}
        if item["type"] == "reasoning" and item.get("encrypted_content"):
            items.append(outline | {"summary": item.get("summary", []), "encrypted_content": item["encrypted_content"]})
        elif item["type"] == "function_call":
            items.append(outline)
            blocks.append(tool_use(item.get("call_id"), item["name"], item.get("arguments"), setup))
        elif item["type"] == "message":
            refused |= any(part["type"] == "refusal" for part in item["content"])
            text = "".join(part.get("text") or "" for part in item["content"])
            if item.get("phase") == "commentary" and not has_calls:  # a preamble is no part of the answer
                items.append(_message(outline, text))
            elif text:
                items.append(outline)
                blocks.append({"type": "text", "text": text})
    if any(item["type"] == "reasoning" or "phase" in item for item in items):
        summary = "\n\n".join(part["text"] for item in items for part in item.get("summary", ()))
        blocks.insert(0, {"type": "thinking", "thinking": summary, "items": items, "origin": target.origin})
    if reply.get("status") == "incomplete":
        cause = (reply.get("incomplete_details") or {}).get("reason") or "max_output_tokens"
        return blocks, _STOP_REASONS.get(cause, cause)
    return blocks, "refusal" if refused else "tool_use" if has_calls else "end_turn"


class Stream:
    """The last event holds the whole reply."""

    def __init__(self) -> None:
        self._reply: Json | None = None

    def add(self, event: Json) -> str:
        """Returns the text that the event brings."""
        if event["type"] in ("response.completed", "response.incomplete", "response.failed"):
            self._reply = event["response"]
        elif event["type"] == "error":
            self._reply = {"error": event}
        return str(event["delta"]) if event["type"] == "response.output_text.delta" else ""

    def whole(self) -> Json:
        if not self._reply:
            raise ended_early()
        return self._reply

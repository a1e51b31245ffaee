"""Between the Messages API's blocks, in which every history is kept, and a Chat Completions request.

A thinking block from this API has `field`, which says where its text came from, and `extra` and `call_extra`, which
hold the signatures that came with the message and with each of its calls.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fleet.core import media
from fleet.core.messages import Json, text_of
from fleet.core.records import digest
from fleet.models.base import Request
from fleet.models.blocks import plain_text_of, with_thinking_of
from fleet.models.openai.common import Target, file_of, format_of, functions_of, short_id, short_name, url_of
from fleet.models.schemas import asking_for
from fleet.models.wire import encode

PATH = "/chat/completions"
IN_TAGS, IN_CHUNKS = "<think>", "content"
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # for a call that Gemini did not make


def body_of(request: Request, target: Target, newer_limit_name: bool) -> Json:
    setup, system = request.setup, request.setup.system
    limit = "max_completion_tokens" if newer_limit_name else "max_tokens"
    body: Json = {"model": target.model, **request.options, limit: request.max_tokens}
    if setup.tools:
        body["tools"] = [{"type": "function", "function": each} for each in functions_of(setup, target.model)]
    if format := format_of(setup, target):
        body["response_format"] = {"type": "json_schema", "json_schema": format}
    if setup.output_schema and not (format and target.by_openai):  # other servers never show the model the schema
        system = asking_for(setup.output_schema, system)
    if request.on_text:
        body["stream"] = True
    if request.on_text and target.vendor != "mistral":  # which refuses the option, and sends usage anyway
        body["stream_options"] = {"include_usage": True}
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for message in with_thinking_of(target.origin, request.state.transcript, target.drop_thinking):
        for each in _messages(message, target):
            if target.vendor == "mistral" and each["role"] == "user" and messages and messages[-1]["role"] == "tool":
                messages.append({"role": "assistant", "content": "OK"})  # it refuses a user's turn after a tool's
            messages.append(each)
    return body | {"messages": messages}


def _messages(message: Json, target: Target) -> Iterator[Json]:
    role, content = message["role"], message["content"]
    if isinstance(content, str):
        yield message
    elif role == "assistant":  # another provider's searches mean nothing here
        if (said := _assistant(content, target))["content"] or "tool_calls" in said:
            yield said
    else:
        parts = []
        for block in content:
            if block["type"] != "tool_result":
                parts.append(block)
                continue
            id, result = _id(block["tool_use_id"], target), block.get("content", "")
            text = "Error: " * bool(block.get("is_error")) + media.describe(result)
            yield {"role": "tool", "tool_call_id": id, "content": text}
            if attached := media.media_in(result):  # a tool's message can hold only text
                parts += [{"type": "text", "text": f"From the result of the tool call {id}:"}, *attached]
        if parts:
            yield {"role": role, "content": [_part(block, target) for block in parts]}


def _assistant(blocks: list[Json], target: Target) -> Json:
    thinking = next((block for block in blocks if block["type"] == "thinking"), {})
    text, thought, field = text_of(blocks), thinking.get("thinking"), thinking.get("field")
    message: Json = {"role": "assistant", "content": text, **thinking.get("extra", {})}
    if field == IN_TAGS:
        message["content"] = f"<think>{thought}</think>{text}"
    elif field == IN_CHUNKS:
        chunk = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
        message["content"] = [chunk, {"type": "text", "text": text}] if text else [chunk]
    elif field:
        message[field] = thought
    if calls := [_call(block, target) for block in blocks if block["type"] == "tool_use"]:
        extras: list[Any] = thinking.get("call_extra") or [_UNSIGNED if target.vendor == "google" else None]
        for call, extra in zip(calls, extras, strict=False):
            call |= {"extra_content": extra} if extra else {}
        message["tool_calls"] = calls
        if target.vendor == "deepseek":  # it wants the field even where the reasoning is gone, or was another model's
            message.setdefault("reasoning_content", "")
    return message


def _id(id: str, target: Target) -> str:
    if target.vendor == "mistral" and not (len(id) == 9 and id.isalnum()):  # it takes only ids like its own
        return digest(id)[:9]
    return short_id(id)


def _call(block: Json, target: Target) -> Json:
    function = {"name": short_name(block["name"]), "arguments": encode(block["input"]).decode()}
    return {"id": _id(block["id"], target), "type": "function", "function": function}


def _part(block: Json, target: Target) -> Json:
    if (text := plain_text_of(block)) is not None:
        return {"type": "text", "text": text}
    if block["type"] == "image":
        return {"type": "image_url", "image_url": {"url": url_of(block, target.model)}}
    if target.vendor == "mistral":
        return {"type": "document_url", "document_url": url_of(block, target.model)}
    return {"type": "file", "file": file_of(block, target.model)}

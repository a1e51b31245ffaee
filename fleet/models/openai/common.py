"""What Chat Completions and the Responses API have in common."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

from fleet.core.messages import Json, Setup
from fleet.core.records import digest, new_id
from fleet.core.usage import Tally, to_nanos
from fleet.models.base import ModelError, arguments_of
from fleet.models.blocks import base64_of
from fleet.models.schemas import as_one_object, with_items

LONGEST_NAME, LONGEST_ID = 64, 40


class Target(NamedTuple):
    """Who a request is for, and what they need of it."""

    model: str
    origin: str  # marks the reasoning that can go back to it
    vendor: str | None  # as the price list names the address
    by_openai: bool  # the model is OpenAI's, wherever it is served
    show_schema: bool
    drop_thinking: bool


def short_name(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 9]}_{digest(name)[:8]}"


def short_id(id: str) -> str:
    return id if len(id) <= LONGEST_ID else f"call_{digest(id)}"


@functools.lru_cache(maxsize=256)
def functions_of(setup: Setup, model: str) -> list[Json]:
    functions = []
    for spec in setup.tools:
        if "input_schema" not in spec:
            raise ModelError(f"{model} cannot run {spec['name']}, a tool of Anthropic's. Give it to a Claude subagent.")
        parameters = with_items(as_one_object(spec["input_schema"]))
        parameters.setdefault("properties", {})
        functions.append(
            {"name": short_name(spec["name"]), "description": spec["description"], "parameters": parameters}
        )
    return functions


def format_of(setup: Setup, target: Target) -> Json | None:
    """The schema to give the server, if it can be given one."""
    schema = setup.output_schema
    # Other servers hold the whole reply to the format, tool calls included.
    if not schema or target.show_schema or (schema.get("type") != "object" if target.by_openai else setup.tools):
        return None
    return {"name": "answer", "schema": with_items(schema)}


def url_of(block: Json, model: str) -> str:
    """An image or a document, as a data URL unless it is a link."""
    source = block.get("source") or {}
    if block["type"] not in ("image", "document") or source["type"] not in ("url", "base64", "bytes"):
        raise ModelError(f"{model} takes text, images and PDFs, not this {block['type']} block. Send its text.")
    return source.get("url") or f"data:{source['media_type']};base64,{base64_of(source)}"


def file_of(block: Json, model: str) -> Json:
    return {"filename": f"{block.get('title', 'document').removesuffix('.pdf')}.pdf", "file_data": url_of(block, model)}


def tool_use(id: str | None, name: str, arguments: Any, setup: Setup) -> Json:
    if not re.fullmatch(r"[\w-]+", id or "", re.ASCII):
        id = f"call_{new_id()}"
    if len(name) == LONGEST_NAME:
        name = next((spec["name"] for spec in setup.tools if short_name(spec["name"]) == name), name)
    return {"type": "tool_use", "id": id, "name": name, "input": arguments_of(arguments)}


def tally_of(usage: Json) -> Tally:
    prompt = usage["prompt_tokens" if "prompt_tokens" in usage else "input_tokens"]
    output = usage["completion_tokens" if "completion_tokens" in usage else "output_tokens"]
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
    written = min(details.get("cache_write_tokens") or 0, max(prompt - read, 0))
    return Tally(
        input_tokens=max(prompt - read - written, 0),
        output_tokens=max(output, (usage.get("total_tokens") or 0) - prompt),  # Gemini's reasoning is only in the total
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def cost_of(usage: Json) -> int | None:
    """OpenRouter's. With the user's own key for the upstream provider, `cost` is only its fee."""
    cost = usage.get("cost")
    if not isinstance(cost, int | float) or cost < 0:
        return None
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    return to_nanos(cost + (upstream or 0))

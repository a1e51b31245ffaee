"""Turning values into stored text, and long text into a share that fits the model's context."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import orjson

from fleet.core.errors import FleetError
from fleet.core.messages import Json
from fleet.core.text import whole_characters

READ_RESULT = "read_result"
LARGEST_TEXT = 64 * 2**20  # characters in one prompt, result or answer


class Unstorable(FleetError):
    """A value is not text or JSON-like data. The message says what is wrong with it."""


def as_text(value: Any) -> str:
    if value is None:
        return ""
    try:
        text = whole_characters(value) if isinstance(value, str) else _json(value)
    except (ValueError, TypeError, RecursionError) as error:
        raise Unstorable(str(error)) from None
    if len(text) > LARGEST_TEXT:
        raise Unstorable(f"it has {len(text):,} characters, and the limit is {LARGEST_TEXT:,}")
    return text


def as_plain(value: Any) -> Any:
    """The value as data that every store can hold and give back unchanged."""
    text = as_text(value)
    return None if value is None else text if isinstance(value, str) else orjson.loads(text)


def _json(value: Any) -> str:
    import pydantic_core  # slow to import, and many programs return only text

    try:
        return pydantic_core.to_json(value, inf_nan_mode="null").decode()
    except pydantic_core.PydanticSerializationError as error:
        try:  # it refuses half a surrogate pair, which the standard library lets through
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_fields_of)
        except (TypeError, ValueError):
            raise error from None
        return _json(json.loads(whole_characters(text)))


def _fields_of(value: Any) -> Any:
    import pydantic_core

    if hasattr(value, "model_dump"):
        return value.model_dump()
    return vars(value) if dataclasses.is_dataclass(value) else pydantic_core.to_jsonable_python(value)


def share(context_window: int, used_tokens: int, calls: int) -> int:
    """How many bytes each result of one reply may show. Bytes follow tokens in any script; characters do not.

    Together they get about half of a 200,000-token context, whatever the window, since long prompts cost more.
    A wide fan-out may take more, so that each result still says something.
    """
    free = max(context_window - used_tokens, 0)
    return max(min(free, 200_000) * 3 // 2 // calls, min(2 * free // calls, 2000), 400)


def head(text: str, room: int) -> str:
    """As much of `text` as fits in this many bytes."""
    start = text[:room]
    if start.isascii() or 4 * len(start) <= room or len(encoded := start.encode()) <= room:
        return start
    return encoded[:room].decode(errors="ignore")


def clip(text: str, room: int, call_id: str | None, item: int | None = None) -> str:
    """The start of `text`, and how to get the rest. `call_id` is None if the model has no tool for that."""
    if len(start := head(text, room)) == len(text):
        return text
    where = f'call_id="{call_id}", ' + ("" if item is None else f"item={item}, ")
    rest = f"Read on with {READ_RESULT}({where}offset={len(start)})" if call_id else "Ask for less at a time"
    return f"{start}\n[Showing {len(start):,} of {len(text):,} characters. {rest}.]"


def text_of_item(item: Json) -> str:
    return as_text(item["output"] if item["ok"] else item["error"]["message"])


def clip_items(items: list[Json], room: int, call_id: str | None) -> str:
    """A batch's entries with every one still present, each cut to an equal part."""
    each = max(room // len(items) - 200, 100)
    shown = [{key: value for key, value in item.items() if key != "input"} for item in items]
    for item in shown:
        text = text_of_item(item)
        fits = each
        while len(orjson.dumps(head(text, fits))) > each + 2:  # quotes and newlines grow in JSON
            fits = fits * 7 // 8
        if (cut := clip(text, fits, call_id, item["index"])) != text:
            item |= {"output": cut} if item["ok"] else {"error": {**item["error"], "message": cut}}
    return clip(as_text(shown), max(room, 400 * min(len(items), 100)), call_id)

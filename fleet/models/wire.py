"""JSON to and from a provider. It can carry half of a surrogate pair, which can be neither stored nor sent back."""

from __future__ import annotations

import json
from typing import Any

import orjson

from fleet.core.text import whole_characters


def storable(value: Any) -> Any:
    """A copy with only whole characters."""
    if isinstance(value, str):
        return whole_characters(value)
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    return [storable(item) for item in value] if isinstance(value, list | tuple) else value


def encode(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return orjson.dumps(storable(value))


def parse(content: str | bytes) -> Any:
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        return storable(json.loads(content))

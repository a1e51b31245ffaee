"""Mending the slips in a model's tool calls that leave no doubt about what it meant."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import orjson

from fleet.core.messages import Json
from fleet.core.records import digest

_JSON_TYPES: dict[type, str] = {dict: "object", list: "array"}


def with_unique_ids(blocks: list[Json], earlier: Collection[str]) -> list[Json]:
    """A result names its call by id, so an id that is missing or was used before is replaced."""
    taken, mended = {"", None}, []
    for position, block in enumerate(blocks):
        if block["type"] == "tool_use":
            if block.get("id") in taken or block["id"] in earlier:
                block = {**block, "id": f"call_{digest(len(earlier), position, block)}"}
            taken.add(block["id"])
        mended.append(block)
    return mended


def decoded(value: Any, schema: Json, root: Json) -> Any:
    """`value`, with JSON text decoded wherever the schema takes an object or a list and no text."""
    if not any(map(_may_hold_json, value.values() if isinstance(value, dict) else [value])):
        return value
    choices = list(_choices(schema, root, ()))
    if isinstance(value, str) and not any(_takes(choice, "string") for choice in choices):
        with contextlib.suppress(ValueError):
            parsed = orjson.loads(value)
            value = parsed if any(_takes(choice, _JSON_TYPES[type(parsed)]) for choice in choices) else value
    fitting = [choice for choice in choices if not isinstance(value, str) and _takes(choice, _JSON_TYPES[type(value)])]
    if len(fitting) != 1:
        return value
    if isinstance(value, list):
        return [decoded(item, fitting[0].get("items", {}), root) for item in value]
    fields, others = fitting[0].get("properties", {}), fitting[0].get("additionalProperties", {})
    return {name: decoded(item, fields.get(name, others), root) for name, item in value.items()}


def _may_hold_json(value: Any) -> bool:
    return value.lstrip()[:1] in ("{", "[") if isinstance(value, str) else type(value) in _JSON_TYPES


def _choices(schema: Any, root: Json, followed: tuple[str, ...]) -> Iterator[Json]:
    """The alternatives of a schema, with its references followed."""
    if not isinstance(schema, dict):
        yield {}
    elif (reference := schema.get("$ref")) and reference not in followed:
        yield from _choices(root.get("$defs", {}).get(reference.rpartition("/")[2]), root, (*followed, reference))
    elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
        for alternative in alternatives:
            yield from _choices(alternative, root, followed)
    else:
        yield schema


def _takes(schema: Json, kind: str) -> bool:
    return kind in schema.get("type", kind)

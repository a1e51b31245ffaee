"""Fitting JSON schemas to what providers accept. Arguments and answers are still checked against the original."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from fleet.core.messages import Json
from fleet.models.wire import encode

_COMBINATIONS = ("allOf", "anyOf", "oneOf")


def subschemas(schema: Any) -> Iterator[Json]:
    """The schema and all those inside it, without following references."""
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for name in ("properties", "patternProperties", "$defs", "definitions"):
            yield from subschemas(list((schema.get(name) or {}).values()))
        for name in (*_COMBINATIONS, "items", "prefixItems", "additionalProperties"):
            yield from subschemas(schema.get(name))


def has_type(schema: Json, name: str) -> bool:
    kind = schema.get("type")
    return name in kind if isinstance(kind, list) else kind == name


def as_one_object(schema: Json) -> Json:
    """A tool's schema must be a plain object at the top. Alternatives are merged, and told in its description."""
    rules = {name: schema[name] for name in (*_COMBINATIONS, "$ref", "enum", "not") if name in schema}
    if not rules:
        return schema if schema.get("type") == "object" else {**schema, "type": "object"}
    properties, required = _members(schema, schema, ())
    merged = {name: value for name, value in schema.items() if name not in rules}
    rule = f"The arguments must also fit: {encode(rules).decode()}"
    merged["description"] = f"{schema.get('description', '')} {rule}".lstrip()
    return merged | {"type": "object", "properties": properties, "required": sorted(required)}


def _members(schema: Any, root: Json, within: tuple[str, ...]) -> tuple[Json, set[str]]:
    """Every property that an object of this schema may have, and those that it must."""
    if not isinstance(schema, dict):
        return {}, set()
    properties, required = dict(schema.get("properties") or {}), set(schema.get("required") or ())
    groups = [[part] for part in schema.get("allOf", ())] + [schema[n] for n in ("anyOf", "oneOf") if schema.get(n)]
    if (reference := schema.get("$ref")) and reference not in within:
        target = root
        for step in reference.split("/")[1:]:
            target = target.get(step, {})
        groups, within = [*groups, [target]], (*within, reference)
    for alternatives in groups:
        members = [_members(alternative, root, within) for alternative in alternatives]
        required |= set.intersection(*(needed for _, needed in members))
        for name, inner in (item for found, _ in members for item in found.items()):
            if properties.setdefault(name, inner) != inner:
                properties[name] = {"anyOf": [properties[name], inner]}
    return properties, required


def with_items(schema: Json) -> Json:
    """A copy in which every array says what it holds, as OpenAI demands even of a tuple."""
    schema = copy.deepcopy(schema)
    for inner in subschemas(schema):
        if has_type(inner, "array") and not isinstance(items := inner.get("items"), dict):
            members = items if isinstance(items, list) else inner.get("prefixItems")
            inner["items"] = {"anyOf": copy.deepcopy(members)} if members else {}
    return schema


def asking_for(schema: Json, system: str | None) -> str:
    """The system prompt for a model that cannot be held to the schema."""
    rule = f"Give your final answer as JSON alone, in this schema: {encode(schema).decode()}"
    return f"{system}\n\n{rule}" if system else rule

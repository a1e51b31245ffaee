"""The rules for the schemas of tools and of structured output."""

import re
from collections.abc import Iterator
from typing import Any

from fleet.testing.server.request import Json

PROPERTY_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
UNSUPPORTED = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
UNSUPPORTED |= {"minLength", "maxLength", "maxItems", "prefixItems"}
MOST_OPTIONAL, MOST_UNIONS = 24, 16


def tool_faults(schema: Json, path: str) -> Iterator[str]:
    if schema.get("type") != "object":
        yield f"{path}.type: must be 'object'"
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        yield f"{path}: input_schema does not support oneOf, allOf, or anyOf at the top level"
    if not all(map(PROPERTY_KEY.fullmatch, schema.get("properties", ()))):
        yield f"{path}.properties: Property keys should match pattern '^{PROPERTY_KEY.pattern}$'"


def strict_faults(root: Json, path: str) -> Iterator[str]:
    """For a schema that the model is to be held to."""
    parts = [part for top in (root, *root.get("$defs", {}).values()) for part in _parts(top)]
    for part in parts:
        if part.get("type") == "object" and part.get("additionalProperties") is not False:
            yield f"{path}: objects need additionalProperties: false"
        yield from (f"{path}: {keyword} is not supported" for keyword in sorted(UNSUPPORTED & part.keys()))
    if _leads_back(root, root, {"#"}):
        yield f"{path}: recursive schemas are not supported"
    if sum(name not in p.get("required", ()) for p in parts for name in p.get("properties", ())) > MOST_OPTIONAL:
        yield f"{path}: the schema has too many optional parameters (limit: {MOST_OPTIONAL})"
    if sum("anyOf" in part or isinstance(part.get("type"), list) for part in parts) > MOST_UNIONS:
        yield f"{path}: the schema has too many parameters with union types (limit: {MOST_UNIONS})"


def _parts(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        members = (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *schema.get("allOf", ()))
        for inner in (*members, schema.get("items")):
            yield from _parts(inner)


def _leads_back(schema: Json, root: Json, above: set[str]) -> bool:
    references = {part["$ref"] for part in _parts(schema) if "$ref" in part}
    return bool(references & above) or any(
        _leads_back(root["$defs"][each.rpartition("/")[2]], root, above | {each}) for each in references
    )

"""Tool and output schemas within the rules of the Messages API."""

from __future__ import annotations

import contextlib
import graphlib
import re
from urllib.parse import unquote

from fleet.core.messages import Json
from fleet.models.base import ModelError
from fleet.models.schemas import as_one_object, has_type, subschemas

MOST_OPTIONAL_FIELDS, MOST_UNIONS = 24, 16
_LEGAL_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_ALIAS = "u--"


def output_format(schema: Json) -> Json | None:
    """None if the API cannot hold a model to this schema, or would hold it to a narrower one."""
    import anthropic

    parts = list(subschemas(schema))
    optional = sum(len(part.get("properties", {}).keys() - set(part.get("required", ()))) for part in parts)
    unions = sum("anyOf" in part or "oneOf" in part or isinstance(part.get("type"), list) for part in parts)
    if optional > MOST_OPTIONAL_FIELDS or unions > MOST_UNIONS or any(map(_is_open, parts)) or _is_recursive(schema):
        return None
    try:
        return {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
    except (ValueError, TypeError):  # a field of any type
        return None


def _is_open(schema: Json) -> bool:
    """A dict, a model that allows extra fields, a tuple, or a list of anything."""
    if has_type(schema, "object"):
        return schema.get("additionalProperties", "properties" not in schema) is not False
    return has_type(schema, "array") and ("prefixItems" in schema or not schema.get("items"))


def _is_recursive(schema: Json) -> bool:
    named = {f"#/$defs/{name}": inner for name, inner in schema.get("$defs", {}).items()} | {"#": schema}
    uses = {name: [part["$ref"] for part in subschemas(inner) if "$ref" in part] for name, inner in named.items()}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError:
        return True
    return False


def tool_spec(spec: Json) -> tuple[Json, dict[str, str]]:
    """The spec to send, and the aliases of the parameters whose names the API would refuse."""
    if "input_schema" not in spec:
        return spec, {}
    schema = as_one_object(spec["input_schema"])
    properties = schema.get("properties") or {}
    if aliases := {name: _alias_of(name) for name in properties if not _LEGAL_KEY.fullmatch(name)}:
        if too_long := [name for name, alias in aliases.items() if not _LEGAL_KEY.fullmatch(alias)]:
            raise ModelError(f"The parameter {too_long[0]!r} of the tool {spec['name']} needs a shorter name.")
        titled = {name: {**properties[name], "title": name} for name in aliases if isinstance(properties[name], dict)}
        schema = schema | {
            "properties": {aliases.get(name, name): inner for name, inner in (properties | titled).items()},
            "required": [aliases.get(name, name) for name in schema.get("required", ())],
        }
    return {**spec, "input_schema": schema}, aliases


def _alias_of(name: str) -> str:
    """It can be undone without the schema, which the results of a batch do not come with."""
    escaped = re.sub(r"[^\w\x80-\U0010ffff-]", lambda found: f".{ord(found[0]):02x}", name)
    return _ALIAS + escaped.encode("punycode").decode()


def name_behind(key: str) -> str:
    if key.startswith(_ALIAS):
        with contextlib.suppress(UnicodeError):
            name = unquote(key.removeprefix(_ALIAS).encode().decode("punycode").replace(".", "%"))
            if not _LEGAL_KEY.fullmatch(name):
                return name
    return key

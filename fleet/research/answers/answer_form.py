"""The form that a model fills: for each field, its citations, a reason and then its value."""

import contextlib
import datetime
import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Literal

import pydantic

from fleet.core.errors import ToolError
from fleet.core.messages import Json
from fleet.core.schemas import problems_in
from fleet.core.text import one_line
from fleet.research.answers.fields import Field

MISSHAPEN = "That is not the shape of an answer."
_REASON_CHARS = 300
_QUOTE = {
    "type": "object",
    "properties": {"source": {"type": "string"}, "quote": {"type": "string"}},
    "required": ["source", "quote"],
}


def real_date(value: str) -> str:
    if not re.fullmatch(r"\d{4}(-\d\d){0,2}", value):
        raise ValueError(value)
    datetime.date.fromisoformat(f"{value}-01-01"[:10])
    return value


# For each type but choice: its schema, what accepts a value, and how to ask for one.
_TYPES: dict[str, tuple[Json, Any, str]] = {
    "text": ({"type": "string"}, str, "text"),
    "number": ({"type": "number"}, int | pydantic.FiniteFloat, "a plain number"),
    "yes/no": ({"type": "boolean"}, bool, "true or false"),
    "date": (
        {"type": "string", "description": "YYYY-MM-DD, or YYYY-MM or YYYY when the source gives no more"},
        Annotated[str, pydantic.AfterValidator(real_date)],
        "a date as YYYY-MM-DD, YYYY-MM or YYYY",
    ),
    "list": ({"type": "array", "items": {"type": "string"}}, list[str], "a list of texts"),
}


def _type_of(field: Field) -> tuple[Json, Any, str]:
    if field.type != "choice":
        return _TYPES[field.type]
    return {"type": "string", "enum": [*field.choices]}, Literal[field.choices], f"one of: {', '.join(field.choices)}"


@cache
def _adapter(field: Field) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(_type_of(field)[1], config=pydantic.ConfigDict(coerce_numbers_to_str=True))


def typed(field: Field, value: Any) -> Any:
    """``value`` in the field's type. Raises a ValueError that says what the type takes."""
    try:
        value = _adapter(field).validate_python(value)
    except pydantic.ValidationError:
        raise ValueError(f"it is not {_type_of(field)[2]}") from None
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def schema_keys(fields: Sequence[Field]) -> list[str]:
    """Each field's property in the schema. Providers allow fewer characters there than a column name may have."""
    keys: list[str] = []
    for position, field in enumerate(fields, 1):
        key = re.sub(r"[^a-z0-9]+", "_", field.name.lower()).strip("_")[:50]
        while not key or key in keys:
            key = f"field{position}_{key}".rstrip("_")
        keys.append(key)
    return keys


def schema(fields: Sequence[Field], all_required: bool = True) -> Json:
    """Spelled out with no references, which small models follow badly."""
    properties = {
        key: {
            "type": "object",
            "description": f"{field.name}: {field.description}" if field.description else field.name,
            "properties": {
                "citations": {"type": "array", "items": _QUOTE},
                "reason": {"type": "string"},
                "value": {"anyOf": [_type_of(field)[0], {"type": "null"}]},
            },
            "required": ["citations", "reason", "value"],
        }
        for key, field in zip(schema_keys(fields), fields, strict=True)
    }
    required = list(properties) if all_required else []
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


class _Quote(pydantic.BaseModel):
    source: str
    quote: str


class _Claim(pydantic.BaseModel):
    citations: list[_Quote] = []
    reason: Annotated[str, pydantic.BeforeValidator(lambda text: one_line(str(text or ""), _REASON_CHARS))] = ""
    value: Any

    @pydantic.model_validator(mode="before")
    @classmethod
    def _as_object(cls, claim: Any) -> Any:
        """Models give a bare null, null as a string, or an object as one. Correcting them would cost a turn."""
        if isinstance(claim, str) and claim.startswith("{"):
            with contextlib.suppress(ValueError):
                claim = json.loads(claim)
        claim = claim if isinstance(claim, dict) else {"value": claim}
        return claim | {"value": None} if claim.get("value") == "null" and not claim.get("citations") else claim


_CLAIMS = pydantic.TypeAdapter(dict[str, _Claim])


def filled(keys: Sequence[str], arguments: Json) -> Json:
    """What a model passed, with a value and citations for each key. Their types and truth are checked later."""
    if not arguments.keys() >= set(keys):
        raise ToolError(f"{MISSHAPEN} Give exactly {', '.join(keys)}, each an object with citations and a value.")
    try:
        claims = _CLAIMS.validate_python({key: arguments[key] for key in keys})
    except pydantic.ValidationError as error:
        raise ToolError(f"{MISSHAPEN} {problems_in(error)}") from None
    return {key: claims[key].model_dump() for key in keys}

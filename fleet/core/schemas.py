"""Pydantic models as schemas for a model, and what it got wrong as words."""

from __future__ import annotations

import functools
import typing
from typing import TYPE_CHECKING, Any

from fleet.core.errors import ToolError
from fleet.core.messages import Json

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError


def problems_in(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or 'value'}: {e['msg']}" for e in error.errors()[:10])


def parse_arguments(model: type[BaseModel], args: Any) -> BaseModel:
    """Validate what a model passed. A mistake goes back to it."""
    try:
        return model.model_validate(args)
    except ValueError as error:
        raise ToolError(f"Invalid arguments. {problems_in(typing.cast('ValidationError', error))}") from None


@functools.cache
def schema_of(model: type[BaseModel]) -> Json:
    """The model's JSON schema without the titles that pydantic makes up, which only cost tokens."""
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    schema = model.model_json_schema(schema_generator=Untitled)
    schema.pop("title", None)
    return schema

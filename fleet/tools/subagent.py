"""`agent_tool`: a subagent that takes typed input, and is made afresh for every call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from fleet.core.errors import ToolError
from fleet.core.functions import parse_arguments, schema_of
from fleet.core.messages import Json
from fleet.core.prompts import problem_with
from fleet.core.results import as_text
from fleet.core.tools import Assignment, Delegate
from fleet.engine.definition import Definition, built

if TYPE_CHECKING:
    from pydantic import BaseModel

Input = TypeVar("Input", bound="BaseModel")
_AGENT_OPTIONS = ("model", "system", "max_tokens")  # fields of a request that the Agent sets itself


class TypedAgentTool(Delegate):
    def __init__(
        self,
        name: str,
        description: str,
        input: type[BaseModel],
        create_agent: Callable[..., Definition],
        prompt: Callable[[Any], str],
        request: Json,
    ) -> None:
        if not hasattr(input, "model_json_schema") or "properties" not in (schema := _inlined(schema_of(input))):
            raise TypeError(f"input must be a pydantic model class with fields, not {input!r}.")
        if not callable(create_agent):
            raise TypeError(f"create_agent must be a function that returns a new Agent, not {create_agent!r}.")
        if not callable(prompt):
            raise TypeError(f"prompt must be a function from the input to text, not {prompt!r}.")
        if not description:
            raise ValueError(f"The tool {name} needs a description, since the model chooses tools by it.")
        super().__init__(name, description, schema)
        self._input, self._create, self._prompt = input, create_agent, prompt
        self._options = {key: request[key] for key in _AGENT_OPTIONS if key in request}
        self._request = {key: value for key, value in request.items() if key not in _AGENT_OPTIONS}
        parameters = inspect.signature(create_agent).parameters.values()
        self._takes_input = any(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)

    def assign(self, args: Json) -> Sequence[Assignment]:
        prompt = self._prompt(parse_arguments(self._input, args))
        if problem := problem_with(prompt):
            raise ToolError(f"{self.name} was not started. {problem}")
        return [Assignment(self.name, prompt, args if self._takes_input else None)]

    def build(self, parent: Any, arguments: Any) -> Definition:
        made = self._create(parse_arguments(self._input, arguments)) if self._takes_input else self._create()
        agent = built(made, self.name)
        if self._options or self._request:
            return agent.copy(request=agent.request | self._request, **self._options)
        return agent


def _inlined(schema: Json) -> Json:
    """A model that refers to itself has only a reference at the top, where providers want an object."""
    if "$ref" not in schema:
        return schema
    return {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}


def agent_tool(
    *,
    name: str,
    description: str,
    input: type[Input],
    create_agent: Callable[..., Definition],
    prompt: Callable[[Input], str] | None = None,
    request: Json | None = None,
) -> Delegate:
    """A tool that hands its input to a new agent, and gets back only the answer and the usage.

    `create_agent` takes nothing, or the input. `prompt` words the input, which is otherwise sent as JSON.
    `request` overrides fields of the agent's requests.
    """
    return TypedAgentTool(name, description, input, create_agent, prompt or as_text, request or {})

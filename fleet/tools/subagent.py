"""Agents as tools: listed as they are, or through `agent_tool`, which takes typed input and makes one for each call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from fleet.core.errors import ToolError
from fleet.core.messages import Json
from fleet.core.prompts import problem_with
from fleet.core.results import as_text
from fleet.core.schemas import parse_arguments, schema_of
from fleet.core.tools import Assignment, Delegate, ProviderTool, Tool
from fleet.engine.definition import Definition, built
from fleet.tools.function import FunctionTool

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


class AgentTool(Delegate):
    """An agent in another's `tools`."""

    def __init__(self, agent: Definition) -> None:
        if not agent.name or not agent.description:
            raise ValueError(
                f"An Agent used as a tool needs a {'description' if agent.name else 'name'}, since the model "
                f"chooses tools by name and description. Give {agent!r} both name= and description=."
            )
        prompt = {"type": "string", "description": "The whole task. It sees nothing else of this conversation."}
        schema = {"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]}
        super().__init__(agent.name, agent.description, schema)
        self._agent = agent

    def assign(self, args: Json) -> Sequence[Assignment]:
        prompt = args.get("prompt")
        if not isinstance(prompt, str) or not prompt.strip():
            raise ToolError("Invalid arguments. prompt must be text that is not empty.")
        return [Assignment(self.name, prompt, queue=self._agent.queue)]

    def build(self, parent: Any, arguments: Any) -> Definition:
        return self._agent

    def known_agent(self) -> Definition:
        return self._agent


class ToolName(str):
    """A tool's name that also stands for the tool, so that a factory can look it up or pass it on to `tools=`."""

    tool: Tool


def as_tool(given: Any) -> Tool:
    if isinstance(given, Tool):
        return given
    if isinstance(given, ToolName):
        return given.tool
    if isinstance(given, Definition):
        return AgentTool(given)
    if callable(given):
        return FunctionTool(given)
    raise TypeError(f"{given!r} is not a tool. Pass a function, an Agent, or what tool() or agent_tool() returns.")


def as_tools(given: Iterable[Any]) -> Iterator[Tool]:
    for each in given:
        if isinstance(each, dict):
            yield ProviderTool(each)
        elif isinstance(each, Iterable) and not isinstance(each, str):
            yield from as_tools(each)
        else:
            yield as_tool(each)

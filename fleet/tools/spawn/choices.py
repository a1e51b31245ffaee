"""What a caller of `spawn_subagent` may choose, and the agent that follows from the choice."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from fleet.core.errors import FleetError, ToolError
from fleet.core.messages import Json
from fleet.core.permissions import MODES, checked_mode, narrowest
from fleet.core.results import READ_RESULT
from fleet.engine.definition import INHERIT, Definition, built
from fleet.models import Model
from fleet.tools.subagent import ToolName

DEFAULT_NAME = "subagent"


def name_of(model: str | Model) -> str:
    return model if isinstance(model, str) else model.name


class Choices:
    def __init__(
        self,
        factory: Callable[..., Definition] | None,
        agents: Iterable[str] | None,
        models: Iterable[str | Model] | None,
        max_depth: int,
        default_model: str | Model | None,
        default_mode: str | None,
    ) -> None:
        if isinstance(agents, str) or isinstance(models, str):
            raise TypeError("allowed_agents and allowed_models each take a list, not one name.")
        if not isinstance(max_depth, int) or max_depth < 0:
            raise ValueError(f"max_depth must be a whole number of at least 0, not {max_depth!r}.")
        self.agents = None if agents is None else list(agents)
        self.max_depth, self._default_mode = max_depth, checked_mode(default_mode)
        self._default_model = default_model and name_of(default_model)
        self._known = {name_of(model): model for model in [*filter(None, [default_model]), *(models or ())]}
        self.models = None if models is None else list(self._known)
        self._factory = factory
        self._takes = _keywords_of(factory) if factory else set()

    def knowing(self, model: Model) -> Choices:
        """The same choices, for code that passes a Model where a model would pass its name."""
        choices = copy.copy(self)
        choices._known = self._known | {model.name: model}
        return choices

    def filled(self, args: Json) -> Json:
        """What a call chose, with the defaults in: the plain data from which `build` works."""
        return {
            "agent_name": args.get("agent_name") or DEFAULT_NAME,
            "tools": args.get("tools"),
            "llm": args.get("model") or args.get("llm") or self._default_model,
            "permission_mode": narrowest([self._default_mode, args.get("permission_mode")]),
        }

    def checked(self, args: Json) -> Json:
        if (mode := args.get("permission_mode")) and mode not in MODES:
            raise ToolError(f"Unknown permission mode {mode!r}. Choose from {', '.join(MODES)}")
        choice = self.filled(args)
        name, model = choice["agent_name"], choice["llm"]
        if self.agents is not None and name not in self.agents:
            raise ToolError(f"Agent {name!r} not in allowed list: {', '.join(self.agents) or 'none'}")
        if self.agents is None and not re.fullmatch(r"[\w .-]{1,64}", name):
            raise ToolError(f"An agent's name is 1 to 64 letters, digits, spaces, '.', '_' or '-', not {name[:80]!r}")
        if model and self.models is not None and model not in self.models:
            raise ToolError(f"Model {model!r} not in allowed list: {', '.join(self.models) or 'none'}")
        return choice

    def build(self, parent: Definition | None, choice: Json) -> Definition:
        name, tools = choice["agent_name"], choice["tools"]
        model = self._known.get(choice["llm"], choice["llm"])
        changes: Json = {"model": model} if model else {}
        if self._factory:
            offered = {"tools": None if tools is None else _lend(parent, tools), "model": model, "llm": model}
            given = {key: offered[key] for key in self._takes}
            agent = built(self._factory(name, **given), "spawn_subagent")
            changes = {} if given.keys() - {"tools"} else changes
        elif parent:
            agent, changes = parent, {**changes, "reporter": INHERIT, "human": INHERIT}
        elif model:
            agent = Definition(model)
        else:
            raise FleetError("There is no agent to copy outside a run. Give agent_factory, default_model or model")
        if tools is not None:
            changes["tools"] = _only(agent, tools)
        agent = agent.copy(name=name, permission_mode=narrowest([agent.permission_mode, self._default_mode]), **changes)
        agent.picked_mode = choice["permission_mode"]
        if parent and model and choice["llm"] not in self._known:
            _check_unlisted(agent.model, parent.model)
        return agent


def _check_unlisted(picked: Model, own: Model) -> None:
    """A name that no code has vouched for must not lift the budget, or send the task to another provider."""
    if own.price and not picked.price:
        raise FleetError(f"The model {picked.name!r} has no known price, so no budget could hold it. Choose another")
    if own.account and picked.account not in (None, own.account):
        raise FleetError(f"The model {picked.name!r} is with another provider than {own.name!r}. Choose another")


def _keywords_of(factory: Callable[..., Any]) -> set[str]:
    if not callable(factory) or not (parameters := inspect.signature(factory).parameters):
        raise TypeError(f"agent_factory must be a function from an agent's name to a new Agent, not {factory!r}.")
    named = parameters.keys() & {"tools", "model", "llm"}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return named | {"tools"} | (set() if "llm" in named else {"model"})
    return named


def _lend(parent: Definition | None, names: list[str]) -> list[str]:
    own = {tool.name: tool for tool in parent.tools} if parent else {}
    lent: list[str] = []
    for name in dict.fromkeys(names):
        if name in own:
            name = ToolName(name)
            name.tool = own[name]
        if name != READ_RESULT:
            lent.append(name)
    return lent


def _only(agent: Definition, names: list[str]) -> list[Any]:
    own = [tool.name for tool in agent.tools]
    if missing := [name for name in names if name not in own and name != READ_RESULT]:
        raise FleetError(f"There is no tool {missing[0]!r} to give it. The tools are: {', '.join(own) or 'none'}")
    return [tool for tool in agent.tools if tool.name in names or tool.name == READ_RESULT]

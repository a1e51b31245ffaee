"""`subagent_tools`: a model, or plain code, decides per call which subagent to start and how."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from fleet.engine.definition import Definition
from fleet.models import Model
from fleet.tools.spawn.choices import Choices
from fleet.tools.spawn.collect import SubagentResult
from fleet.tools.spawn.spawn import SpawnSubagent


def subagent_tools(
    agent_factory: Callable[..., Definition] | None = None,
    allowed_agents: Iterable[str] | None = None,
    allowed_models: Iterable[str | Model] | None = None,
    max_depth: int = 3,
    default_model: str | Model | None = None,
    default_permission_mode: str | None = None,
) -> list[Any]:
    """The tools `spawn_subagent` and `subagent_result`. Give them to an Agent, or call them yourself.

    `agent_factory` gets the agent's name, and `tools` and `model` (or `llm`) if it has such parameters. Without
    one, a subagent is a copy of the agent that asked for it.
    """
    choices = Choices(agent_factory, allowed_agents, allowed_models, max_depth, default_model, default_permission_mode)
    return [SpawnSubagent(choices), SubagentResult()]

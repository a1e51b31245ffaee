"""What a model can call: functions, subagents and the provider's own tools."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from fleet.core import media
from fleet.core.context import ToolContext
from fleet.core.endings import shortfall
from fleet.core.history import RunStatus, Stop, StopCause, ToolOutcome
from fleet.core.messages import Json, ToolCall
from fleet.core.results import as_text


class Result(NamedTuple):
    """What a call gave. `items` holds a batch's entries, so that each can be shortened by itself."""

    content: str
    outcome: ToolOutcome = "done"
    items: list[Json] | None = None
    blocks: list[Json] | None = None  # the same with its pictures and documents, for which `content` has placeholders

    @classmethod
    def of(cls, value: Any) -> Result:
        if isinstance(value, Result):
            return value
        if isinstance(value, str) or not media.has_media(value):
            return cls(as_text(value))
        blocks = media.as_content(value)
        return cls(media.describe(blocks), blocks=cast("list[Json]", blocks))


INTERRUPTED = Result("Interrupted.", "interrupted")


class Tool:
    read_only = False  # it changes nothing, so it may run again and in plan mode
    idempotent = False  # running it again does no harm
    edits = False  # accept_edits mode allows it
    price = 0.0  # dollars for one call
    timeout: float | None = None
    max_result_bytes: int | None = None
    retries = 0  # further tries after an exception or a time-out
    concurrency: int | None = None  # calls at once, in the whole cluster
    blocking = False  # each call takes a thread

    def __init__(self, name: str, description: str, schema: Json) -> None:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name):
            raise ValueError(
                f"A tool's name is 1 to 128 letters, digits, '_' or '-', not {name!r}. Give it another name=."
            )
        self.name, self.description, self.schema = name, description, schema

    @property
    def repeatable(self) -> bool:
        return self.read_only or self.idempotent

    @property
    def spec(self) -> Json:
        return {"name": self.name, "description": self.description, "input_schema": self.schema}

    def parts(self, call: ToolCall) -> Sequence[tuple[Tool, ToolCall]]:
        """The calls that this one stands for, which permissions and prices must also see."""
        return ()

    def __repr__(self) -> str:
        return f"<tool {self.name}>"


class DirectTool(Tool, ABC):
    """A tool that runs where its agent runs."""

    @abstractmethod
    async def call(self, args: Json, context: ToolContext) -> Any:
        """Return text, a JSON-like value or a Result. Raise ToolError to tell the model of a failure."""

    async def explain(self, error: Exception) -> str | None:
        """What to tell the model of an exception from the last try. None lets it end the run."""
        return None


@dataclass(frozen=True, slots=True)
class Assignment:
    """One subagent to start. `arguments` is plain data from which `Delegate.build` makes its agent on any worker."""

    name: str
    prompt: Any  # text, or with media a list
    arguments: Any = None
    queue: str | None = None
    background: bool = False  # the call returns at once
    max_depth: int | None = None  # refuse it below this level, and bind its subtree to the same
    deliver: str = ""  # where a background one's result is sent
    origin: Json | None = None


class ChildResult(NamedTuple):
    """What became of one assignment. Without a `run_id` it was refused. Only a background one may lack a `stop`."""

    run_id: str | None
    stop: Stop | None = None
    refusal: str | None = None
    background: bool = False


class Delegate(Tool, ABC):
    """A tool whose call is answered by subagents. Its run holds no worker while they work."""

    window: int | None = None  # how many of one call's subagents may be open at once

    @abstractmethod
    def assign(self, args: Json) -> Sequence[Assignment | str]:
        """The subagents that this call asks for, with a reason in place of any that cannot start.

        Raise ToolError to refuse the whole call.
        """

    @abstractmethod
    def build(self, parent: Any, arguments: Any) -> Any:
        """The Agent for one assignment. It is called wherever the subagent, or one below it, runs."""

    def known_agent(self) -> Any:
        """The Agent that every call uses, or None if each call builds its own."""
        return None

    def report(self, args: Json, children: Sequence[ChildResult]) -> Result:
        """What the parent's model is told."""
        (child,) = children
        if (stop := child.stop) is None:
            return Result(f"({self.name} was not started: {child.refusal})", "error")
        if (problem := shortfall(self.name, stop)) is None:
            return Result(as_text(stop.answer))
        if stop.status != RunStatus.STOPPED:
            return Result(f"({problem})", "error")
        so_far = stop.answer if stop.cause != StopCause.PERMISSION else None
        return Result(f"{so_far}\n\n({problem})" if so_far else f"({problem})")


class ProviderTool(Tool):
    """A tool that the provider runs itself. `spec` is sent as it is."""

    def __init__(self, spec: Json) -> None:
        if not {"type", "name"} <= spec.keys():
            raise ValueError(f"A provider tool needs a type and a name, not {spec}.")
        super().__init__(spec["name"], "", {})
        self.read_only = spec["type"].startswith("web_")
        # Without a bound on its uses, no budget could cover a request that carries the tool.
        self._spec: Json = {"max_uses": 5, **spec} if self.read_only else spec

    @property
    def spec(self) -> Json:
        return self._spec


def web_search(max_uses: int = 5, **options: Any) -> ProviderTool:
    spec = {"type": "web_search_20260318", "name": "web_search", "allowed_callers": ["direct"]}
    return ProviderTool({**spec, "max_uses": max_uses, **options})


def web_fetch(max_uses: int = 5, max_content_tokens: int = 20_000, **options: Any) -> ProviderTool:
    spec = {"type": "web_fetch_20260318", "name": "web_fetch", "allowed_callers": ["direct"]}
    return ProviderTool({**spec, "max_uses": max_uses, "max_content_tokens": max_content_tokens, **options})

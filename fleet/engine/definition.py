"""What an agent is made of, as the runner sees it. `fleet.Agent` adds the ways to run one."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from fleet.core.errors import FatalToolError
from fleet.core.limits import Limits
from fleet.core.messages import Json, Setup
from fleet.core.permissions import Permission, checked_mode, checked_rules
from fleet.core.read_result import read_result
from fleet.core.records import digest
from fleet.core.reporting import Human, Reporter
from fleet.core.results import as_plain
from fleet.core.schemas import schema_of
from fleet.core.state import State
from fleet.core.tools import Assignment, Delegate, ProviderTool, Tool
from fleet.models import Model, model_named
from fleet.stores.files import FileStore

_OWN_FIELDS = {"model", "messages", "system", "tools", "stream", "max_tokens"}


class Inherit(enum.Enum):
    INHERIT = enum.auto()


INHERIT = Inherit.INHERIT
_KINDS: list[tuple[str, Any, str]] = [
    ("model", Model, "a model's name or a Model"),
    *((option, str | None, "text") for option in ("name", "description", "system", "queue")),
    ("validate", Callable | None, "a function of the answer and the State"),
    ("reporter", Reporter | Inherit | None, "an instance of a Reporter subclass, or None"),
    ("human", Human | Inherit | None, "an instance of a Human subclass, or None"),
    ("store", FileStore | None, "a FileStore(folder)"),
    ("max_tokens", int | None, "a whole number"),
    ("request", dict, "a dict of request fields"),
]


class Definition:
    _as_tools: Callable[[Iterable[Any]], Iterable[Tool]] = staticmethod(iter)  # Agent takes functions and agents too

    def __init__(
        self,
        model: str | Model,
        *,
        name: str | None = None,
        description: str | None = None,
        system: str | None = None,
        tools: Iterable[Any] = (),
        output: Any = None,
        validate: Callable[[Any, State], Any] | None = None,
        permissions: Iterable[Permission] | None = None,
        permission_mode: str | None = None,
        reporter: Reporter | Inherit | None = INHERIT,
        human: Human | Inherit | None = INHERIT,
        store: FileStore | None = None,
        limits: Limits | None = None,
        max_tokens: int | None = None,
        request: Json | None = None,
        queue: str | None = None,
        compaction: bool = True,
    ) -> None:
        self.model = model_named(model) if isinstance(model, str) else model
        self.name, self.description, self.system = name, description, system
        self.tools = tuple(self._as_tools(() if tools is None else tools))
        self.output, self.validate = output, validate
        self.permissions = checked_rules(permissions)
        self.permission_mode = checked_mode(permission_mode)
        self.reporter, self.human, self.store = reporter, human, store
        self.limits, self.max_tokens, self.queue, self.compaction = limits, max_tokens, queue, compaction
        self.request: Json = as_plain({} if request is None else request)
        self.made_by: tuple[str, Json] | None = None  # the factory and arguments that rebuild it
        self.assigned: tuple[Delegate, Assignment] | None = None  # by code that called a subagent tool
        self.picked_mode: str | None = None  # by whoever started it, so it can only narrow
        self._changes: tuple[list[str], ...] = ()  # the options that each copy since the original has replaced

        self.toolbox = {tool.name: tool for tool in self.tools if not isinstance(tool, ProviderTool)}
        self.delegates = [tool for tool in self.toolbox.values() if isinstance(tool, Delegate)]
        # Tools cannot be added once a run has begun, so it is there before it is needed.
        if self.toolbox:
            self.toolbox.setdefault(read_result.name, read_result)
        self._check()

    __init__.__qualname__ = "Agent"  # as Python's own messages about its arguments name it

    def _check(self) -> None:
        for option, kind, wanted in _KINDS:
            if not isinstance(given := getattr(self, option), kind):
                raise TypeError(f"{option} must be {wanted}, not {given!r}.")
        names = [tool.name for tool in self.tools]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"Two tools are both named {min(twice)!r}. Give one of them another name.")
        if self.output and not hasattr(self.output, "model_validate_json"):
            raise TypeError(f"output must be a pydantic model class, not {self.output!r}.")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise ValueError(f"max_tokens must be at least 1, not {self.max_tokens}.")
        if taken := _OWN_FIELDS & self.request.keys():
            raise ValueError(f"request cannot set {min(taken)!r}. Use the Agent's own option for it.")
        checked_limits(self.limits)

    def copy(self, **changes: Any) -> Self:
        """The same agent with some options changed."""
        made = type(self)(**{name: getattr(self, name) for name in _OPTIONS} | changes)
        # Functions and models cannot be compared across processes, so the change itself sets the copy apart.
        # The root's reporter is the one option that a cluster takes from the submitter.
        changed = sorted(changes.keys() - {"reporter"})
        made._changes = (*self._changes, changed) if changed else self._changes
        return made

    @functools.cached_property
    def setup(self) -> Setup:
        specs = [tool.spec for tool in self.toolbox.values()]
        specs += [tool.spec for tool in self.tools if isinstance(tool, ProviderTool)]
        # Equal setups become one object, so that what is derived from a setup is derived once.
        return Setup.unpack(Setup(self.system, specs, schema_of(self.output) if self.output else None).packed)

    def family(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Definition]]:
        """This agent and each one declared below it, with the names of the tools that lead there."""
        seen, waiting = {id(self)}, [(path, self)]
        for found in waiting:
            yield found
            for tool in found[1].delegates:
                if (agent := tool.known_agent()) and id(agent) not in seen:
                    seen.add(id(agent))
                    waiting.append(((*found[0], tool.name), agent))

    def job_limits(self, given: Limits | None, batch: bool = False) -> Limits:
        """The limits of a job with this root. A budget that could not be kept is refused before anything is spent."""
        own = self.limits or Limits()
        own = dataclasses.replace(own, budget=None) if batch else own  # that one is for each item
        limits = (checked_limits(given) or Limits()).over(own)
        for _, member in self.family():
            require_price(member.model, [limits, *filter(None, [member.limits])])
        return limits

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for agents that were built alike, in whichever process."""
        rules = self.permissions and [_settings(rule) for rule in self.permissions]
        below = [agent.fingerprint for tool in self.delegates if (agent := tool.known_agent())]
        own = (self.model.source, self.setup.digest, self.permission_mode, self.limits, self.max_tokens, self.request)
        return digest(own, rules, below, *self._changes)

    def __repr__(self) -> str:
        return f"<Agent {self.name or 'without a name'}: {self.model.name}>"


_OPTIONS = tuple(inspect.signature(Definition).parameters)


def _settings(rule: Permission) -> object:
    """Its class and the plain arguments that it was made with. What it counts or caches by itself is left out."""
    given = {name: getattr(rule, name, None) for name in inspect.signature(type(rule)).parameters}
    plain = {name: value for name, value in given.items() if isinstance(value, str | int | float)}
    return type(rule).__name__, sorted(map(str, getattr(rule, "patterns", None) or ())), plain


def checked_limits(limits: Limits | None) -> Limits | None:
    if not isinstance(limits, Limits | None):
        raise TypeError(f"limits must be a Limits, such as Limits(budget=5), not {limits!r}.")
    return limits


def built(agent: Any, tool: str) -> Definition:
    """What a user's factory returned."""
    if not isinstance(agent, Definition):
        raise TypeError(f"The factory of {tool} must return an Agent, not {agent!r}.")
    return agent


def require_price(model: Model, limits: Iterable[Limits]) -> None:
    if any(each.needs_prices for each in limits) and (unpriced := [each for each in model.choices if not each.price]):
        raise FatalToolError(
            f"A budget cannot be kept, because the model {unpriced[0].name!r} has no known price. Check its name, "
            f"or give it one: {type(unpriced[0]).__name__}(..., price=Price(input=..., output=...)), "
            "with zeros if it is free."
        )

"""Finding a run's agent from its address, together with what it inherits from the levels above."""

from __future__ import annotations

import functools
import importlib
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import orjson

from fleet.core.errors import FleetError, describe
from fleet.core.permissions import Policy
from fleet.core.records import Address, AddressStep, Via
from fleet.core.reporting import Human, Reporter
from fleet.core.results import as_plain
from fleet.core.tools import Delegate
from fleet.engine.definition import INHERIT, Definition
from fleet.stores.files import FileStore

P = ParamSpec("P")
A = TypeVar("A", bound=Definition)


class UnknownAgent(FleetError):
    """This process's app lacks an agent. During a deploy, another worker's may have it."""


class AgentScope(NamedTuple):
    """An agent in its place in a tree. The level above the root has no agent."""

    agent: Any = None
    policies: tuple[Policy, ...] = ()
    ruled: bool = False  # some level has rules or a mode
    reporter: Reporter | None = None  # called in this process
    human: Human | None = None
    store: FileStore | None = None
    silent: bool = False  # whoever watches the job is not shown it
    watcher: Reporter | None = None  # on a cluster, the root's reporter, which is called where the job is awaited
    max_runs: tuple[int | None, ...] = ()  # of each level

    def below(self, agent: Definition) -> AgentScope:
        human = self.human if agent.human is INHERIT else agent.human
        ruled = self.ruled or agent.permissions is not None or bool(agent.permission_mode or agent.picked_mode)
        reporter, silent = self.reporter, self.silent
        if agent.reporter is not INHERIT and (agent.reporter is not self.watcher or not self.watcher or silent):
            reporter, silent = agent.reporter, True
        policies = (*self.policies, Policy(agent.permissions, agent.permission_mode, agent.picked_mode, human))
        return AgentScope(
            agent,
            policies,
            ruled,
            reporter,
            human,
            agent.store or self.store,
            silent,
            self.watcher,
            (*self.max_runs, agent.limits.max_runs if agent.limits else None),
        )


class AgentFactory(Generic[P, A]):
    """A module-level function that builds an agent from plain keyword arguments, so any worker can do the same."""

    def __init__(self, build: Callable[P, A]) -> None:
        self.name, self._build = build.__name__, build
        # The many runs of a job that are claimed together share an agent. No other job gets it, and it lasts only a
        # second, so that whatever the function reads, such as a key, is soon read again.
        self._recent = functools.lru_cache(maxsize=64)(lambda arguments, *_: self(**orjson.loads(arguments)))  # type: ignore[call-arg]
        functools.update_wrapper(self, build)

    def rebuild(self, arguments: Any, job_id: str) -> A:
        return self._recent(orjson.dumps(arguments), job_id, int(time.monotonic()))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> A:
        if args or as_plain(kwargs) != kwargs:
            raise TypeError(f"{self.name}() takes keyword arguments that are JSON data, since workers must rebuild it.")
        agent = self._build(*args, **kwargs)
        agent.made_by = (self.name, kwargs)
        return agent


class App:
    """The agents and factories at the top level of one module, by variable name and by their own."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        values = list(vars(module).items())
        self.factories = {value.name: value for _, value in values if isinstance(value, AgentFactory)}
        self.delegates = {name: value for name, value in values if isinstance(value, Delegate)}
        variables = {name: value for name, value in values if isinstance(value, Definition)}
        uses = Counter(agent.name for agent in set(variables.values()))
        named = {agent.name: agent for agent in variables.values() if agent.name and uses[agent.name] == 1}
        self.agents = named | {name: agent for name, agent in variables.items() if name not in named}
        nested = [found for name, agent in self.agents.items() for found in agent.family((name,))]
        # The shortest path wins, and then the earliest: workers may lack a later alias, such as a loop's variable.
        nested.sort(key=lambda found: len(found[0]))
        self.paths = {agent: path for path, agent in reversed(nested)}

    @classmethod
    def load(cls, spec: str) -> App:
        """`spec` is a module's name or a file."""
        file = Path(spec) if spec.endswith(".py") or "/" in spec else None
        if file and not file.is_file():
            raise FleetError(f"There is no file {spec}. Give the module that defines your agents, by name or by path.")
        name, folder = (file.stem, file.resolve().parent) if file else (spec, Path.cwd())
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        try:
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            raise FleetError(f"Cannot import {spec}: {_why_not_imported(name, error)}") from error
        if file and Path(module.__file__ or "").resolve() != file.resolve():
            raise FleetError(f"{spec} has the same name as the module {name} that is already loaded. Rename the file.")
        return cls(module)

    @property
    def names(self) -> list[str]:
        return sorted([*self.agents, *self.factories])

    def step_to(self, agent: Definition) -> AddressStep | None:
        """The part of an address that leads to this very agent, if there is one."""
        if agent.assigned:
            tool, task = agent.assigned
            return next(
                (AddressStep(Via.SHARED, name, task.arguments) for name, own in self.delegates.items() if own is tool),
                None,
            )
        if agent.made_by and agent.made_by[0] in self.factories:
            return AddressStep(Via.APP, [agent.made_by[0]], agent.made_by[1])
        return AddressStep(Via.APP, list(self.paths[agent])) if agent in self.paths else None

    def find(self, path: Sequence[str], arguments: Any = None, job_id: str = "") -> Definition:
        first, *rest = path
        agent: Definition
        if isinstance(arguments, list):  # it was submitted while no worker could be asked
            (modules, fingerprint), arguments = arguments, None
            own = self.agents[first].fingerprint if first in self.agents else ""
            if first in self.names and not is_same(modules, fingerprint, self.module.__name__, own):
                raise another_agent(f"The submitted agent {first!r}")
        if first in self.factories and (arguments is not None or first not in self.agents):
            agent = self.factories[first].rebuild(arguments or {}, job_id)
        elif first in self.agents and arguments is None:
            agent = self.agents[first]
        else:
            raise unknown_agent(first, self.module.__name__, self.names)
        for name in rest:
            agent = _delegate(agent, name).build(agent, None)
        return agent


def _why_not_imported(name: str, error: BaseException) -> str:
    cause, frames = describe(error).rstrip("."), traceback.walk_tb(error.__traceback__)
    if not (lines := [line for frame, line in frames if frame.f_globals.get("__name__") == name]):
        fix = (
            "Fix it"
            if isinstance(error, SyntaxError)
            else "Give a module name or a file, from the folder that holds it"
        )
        return f"{cause}. {fix}."
    if isinstance(error, SystemExit):
        return f'line {lines[-1]} exits. Put that code under `if __name__ == "__main__":`.'
    return f"line {lines[-1]}: {cause}."


def is_same(modules: Sequence[str], fingerprint: str, app: str, theirs: str) -> bool:
    """The workers' own module may be of another version. An agent from anywhere else must be built alike."""
    return app.rpartition(".")[2] in modules or theirs == fingerprint


def another_agent(which: str) -> FleetError:
    return FleetError(
        f"{which} is not the one that the workers have, and they never run another in its place. Define it "
        "at the top level of the app, or build it with an @agent_factory there. A copy() is another agent."
    )


def unknown_agent(name: str, app: str, names: Sequence[str]) -> FleetError:
    return UnknownAgent(
        f"The app {app} has no agent named {name!r}. It has: {', '.join(names) or 'none'}. "
        "Define the agent at the top level of the module that the workers load."
    )


def _delegate(agent: Definition, name: str) -> Delegate:
    if not isinstance(tool := agent.toolbox.get(name), Delegate):
        raise UnknownAgent(
            f"{agent.name or 'The agent'} has no subagent tool named {name!r} on this worker. "
            "Its definition has changed since the run began: restore the tool, or submit the job again."
        )
    return tool


def resolve(steps: Address, scope: AgentScope, app: App | None, job_id: str) -> AgentScope:
    for via, name, arguments in steps:
        if via == Via.TOOL:
            scope = scope.below(_delegate(scope.agent, name).build(scope.agent, arguments))
        elif via == Via.APP and app and scope.agent:
            scope = scope.below(app.find(name, arguments, job_id))
        elif via == Via.APP and app:
            root = scope.below(app.find(name, arguments, job_id))
            scope = root._replace(reporter=None, silent=False, watcher=root.reporter)
        elif via == Via.SHARED and app and name in app.delegates:
            scope = scope.below(app.delegates[name].build(scope.agent, arguments))
        elif via != Via.HERE and app:
            raise unknown_agent(str(name), app.module.__name__, app.names)
        else:
            raise FleetError(
                f"The agent {name!r} existed only in a process that has gone. "
                "Define it at the top level of the app, so that any worker can run it."
            )
    return scope

"""The address under which a submitted agent is known to the workers."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from fleet.core.messages import Json
from fleet.core.records import AddressStep, Via
from fleet.engine.addresses import App, another_agent, is_same, unknown_agent
from fleet.engine.definition import Definition
from fleet.stores.redis.workers import WorkerInfo


class FactoryCall(str):
    """A factory's name with its arguments, for a process that has not imported it."""

    arguments: Json


class _Sighting(NamedTuple):
    """The agent as one loaded module would address it."""

    app: str
    path: list[str]
    fingerprint: str  # of the module-level agent where the path starts


_seen: weakref.WeakKeyDictionary[Definition, list[_Sighting]] = weakref.WeakKeyDictionary()


def _sightings(agent: Definition) -> list[_Sighting]:
    """Those that need a variable's name come first, since its own name is ambiguous there."""
    if agent not in _seen:
        kinds, found = {type(agent), *Definition.__subclasses__()}, []
        for module in list(sys.modules.values()):
            if type(module) is ModuleType and not kinds.isdisjoint(map(type, list(vars(module).values()))):
                app = App(module)
                if path := app.paths.get(agent):
                    name = Path(vars(module).get("__file__", "")).stem
                    found.append(_Sighting(name, list(path), app.agents[path[0]].fingerprint))
        _seen[agent] = sorted(found, key=lambda sighting: (len(sighting.path), sighting.path[0] == agent.name))
    return _seen[agent]


def _is_served(sighting: _Sighting, worker: WorkerInfo) -> bool:
    theirs = worker.agents.get(sighting.path[0])
    return theirs is not None and is_same([sighting.app], sighting.fingerprint, worker.app, theirs)


def root_step(agent: Definition | str, workers: Sequence[WorkerInfo]) -> AddressStep:
    """Live workers are asked too, so that a mistake is found now. With none, they find it when they start."""
    served = {name for worker in workers for name in worker.agents}
    if isinstance(agent, str) or agent.made_by:
        given = agent.arguments if isinstance(agent, FactoryCall) else None
        name, arguments = (str(agent), given) if isinstance(agent, str) else agent.made_by or ("", None)
        if name in served or not workers:
            return AddressStep(Via.APP, [name], arguments)
    else:
        name = agent.name or ""
        sightings = [*_sightings(agent), *[_Sighting("", [name], agent.fingerprint)] * bool(name)]
        for sighting in sightings:
            if not workers:
                modules = [other.app for other in sightings if other.path == sighting.path]
                return AddressStep(Via.APP, sighting.path, [modules, sighting.fingerprint])
            if any(_is_served(sighting, worker) for worker in workers):
                return AddressStep(Via.APP, sighting.path, None)
        if name in served or not name:
            raise another_agent(repr(agent))
    raise unknown_agent(name, ", ".join(sorted({worker.app for worker in workers})), sorted(served))

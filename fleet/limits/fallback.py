"""Which of an agent's models a call goes to."""

from __future__ import annotations

import logging
from typing import NamedTuple

from fleet.limits.governor import Governor, governor_for
from fleet.limits.health import Health
from fleet.models.base import ErrorKind, Model, ModelError
from fleet.stores.base import Tables

log = logging.getLogger("fleet")


class Route(NamedTuple):
    model: Model
    governor: Governor


async def routes_to(model: Model, tables: Tables) -> list[Route]:
    return [Route(choice, await governor_for(choice, tables)) for choice in model.choices]


class Routes:
    """For the tries at one request."""

    def __init__(self, routes: list[Route]) -> None:
        self._all = self._usable = routes

    def pick(self) -> Route:
        """The first that can take a call now, or else the one that can soonest."""
        if len(self._usable) == 1:
            return self._usable[0]
        route = min(self._usable, key=lambda each: each.governor.health.unavailable_for)
        route.governor.health.probing()
        return route

    def move_on(self, failed: Route, error: ModelError) -> bool:
        """Whether another model should have the request at once."""
        if len(self._all) == 1 or error.kind in (ErrorKind.INVALID, ErrorKind.TOO_LONG):
            return False
        if error.kind in (ErrorKind.PERMANENT, ErrorKind.UNKNOWN_MODEL):
            others = [route for route in self._usable if route is not failed]
            self._usable = others or self._all
            log.warning("%s", error)  # nothing else would show it, while another model answers
            return bool(others)
        return any(route is not failed and not route.governor.health.unavailable_for for route in self._usable)

    @property
    def health(self) -> Health:
        return min((route.governor.health for route in self._usable), key=lambda health: health.failing_for)

    @property
    def has_answered(self) -> bool:
        return any(route.governor.health.has_answered for route in self._all)

"""A job's context and tenant: checked when they are given, kept in its spec, and set for each of its runs."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from fleet.core import codec
from fleet.core.messages import Json
from fleet.core.results import Unstorable, as_plain

LARGEST_CONTEXT = 65_536  # bytes; every claim of a run carries it
NO_RESOURCES: Mapping[str, Any] = MappingProxyType({})


class JobContext:
    """`data` is what was given as `context=`, and `resources` is what the lifespans have yielded."""

    def __init__(self, data: Json | None = None, tenant: str = "", resources: Mapping[str, Any] = NO_RESOURCES) -> None:
        self._data, self.tenant, self.resources = data, tenant or None, resources

    @functools.cached_property
    def data(self) -> Json:
        """A copy, so that one run cannot change it for those that happen to share its worker."""
        return copy.deepcopy(self._data) if self._data else {}

    def __repr__(self) -> str:
        return f"<JobContext of tenant {self.tenant!r}>"


current: ContextVar[JobContext | None] = ContextVar("fleet_job_context", default=None)


def job_context() -> JobContext:
    """The context of the job that this tool, rule, factory or validator runs in. Outside any job it is empty."""
    return current.get() or JobContext()


def checked_context(given: object) -> Json | None:
    """The errors name no value, since a context may hold secrets."""
    if given is None:
        return None
    try:
        data = as_plain(dict(given) if isinstance(given, Mapping) else given)
    except Unstorable:
        raise TypeError("context holds JSON-like data. Open pools and clients in a @lifespan instead.") from None
    if not isinstance(data, dict):
        raise TypeError(f"context is a dict, such as {{'user': 7}}, not {type(given).__name__}.")
    if len(codec.pack(data)) > LARGEST_CONTEXT:
        raise ValueError(f"context may take {LARGEST_CONTEXT:,} bytes at most. Pass an id, and look the rest up.")
    return data or None


def checked_tenant(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A tenant's name is text, such as 'acme', not {name!r:.50}.")
    if not re.fullmatch(r"\w[\w.@:+-]{0,99}", name):
        raise ValueError(f"A tenant's name is 1 to 100 letters, digits or signs out of _.@:+-, not {name!r:.120}.")
    return name

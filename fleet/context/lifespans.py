"""Resources that are opened once in each worker, or around a run in a process.

The app registers its lifespans when it is imported, as it does its channels.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import logging
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

from fleet.context.values import NO_RESOURCES
from fleet.core.callbacks import exits_contained
from fleet.core.errors import FleetError, describe

log = logging.getLogger("fleet")
F = TypeVar("F", bound=Callable[[], Any])

registered: dict[str, Callable[[], Any]] = {}


def lifespan(function: F) -> F:
    """Mark a generator function, async or not, that opens resources, yields them in a dict, and closes them."""
    inner = inspect.unwrap(function)
    if not (inspect.isasyncgenfunction(inner) or inspect.isgeneratorfunction(inner)):
        raise TypeError(f"A lifespan yields its resources once, as in `yield {{'db': pool}}`. {function!r} does not.")
    known = registered.get(function.__name__)
    if known and known.__module__ not in ("__main__", function.__module__):
        raise ValueError(f"There is a lifespan named {function.__name__} in {known.__module__} already. Rename one.")
    registered[function.__name__] = function
    return function


class Lifespans:
    """One task opens and closes them all, since task groups and cancel scopes must be left where they were entered."""

    def __init__(self) -> None:
        self._holder: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    async def open(self) -> Mapping[str, Any]:
        """If one fails, those before it are closed again."""
        if not registered:
            return NO_RESOURCES
        opened: asyncio.Future[Mapping[str, Any]] = asyncio.get_running_loop().create_future()
        self._holder = holder = asyncio.create_task(self._hold(opened))
        either: list[asyncio.Future[Any]] = [opened, holder]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            holder.cancel()
            raise
        if not opened.done():
            holder.result()
        return opened.result()

    async def close(self) -> None:
        self._closing.set()
        if self._holder:
            await asyncio.wait([self._holder])

    async def _hold(self, opened: asyncio.Future[Mapping[str, Any]]) -> None:
        resources: dict[str, Any] = {}
        async with contextlib.AsyncExitStack() as stack:
            for name, function in list(registered.items()):
                stack.push_async_callback(_close, name, own := contextlib.AsyncExitStack())
                try:
                    with exits_contained():
                        _add(resources, await _enter(own, function))
                except Exception as error:
                    raise FleetError(f"The lifespan {name} could not start: {describe(error)}") from error
            opened.set_result(MappingProxyType(resources))
            await self._closing.wait()


async def _enter(stack: contextlib.AsyncExitStack, function: Callable[[], Any]) -> Any:
    if inspect.isasyncgenfunction(function):
        function = contextlib.asynccontextmanager(function)
    elif inspect.isgeneratorfunction(function):
        function = contextlib.contextmanager(function)
    manager = function()
    return await stack.enter_async_context(manager) if hasattr(manager, "__aenter__") else stack.enter_context(manager)


def _add(resources: dict[str, Any], yielded: object) -> None:
    if not isinstance(yielded, Mapping | None):
        raise TypeError(f"it must yield a dict, such as {{'db': pool}}, not {type(yielded).__name__}.")
    if taken := resources.keys() & (yielded or {}):
        raise ValueError(f"another lifespan has yielded {min(taken)!r} already.")
    resources.update(yielded or {})


async def _close(name: str, stack: contextlib.AsyncExitStack) -> None:
    """The work is done by now, and must not be lost to a failure here."""
    try:
        with exits_contained():
            await stack.aclose()
    except Exception:
        log.exception("The lifespan %s failed as it closed.", name)

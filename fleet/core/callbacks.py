"""Calling the user's functions, so that they can neither block the event loop nor take it down."""

from __future__ import annotations

import asyncio
import concurrent.futures.thread
import contextvars
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from fleet.core.errors import FatalToolError, describe


class Interruption(BaseException):
    """Ends a run's work in this process. Like a cancellation, it passes through the user's `except Exception`."""


class ExitAttempt(FatalToolError):
    """Stands in for SystemExit, KeyboardInterrupt and their like, which asyncio would let stop the loop."""


_HARMLESS = (Exception, Interruption, asyncio.CancelledError, GeneratorExit)


class exits_contained:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not isinstance(error, _HARMLESS):
            raise ExitAttempt(describe(error)) from error


@functools.cache
def _threads() -> concurrent.futures.ThreadPoolExecutor:
    """It has no bound of its own, since a thread may wait for a subagent that needs another. Callers bound it."""
    return concurrent.futures.ThreadPoolExecutor(max_workers=1_000_000, thread_name_prefix="fleet-tool")


def _forget_threads() -> None:
    """A fork keeps no other threads. As it exits it would join them, and itself if it came from one."""
    _threads.cache_clear()
    concurrent.futures.thread._threads_queues.clear()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_forget_threads)


def in_thread(function: Callable[[], Any]) -> concurrent.futures.Future[Any]:
    """Run blocking code with the caller's context variables."""

    def contained() -> Any:
        try:
            with exits_contained():
                return function()
        except (StopIteration, asyncio.CancelledError) as error:  # to a future, these mean something else
            raise RuntimeError(f"the tool raised {type(error).__name__}") from error

    return _threads().submit(contextvars.copy_context().run, contained)


async def call_back(function: Callable[..., Any], *args: Any) -> Any:
    """Await an async function, or run a sync one in a thread."""
    with exits_contained():
        if inspect.iscoroutinefunction(function):
            return await function(*args)
        value = await asyncio.wrap_future(in_thread(functools.partial(function, *args)))
        return await value if inspect.isawaitable(value) else value  # an async function behind a decorator

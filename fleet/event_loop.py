"""Fleet is async inside. This is the one place where sync code gets in: a shared loop on its own thread."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

import uvloop

P = ParamSpec("P")
T = TypeVar("T")

_lock = threading.Lock()
_shared: dict[int, asyncio.AbstractEventLoop] = {}  # by process id, since a fork keeps no threads
before_exit: list[Callable[[], None]] = []


def start_loop(name: str) -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop


def shared_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _shared:
            _shared[os.getpid()] = start_loop("fleet")
        return _shared[os.getpid()]


@atexit.register
def _shut_down() -> None:
    if loop := _shared.get(os.getpid()):
        for action in before_exit[:]:
            action()
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(5)
        loop.call_soon_threadsafe(loop.stop)


def wait_for(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Block until `work` is done. Ctrl+C cancels it, and is raised once it has wound down."""
    loop = loop or shared_loop()
    if asyncio._get_running_loop() is loop:
        work.close()
        raise TypeError(
            "This call blocks the loop that it waits for. In async code, await its twin that starts with `a`."
        )
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(watched(), loop)
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        ended.wait(10)
        raise
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None


async def on_loop(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Await `work` on the loop that owns its resources, from whichever loop this is."""
    loop = loop or shared_loop()
    if asyncio.get_running_loop() is loop:
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def anywhere(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make a coroutine of the shared loop safe to await from any other."""

    @functools.wraps(method)
    async def moved(*args: P.args, **kwargs: P.kwargs) -> T:
        return await on_loop(method(*args, **kwargs))

    return moved


def blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The sync twin of an async method."""

    @functools.wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return wait_for(method(*args, **kwargs))

    return twin

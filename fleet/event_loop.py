"""Fleet is async inside. This is the one place where sync code gets in: a shared loop on its own thread."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

import uvloop

P = ParamSpec("P")
T = TypeVar("T")

_shared: dict[int, asyncio.AbstractEventLoop] = {}  # by process id, since a fork keeps no threads
before_exit: list[Callable[[], None]] = []
os.register_at_fork(after_in_child=before_exit.clear)  # they wait for the parent's work


def shared_loop() -> asyncio.AbstractEventLoop:
    """It takes no lock, which a fork could inherit in its held state."""
    if (loop := _shared.get(os.getpid())) is None:
        new = uvloop.new_event_loop()
        if (loop := _shared.setdefault(os.getpid(), new)) is new:
            threading.Thread(target=_run, args=[loop], name="fleet", daemon=True).start()
        else:
            new.close()
    return loop


def _run(loop: asyncio.AbstractEventLoop) -> None:
    """asyncio lets these two out of the loop as well as giving them to the task's waiter. Others still need it."""
    while True:
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            return loop.run_forever()


def share_celery_app() -> None:
    """Make this thread's Celery application, if the program has one, that of Fleet's threads too.

    Celery keeps it for each thread, so a `shared_task` called from a tool would go to an unconfigured one.
    """
    if celery := sys.modules.get("celery"):
        celery.current_app.set_default()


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


class Tasks(set[asyncio.Task[Any]]):
    """Tasks that nobody awaits, which an event loop would hold only weakly."""

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self.discard)
        return task

"""Loops and tasks that a worker cannot do without. If one ends, so does the process, as if it had crashed.

A worker that lived on would keep its leases and do no work. Once it has gone, others take its runs over.
"""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import NoReturn

import uvloop

_tasks: set[object] = set()  # a loop holds its tasks only weakly


def start_thread(name: str, work: Callable[[], object]) -> None:
    def run() -> None:
        try:
            work()
        finally:
            _exit(name)

    threading.Thread(target=run, name=name, daemon=True).start()


def start_loop(name: str) -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    start_thread(name, loop.run_forever)
    return loop


def start_task(name: str, work: Awaitable[None], loop: asyncio.AbstractEventLoop) -> Future[None]:
    """`work` may return, but not fail or be cancelled."""

    async def run() -> None:
        _tasks.add(asyncio.current_task())
        try:
            await work
        except BaseException:
            _exit(name)

    return asyncio.run_coroutine_threadsafe(run(), loop)


def _exit(name: str) -> NoReturn:
    logging.getLogger("fleet").critical("The worker exits, because %s has stopped.", name, exc_info=True)
    os._exit(os.EX_SOFTWARE)

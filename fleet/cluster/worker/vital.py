"""Loops and tasks that a worker cannot do without. If one ends, so does the process, as if it had crashed.

A worker that lived on would keep its leases and do no work. Once it has gone, others take its runs over.
"""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from typing import NoReturn

import uvloop

log = logging.getLogger("fleet")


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


async def task(name: str, work: Awaitable[object]) -> None:
    """`work` may return, but not fail or be cancelled."""
    try:
        await work
    except BaseException:
        _exit(name)


def _exit(name: str) -> NoReturn:
    try:
        log.critical("The worker exits, because %s has stopped.", name, exc_info=True)
    finally:
        os._exit(os.EX_SOFTWARE)

"""A bound on the threads that each sync tool takes in one process, whichever event loops its calls come from.

A thread often stands for a connection, as in Django's ORM. The bound is for each tool, so that one which takes an
hour holds up no other.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar

THREADS_PER_TOOL = 48  # two workers stay under PostgreSQL's default of 100 connections
leave_gate: ContextVar[Callable[[], None]] = ContextVar("fleet_leave_gate", default=lambda: None)


class Gate:
    def __init__(self, size: int) -> None:
        self._free, self._lock = size, threading.Lock()
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> Callable[[], None]:
        """Gives the function that leaves, which may be called again to no effect."""
        inside = [self]

        def leave_once() -> None:
            while inside:
                inside.pop().leave()

        with self._lock:
            if self._free:
                self._free -= 1
                return leave_once
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            raise
        return leave_once

    def leave(self) -> None:
        with self._lock:
            while self._waiting:
                if not (turn := self._waiting.popleft()).cancelled():
                    with contextlib.suppress(RuntimeError):  # its loop has been closed
                        turn.get_loop().call_soon_threadsafe(self._admit, turn)
                        return
            self._free += 1

    def _admit(self, turn: asyncio.Future[None]) -> None:
        if turn.cancelled():
            self.leave()
        else:
            turn.set_result(None)


@functools.lru_cache(maxsize=4096)
def gate_of(tool_name: str) -> Gate:
    return Gate(int(os.environ.get("FLEET_TOOL_THREADS", THREADS_PER_TOOL)))


os.register_at_fork(after_in_child=gate_of.cache_clear)

"""How many calls of one tool may run at once: in this process's threads, and with `concurrency` in the whole cluster.

A thread often stands for a connection, as in Django's ORM. The bound on threads is for each tool, so that one which
takes an hour holds up no other.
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

from fleet.core.records import new_id
from fleet.core.tools import Tool
from fleet.engine.run import Run
from fleet.environment import positive_number

THREADS_PER_TOOL = 48  # two workers stay under PostgreSQL's default of 100 connections
lend_thread: ContextVar[Callable[[], None]] = ContextVar("fleet_lend_thread", default=lambda: None)
"""Called before a tool waits for a subagent, which may need the same tool."""


class Gate:
    """A semaphore that any of the process's event loops may use."""

    def __init__(self, size: int) -> None:
        self.free, self._lock = size, threading.Lock()
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> None:
        with self._lock:
            if self.free:
                self.free -= 1
                return
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        with self._lock:
            while self._waiting:
                if not (turn := self._waiting.popleft()).cancelled():
                    with contextlib.suppress(RuntimeError):  # its loop has been closed
                        turn.get_loop().call_soon_threadsafe(self._admit, turn)
                        return
            self.free += 1

    def _admit(self, turn: asyncio.Future[None]) -> None:
        if turn.cancelled():
            self.leave()
        else:
            turn.set_result(None)


@functools.lru_cache(maxsize=4096)
def _gate(tool_name: str, concurrency: int | None) -> Gate:
    return Gate(concurrency or positive_number("FLEET_TOOL_THREADS", THREADS_PER_TOOL))


os.register_at_fork(after_in_child=_gate.cache_clear)


def may_wait(tool: Tool, calls: int) -> bool:
    """Whether some of this many calls might not start at once."""
    return bool(tool.concurrency) or (tool.blocking and _gate(tool.name, None).free < calls)


class Permit:
    """One call's place under its tool's limits on threads and concurrency."""

    def __init__(self, run: Run, tool: Tool) -> None:
        self._run, self._tool, self._token = run, tool, ""
        self._gate: Gate | None = None

    async def acquire(self) -> None:
        run, tool = self._run, self._tool
        if not (tool.blocking or tool.concurrency):
            return
        gate = _gate(tool.name, tool.concurrency)
        if not tool.concurrency:  # it keeps its slot, so that its worker takes on no more than it has threads for
            await gate.enter()
            self._gate = gate
            return
        await run.save(throttled=True)
        async with run.idle():
            await gate.enter()
            self._gate, self._token, pause = gate, new_id(), 0.005
            while not await run.host.store.acquire(tool.name, tool.concurrency, self._token):
                await asyncio.sleep(pause := min(pause * 1.5, 0.1))

    def release(self) -> None:
        """It may be called again, to no effect."""
        gate, token, self._gate, self._token = self._gate, self._token, None, ""
        if token:
            self._run.host.tasks.spawn(self._run.host.store.relinquish(self._tool.name, token))
        if gate:
            gate.leave()

    def lend(self) -> None:
        if not self._tool.concurrency:
            self.release()

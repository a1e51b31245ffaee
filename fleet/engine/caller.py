"""Which run the calling code belongs to."""

from __future__ import annotations

import asyncio
import os
import threading
from contextvars import ContextVar
from typing import Protocol

from fleet import event_loop
from fleet.core.errors import FleetError
from fleet.core.limits import Limits
from fleet.core.state import State
from fleet.engine.definition import Definition


class Caller(Protocol):
    """A run, as the code that runs inside it sees it."""

    loop: asyncio.AbstractEventLoop
    process_id: int
    agent: Definition
    state: State

    async def subagent(self, agent: Definition, given: State, limits: Limits | None) -> State:
        """The subagent's finished State. One in the background is only started."""

    async def background_state(self, id: str, wait: bool) -> State | None:
        """A background subagent's State, or None while it runs. Raises NotFound."""


current_caller: ContextVar[Caller | None] = ContextVar("fleet_current_caller", default=None)
worker_process = threading.Event()
"""Set once this process serves a cluster, where every run must belong to a job."""


def enclosing() -> Caller | None:
    event_loop.share_celery_app()
    caller = current_caller.get()
    if caller.process_id != os.getpid() if caller else worker_process.is_set():
        raise FleetError(
            "This run belongs to no tool call, so no budget, permission or cancel would reach it. Start it in the "
            "tool itself; for many at once, use asyncio.gather with `arun`, or give each thread the call's context: "
            "pool.submit(contextvars.copy_context().run, agent.run, prompt). For a job of its own, use Cluster.submit."
        )
    return caller

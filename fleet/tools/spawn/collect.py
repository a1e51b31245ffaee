"""The `subagent_result` tool."""

from __future__ import annotations

import asyncio
import contextlib

from fleet import event_loop
from fleet.core.context import ToolContext
from fleet.core.errors import NotFound
from fleet.core.history import BACKGROUND
from fleet.core.messages import Json
from fleet.core.tools import DirectTool, Result
from fleet.engine.caller import Caller, enclosing
from fleet.tools.function import FunctionTool
from fleet.tools.spawn import shapes


def _signature(job_id: str, wait: bool = False) -> None:
    """See how a subagent in the background stands, and get its result once it has one.

    Args:
        job_id: What spawn_subagent returned
        wait: Return only when it has finished
    """


class SubagentResult(DirectTool):
    read_only = True

    def __init__(self) -> None:
        self._arguments = FunctionTool(_signature)
        super().__init__("subagent_result", self._arguments.description, self._arguments.schema)

    async def call(self, args: Json, context: ToolContext) -> Result:
        job_id, wait = self._arguments.parse(args).values()
        # A model may ask only for what its own run started: other ids may belong to other people.
        is_own = BACKGROUND + job_id in context.state.notes
        shape = await _collect(job_id, wait, enclosing()) if is_own else shapes.unknown(job_id)
        return shapes.for_model(shape, failed=not shape["success"])

    def __call__(self, job_id: str, wait: bool = False) -> Json:
        caller = enclosing()
        return event_loop.wait_for(_collect(job_id, wait, caller), caller.loop if caller else None)

    async def acall(self, job_id: str, wait: bool = False) -> Json:
        caller = enclosing()
        return await event_loop.on_loop(_collect(job_id, wait, caller), caller.loop if caller else None)


async def _collect(job_id: str, wait: bool, caller: Caller | None) -> Json:
    from fleet.engine import background  # it brings the engine, which defining agents can do without

    if caller:
        with contextlib.suppress(NotFound):
            return shapes.progress(job_id, await caller.background_state(job_id, wait))
    elif ending := background.ending_of(job_id):
        return shapes.progress(job_id, await asyncio.wrap_future(ending) if wait or ending.done() else None)
    return shapes.unknown(job_id)

"""The `subagent_result` tool."""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

from fleet import event_loop as loop
from fleet.agent import enclosing_call
from fleet.core.context import ToolContext
from fleet.core.errors import JobPaused, NotFound
from fleet.core.functions import FunctionTool
from fleet.core.history import BACKGROUND
from fleet.core.messages import Json
from fleet.core.state import State
from fleet.core.tools import DirectTool, Result
from fleet.engine import background
from fleet.tools.spawn import shapes

if TYPE_CHECKING:
    from fleet.engine.run import Run
    from fleet.engine.tool_call import Call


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
        shape = await _collect(job_id, wait, enclosing_call()) if is_own else shapes.unknown(job_id)
        return shapes.for_model(shape, failed=not shape["success"])

    def __call__(self, job_id: str, wait: bool = False) -> Json:
        call = enclosing_call()
        return loop.wait_for(_collect(job_id, wait, call), call.loop if call else None)

    async def acall(self, job_id: str, wait: bool = False) -> Json:
        call = enclosing_call()
        return await loop.on_loop(_collect(job_id, wait, call), call.loop if call else None)


async def _collect(job_id: str, wait: bool, call: Call | None) -> Json:
    run = call.run if call else None
    if ending := background.ending_of(job_id):
        if wait and not ending.done():
            idle: Any = run.idle() if run else contextlib.nullcontext()
            async with idle:
                await asyncio.wrap_future(ending)
        if run and ending.done() and (ours := (await run.runner.store.standings([job_id]))[0]) and not ours.stop:
            raise JobPaused("")  # it goes on when the job does, and so does this call
        return shapes.standing(job_id, ending.result() if ending.done() else None)
    if run and BACKGROUND + job_id in run.state.notes:
        with contextlib.suppress(NotFound):
            return shapes.standing(job_id, await _stored(run, job_id, wait))
    return shapes.unknown(job_id)


async def _stored(run: Run, job_id: str, wait: bool) -> State:
    from fleet.engine.wait_children import join  # the runner is loaded by now, but need not be to define agents

    if wait and run.runner.distributed:
        await join(run, [([job_id], None)])
    while (child := await run.state.achild(job_id)).stop is None and wait:  # a cluster has it, and this run left there
        async with run.idle():
            await asyncio.sleep(0.25)
    return child

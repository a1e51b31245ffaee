"""Running one function tool, and what it may do from inside: report usage, finish the run, return late."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fleet.context.values import job_context
from fleet.core.callbacks import exits_contained, in_thread
from fleet.core.context import ToolContext, current_call
from fleet.core.endings import shortfall
from fleet.core.errors import FatalToolError, FleetError, ToolError, describe
from fleet.core.history import Charge, Ending, LateResult, RunStatus, StopCause, ToolOutcome, ToolStart, now
from fleet.core.limits import tightest
from fleet.core.messages import ToolCall
from fleet.core.results import Unstorable, as_plain, as_text
from fleet.core.run_errors import RunCancelled
from fleet.core.state import ENDING
from fleet.core.tools import INTERRUPTED, DirectTool, Result
from fleet.core.usage import Usage
from fleet.engine import children
from fleet.engine.context import record_result, room_for
from fleet.engine.exits import Paused
from fleet.engine.run import Run, UnfinishedCall
from fleet.engine.tool_gates import Permit, lend_thread
from fleet.models.prices import at_list_price
from fleet.telemetry import tracing

FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS = 0.5, 30.0


@dataclass
class _Progress:
    """What the contexts of one call's batch items share."""

    partial: str | None = None
    ending: Ending | None = None
    threads: set[asyncio.Future[Any]] = field(default_factory=set)


class _Context(ToolContext):
    def __init__(self, run: Run, call: ToolCall) -> None:
        self._run, self.state, self.call, self.turn = run, run.state, call, run.state.turn
        self.parent, self.progress = children.Parent(run, call.id), _Progress()
        job = job_context()
        self.data, self.tenant, self.resources = job.data, job.tenant, job.resources
        self._thread: asyncio.Future[Any] | None = None  # of the latest try, if that was interrupted

    @property
    def room(self) -> int:
        return room_for(self._run, self.call)

    def keep(self, partial: str) -> None:
        self.progress.partial = partial

    def finish(self, answer: Any) -> None:
        self.progress.ending = Ending(RunStatus.DONE, StopCause.FINISH, as_plain(answer))

    def report_usage(self, usage: Usage) -> None:
        for source, tally in at_list_price(usage).tallies().items():
            record = functools.partial(self._run.record, Charge(source, tally, now()))
            if asyncio._get_running_loop() is self.parent.loop:
                record()
            else:
                self.parent.loop.call_soon_threadsafe(record)

    async def invoke(self, tool: DirectTool, args: Any) -> Any:
        for retries_left in range(tool.retries, -1, -1):
            try:
                value = await self._attempt(tool, args)
            except (ToolError, FatalToolError, RunCancelled):
                raise
            except Exception as error:
                if not retries_left:
                    if (explanation := await tool.explain(error)) is None:
                        raise
                    raise ToolError(explanation) from error
            else:
                if not (retries_left and isinstance(value, Result) and value.outcome == "interrupted"):
                    return value
            longest = min(FIRST_BACK_OFF_SECONDS * 2 ** min(tool.retries - retries_left, 10), LONGEST_BACK_OFF_SECONDS)
            await self._run.save(throttled=True)
            async with self._run.idle():
                await asyncio.sleep(random.uniform(longest / 2, longest))
            await self._run.save()
            self._run.check()
            vars(self).pop("_signal", None)

    async def _attempt(self, tool: DirectTool, args: Any) -> Any:
        run, permit = self._run, Permit(self._run, tool)
        seconds = tightest(tool.timeout, run.limit("tool_timeout") if self.item is None else None)
        inside, lending, deadline, self._thread = current_call.set(self), lend_thread.set(permit.lend), None, None
        try:
            await permit.acquire()
            if self.item is None and not (tool.repeatable or self.call.id in run.state.started):
                # Only now, or a crash while it waited for the permit would make its outcome unknown.
                run.record(ToolStart([self.call.id], now()))
            if tool.concurrency or run.is_stale or (run.has_unsaved_entries and not tool.repeatable):
                await run.save()
            run.check()
            async with asyncio.timeout(seconds) if seconds else contextlib.nullcontext() as deadline:
                with exits_contained():
                    return await tool.call(args, self)
        except TimeoutError:
            if not (deadline and deadline.expired()):
                raise
            self.cancelled.set()
            effect = "" if tool.read_only else " It may or may not have had its effect."
            return Result(f"{tool.name} was cancelled after {seconds:g} s.{effect}", "interrupted")
        finally:
            current_call.reset(inside)
            lend_thread.reset(lending)
            if tool.concurrency and self._thread and not self._thread.done():  # it still has what the limit protects
                self._thread.add_done_callback(lambda _: permit.release())
            else:
                permit.release()

    async def in_thread(self, function: Callable[[], Any]) -> Any:
        future = in_thread(function)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancel():  # it has started, and a thread cannot be stopped
                self._thread = asyncio.wrap_future(future)
                self.progress.threads.add(self._thread)
            raise

    def expect_late_results(self) -> None:
        """Record whatever its threads still return. Call it once the call's own result is saved."""
        for number, future in enumerate(self.progress.threads):
            future.add_done_callback(lambda done, number=number: self._run.host.tasks.spawn(self._append(number, done)))  # type: ignore[misc]

    async def _append(self, number: int, future: asyncio.Future[Any]) -> None:
        outcome: ToolOutcome = "done"
        try:
            content = as_text(future.result())
        except BaseException as error:
            outcome, content = "error", describe(error)
        run, key = self._run, f"late:{self.turn}:{self.call.id}:{number}"
        await run.host.store.append(run.state.id, key, LateResult(self.call.id, outcome, content, now()))
        if run.scope.store:
            run.scope.store.save(run.state)


async def execute(run: Run, tool: DirectTool, call: ToolCall) -> None:
    """Record the call's result, or raise what must end the run."""
    context, started, span = _Context(run, call), now(), tracing.enter_tool(run.state, call)
    try:
        with context.parent:
            result = _as_result(tool, await context.invoke(tool, call.args))
    except ToolError as error:
        result = Result(describe(error).partition(": ")[2] or "The tool failed.", "error")
    except RunCancelled as error:  # of a run that the tool started. Unless this one is cancelled too, it goes on.
        result = Result(describe(error), "error")
    except Paused:
        raise
    except BaseException as error:
        context.cancelled.set()
        result = Result(describe(error), "error") if isinstance(error, Exception) else INTERRUPTED
        result = result._replace(content=context.progress.partial or result.content)
        run.unfinished_calls[call.id] = UnfinishedCall(result, started, context.expect_late_results)
        raise
    finally:
        tracing.leave_tool(span)
    if run.needs_newer_worker:  # even if the tool caught it
        raise run.needs_newer_worker
    child_ids = run.state.children_of(call.id)
    if not context.parent.joined.issuperset(child_ids):  # left behind by this attempt, or by an earlier one
        child_ids = list(await children.end_strays(run, child_ids, f"the call to {call.name} was over"))
    if context.progress.ending and ENDING not in run.state.notes:
        run.note(ENDING, context.progress.ending)
    if result.outcome == "interrupted":
        run.after_save(context.expect_late_results)
    record_result(run, call, result, started, child_ids)


def _as_result(tool: DirectTool, value: Any) -> Result:
    try:
        return Result.of(value)
    except Unstorable as error:
        raise FleetError(
            f"The result of the tool {tool.name} cannot be stored: {error}. "
            "Return text, JSON-like data, a dataclass, a pydantic model, an Image or a Document."
        ) from None


async def record_unknown(run: Run, call: ToolCall) -> None:
    """For a call that was in flight when its run was lost, and must not be made again."""
    summaries = await children.end_strays(run, run.state.children_of(call.id), f"the call to {call.name} was lost")
    lines = [
        f"The outcome of this call is unknown: {call.name} was running when its worker stopped. "
        "It may or may not have had its effect, so check before you call it again."
    ]
    for number, summary in enumerate(summaries.values(), 1):
        if summary.stop:
            name = f"Subagent {number}"
            lines.append(shortfall(name, summary.stop) or f"{name} answered: {as_text(summary.stop.answer)}")
    started = run.state.reply.at if run.state.reply else None
    record_result(run, call, Result("\n".join(lines), "unknown"), started, summaries)

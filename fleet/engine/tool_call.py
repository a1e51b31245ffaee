"""Running one function tool, and everything that it may do from inside: start runs, report usage, finish."""

from __future__ import annotations

import asyncio
import functools
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fleet.core.callbacks import exits_contained, in_thread
from fleet.core.context import ToolContext, current_call, current_judging
from fleet.core.errors import FleetError, JobPaused, RunCancelled, ToolError, describe
from fleet.core.history import Charge, LateResult, ToolOutcome, now
from fleet.core.limits import Limits, tightest
from fleet.core.messages import ToolCall
from fleet.core.results import Unstorable, as_plain, as_text
from fleet.core.state import ENDING, NO_CALL, State
from fleet.core.stopped import shortfall
from fleet.core.tools import DirectTool, Result, timed_out
from fleet.core.usage import Usage
from fleet.engine import children
from fleet.engine.definition import Definition
from fleet.engine.recording import record_result, room_for
from fleet.engine.run import Run
from fleet.engine.tool_threads import Gate, gate_of
from fleet.models.prices import at_list_price
from fleet.telemetry import tracing


@dataclass
class _Progress:
    """What the contexts of one call's batch items share."""

    started: int
    over: bool = False
    partial: str | None = None
    ending: list[Any] | None = None
    threads: set[asyncio.Future[Any]] = field(default_factory=set)
    asked: Counter[str] = field(default_factory=Counter)
    joined: set[str] = field(default_factory=set)


class Call(ToolContext):
    def __init__(self, run: Run, call: ToolCall) -> None:
        self.run, self.state, self.call, self.turn = run, run.state, call, run.state.turn
        self.loop = asyncio.get_running_loop()
        self.progress = _Progress(now())
        self._gate: Gate | None = None  # while it counts against its tool's threads
        self.process_id = os.getpid()

    @property
    def room(self) -> int:
        return room_for(self.run, self.call)

    def keep(self, partial: str) -> None:
        self.progress.partial = partial

    def finish(self, answer: Any) -> None:
        self.progress.ending = ["done", "finish", as_plain(answer), ""]

    def report_usage(self, usage: Usage) -> None:
        for source, tally in at_list_price(usage).tallies().items():
            charge = Charge(source, tally, now())
            if asyncio._get_running_loop() is self.loop:
                self.run.record(charge)
            else:
                self.loop.call_soon_threadsafe(self.run.record, charge)

    async def invoke(self, tool: DirectTool, args: Any) -> Any:
        self._gate = None
        if tool.blocking:
            await (gate := gate_of(tool.name)).enter()
            self._gate = gate
        seconds = tightest(tool.timeout, self.run.limit("tool_timeout") if self.item is None else None)
        deadline, inside = asyncio.timeout(seconds), current_call.set(self)
        try:
            async with deadline:
                with exits_contained():
                    return await tool.call(args, self)
        except TimeoutError:
            if not deadline.expired():
                raise
            self.cancelled.set()
            return Result(timed_out(tool, seconds or 0), "interrupted")
        finally:
            current_call.reset(inside)
            self._leave_gate()

    def _leave_gate(self) -> None:
        gate, self._gate = self._gate, None
        if gate:
            gate.leave()

    async def in_thread(self, function: Callable[[], Any]) -> Any:
        future = in_thread(function)
        self.progress.threads.add(future)
        value = await asyncio.shield(future)
        self.progress.threads.discard(future)
        return value

    async def subagent(self, agent: Definition, state: State, limits: Limits | None) -> State:
        """Run `agent` as a subagent of this call, and give its finished State."""
        if self.progress.over or self.run.halt or self.run.abandoned:
            raise RunCancelled(f"The call to {self.call.name} is over, so it can start no run.")
        self._leave_gate()  # the subagent may need the same tool
        child = await children.run_inside(self.run, self.call.id, agent, state, limits, self.progress.asked)
        self.progress.joined.add(child.id)
        return child

    def cut_short(self) -> None:
        """Signal the tool. Whatever its threads still return is recorded once the call's own result is saved."""
        self.run.cut_short[self.call.id] = self
        self.cancelled.set()

    def expect_late_results(self) -> None:
        for number, future in enumerate(self.progress.threads):
            future.add_done_callback(functools.partial(self._record_late, number))

    def _record_late(self, number: int, future: asyncio.Future[Any]) -> None:
        outcome: ToolOutcome = "done"
        try:
            content = as_text(future.result())
        except Exception as error:
            outcome, content = "error", describe(error)
        run, late = self.run, LateResult(self.call.id, outcome, content, now())

        async def append() -> None:
            await run.runner.store.append(run.state.id, f"late:{self.turn}:{self.call.id}:{number}", late)
            if run.level.store:
                run.level.store.save(run.state)

        run.runner.spawn(append())


async def execute(run: Run, tool: DirectTool, call: ToolCall) -> None:
    """Record the call's result, or raise what must end the run."""
    if run.is_stale:
        await run.save()
        run.check()
    context = Call(run, call)
    span = tracing.enter_tool(run.state, call)
    try:
        value = await context.invoke(tool, call.args)
        result = value if isinstance(value, Result) else Result(_storable(tool, value))
    except ToolError as error:
        result = Result(describe(error).partition(": ")[2] or "The tool failed.", "error")
    except RunCancelled as error:  # of a run that the tool started. Unless this one is halted too, it goes on.
        result = Result(describe(error), "error")
    except JobPaused:
        raise
    except BaseException as error:
        context.cut_short()
        run.failed_call = run.failed_call or (call.id if isinstance(error, Exception) else None)
        raise
    finally:
        context.progress.over = True
        tracing.leave_tool(span)
    child_ids = run.state.children_of(call.id)
    if not context.progress.joined.issuperset(child_ids):  # left behind by this attempt, or by an earlier one
        child_ids = list(await children.end_strays(run, child_ids, f"the call to {call.name} was over"))
    if context.progress.ending and ENDING not in run.state.notes:
        run.note(ENDING, context.progress.ending)
    if result.outcome == "interrupted":
        run.after_save.append(context.expect_late_results)
    record_result(run, call, result, context.progress.started, child_ids)


def _storable(tool: DirectTool, value: Any) -> str:
    try:
        return as_text(value)
    except Unstorable as error:
        raise FleetError(
            f"The result of the tool {tool.name} cannot be stored: {error}. "
            "Return text, JSON-like data, a dataclass or a pydantic model."
        ) from None


async def record_unknown(run: Run, call: ToolCall) -> None:
    """For a call that was in flight when its run was lost, and must not be made again."""
    standings = await children.end_strays(run, run.state.children_of(call.id), f"the call to {call.name} was lost")
    lines = [
        f"The outcome of this call is unknown: {call.name} was running when its worker stopped. "
        "It may or may not have had its effect, so check before you call it again."
    ]
    for number, standing in enumerate(standings.values(), 1):
        if standing.stop:
            name = f"Subagent {number}"
            lines.append(shortfall(name, standing.stop) or f"{name} answered: {as_text(standing.stop.answer)}")
    started = run.state.reply.at if run.state.reply else None
    record_result(run, call, Result("\n".join(lines), "unknown"), started, standings)


class Judging:
    """What `validate`, a rule or a Human runs in. An agent that it starts is a subagent, within the job's budget."""

    def __init__(self, run: Run) -> None:
        self.run, self.loop, self.process_id = run, asyncio.get_running_loop(), os.getpid()
        self._asked: Counter[str] = Counter()

    def __enter__(self) -> None:
        self._outside = current_judging.set(self)

    def __exit__(self, *exception: object) -> None:
        current_judging.reset(self._outside)

    async def subagent(self, agent: Definition, state: State, limits: Limits | None) -> State:
        self.run.check()
        return await children.run_inside(self.run, NO_CALL, agent, state, limits, self._asked)

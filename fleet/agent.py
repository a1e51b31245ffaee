"""`Agent`: a model, its instructions and its tools, and the ways to run them in this process."""

from __future__ import annotations

import asyncio
import builtins
import concurrent.futures
import contextlib
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec

from fleet import event_loop as loop
from fleet.core.context import current_call, current_judging, worker_process
from fleet.core.errors import FatalToolError, FleetError
from fleet.core.limits import Limits
from fleet.core.messages import Json
from fleet.core.prompts import as_state
from fleet.core.reporting import error_of
from fleet.core.state import State
from fleet.engine.addresses import AgentFactory, AgentScope
from fleet.engine.definition import Definition
from fleet.notifications.registry import checked_origin
from fleet.terminal import Terminal, TerminalHuman

if TYPE_CHECKING:
    from fleet.engine.tool_call import Call

P = ParamSpec("P")


class Agent(Definition):
    """Put one in another's `tools` to make it a subagent. A run that starts inside a tool call is one too."""

    def run(self, prompt: str | State, limits: Limits | None = None, *, origin: Json | str | None = None) -> Any:
        """Run to the end and return the answer. Pass a State to keep the history, or to continue one."""
        state, call = as_state(prompt), enclosing_call()
        work = advance(self, state, limits, call, checked_origin(origin))
        if not call and asyncio._get_running_loop() is loop.shared_loop():  # called by a reporter or a factory
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                return _answer(thread.submit(asyncio.run, work).result())
        return _answer(loop.wait_for(work, call.loop if call else None))

    async def arun(self, prompt: str | State, limits: Limits | None = None, *, origin: Json | str | None = None) -> Any:
        """`run`, for async code. Cancelling it cancels the whole tree."""
        state, call = as_state(prompt), enclosing_call()
        work = advance(self, state, limits, call, checked_origin(origin))
        return _answer(await (loop.on_loop(work, call.loop) if call else work))


def enclosing_call() -> Call | None:
    """What a run that starts now is a subagent of."""
    loop.share_celery_app()
    call: Any = current_call.get() or current_judging.get()
    if call.process_id != os.getpid() if call else worker_process.is_set():
        raise FleetError(
            "This run belongs to no tool call, so no budget, permission or cancel would reach it. Start it in the "
            "tool itself; for many at once, use asyncio.gather with `arun`, or give each thread the call's context: "
            "pool.submit(contextvars.copy_context().run, agent.run, prompt). For a job of its own, use Cluster.submit."
        )
    return call  # type: ignore[no-any-return]


async def advance(
    agent: Definition, state: State, limits: Limits | None, call: Call | None, origin: Json | None = None
) -> State:
    """Run `state` as a subagent of `call`, or else as a job of its own. One in the background is only started."""
    if call:
        child = vars(await call.subagent(agent, state, limits))
        # Copied, so that going on with the caller's State cannot change the subagent that the parent has on record.
        vars(state).update({k: v.copy() if isinstance(v, list | dict | set) else v for k, v in child.items()})
        return state
    from fleet.engine import local  # with the runner comes OpenTelemetry, which defining agents can do without

    if agent.store:
        agent.store.check(state)
    at_a_terminal = all(stream and not stream.closed and stream.isatty() for stream in (sys.stdin, sys.stderr))
    above = AgentScope(reporter=Terminal(), human=TerminalHuman() if at_a_terminal else None)
    return await local.run_here(agent, state, limits, above, origin)


def _answer(state: State) -> Any:
    if (error := error_of(state)) is None:
        return state.answer
    assert state.stop
    if state.status == "failed" and not state.exception:  # it was raised on another worker
        if state.stop.cause == "fatal":
            raise FatalToolError(state.stop.detail)
        if rebuilt := _rebuilt(state.stop.detail):
            raise rebuilt from error
    raise error


def _rebuilt(described: str) -> Exception | None:
    """An exception like the one described, if its name leaves no doubt and a message is all that it takes."""
    name, _, message = described.partition(": ")
    loaded: list[type[Exception]] = [Exception]
    for kind in loaded:
        loaded += type.__subclasses__(kind)
    named = {kind for kind in loaded if kind.__name__ == name} - {StopIteration}
    kinds = [kind for kind in named if kind is getattr(builtins, name, None)] or list(named)
    with contextlib.suppress(Exception):  # its class may want other arguments
        return kinds[0](message) if len(kinds) == 1 else None
    return None


def agent_factory(build: Callable[P, Agent]) -> AgentFactory[P, Agent]:
    """Mark a module-level function that makes an Agent from JSON-like keyword arguments.

    What it returns can be submitted to a cluster, or run inside a tool: workers call it with the same arguments.
    """
    return AgentFactory(build)

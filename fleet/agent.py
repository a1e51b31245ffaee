"""`Agent`: a model, its instructions and its tools, and the ways to run them in this process."""

from __future__ import annotations

import asyncio
import builtins
import concurrent.futures
import contextlib
from collections.abc import Callable
from typing import Any, ParamSpec

from fleet import event_loop
from fleet.context.values import checked_context, checked_tenant, job_context
from fleet.core.errors import FatalToolError
from fleet.core.history import RunStatus, StopCause
from fleet.core.limits import Limits
from fleet.core.messages import Json
from fleet.core.prompts import Prompt, as_state
from fleet.core.run_errors import error_of
from fleet.core.state import State
from fleet.engine.addresses import AgentFactory
from fleet.engine.caller import Caller, enclosing
from fleet.engine.definition import Definition
from fleet.engine.start import advance
from fleet.notifications.registry import checked_origin
from fleet.tools.subagent import as_tools

P = ParamSpec("P")


class Agent(Definition):
    """Put one in another's `tools` to make it a subagent. A run that starts inside a tool call is one too."""

    _as_tools = staticmethod(lambda tools: as_tools([tools]))

    def run(
        self,
        prompt: Prompt | State,
        limits: Limits | None = None,
        *,
        origin: Json | str | None = None,
        context: Json | None = None,
        tenant: str | None = None,
    ) -> Any:
        """Run to the end and return the answer. Pass a State to keep the history, or to continue one."""
        caller = enclosing()
        work = advance(self, as_state(prompt), limits, caller, **_job_options(caller, origin, context, tenant))
        if not caller and asyncio._get_running_loop() is event_loop.shared_loop():  # in a reporter or a factory
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                return _answer(thread.submit(asyncio.run, work).result())
        return _answer(event_loop.wait_for(work, caller.loop if caller else None))

    async def arun(
        self,
        prompt: Prompt | State,
        limits: Limits | None = None,
        *,
        origin: Json | str | None = None,
        context: Json | None = None,
        tenant: str | None = None,
    ) -> Any:
        """`run`, for async code. Cancelling it cancels the whole tree."""
        caller = enclosing()
        work = advance(self, as_state(prompt), limits, caller, **_job_options(caller, origin, context, tenant))
        return _answer(await (event_loop.on_loop(work, caller.loop) if caller else work))


def _job_options(caller: Caller | None, origin: object, context: object, tenant: object) -> Json:
    data, name, outer = checked_context(context), "" if tenant is None else checked_tenant(tenant), job_context()
    if caller and (data not in (None, outer.data) or name not in ("", outer.tenant)):
        raise ValueError("A run inside a tool is part of its job, and has that job's context and tenant.")
    return {"origin": checked_origin(origin), "context": data, "tenant": name}


def _answer(state: State) -> Any:
    if (error := error_of(state)) is None:
        return state.answer
    assert state.stop
    if state.status == RunStatus.FAILED and not state.exception:  # it was raised on another worker
        if state.stop.cause == StopCause.FATAL:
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

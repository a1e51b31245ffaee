"""`task_tool`: a task of the user's own Celery application as a tool. It runs on their workers, not on Fleet's."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Unpack

import pydantic

from fleet.cluster.celery.user_app import as_signature, keeps_result
from fleet.core.errors import ToolError
from fleet.core.messages import Json
from fleet.tools.function import FunctionTool, ToolOptions

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.02, 1.0
_ANY: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(Any)


@functools.cache
def _thread(app: object, process: int) -> ThreadPoolExecutor:
    """One for all calls, since Celery keeps a result backend, and with rpc:// the replies, for each thread."""
    return ThreadPoolExecutor(1, "fleet-celery")


class _Sent:
    """One call of a task. Only its application's thread may use it."""

    result: Any = None

    def send(self, signature: Any, arguments: Json) -> str:
        self.result = signature.clone(kwargs=arguments).apply_async()
        return str(self.result.id)

    def outcome(self) -> tuple[str, Any] | None:
        return (self.result.state, self.result.result) if self.result.ready() else None

    def close(self, revoke: bool) -> None:
        result, self.result = self.result, None
        if revoke and result:
            result.revoke()


def task_tool(task: Any, /, **options: Unpack[ToolOptions]) -> FunctionTool:
    """The tool has the task's own name, docstring and parameters, and takes the options of `tool`.

    Give a signature, such as `send.s(sender="billing").set(queue="mail")`, for what the model may not choose.
    """
    signature = as_signature(task)
    function = signature.type.run

    async def call(**arguments: Any) -> Any:
        thread, sent, is_wanted = _thread(signature.app, os.getpid()), _Sent(), False

        async def in_thread(work: Callable[..., Any], *args: Any) -> Any:
            return await asyncio.wrap_future(thread.submit(work, *args))

        try:
            id = await in_thread(sent.send, signature, _ANY.dump_python(arguments))
            outcome, seconds = None, _FIRST_WAIT_SECONDS
            while keeps_result(signature) and not (outcome := await in_thread(sent.outcome)):
                await asyncio.sleep(seconds := min(1.5 * seconds, _LONGEST_WAIT_SECONDS))
            is_wanted = True
        finally:
            thread.submit(sent.close, revoke=not is_wanted)
        if outcome is None:
            return f"It was queued as task {id}. Its result is not kept."
        state, value = outcome
        if state == "REVOKED":
            raise ToolError(f"The task {id} was revoked.")
        if state != "SUCCESS":
            raise value if isinstance(value, Exception) else ToolError(f"The task {id} failed: {value}")
        return value

    whole = inspect.signature(function, eval_str=True)
    chosen = [each for name, each in whole.parameters.items() if name not in signature.kwargs]
    vars(call)["__signature__"] = whole.replace(parameters=chosen)
    call.__name__, call.__doc__ = signature.task.rpartition(".")[2], function.__doc__
    return FunctionTool(call, **options)

"""What the bridge needs to know of Celery in the user's own application."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery import Celery, Task, signals
from celery.backends.base import DisabledBackend
from celery.canvas import Signature


def checked_app(app: Any) -> Any:
    if not isinstance(app, Celery):
        raise TypeError(f"agent_task takes your Celery application first, not {app!r}.")
    return app


def as_signature(task: Any) -> Any:
    if isinstance(task, Task):
        return task.s()
    if type(task) is not Signature or task.args:
        raise TypeError(f"task_tool takes a Celery task, or its signature with keyword arguments only, not {task!r}.")
    return task


def keeps_result(signature: Any) -> bool:
    ignored = signature.options.get("ignore_result", signature.type.ignore_result)
    return not (ignored or isinstance(signature.type.backend, DisabledBackend))


def when_revoked(task_name: str, act: Callable[[str], object]) -> None:
    """Call `act` with the task's id, in the worker's main process, as the worker discards or terminates the task."""

    def heard(sender: Any, request: Any, **details: Any) -> None:
        if sender.name == task_name:
            act(request.id)

    signals.task_revoked.connect(heard, weak=False)

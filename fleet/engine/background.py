"""Background runs of jobs in this process, which can be asked for by id after their job has returned."""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
from collections import deque
from typing import Any

from fleet.core.history import RunStatus, Stop, StopCause
from fleet.core.state import State
from fleet.engine.addresses import AgentScope
from fleet.engine.definition import Definition
from fleet.engine.host import Host

log = logging.getLogger("fleet")

MOST_KEPT = 10_000  # finished runs; an older one can still be opened from its parent's State
_endings: dict[str, concurrent.futures.Future[State]] = {}
_ended: deque[str] = deque()


def start(host: Host, state: State, above: AgentScope, agent: Definition | None) -> None:
    task = host.start_inline(state.id, above, agent)
    if not host.cluster:
        ending = _endings[state.id] = concurrent.futures.Future[State]()
        ending.set_running_or_notify_cancel()  # so that a waiter who gives up cannot cancel it for the others
        task.add_done_callback(lambda _: _end(state, task, ending))


def ending_of(id: str) -> concurrent.futures.Future[State] | None:
    """The run's prompt and end. Its other history is left out, so that it can be freed."""
    return _endings.get(id)


def is_running(id: str) -> bool:
    return id in _endings and not _endings[id].done()


def _end(state: State, task: asyncio.Task[Any], ending: concurrent.futures.Future[State]) -> None:
    stop = state.stop
    if stop is None:
        cause = "its event loop was closed" if task.cancelled() else "its job was paused"
        stop = Stop(RunStatus.CANCELLED, StopCause.CANCEL, detail=f"{cause} before it had finished")
        log.warning("%s was left unfinished in the background, because %s.", state.name, cause)
    summary = State.of(state.record, [state.recent[0], stop])
    summary.output = state.output
    ending.set_result(summary)
    _ended.append(state.id)
    if len(_ended) > MOST_KEPT and not is_running(oldest := _ended.popleft()):
        _endings.pop(oldest, None)

"""The Celery pool that runs thousands of tasks on one asyncio loop.

Celery's hub keeps the main thread, so heartbeats and remote control go on whatever the loop does. Requests cross
to the loop in batches. What became of them goes out as Celery's task signals, and crosses back as its task events.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections import deque
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app.task import Context
from celery.concurrency.base import BasePool
from celery.worker import state as worker_state

from fleet.cluster.celery.messages import TASK
from fleet.core.records import Record
from fleet.core.run_errors import RunFailed
from fleet.core.state import State
from fleet.engine.run import Phase, Run
from fleet.engine.runner import Runner
from fleet.observers import Observer, Visit

log = logging.getLogger("fleet")

_TICK_SECONDS = 0.2
_STUCK_SECONDS = 0.5  # a loop that takes no request for this long is blocked, and should be given no more


class _Unsent:
    """In place of the request of a run that ended before its message was sent."""

    def __init__(self, task: Any, record: Record) -> None:
        self.task, self.id, self.name = task, record.id, record.name
        self.root_id, self.parent_id = record.lineage[0], record.lineage[-1]
        self.request_dict = {"task": TASK, "id": self.id, "root_id": self.root_id, "parent_id": self.parent_id}


class AsyncioPool(BasePool, Observer):  # type: ignore[misc]
    signal_safe = False
    task_join_will_block = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.runner: Runner = self.app.fleet_runner
        self.loop: asyncio.AbstractEventLoop = self.app.fleet_loop
        self.consumer: Any = None
        self.runner.slots.kept_back = min(self.limit // 50, 16) or int(self.limit >= 8)
        self._inbox: deque[Any] = deque()
        self._sent_at: float | None = None  # when the loop was asked to empty the inbox, if it has yet to
        self._received = self._started = 0  # each is written by one thread
        self._events: deque[tuple[Any, str | None, dict[str, Any]]] = deque()
        self._wants_room = False
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        self.runner.slots.on_free = self._wake_hub
        self.runner.observers.append(self)

    # In the hub's thread.

    def register_with_event_loop(self, hub: Any) -> None:
        hub.add_reader(self._wake_reader, self._wake_reader.recv, 4096)
        hub.call_repeatedly(_TICK_SECONDS, self.tick)

    def attach(self, consumer: Any) -> None:
        self.consumer = consumer
        consumer.task_consumer.channel.intake = self
        consumer.event_dispatcher.buffer_limit = 1000

    def room(self, urgent: bool = False) -> int:
        sent_at = self._sent_at
        if self.runner.draining or (sent_at and time.monotonic() - sent_at > _STUCK_SECONDS):
            return 0
        self._wants_room = True  # before looking, so that a slot freed meanwhile still wakes the hub
        slots = self.runner.slots
        room = (slots.size - slots.busy if urgent else slots.free) - (self._received - self._started)
        room = int(min(room, self.app.fleet_holdings.room() - (self._received - self._started)))
        self._wants_room = room <= 0
        return room

    def on_apply(self, request: Any, *args: Any, **options: Any) -> None:
        worker_state.task_reserved(request)
        self._report_received(request)
        self._received += 1
        self._inbox.append(request)

    def start_delivered(self) -> None:
        if self._inbox and self._sent_at is None:
            self._sent_at = time.monotonic()
            self.loop.call_soon_threadsafe(self._start_all)

    def tick(self) -> None:
        self.send_events()
        if self.consumer and self.consumer.task_consumer and self.room() <= 0:
            with contextlib.suppress(*self.consumer.connection_errors):  # the consumer's own read will notice
                self.consumer.task_consumer.channel.take_urgent()

    def send_events(self) -> None:
        dispatcher = self.consumer and self.consumer.event_dispatcher
        for _ in range(len(self._events)):
            request, kind, fields = self._events.popleft()
            if kind == "task-started":
                request.time_start, request.worker_pid = fields["timestamp"], os.getpid()
                worker_state.task_accepted(request)
            elif kind not in ("task-received", "task-retried"):
                current = worker_state.requests.get(request.id)
                worker_state.task_ready(request)
                if current is not None and current is not request:  # the same task has come back since
                    worker_state.requests[request.id] = current
            if kind and dispatcher:
                dispatcher.send(kind, uuid=request.id, **fields)

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), "busy": self.runner.slots.busy}

    # In the loop's thread.

    def _wake_hub(self) -> None:
        if self._wants_room and self.runner.slots.free > 0:
            self._wants_room = False
            with contextlib.suppress(BlockingIOError):
                self._wake_writer.send(b".")

    def _event(self, request: Any, kind: str | None, **fields: Any) -> None:
        fields["timestamp"] = time.time()
        self._events.append((request, kind, fields))

    def _start_all(self) -> None:
        self._sent_at = None
        while self._inbox:
            self.runner.tasks.spawn(self._execute(self._inbox.popleft()))

    async def _execute(self, request: Any) -> None:
        claimed: list[Run] = []

        def on_claim(run: Run) -> None:
            claimed.append(run)
            _signal(signals.task_prerun, request, task_id=request.id, task=request.task, args=(), kwargs={})
            if run.state.rewinds:  # to Flower, only this event takes a task back from its end
                self._event(request, "task-retried", retries=run.state.rewinds, exception=None, traceback=None)
            if not run.cancel_request:
                self._event(request, "task-started")

        self._started += 1  # `advance` asks for its slot before it first waits
        try:
            await self.runner.advance(request.id, on_claim=on_claim)
        except Exception:
            log.exception("Run %s could not be advanced. It will be put back in its queue.", request.id)
        if claimed and claimed[0].phase is Phase.FINISHED:
            outcome, result = self._report_end(request, claimed[0].state)
        else:  # like a task that Celery replaces, a waiting run stays "started" until its last part ends
            outcome, result = states.IGNORED, None
            self._event(request, None)
        if claimed:
            call = {"task_id": request.id, "task": request.task, "args": (), "kwargs": {}}
            _signal(signals.task_postrun, request, retval=result, state=outcome, **call)

    def left(self, visit: Visit) -> None:
        if not visit.was_held:
            self._report_received(request := _Unsent(self.app.tasks[TASK], visit.state.record))
            self._report_end(request, visit.state)

    def _report_received(self, request: Any) -> None:
        fields = {"name": request.name, "args": "()", "kwargs": "{}", "retries": 0}
        self._event(request, "task-received", root_id=request.root_id, parent_id=request.parent_id, **fields)

    def _report_end(self, request: Any, state: State) -> tuple[str, Any]:
        """Returns Celery's state and result. Events hold only the status, since Flower shows them to everyone."""
        stop = state.stop
        assert stop
        if stop.status in ("cancelled", "timeout"):
            how = {"terminated": bool(state.setup), "signum": None, "expired": stop.status == "timeout"}
            self._event(request, "task-revoked", **how)
            if signals.task_revoked.receivers:
                _signal(signals.task_revoked, request, request=Context(request.request_dict), **how)
            return states.REVOKED, None
        if stop.status == "failed":
            self._event(request, "task-failed", exception="RunFailed()", traceback=f"See `fleet tree {request.id}`.")
            error = state.exception or RunFailed(stop.detail)
            if signals.task_failure.receivers:
                try:
                    raise error  # ExceptionInfo needs a traceback, and not every failure came with one
                except BaseException:
                    details = {"exception": error, "traceback": error.__traceback__, "einfo": ExceptionInfo()}
                    _signal(signals.task_failure, request, task_id=request.id, args=(), kwargs={}, **details)
            return states.FAILURE, error
        seconds = max(stop.at - (state.began or state.record.created), 0) / 1e6  # of all its parts, not just this one
        self._event(request, "task-succeeded", result=str(stop.status), runtime=seconds)
        _signal(signals.task_success, request, result=stop.answer, runtime=seconds)
        return states.SUCCESS, stop.answer


def _signal(signal: Any, request: Any, /, **arguments: Any) -> None:
    """Receivers read `task.request`, which is one for each thread, so it is set only while they run."""
    if signal.receivers:
        request.task.push_request(request.request_dict, called_directly=False)
        try:
            signal.send(sender=request.task, **arguments)
        finally:
            request.task.pop_request()

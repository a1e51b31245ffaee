"""The Celery pool that runs thousands of tasks on one asyncio loop.

Celery's hub keeps the main thread, so heartbeats and remote control go on whatever the loop does. Requests cross
to the loop in batches, and what became of them crosses back as Celery's own task events.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import os
import socket
import time
from collections import deque
from typing import Any

from celery.concurrency.base import BasePool
from celery.worker import state as worker_state

from fleet.engine.run import Run
from fleet.engine.runner import Runner

log = logging.getLogger("fleet")

_TICK_SECONDS = 0.2
_STUCK_SECONDS = 0.5  # a loop that takes no request for this long is blocked, and should be given no more


class AsyncioPool(BasePool):  # type: ignore[misc]
    signal_safe = False
    task_join_will_block = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.runner: Runner = self.app.fleet_worker.runner
        self.loop: asyncio.AbstractEventLoop = self.app.fleet_worker.loop
        self.consumer: Any = None
        self.runner.slots.kept_back = min(self.limit // 50, 16) or int(self.limit >= 8)
        self._inbox: deque[Any] = deque()
        self._sent_at: float | None = None  # when the loop was told of the inbox, until it has looked
        self._handed = self._taken = 0  # each is written by one thread
        self._events: deque[tuple[Any, str | None, dict[str, Any]]] = deque()
        self._wants_room = False
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self.runner.slots.on_free = self._ring

    # In the hub's thread.

    def register_with_event_loop(self, hub: Any) -> None:
        hub.add_reader(self._alarm, self._alarm.recv, 4096)
        hub.call_repeatedly(_TICK_SECONDS, self.tick)

    def attach(self, consumer: Any) -> None:
        self.consumer = consumer
        consumer.task_consumer.channel.intake = self
        consumer.event_dispatcher.buffer_limit = 1000

    def room(self, urgent: bool = False) -> int:
        sent_at = self._sent_at
        if self.runner.draining or (sent_at and time.monotonic() - sent_at > _STUCK_SECONDS):
            return 0
        self._wants_room = True  # before looking, so that a slot freed meanwhile still rings
        slots = self.runner.slots
        room = (slots.size - slots.busy if urgent else slots.free) - (self._handed - self._taken)
        self._wants_room = room <= 0
        return room

    def on_apply(self, request: Any, *args: Any, **options: Any) -> None:
        worker_state.task_reserved(request)
        fields = {"name": request.name, "args": "()", "kwargs": "{}", "retries": 0}
        self._tell(request, "task-received", root_id=request.root_id, parent_id=request.parent_id, **fields)
        self._handed += 1
        self._inbox.append(request)

    def pass_on(self) -> None:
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
            elif kind != "task-received":
                current = worker_state.requests.get(request.id)
                worker_state.task_ready(request)
                if current is not None and current is not request:  # the same task has come back since
                    worker_state.requests[request.id] = current
            if kind and dispatcher:
                dispatcher.send(kind, uuid=request.id, **fields)

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), "busy": self.runner.slots.busy}

    # In the loop's thread.

    def _ring(self) -> None:
        if self._wants_room and self.runner.slots.free > 0:
            self._wants_room = False
            with contextlib.suppress(BlockingIOError):
                self._bell.send(b".")

    def _tell(self, request: Any, kind: str | None, **fields: Any) -> None:
        self._events.append((request, kind, {**fields, "timestamp": time.time()}))

    def _start_all(self) -> None:
        self._sent_at = None
        while self._inbox:
            self.runner.spawn(self._execute(self._inbox.popleft()))

    async def _execute(self, request: Any) -> None:
        run = None
        self._taken += 1  # `advance` asks for its slot before it first waits
        try:
            run = await self.runner.advance(request.id, on_claim=functools.partial(self._claimed, request))
        except Exception:
            log.exception("Run %s could not be advanced. It will be put back in its queue.", request.id)
        if not (run and run.finished and run.state.stop):
            # Like a task that Celery replaces, a waiting run stays "started" until its last part ends.
            return self._tell(request, None)
        status = run.state.stop.status  # nothing more, since Flower shows it to everyone
        if status in ("cancelled", "timeout"):
            self._tell(
                request, "task-revoked", terminated=bool(run.state.setup), signum=None, expired=status == "timeout"
            )
        elif status == "failed":
            self._tell(request, "task-failed", exception="RunFailed()", traceback=f"See `fleet tree {request.id}`.")
        else:
            seconds = max(run.state.stop.at - run.state.record.created, 0) / 1e6  # of all its parts, not just this one
            self._tell(request, "task-succeeded", result=str(status), runtime=seconds)

    def _claimed(self, request: Any, run: Run) -> None:
        if not run.halt:
            self._tell(request, "task-started")

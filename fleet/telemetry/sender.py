"""A thread that sends what it is given in batches, so that a slow or dead receiver holds nobody else up."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from fleet.telemetry.collector import Export

log = logging.getLogger("fleet")
T = TypeVar("T")

MOST_WAITING = 200_000
_AT_ONCE = 128
_GATHER_SECONDS = 0.25
_RETRY_SECONDS = 600  # how long an outage may last before batches are given up
_STALLED_SECONDS = 2  # at exit, a batch that takes longer than this means that nobody is listening


class Sender(Generic[T]):
    """`settle` is told of each batch that was sent or given up."""

    def __init__(self, send: Callable[[list[T]], Export], settle: Callable[[list[T]], None] = lambda _: None) -> None:
        self.dropped = 0
        self._send, self._settle = send, settle
        self._waiting: deque[T] = deque()
        self._trying_since: float | None = None
        self._more, self._hurry = threading.Event(), threading.Event()
        threading.Thread(target=self._send_all, name="fleet-spans", daemon=True).start()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, items: Iterable[T]) -> None:
        self._waiting.extend(items)
        if not self._more.is_set():
            self._more.set()

    def flush(self, seconds: float) -> None:
        """Wait for what is left, but only while it is getting through."""
        deadline = time.monotonic() + seconds
        self._hurry.set()
        while self._waiting and time.monotonic() < deadline and self._stalled_for() < _STALLED_SECONDS:
            time.sleep(0.005)
        self._hurry.clear()

    def _stalled_for(self) -> float:
        since = self._trying_since
        return 0 if since is None else time.monotonic() - since

    def _send_all(self) -> None:
        while self._more.wait():
            self._hurry.wait(_GATHER_SECONDS)
            self._more.clear()
            while batch := [self._waiting[i] for i in range(min(len(self._waiting), _AT_ONCE))]:
                try:
                    self._deliver(batch)
                    self._settle(batch)
                except BaseException:  # a program's own exporter may raise anything
                    self.dropped += len(batch)
                    log.exception("The spans of %d runs could not be exported.", len(batch))
                for _ in batch:
                    self._waiting.popleft()

    def _deliver(self, batch: list[T]) -> None:
        self._trying_since = self._trying_since or time.monotonic()
        while (result := self._send(batch)) is Export.TRY_AGAIN and self._stalled_for() < _RETRY_SECONDS:
            time.sleep(min(1 + self._stalled_for() / 4, 15))
        if result is not Export.ACCEPTED:
            self.dropped += len(batch)
        if result is not Export.TRY_AGAIN:
            self._trying_since = None

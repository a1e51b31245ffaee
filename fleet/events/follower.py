"""A job's steps and streamed text, in order, with no gap or repeat.

Steps are numbered from 1. While a job is watched each one is signalled, so keeping up takes no reading. Signals can be
lost, which shows as a gap in the numbers, and then the missing steps are read from the store.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from typing import Any, TypeVar

from fleet.event_loop import on_loop, shared_loop
from fleet.stores.base import Unreachable
from fleet.stores.redis.snapshots import Progress
from fleet.stores.redis.steps import Mark, Piece, Steps, StoredStep, decode_signal
from fleet.stores.redis.store import RedisStore

T = TypeVar("T")

WATCHED_SECONDS = 12  # how long workers go on signalling and streaming after a watcher's last word
_RENEW_SECONDS = 4
_OVERTAKEN_SECONDS = 0.25  # signals come by another connection than a reply, which may overtake them
_MOST_UNREAD_BYTES = 2**22  # a watcher that is further behind reads from the store instead
_PAGE = 200


class Missed:
    """Streamed text may have been lost here."""


News = StoredStep | Piece | Missed | Progress
"""A Progress comes after all the steps that it counts. One that has ended is the last."""


class Follower:
    """It runs on its user's event loop, and crosses to the store's only to read."""

    def __init__(self, store: RedisStore, job_id: str, after: int = 0, only_run: str | None = None) -> None:
        self._only_run = only_run
        self._steps, self._store_loop = Steps(store, job_id, only_run), store.link.loop or shared_loop()
        self._number = after  # of the last step that was given
        self._signals: deque[bytes] = deque()
        self._unread_bytes = 0
        self._missed = self._changed = self._closing = False
        self._news = asyncio.Event()

    def close_when_current(self) -> None:
        self._closing = True
        self._news.set()

    async def follow(self) -> AsyncGenerator[list[News]]:
        listening = asyncio.run_coroutine_threadsafe(self._listen(asyncio.get_running_loop()), self._store_loop)
        self._renewal, job = asyncio.get_running_loop().call_later(_RENEW_SECONDS, self._renew), None
        try:
            while True:
                await self._news.wait()
                self._news.clear()
                closing = self._closing
                try:
                    if closing or self._missed or self._changed:
                        missed, self._missed, self._changed = self._missed, False, False
                        job = await self._ask(self._steps.watch(WATCHED_SECONDS, missed))
                        async for news in self._reach(job, missed):
                            yield news
                        if closing or (job.ended and not self._changed):
                            return
                    async for news in self._heard():
                        yield news
                    if self._signals:
                        self._hear(None)
                except Unreachable:  # it has been logged, and the job may outlast it
                    if job is None or closing:
                        raise
                    self._hear(None)
                    await asyncio.sleep(0.2)
        finally:
            listening.cancel()
            self._renewal.cancel()

    async def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        def pass_on(signal: bytes | None) -> None:
            with contextlib.suppress(RuntimeError):  # that loop has been closed
                loop.call_soon_threadsafe(self._hear, signal)

        async with self._steps.listening(self._hear if loop is self._store_loop else pass_on):
            pass_on(None)
            await asyncio.Future()

    def _hear(self, signal: bytes | None) -> None:
        if signal and self._unread_bytes < _MOST_UNREAD_BYTES:
            self._signals.append(signal)
            self._unread_bytes += len(signal)
        elif signal == b"":
            self._changed = True
        else:
            self._missed = True
        self._news.set()

    def _renew(self) -> None:
        self._hear(b"")
        self._renewal = asyncio.get_running_loop().call_later(_RENEW_SECONDS, self._renew)

    async def _ask(self, work: Coroutine[Any, Any, T]) -> T:
        return await on_loop(work, self._store_loop)

    async def _reach(self, job: Progress, missed: bool) -> AsyncIterator[list[News]]:
        """Give every step that `job` counts, and then `job` itself unless it is out of date."""
        after, self._number = self._number, min(self._number, job.steps)  # Redis may have lost its latest writes
        if missed:
            yield [Missed()]
        patience = time.monotonic() + (0 if missed else _OVERTAKEN_SECONDS)
        while self._number < job.steps:
            async for news in self._heard():
                yield news
            if self._number < job.steps and time.monotonic() < patience:
                await asyncio.sleep(0.005)
            elif self._number < job.steps:
                async for news in self._read(await self._ask(self._steps.marks(job, self._number))):
                    yield news
                self._number = job.steps
        if job.ended and self._number > job.steps:  # it has been continued
            self._hear(b"")
            return
        if job.ended and job.has_unnumbered_steps:
            async for news in self._read(await self._ask(self._steps.unnumbered(job, after))):
                yield news
        self._changed &= not job.ended
        yield [job]

    async def _heard(self) -> AsyncIterator[list[News]]:
        """The signals that follow on from the last step. Any after a gap stay."""
        while self._signals:
            signal = decode_signal(self._signals[0])
            due = self._number + (not isinstance(signal, Piece))
            if signal.number > due:
                return
            if signal.number == due and isinstance(signal, Mark):
                (signal,) = await self._ask(self._steps.read([signal], {signal.run_id: due}))
            self._unread_bytes -= len(self._signals.popleft())
            if signal.number == due and not isinstance(signal, Mark):
                self._number = due
                if self._only_run in (None, signal.run_id):
                    yield [signal]

    async def _read(self, marks: list[Mark]) -> AsyncIterator[list[News]]:
        last = {mark.run_id: mark.number for mark in marks}
        try:
            for start in range(0, len(marks), _PAGE):
                steps = await self._ask(self._steps.read(marks[start : start + _PAGE], last))
                self._number = steps[-1].number
                yield [*steps]
        finally:
            self._steps.forget_logs()

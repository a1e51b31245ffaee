"""Waiting for a job: woken by its signals, patient with outages, and never silent about why nothing happens."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fleet.cluster.client.base import Client
from fleet.core.errors import NoWorker
from fleet.stores.base import Unreachable
from fleet.stores.redis.snapshots import JobStatus, Progress

log = logging.getLogger("fleet")
T = TypeVar("T")

_ONE_LOOK_SECONDS = 2  # even with a timeout of 0, a finished job is read
_SETTLE_SECONDS = 5  # given to runs at work after a pause or a cancel, so that the figures are final


async def until(
    cluster: Client, job_id: str, look: Callable[[Progress, bool], Awaitable[T | None]], timeout: float | None = None
) -> T:
    """Call `look` whenever the job may have changed. It is told whether a pause or a cancel has settled."""
    jobs, news, waiter = cluster.store.jobs, asyncio.Event(), _Waiter(cluster)
    try:
        first_look = asyncio.timeout(None if timeout is None else max(timeout, _ONE_LOOK_SECONDS))
        async with jobs.on_change(job_id, lambda _: news.set()), first_look as deadline:
            while True:
                news.clear()
                stopping = False
                with contextlib.suppress(Unreachable):  # it has been logged, and the job may outlast it
                    progress = await jobs.get(job_id)
                    stopping = progress.status in (JobStatus.PAUSED, JobStatus.CANCELLED)
                    if (found := await look(progress, waiter.has_settled(progress))) is not None:
                        return found
                    await waiter.explain_delay(progress)
                if timeout is not None:
                    deadline.reschedule(asyncio.get_running_loop().time() + timeout - waiter.age)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.1 if stopping else 1):  # 3.11's wait_for can swallow a cancellation
                        await news.wait()
    except TimeoutError:
        raise TimeoutError(f"Job {job_id} has not finished in time. It goes on, and can be awaited again.") from None


class _Waiter:
    """What someone who waits for a job notices over time."""

    def __init__(self, cluster: Client) -> None:
        self._cluster = cluster
        self._began = self._served = self._checked = time.monotonic()
        self._stopping_since: float | None = None
        self._said: str | None = None
        self._has_workers = True

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    def has_settled(self, progress: Progress) -> bool:
        if progress.status not in (JobStatus.PAUSED, JobStatus.CANCELLED):
            self._stopping_since = None
            return False
        self._stopping_since = self._stopping_since or time.monotonic()
        busy = progress.runs_open if progress.status == JobStatus.CANCELLED else progress.runs_working
        if progress.status == JobStatus.PAUSED and progress.calls_in_flight and self._has_workers:
            return False  # leaving now could stop an embedded cluster, and lose replies that are paid for
        return not busy or time.monotonic() - self._stopping_since > _SETTLE_SECONDS

    async def explain_delay(self, progress: Progress) -> None:
        """A job that has never started is not waited for without a worker. One that has may be between workers."""
        now, cluster, id = time.monotonic(), self._cluster, progress.spec.id
        if now - self._checked < 1:
            return
        self._checked = now
        workers = await cluster.aworkers()
        self._has_workers = bool(workers)
        if self._stopping_since:
            return
        unserved = set(progress.queues or ([] if workers else [progress.spec.queue]))
        unserved -= {queue for worker in workers for queue in worker.queues}
        notice = progress.message
        if not unserved:
            self._served = now
        elif now - self._served > cluster.worker_wait:
            queue = min(unserved)
            notice = (
                f"No live worker serves the queue {queue!r} at {cluster.store.link.url}, so job {id} waits. "
                f"Start one with `fleet worker APP --queues {queue}`."
            )
            if progress.status == JobStatus.QUEUED:
                raise NoWorker(notice)
        if not (notice or progress.runs_working or progress.runs_queued) and await cluster.aapprovals(id):
            notice = f"Job {id} waits for approvals. `fleet approvals` lists them."
        if notice and notice != self._said:
            log.warning("%s", notice)
        self._said = notice

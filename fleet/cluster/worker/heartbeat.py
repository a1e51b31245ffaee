"""What keeps a worker's leases and hears of cancellations.

It has a thread and a connection of its own, so a tool that blocks the runs' event loop loses no lease.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import Counter
from typing import TYPE_CHECKING

from fleet.cluster.celery.messages import message_for
from fleet.cluster.celery.transport import leave_old_master
from fleet.cluster.worker import vital
from fleet.cluster.worker.backup_heartbeat import BackupHeartbeat
from fleet.core.errors import NotFound
from fleet.engine.finalize import overdue
from fleet.stores.base import CancelRequest
from fleet.stores.redis.connection import Link
from fleet.stores.redis.store import RedisStore

if TYPE_CHECKING:
    from fleet.cluster.worker.worker import Worker

log = logging.getLogger("fleet")

_AUDIT_EVERY = 5  # beats


class Heartbeat:
    def __init__(self, worker: Worker) -> None:
        self.loop = vital.start_loop("fleet-heartbeat")
        self.store = RedisStore(Link(worker.url, worker.id), message_for, worker.lease)
        self.store.link.on_master = leave_old_master
        self.last_beat = 0.0  # time.monotonic()
        self.counts: Counter[str] = Counter()  # what this worker's sweeps have recovered and sent again
        self._worker = worker
        worker.runner.stale_after = worker.lease / 2
        self._backup = BackupHeartbeat(worker.url, worker.id, worker.lease)
        self._stopped = False
        self._beating: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self.store.workers.listen(self._on_halt, self._on_finished)
        await self._beat()
        self._beating = asyncio.create_task(vital.task("the heartbeat", self._keep_beating()))

    async def stop(self) -> None:
        self._stopped = True
        await self.store.workers.retire(self._worker.id)

    def revoke(self, run_id: str) -> None:
        asyncio.run_coroutine_threadsafe(self._halt(CancelRequest(run_id, "it was revoked")), self.loop)

    async def _halt(self, halt: CancelRequest) -> None:
        with contextlib.suppress(NotFound):
            await self.store.halt(halt)

    def _on_halt(self, halt: CancelRequest | None) -> None:
        worker = self._worker
        if halt is None:
            worker.soon(worker.recheck_halts)
            return
        # The loop may be far behind. This much is seen at once, by the check before each request.
        worker.runner.forewarn(halt)
        worker.loop.call_soon_threadsafe(worker.runner.interrupt, halt)

    def _on_finished(self, run_id: str | None) -> None:
        self._worker.loop.call_soon_threadsafe(self._worker.runner.finished_elsewhere, run_id)

    async def _keep_beating(self) -> None:
        beats, period = 0, min(self._worker.lease / 8, 1.0)
        while True:
            await asyncio.sleep(period)
            if self._stopped:
                return
            try:
                beats, before = beats + 1, self.last_beat
                await self._beat()
                if beats % _AUDIT_EVERY == 0 or self.last_beat - before > 2 * period:
                    self._worker.soon(self._worker.audit)
            except Exception:
                log.exception("A heartbeat failed. Trying again.")

    async def _beat(self) -> None:
        worker = self._worker
        report = await self.store.workers.beat(worker.info, self.store.lease_ms)
        self.last_beat = time.monotonic()
        self._backup.report_beat()
        self.counts.update(recovered=report.recovered, resent=report.resent)
        if report.recovered or report.resent:
            log.warning("Took back %d runs from lost workers and sent %d messages again.", *report[:2])
        if report.errors:
            log.error("The sweep passed over something in Redis that is damaged: %s", report.errors[0])
        for job_id in report.wanting_items:
            worker.loop.call_soon_threadsafe(worker.feed, job_id)
        if report.unexported and worker.spans:
            worker.spans.owe(report.unexported)
        elif report.unexported:
            await self.store.workers.exported(report.unexported)
        await asyncio.gather(*(self.store.time_out(overdue(run_id)) for run_id in report.overdue))

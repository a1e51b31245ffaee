"""Renewing a worker's lease. Each heartbeat may also sweep the cluster for lost work.

It runs on a thread and a connection apart from the runs', so a tool that blocks their event loop loses no lease.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from fleet.cluster.worker.backup_heartbeat import BackupHeartbeat
from fleet.stores.redis.store import RedisStore
from fleet.stores.redis.workers import Sweep, WorkerInfo

log = logging.getLogger("fleet")

_AUDIT_EVERY = 5  # beats


class Heartbeat:
    def __init__(self, url: str, store: RedisStore, info: WorkerInfo, on_sweep: Callable[[Sweep], Awaitable[None]]):
        self.last_beat = 0.0  # time.monotonic()
        self.recoveries = Counter(run=0, message=0)  # by this worker's sweeps
        self.stopped = False
        self._store, self._info, self._on_sweep = store, info, on_sweep
        self._backup = BackupHeartbeat(url, info.id, store.lease_ms / 1000)

    async def beat(self) -> None:
        sweep = await self._store.workers.beat(self._info, self._store.lease_ms)
        self.last_beat = time.monotonic()
        self._backup.report_beat()
        self.recoveries.update(run=sweep.recovered, message=sweep.resent)
        if sweep.recovered or sweep.resent:
            log.warning("Took back %d runs from lost workers and sent %d messages again.", *sweep[:2])
        if sweep.errors:
            log.error("The sweep passed over something in Redis that is damaged: %s", sweep.errors[0])
        await self._on_sweep(sweep)

    async def keep_beating(self, audit: Callable[[], None]) -> None:
        """`audit` is called every few beats, and after any that came late."""
        for beats in itertools.count(1):
            await asyncio.sleep(period := min(self._store.lease_ms / 8000, 1.0))
            if self.stopped:
                return
            try:
                before = self.last_beat
                await self.beat()
                if beats % _AUDIT_EVERY == 0 or self.last_beat - before > 2 * period:
                    audit()
            except Exception:
                log.exception("A heartbeat failed. Trying again.")

"""A small process beside each worker, which renews its lease when the worker is too busy to.

A worker's threads share Python's global lock, and hundreds of tools that compute can keep the heartbeat's thread from
it for longer than a lease. So the worker reports each heartbeat through a pipe. When reports stop while the worker
goes on using CPU time, this process renews the lease. A worker that is frozen or dead uses none, and loses its lease.
"""

from __future__ import annotations

import contextlib
import math
import os
import select
import subprocess
import sys
import time

from fleet.forks import close_in_forks

_LONGEST_SILENCE = 40  # leases; after that the worker is taken to be stuck in native code, and not merely busy


class BackupHeartbeat:
    """The worker's end of the pipe."""

    def __init__(self, url: str, worker_id: str, lease_seconds: float) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, str(os.getpid()), worker_id, str(lease_seconds)]
        self._env = {**os.environ, "FLEET_URL": url, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, bufsize=0, env=self._env, start_new_session=True
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        os.set_blocking(self._pipe.fileno(), False)
        close_in_forks(self._pipe)

    def report_beat(self) -> None:
        try:
            self._pipe.write(b".")
        except BrokenPipeError:  # someone has killed it
            self._pipe.close()
            self._process.wait()
            self._start()


def _watch(pid: int, worker_id: str, lease_seconds: float) -> None:
    reported, cpu_seconds = -math.inf, None  # there is no lease until the first heartbeat
    while os.getppid() == pid:
        if select.select([0], [], [], lease_seconds / 6)[0]:
            if not os.read(0, 4096):
                return
            reported, cpu_seconds = time.monotonic(), None
        elif time.monotonic() - reported < _LONGEST_SILENCE * lease_seconds:
            cpu_seconds = _renew_if_busy(pid, worker_id, lease_seconds, cpu_seconds)


def _renew_if_busy(pid: int, worker_id: str, lease_seconds: float, cpu_seconds: float | None) -> float | None:
    """Returns the worker's CPU time. Most workers never get here, so the imports wait until one does."""
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        worker = psutil.Process(pid)
        before = cpu_seconds or sum(worker.cpu_times()[:2])

        from fleet.core.errors import FleetError
        from fleet.event_loop import wait_for
        from fleet.stores.redis.connection import Link
        from fleet.stores.redis.workers import Workers

        async def renew() -> None:
            link = Link(os.environ["FLEET_URL"], worker_id, patience=0)
            try:
                await Workers(link).renew(int(lease_seconds * 1000))
            finally:
                await link.close()

        if (cpu_seconds := sum(worker.cpu_times()[:2])) > before:
            with contextlib.suppress(FleetError):  # the worker reports outages
                wait_for(renew())
    return cpu_seconds


if __name__ == "__main__":
    _watch(int(sys.argv[1]), sys.argv[2], float(sys.argv[3]))

"""The process that supervises one owner's embedded workers: it restarts any that die, and Redis too.

When its owner has gone, it stays only while there is work that was meant to outlive the owner, or that someone else
is waiting for. Then it drains the workers and exits. It tells the owner how it stands with a line on stdout.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from typing import Any

from fleet.cluster.celery.messages import message_for
from fleet.cluster.embedded.launcher import CLIENTS_LOCK, DRAINING, READY, STAYING
from fleet.cluster.embedded.server import Server, is_locked
from fleet.core.errors import FleetError
from fleet.core.records import new_id
from fleet.event_loop import wait_for
from fleet.notifications.outbox import unsent
from fleet.stores.redis.connection import Link
from fleet.stores.redis.store import RedisStore
from fleet.stores.redis.workers import WorkerInfo

_OWNER_WAITS_SECONDS = 2  # for calls in flight, which then finish without it
_LONGEST_DRAIN_SECONDS = 630  # a worker's grace period, and time to hand its runs back


class Supervisor:
    def __init__(self, directory: str, count: int, queues: list[str], **options: Any) -> None:
        self._server, self._home = Server(directory), queues[0]
        self._errors, self._errors_writer = os.pipe()  # why a worker could not start
        self._options = {**options, "queues": queues, "url": self._server.url, "errors": self._errors_writer}
        self._workers = dict(self._start_worker() for _ in range(count))
        self._store = RedisStore(Link(self._server.url, patience=60), message_for)
        self._told_to_stop = self._deleted = False
        self._drained = threading.Event()

    def _start_worker(self) -> tuple[str, subprocess.Popen[bytes]]:
        options = json.dumps({**self._options, "id": (id := new_id())})
        command = [sys.executable, "-m", "fleet.cluster.embedded.worker_main", options]
        return id, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, pass_fds=[self._errors_writer])

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_told_to_stop", True))
        # In a thread of its own, since everything else here may be waiting for Redis.
        redis_watcher = threading.Thread(target=self._keep_redis_running, daemon=True)
        redis_watcher.start()
        try:
            self._wait_until_ready()
            _say(READY)
            while not self._told_to_stop and not select.select([sys.stdin], [], [], 0.25)[0]:
                self._replace_dead_workers()
            if not self._told_to_stop and self._has_work():
                _say(STAYING)
                while not self._told_to_stop and self._has_work():
                    time.sleep(0.25)
                    self._replace_dead_workers()
        except FleetError as error:
            _say(" ".join(str(error).split()))
        finally:
            self._drain_workers()
            self._drained.set()
            redis_watcher.join()
            wait_for(self._store.link.close())
            self._server.leave()

    def _wait_until_ready(self) -> None:
        while not self._workers.keys() <= {worker.id for worker in self._live()}:
            died = any(process.poll() is not None for process in self._workers.values())
            if readable := select.select([self._errors, sys.stdin], [], [], 0.02)[0]:
                said = os.read(self._errors, 65536) if self._errors in readable else b""
                raise FleetError(said.decode(errors="replace").partition("\0")[0])
            if died:
                raise FleetError(f"A worker died as it started. See {self._server.directory / 'workers.log'}.")

    def _keep_redis_running(self) -> None:
        while not self._drained.wait(0.25):
            try:
                self._server.ensure_running()
            except FleetError as error:  # a full disk, say, which may pass
                print(error, file=sys.stderr, flush=True)
                self._drained.wait(5)
            except FileNotFoundError:  # the directory has been deleted
                self._told_to_stop = self._deleted = True

    def _replace_dead_workers(self) -> None:
        for id, process in list(self._workers.items()):
            if process.poll() is not None:
                del self._workers[id]
                with contextlib.suppress(FleetError):  # then its lease runs out instead
                    wait_for(self._store.workers.retire(id, crashed=True))
                self._workers.update([self._start_worker()])
        if select.select([self._errors], [], [], 0)[0]:  # the app no longer loads; the log says why
            os.read(self._errors, 65536)
            time.sleep(2)

    def _live(self) -> list[WorkerInfo]:
        return wait_for(self._store.workers.live())

    def _has_work(self) -> bool:
        watched = is_locked(self._server.directory / CLIENTS_LOCK)
        if watched and any(self._home in w.queues and w.id not in self._workers for w in self._live()):
            watched = False  # the clients that remain have workers of their own
        jobs = [job for job in wait_for(self._store.jobs.find(only_open=True)) if job.spec.home == self._home]
        active = [
            job
            for job in jobs
            if job.status != "paused" and (job.runs_open or job.items > job.items_started or not job.loading)
        ]
        if any(watched or job.detached or job.runs_in_background for job in active):
            return True
        # Checked last, since a result to deliver is stored with the commit that ends its run.
        return bool(wait_for(unsent(self._store, self._home)))

    def _holds_runs(self) -> bool:
        with contextlib.suppress(FleetError):
            return any(worker.runs for worker in self._live() if worker.id in self._workers)
        return True

    def _drain_workers(self) -> None:
        """A worker ends its own drain, when its calls have finished or its grace period is over."""
        for process in self._workers.values():
            assert process.stdin
            process.stdin.close()
        began, told = time.monotonic(), False
        while running := [process for process in self._workers.values() if process.poll() is None]:
            waited = time.monotonic() - began
            if self._deleted or waited > _LONGEST_DRAIN_SECONDS:
                for process in running:
                    process.kill()
            elif not told and waited > _OWNER_WAITS_SECONDS and (self._holds_runs() or waited > 15):
                told = True
                _say(DRAINING)
            time.sleep(0.02)


def _say(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, f"{line}\n".encode())


if __name__ == "__main__":
    Supervisor(sys.argv[1], **json.loads(sys.argv[2])).run()

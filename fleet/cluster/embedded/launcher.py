"""A process's use of the embedded cluster: it keeps the Redis running, and may start workers of its own."""

from __future__ import annotations

import fcntl
import importlib.util
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from fleet.cluster.embedded.server import Server, lock
from fleet.core.errors import FleetError
from fleet.core.records import DEFAULT_QUEUE
from fleet.event_loop import wait_for
from fleet.forks import close_in_forks
from fleet.stores.history.database import SQLITE
from fleet.stores.redis import history
from fleet.stores.redis.connection import Link

log = logging.getLogger("fleet")

CLIENTS_LOCK = "clients.lock"
READY, STAYING, DRAINING = "ready", "staying", "draining"


def locate(app: str | os.PathLike[str] | ModuleType) -> str:
    """An app as a later process can load it from anywhere: a file, or the name of a module in a package."""
    if isinstance(app, ModuleType):
        return app.__name__ if app.__package__ else str(Path(app.__file__ or "").resolve())
    if not isinstance(app, str | os.PathLike):
        raise TypeError(f"The app is the module that defines your agents, or its file such as __file__, not {app!r}.")
    spec = os.fspath(app)
    if spec == "__main__":
        return locate(sys.modules[spec])
    if spec.endswith(".py") or "/" in spec:
        return str(Path(spec).resolve()) if Path(spec).exists() else spec
    found = importlib.util.find_spec(spec) if spec.isidentifier() else None
    return found.origin if found and found.origin and not found.submodule_search_locations else spec


def home_queue(app: str) -> str:
    """Several apps may share the Redis, and each one's workers must get only its own runs."""
    return f"{DEFAULT_QUEUE}.{Path(app).stem if app.endswith('.py') else app}"


class Embedded:
    def __init__(self, directory: str | os.PathLike[str]) -> None:
        if os.environ.get("FLEET_LOADING_APP") == str(os.getpid()):
            raise FleetError(
                "The app starts a cluster when it is imported, so each worker would start more workers. "
                'Put that code under `if __name__ == "__main__":`.'
            )
        self.server = Server(directory)
        self.url, self.directory = self.server.url, self.server.directory
        self._client_lock = lock(self.directory / CLIENTS_LOCK, fcntl.LOCK_SH)
        wait_for(self._announce_history())
        self._owner = os.getpid()
        self._supervisors: list[subprocess.Popen[str]] = []

    async def _announce_history(self) -> None:
        """Each time, since the folder may have been moved. A database that a worker has named instead is kept."""
        link, url = Link(self.url, patience=60), f"{SQLITE}{self.directory / 'history.sqlite'}"
        try:
            if (known := (await history.status_of(link)).url or SQLITE) != url and known.startswith(SQLITE):
                await history.announce(link, url)
        finally:
            await link.close()

    def start_workers(
        self, app: str | os.PathLike[str] | ModuleType, count: int, concurrency: int, queues: Sequence[str] = ()
    ) -> tuple[str, str]:
        """Return the app's location and its queue, once every worker is taking work."""
        if count < 0 or concurrency < 1:
            raise ValueError(f"workers must be 0 or more and concurrency 1 or more, not {count} and {concurrency}.")
        located = locate(app)
        home = home_queue(located)
        if not count:
            return located, home
        options = {"app": located, "count": count, "concurrency": concurrency, "queues": [home, *queues]}
        with open(self.directory / "workers.log", "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
            supervisor = subprocess.Popen(
                [sys.executable, "-m", "fleet.cluster.embedded.supervisor", self.directory, json.dumps(options)],
                stdin=subprocess.PIPE,  # its end tells the supervisor that this process has gone
                stdout=subprocess.PIPE,
                stderr=out,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(entry or os.curdir for entry in sys.path)},
                text=True,
                start_new_session=True,  # Ctrl+C is for this process to act on
            )
        self._supervisors.append(supervisor)
        assert supervisor.stdin and supervisor.stdout
        close_in_forks(supervisor.stdin)
        if (said := supervisor.stdout.readline().strip()) != READY:
            raise FleetError(said or f"The workers did not start. See {self.directory / 'workers.log'}.")
        return located, home

    def close(self) -> None:
        if os.getpid() != self._owner:  # a forked child may use the cluster, but does not own it
            return
        if self._client_lock:
            self._client_lock.close()
        for supervisor in self._supervisors:
            assert supervisor.stdin and supervisor.stdout
            supervisor.stdin.close()
            with supervisor.stdout:
                said = supervisor.stdout.readline().strip()
            if said == DRAINING:
                log.warning("The workers will stop once their calls in flight have finished and been saved.")
            if said:
                threading.Thread(target=supervisor.wait, daemon=True).start()
            else:
                supervisor.wait()
        self.server.leave()

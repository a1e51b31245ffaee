"""A real Redis and real `fleet worker` processes, each of which can be killed, frozen or restarted."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import redis

from fleet import Cluster
from fleet.cluster.embedded.server import server_binary
from tests.support.forking import start_fleet
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

APP = "tests.faults.app"


class Redis:
    """Without `appendfsync`, every write reaches the system before its reply, so a killed server loses nothing."""

    def __init__(self, folder, *first, **settings):
        self.folder, self.port = Path(tempfile.mkdtemp(dir=folder)), free_ports(1)[0]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        defaults = {"bind": "127.0.0.1", "port": self.port, "dir": self.folder, "logfile": "log"}
        settings = defaults | ({} if first else {"appendonly": "yes", "appendfsync": "no", "save": ""}) | settings
        self._command = [server_binary(), *first]
        for name, value in settings.items():
            self._command += [f"--{name.replace('_', '-')}", *(str(value).split() or [""])]
        self.client = redis.Redis("127.0.0.1", self.port, password=settings.get("requirepass"), protocol=2, retry=None)
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command)
        wait_until(self._answers, "Redis's start")

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()

    def stop(self, how=signal.SIGKILL):
        if self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait()
        self.client.close()


class Journal:
    """What the agents of app.py have done, and the gates at which they wait."""

    def __init__(self, folder):
        self._folder, self._file, self._read = folder, (folder / "journal").open("a+b"), []
        self.close = self._file.close

    def __call__(self, prefix="", event="start"):
        while (line := self._file.readline()).endswith(b"\n"):
            self._read.append(json.loads(line))
        self._file.seek(-len(line), os.SEEK_CUR)
        return [entry for entry in self._read if entry["event"] == event and entry["label"].startswith(prefix)]

    def wait_for(self, prefix, count=1, event="start"):
        wait_until(lambda: len(self(prefix, event)) >= count, f"{event} {count} of {prefix!r}")
        return self(prefix, event)

    def open(self, gate):
        (self._folder / f"open-{gate}").touch()


class Rig:
    def __init__(self, folder, lease=1.5, url=None, **settings):
        self.folder, self.workers = Path(folder), {}
        self.redis = None if url else Redis(folder, **settings)
        self.url = url or self.redis.url
        self.cluster = Cluster(self.url, worker_wait=600)
        self.env = {**os.environ, "FAULTS_FOLDER": str(folder)} | ({"FLEET_LEASE_SECONDS": str(lease)} if lease else {})
        self.journal = Journal(self.folder)
        self.open, self.wait_for = self.journal.open, self.journal.wait_for

    def start_worker(self, *options, app=APP, wait=True, **env):
        words = ["worker", str(app), "--url", self.url, "--log-format", "text", *options]
        process = start_fleet(words, self.env | env, {2: self.folder / "workers.log"})
        self.workers[process.pid] = process
        if wait:
            wait_until(lambda: self.worker_id(process.pid) or not process.is_alive(), "the worker's start")
        return process.pid

    def worker_id(self, pid):
        return next((worker.id for worker in self.cluster.workers() if worker.pid == pid), None)

    def stop_worker(self, pid, how=signal.SIGKILL):
        """Gives its exit code."""
        process = self.workers.pop(pid)
        if process.is_alive():
            os.kill(pid, how)
        process.join()
        return process.exitcode

    def replace_dead(self, *options, **env):
        """As a supervisor would. Gives how many had died."""
        dead = [pid for pid, process in self.workers.items() if not process.is_alive()]
        for pid in dead:
            self.stop_worker(pid)
            self.start_worker(*options, wait=False, **env)
        return len(dead)

    @property
    def log(self):
        return (self.folder / "workers.log").read_text()

    def close(self):
        for pid in list(self.workers):
            self.stop_worker(pid)
        self.cluster.close()
        self.journal.close()
        if self.redis:
            self.redis.stop()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

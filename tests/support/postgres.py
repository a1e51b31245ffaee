"""A real PostgreSQL server, from Debian's package or any that is on PATH."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.ports import free_ports
from tests.support.waiting import wait_until


def programs():
    if found := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None):
        return Path(found).parent
    (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL; .ci/tools installs it")


class Postgres:
    def __init__(self):
        self._programs, self.folder, (self.port,) = programs(), Path(tempfile.mkdtemp()), free_ports(1)
        self._user = {"cwd": self.folder}
        if os.geteuid() == 0:  # it refuses to run as root
            self._user["user"] = pwd.getpwnam("nobody").pw_uid
            os.chown(self.folder, self._user["user"], -1)
        command = [
            self._programs / "initdb",
            "--no-sync",
            "-A",
            "trust",
            "-U",
            "fleet",
            "-E",
            "UTF8",
            "--locale=C",
            "data",
        ]
        subprocess.run(command, check=True, capture_output=True, **self._user)
        self._databases = 0
        self.start()

    def url(self, name="postgres"):
        return f"postgresql://fleet:secret@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        self._databases += 1
        self.execute(f"CREATE DATABASE db{self._databases}")
        return self.url(f"db{self._databases}")

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            return connection.execute(statement)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stderr=log, **self._user)
        wait_until(self._answers, "PostgreSQL's start")

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError):
            return self.execute("SELECT 1")

    def stop(self):
        """At once, as in a crash."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

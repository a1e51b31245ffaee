"""Running `fleet` as a person would: in a process of its own, from a folder that holds the app."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.forking import start_fleet
from tests.support.waiting import wait_until

APP = str(Path(__file__).with_name("shop.py"))


class Shell:
    def __init__(self, folder, **variables):
        self.folder = folder
        self.env = {**os.environ, "GATES": str(folder), **variables}
        self._started = []

    def start(self, *words, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        process = subprocess.Popen(
            [sys.executable, "-m", "fleet", *map(str, words)],
            cwd=self.folder,
            env=self.env,
            encoding="utf-8",
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
            **options,
        )
        self._started.append(process)
        return process

    def __call__(self, *words, code=0, stdin=""):
        if stdin or "FLEET_URL" not in self.env:  # these tests see the command start from nothing
            return finish(self.start(*words, stdin=subprocess.PIPE), code, stdin)
        with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
            process = start_fleet(words, self.env, {1: out.name, 2: err.name}, self.folder)
            process.join(120)
            process.kill()
            return _checked(subprocess.CompletedProcess(words, process.exitcode, out.read(), err.read()), code)

    def json(self, *words, code=0):
        return json.loads(self(*words, "--json", code=code).stdout)

    def asked(self, gate):
        """The leaves that have been put to the model at this gate, once for each time."""
        file = self.folder / f"{gate}.asked"
        return sorted(file.read_text().split()) if file.exists() else []

    def wait_at(self, gate, count):
        wait_until(lambda: len(self.asked(gate)) >= count, f"{count} calls at the gate")

    def open(self, gate):
        (self.folder / gate).touch()

    def close(self):
        for process in self._started:
            with process:
                process.terminate()


def finish(process, code=0, stdin=None):
    out, err = process.communicate(stdin, timeout=120)
    return _checked(subprocess.CompletedProcess(process.args, process.returncode, out, err), code)


def _checked(done, code):
    assert done.returncode == code and "Traceback" not in (done.stderr or ""), f"{done.returncode}: {done.stderr}"
    return done


def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, f"{text!r} never came: {seen}"
        seen += line
    return seen

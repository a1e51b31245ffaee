import csv
import subprocess
import sys
from pathlib import Path

import pytest

from fleet import Cluster
from fleet.cli import main
from fleet.testing.server import ScriptedServer
from tests.research.scripts import careful, checking, is_checker
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True, scope="package")
def private_index_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


class Desk:
    """A user's working folder, with a scripted Claude and a real cluster behind the command."""

    script = staticmethod(careful)
    checker = staticmethod(checking())

    def __init__(self, server, cluster, capsys):
        self.server, self.cluster, self._capsys, self._first = server, cluster, capsys, len(server.requests)
        self.write("docs/otter.md", "The otter holds hands while it sleeps.")
        self.write("docs/walrus.md", "The walrus has tusks of ivory.")

    def write(self, name, *lines):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text("\n".join(lines) + "\n")

    def fleet(self, *words, code=0):
        returned = main([*words, "--url", self.cluster.url])
        self.said = "".join(self._capsys.readouterr())
        assert returned == code, self.said
        return self.said

    def research(self, *words, code=0, sources=("--corpus", "docs")):
        self.fleet("research", "q.csv", *sources, "--out", "out.csv", *words, code=code)
        return self.rows() if Path("out.csv").exists() else None

    def start(self, *words):
        """The command as a process of its own, with the embedded cluster."""
        command = [sys.executable, "-c", "import sys; from fleet.cli import main; sys.exit(main())", *words]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def rows(self, name="out.csv"):
        with Path(name).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def requests(self):
        """Those made since the last call of this, but for cache warming. The checker's go to `checks`."""
        made, self._first = self.server.requests[self._first :], len(self.server.requests)
        made = [request for request in made if request.body["max_tokens"]]
        self.checks = list(filter(is_checker, made))
        return [request for request in made if not is_checker(request)]

    def reply(self, request):
        return (self.checker if is_checker(request) else self.script)(request)

    def asked(self):
        return sorted(request.prompt for request in self.requests() if request.turn == 0)


@pytest.fixture(scope="package")
def backend(tmp_path_factory, private_index_cache):
    desks = []
    with ScriptedServer(lambda request: desks[-1].reply(request)) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        with Cluster.local("tests.research.app", directory=tmp_path_factory.mktemp("cluster")) as cluster:
            patch.undo()
            yield server, cluster, desks


@pytest.fixture
def desk(backend, tmp_path, monkeypatch, capsys):
    server, cluster, desks = backend
    monkeypatch.chdir(tmp_path)
    desks.append(Desk(server, cluster, capsys))
    yield desks[-1]
    for job in cluster.jobs(only_open=True):
        cluster.cancel(job.spec.id)
    # Otherwise the next test could count a late request of this one's as its own.
    wait_until(lambda: not (cluster.jobs(only_open=True) or server.held))
    assert not server.violations


@pytest.fixture
def without_ocr(monkeypatch):
    monkeypatch.setattr("fleet.research.documents.pdf.ocr.available", lambda: False)

"""A deployment in small: a Redis with a password, `fleet worker` processes, and a scripted provider and collector."""

import contextlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import redis
from prometheus_client.parser import text_string_to_metric_families

from fleet import Cluster
from fleet.cluster.embedded.server import server_binary
from fleet.testing.server import ScriptedServer
from tests.operations.programs import ROOT, SEARCH_PATH, fetch, run, running
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

APP = "tests.operations.agents"
API_KEY = "an-unusual-key-0123456789"


@dataclass
class WorkerProcess:
    process: Popen
    http: str
    log: Path

    def probe(self, path):
        return fetch(f"{self.http}{path}")[0]

    def samples(self):
        families = text_string_to_metric_families(fetch(f"{self.http}/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())


class Site(contextlib.ExitStack):
    def __init__(self, folder, **env):
        super().__init__()
        self.folder, self.workers = folder, []
        self.password, (self.port,) = secrets.token_hex(), free_ports(1)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        self.provider = self.enter_context(ScriptedServer(api_key=API_KEY))
        self.env = os.environ | self.provider.env | self.provider.trace_env | {"FLEET_URL": self.url}
        self.env |= {"PATH": SEARCH_PATH, "PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(folder / "cache"), **env}
        self.admin = self.enter_context(redis.Redis.from_url(self.url, retry=None))
        self.start_redis()
        self.cluster = self.enter_context(Cluster(self.url))

    def start(self, name, *args, log, **env):
        return self.enter_context(running(name, *args, log=self.folder / log, env=self.env | env, cwd=self.folder))

    def start_redis(self):
        address = ["--bind", "127.0.0.1", "--port", self.port, "--requirepass", self.password]
        self.redis = self.start(server_binary(), ROOT / "k8s/components/redis/redis.conf", *address, log="redis.log")
        wait_until(self._redis_answers)

    def _redis_answers(self):
        with contextlib.suppress(redis.ConnectionError):
            return self.admin.ping()

    def add_workers(self, count, *options, app=APP, **env):
        added = []
        for port in free_ports(count):
            log = f"worker-{port}.log"
            process = self.start("fleet", "worker", app, f"--http={port}", *options, log=log, **env)
            added.append(WorkerProcess(process, f"http://127.0.0.1:{port}", self.folder / log))
        for worker in added:
            wait_until(lambda worker=worker: worker.probe("/readyz") == 200 or worker.process.poll() is not None)
            assert worker.process.poll() is None, worker.log.read_text()
        self.workers += added
        return added

    def fleet(self, *args, **env):
        return run("fleet", *args, env=self.env | env, cwd=self.folder, check=False, timeout=120)

    def tree(self, run_id):
        """The States of a run and of everything below it, as stored."""
        (node,) = self.cluster.nodes([run_id])
        return [self.cluster.load(run_id), *(state for child in node.children for state in self.tree(child))]

    def wait_for_spans(self):
        """Until no worker owes any."""
        wait_until(lambda: not self.admin.keys("fleet:owed:*"), "the export of all spans")
        return self.provider.spans()


def holders_at(gate):
    """The ids of the processes in which a tool has waited at this gate."""
    return {int(path.suffix[1:]) for path in gate.parent.glob(f"{gate.name}.*")}

"""The rendered manifests' own commands, environments and probes, with this file standing in for the kubelet.

It changes only what a pod's isolation would have provided: ports, mount points, and the addresses of other pods.
"""

import contextlib
import csv
import json
import re
import secrets
import shutil
import socket

import pytest

from fleet import Cluster
from fleet.event_loop import wait_for
from fleet.stores.redis.history import announce
from fleet.testing.server import ScriptedServer
from tests.operations.kubernetes import find, pod_of, render
from tests.operations.programs import ROOT, SEARCH_PATH, fetch, run, running
from tests.support.ports import free_ports
from tests.support.postgres import Postgres
from tests.support.waiting import wait_until

EXAMPLE = ROOT / "examples/research"


class Node(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.secret = folder, {"FLOWER_BASIC_AUTH": f"admin:{secrets.token_hex()}"}
        self.secret["FLEET_API_TOKEN"] = secrets.token_hex()
        self.ports = dict(zip((6379, 9464, 5555, 8700), free_ports(4), strict=True))
        self.collector = self.enter_context(ScriptedServer())
        self.secret["FLEET_HISTORY_URL"] = self.enter_context(contextlib.closing(Postgres())).url()

    def localise(self, text):
        text = re.sub(r"^/(?=state|data|etc)|(?<==)/(?=state|etc)", f"{self.folder}/", text)
        text = re.sub(r"0\.0\.0\.0:(\d+)", lambda found: f"127.0.0.1:{self.ports[int(found[1])]}", text)
        return re.sub(r"http://(jaeger|collector):4318", self.collector.url, text)

    def start(self, target, kind, name, *more):
        """Returns once the container's probes pass."""
        pod = pod_of(find(target, kind, name))["spec"]
        (container,) = pod["containers"]
        self._mount(target, pod, container)
        env = {"PATH": SEARCH_PATH, "HOME": str(self.folder / "tmp")}
        for variable in container["env"]:
            source = variable.get("valueFrom", {}).get("secretKeyRef")
            if not source or source["key"] in self.secret or not source.get("optional"):
                env[variable["name"]] = self.localise(self.secret[source["key"]] if source else variable["value"])
        words = [
            re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], w) for w in container["command"] + container["args"]
        ]
        cwd, log = self.localise(container.get("workingDir", str(ROOT))), self.folder / f"{name}.log"
        process = self.enter_context(running(*map(self.localise, words), *more, log=log, env=env, cwd=cwd))
        for probe in filter(None, map(container.get, ["startupProbe", "livenessProbe", "readinessProbe"])):
            wait_until(lambda probe=probe: self._passes(probe, container, env) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
        return process

    def _mount(self, target, pod, container):
        maps = {each["metadata"]["name"]: each["data"] for each in render(target) if each["kind"] == "ConfigMap"}
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            place = self.folder / mount["mountPath"].lstrip("/")
            place.mkdir(parents=True, exist_ok=True)
            if source := volumes.get(mount["name"], {}).get("configMap"):
                for file, text in maps[source["name"]].items():
                    (place / file).write_text(text)

    def _passes(self, probe, container, env):
        ports = {port["name"]: self.ports[port["containerPort"]] for port in container["ports"]}
        if get := probe.get("httpGet"):
            return fetch(f"http://127.0.0.1:{ports[get['port']]}{get['path']}")[0] == 200
        if tcp := probe.get("tcpSocket"):
            with socket.socket() as connection:
                return connection.connect_ex(("127.0.0.1", ports[tcp["port"]])) == 0
        program, *args = probe["exec"]["command"]
        return run(program, "-p", ports["redis"], *args, env=env, check=False).returncode == 0

    def research(self, target):
        """Gives the answers and the worker. The documents are gone before the worker takes its first row."""
        desk = self.folder / "desk"
        shutil.copytree(EXAMPLE, desk)
        env = {"FLEET_URL": self.localise(self.secret["FLEET_URL"]), "XDG_CACHE_HOME": str(desk / ".cache")}
        cluster = self.enter_context(Cluster(env["FLEET_URL"]))
        wait_for(announce(cluster.store.link, self.secret["FLEET_HISTORY_URL"]))  # as any earlier worker did
        job = [desk / "questions.csv", "--corpus", desk / "handbook", "--model=offline", "--dir", desk / ".fleet"]
        run("fleet", "research", *job, "--detach", env=env)
        shutil.rmtree(desk / "handbook")
        worker = self.start(target, "Deployment", "worker")
        wait_until(lambda: not cluster.jobs(only_open=True), seconds=100)
        run("fleet", "export", "--dir", desk / ".fleet", "--out", desk / "answers.csv", env=env)
        with (desk / "answers.csv").open(encoding="utf-8-sig") as answers:
            return list(csv.DictReader(answers)), worker


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as node:
        yield node


def test_the_pods_of_an_overlay_answer_a_research_job_from_another_machine(node):
    password, port = secrets.token_hex(), node.ports[6379]
    node.secret |= {"REDIS_PASSWORD": password, "FLEET_URL": f"redis://:{password}@127.0.0.1:{port}/0"}
    node.start("overlays/production", "StatefulSet", "redis", "--port", port, "--bind", "127.0.0.1")
    assert "NOAUTH" in run("redis-cli", "-p", port, "ping").stdout
    node.start("overlays/production", "Deployment", "flower")
    assert fetch(f"http://127.0.0.1:{node.ports[5555]}/")[0] == 401
    api = node.start("overlays/production", "Deployment", "api")
    jobs = f"http://127.0.0.1:{node.ports[8700]}/v1/jobs"
    assert fetch(jobs)[0] == 401

    rows, worker = node.research("overlays/production")
    listed = run("curl", "-sf", "--oauth2-bearer", node.secret["FLEET_API_TOKEN"], jobs).stdout
    assert [job["items_finished"] for job in json.loads(listed)["jobs"]] == [10]
    api.terminate()
    assert api.wait(30) == 0
    assert len(rows) == 10
    assert sum(row["status"] == "answered" for row in rows) >= 8
    findings = json.loads(run("fleet", "doctor", "--json", env={"FLEET_URL": node.secret["FLEET_URL"]}).stdout)
    assert {each["check"] for each in findings if each["level"] != "ok"} == {"key", "collector"}  # not in its env
    worker.terminate()
    assert worker.wait(30) == 0
    traced = {span["attributes"].get("fleet.run.id") for span in node.collector.spans()}
    assert {row["run_id"] for row in rows} <= traced


def test_the_external_overlay_reaches_a_redis_over_tls_and_only_one_that_it_trusts(node):
    password, port, key = secrets.token_hex(), node.ports[6379], node.folder / "redis.key"
    certificate = node.folder / "etc/redis-ca/ca.crt"
    certificate.parent.mkdir(parents=True)
    subject = ["-subj", "/CN=redis", "-addext", "subjectAltName=IP:127.0.0.1"]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject)
    settings = {"port": 0, "tls-port": port, "tls-cert-file": certificate, "tls-key-file": key, "bind": "127.0.0.1"}
    settings |= {"tls-auth-clients": "no", "requirepass": password, "dir": node.folder}
    log, options = (
        node.folder / "redis.log",
        [word for name, value in settings.items() for word in (f"--{name}", value)],
    )
    node.enter_context(running("redis-server", *options, log=log))
    wait_until(lambda: "Ready to accept" in log.read_text())

    url = f"rediss://:{password}@127.0.0.1:{port}/0"
    assert "certificate verify failed" in run("fleet", "jobs", env={"FLEET_URL": url}, check=False).stderr
    node.secret["FLEET_URL"] = f"{url}?ssl_ca_certs=/etc/redis-ca/ca.crt"
    (container,) = pod_of(find("overlays/external-redis", "Deployment", "worker"))["spec"]["containers"]
    assert "/etc/redis-ca" in [mount["mountPath"] for mount in container["volumeMounts"]]
    rows, _ = node.research("overlays/external-redis")
    assert sum(row["status"] == "answered" for row in rows) >= 8

"""Processes that are forked from a worker, or from a program that has used Fleet."""

import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import Celery

from fleet import Cluster
from tests.faults.rig import Rig

WORDS = [f"word{i}" for i in range(12)]
ANSWERS = [f"{word} {word}".upper() for word in WORDS]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("forks"), lease=None) as rig:
        rig.start_worker(app="tests.faults.hazards")
        yield rig


@contextlib.contextmanager
def preloading(rig, *command, **options):
    env = {**os.environ, "PRELOAD_URL": rig.url, "THEIR_REDIS": rig.url}
    with subprocess.Popen([sys.executable, "-m", *command], env=env, **options) as process:
        try:
            yield
        finally:
            process.terminate()


def test_a_tool_can_use_multiprocessing(rig):
    pools = [rig.cluster.submit("user", "pool") for _ in range(4)]
    assert [job.result(60).answer for job in pools] == ["45"] * 4
    assert rig.cluster.submit("user", "children").result(60).answer == "[0, -15, -15, -15]"
    assert len(rig.cluster.workers()) == 1


def test_each_request_gets_its_own_answer_under_gunicorn_with_preload(rig):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--preload", "--workers=2", f"--bind=fd://{listener.fileno()}"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"

        def get(word):
            with urllib.request.urlopen(f"{url}/{word}", timeout=60) as reply:
                return reply.read().decode()

        server = preloading(rig, "gunicorn", *options, "tests.faults.preloaded:web", pass_fds=[listener.fileno()])
        with server, ThreadPoolExecutor(4) as threads:
            assert list(threads.map(get, WORDS)) == ANSWERS


def test_each_task_gets_its_own_answer_in_a_celery_prefork_worker(rig):
    options = ["-A", "tests.faults.preloaded", "worker", "--pool=prefork", "--concurrency=2", "--without-mingle"]
    with preloading(rig, "celery", *options), Celery(broker=rig.url, backend=rig.url, set_as_current=False) as theirs:
        results = [theirs.send_task("tests.faults.preloaded.ask", [word]) for word in WORDS]
        assert [result.get(timeout=60) for result in results] == ANSWERS


def test_a_forked_child_neither_stops_an_embedded_cluster_nor_keeps_it_up(tmp_path):
    forks = multiprocessing.get_context("fork")
    with Cluster.local("tests.faults.preloaded", workers=1, directory=tmp_path) as cluster:
        closer, sleeper = forks.Process(target=cluster.close), forks.Process(target=time.sleep, args=[600], daemon=True)
        closer.start(), sleeper.start()
        closer.join(60)
        assert closer.exitcode == 0
        assert cluster.submit("echo", "still up").result(60).answer == "STILL UP"
    assert sleeper.is_alive() and not (tmp_path / "redis" / "redis.pid").exists()
    sleeper.kill()

"""Fleet on the same Redis database as the user's own Celery, and in the same environment."""

import os
import subprocess
import sys

import pytest
from celery import Celery

from fleet.cluster.celery_app import celery_app
from tests.faults.plans import plan, unmarked
from tests.faults.rig import Rig
from tests.support.waiting import wait_until

APP = "tests.faults.hazards"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("beside"), lease=None) as rig:
        variables = ["BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"]
        rig.env |= {f"CELERY_{name}": rig.url.removesuffix("0") + "1" for name in variables}
        rig.start_worker("--queues", "celery", app=APP, CELERY_CONFIG_MODULE="tests.faults.plans")
        rig.env = {name: value for name, value in rig.env.items() if not name.startswith("CELERY_")}
        rig.start_worker(app=APP, THEIR_REDIS=rig.url)
        yield rig


def test_celerys_variables_do_not_move_fleets_broker_or_results(rig, monkeypatch):
    job = rig.cluster.submit("namesake", "On a queue called celery")
    assert job.result(60).answer == "ours"
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    monkeypatch.setenv("CELERY_RESULT_BACKEND", "cache+memory://")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "no_such_module")
    with celery_app(rig.url) as app:
        assert app.AsyncResult(job.id).get(timeout=30) == "ours"
        assert len(app.control.ping(limit=2, timeout=30)) == 2


def test_their_worker_tasks_and_remote_control_keep_apart_from_fleets(rig):
    command = [sys.executable, "-m", "celery", "-A", f"{APP}:celery", "worker", "--pool=solo", "--hostname=theirs@here"]
    env = {**os.environ, "THEIR_REDIS": rig.url}
    with Celery(broker=rig.url, set_as_current=False) as theirs, subprocess.Popen(command, env=env) as worker:
        try:
            assert rig.cluster.submit("user", "their_task").result(90).answer == "42"
            assert rig.cluster.submit("namesake", "On a queue called celery").result(60).answer == "ours"
            assert wait_until(theirs.control.ping) == [{"theirs@here": {"ok": "pong"}}]
            theirs.control.purge()
            theirs.control.shutdown()
            assert worker.wait(60) == 0
        finally:
            worker.kill()
    assert unmarked(rig.cluster.submit("root", plan("after")).result(60).answer) == "after()"
    assert len(rig.cluster.workers()) == 2 and "Draining" not in rig.log
    assert not [name for name in rig.redis.client.pubsub_channels() if not name.startswith(b"fleet:")]


def test_a_message_that_the_first_release_queued_is_delivered(tmp_path):
    with Rig(tmp_path) as rig:
        job = rig.cluster.submit("root", plan("r"))
        rig.redis.client.rename("fleet:celery:fleet", "fleet")
        rig.start_worker()
        assert unmarked(job.result(60).answer) == "r()"
        assert not rig.redis.client.exists("fleet")

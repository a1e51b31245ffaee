"""A worker keeps its lease for exactly as long as it can work, and no ordinary way of stopping it loses a call."""

import os
import signal

import pytest

from fleet import Cluster
from fleet.cluster.celery_app import celery_app
from tests.faults import promises
from tests.faults.plans import expected, fan, unmarked
from tests.faults.rig import APP, Journal, Rig
from tests.support.waiting import wait_until

HAZARDS = "tests.faults.hazards"


def test_threads_that_compute_do_not_cost_a_worker_its_lease_but_freezing_it_does(tmp_path):
    with Rig(tmp_path, lease=2) as rig:
        busy = rig.start_worker(app=HAZARDS)
        rig.start_worker("--queues", "idle")
        id, client = rig.worker_id(busy), rig.redis.client
        rig.cluster.submit("user", "compute")
        rig.wait_for("compute")
        first = client.zscore("fleet:workers", id)
        wait_until(lambda: "Took back" in rig.log or (client.zscore("fleet:workers", id) or 0) > first + 5000)
        assert "Took back" not in rig.log
        os.kill(busy, signal.SIGSTOP)
        wait_until(lambda: "Took back 1 runs" in rig.log)


def test_a_worker_whose_loop_has_stopped_exits(rig):
    worker = rig.workers[rig.start_worker(app=HAZARDS)]
    rig.cluster.submit("user", "stop_loop")
    worker.join(60)
    assert worker.exitcode == os.EX_SOFTWARE and "fleet-runs has stopped" in rig.log


def test_a_worker_that_may_not_use_celerys_channels_says_so(rig):
    rig.redis.client.execute_command("ACL", "SETUSER", "w", "on", ">pw", "~*", "&fleet:0:*", "+@all")
    rig.url = rig.url.replace("//", "//w:pw@")
    rig.start_worker(wait=False)
    wait_until(lambda: (rig.folder / "workers.log").exists() and "NoPermissionError" in rig.log)


@pytest.mark.parametrize("how", ["a closed terminal", "Celery's shutdown"])
def test_a_worker_that_is_told_to_go_lets_its_calls_finish(rig, how):
    worker = rig.workers[rig.start_worker()]
    job = rig.cluster.submit("root", fan("r", 3, gate="g"))
    rig.wait_for("r.", 3)
    if how == "a closed terminal":  # the shell sends one, and the system another
        os.kill(worker.pid, signal.SIGHUP)
        wait_until(lambda: "Draining" in rig.log)
        os.kill(worker.pid, signal.SIGHUP)
    else:
        with celery_app(rig.url) as app:
            wait_until(lambda: app.control.shutdown() or "Draining" in rig.log)
    rig.open("g")
    worker.join(60)
    progress = job.progress()
    assert (worker.exitcode, progress.runs_open, progress.usage.presumed_cost) == (0, 1, 0)


def test_closing_an_embedded_cluster_leaves_its_calls_in_flight_to_finish(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FAULTS_FOLDER", str(tmp_path))
    journal, prompt = Journal(tmp_path), fan("r", 3, gate="g")
    with Cluster.local(APP, workers=1, directory=tmp_path / "c") as cluster:
        id = cluster.submit("root", prompt).id
        journal.wait_for("r.", 3)
    assert "once their calls in flight have finished" in caplog.text
    journal.open("g")
    wait_until(lambda: not (tmp_path / "c" / "redis" / "redis.pid").exists(), "the cluster's own stop")
    with Cluster.local(APP, workers=1, directory=tmp_path / "c") as cluster:
        state = cluster.job(id).result(60)
    assert unmarked(state.answer) == expected(prompt)
    assert promises.retried(journal()) == [] and not state.usage.presumed_cost
    journal.close()

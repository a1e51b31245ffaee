"""The embedded cluster, and submitters that come and go."""

import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import redis

from fleet import Cluster, FleetError
from tests.faults import promises
from tests.faults.plans import call, child, expected, fan, plan, unmarked
from tests.faults.rig import APP, Journal
from tests.support.waiting import wait_until

PROMPT = plan("r", [call("effect", "pay")], [child("quick"), child("slow", gate="g")])


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTS_FOLDER", str(tmp_path))
    monkeypatch.setenv("FLEET_LEASE_SECONDS", "1.5")
    with contextlib.closing(Journal(tmp_path)) as journal:
        yield journal


def redis_pid(directory):
    return int((directory / "redis" / "redis.pid").read_text())


def submitter(directory, then, **options):
    code = (
        f"from fleet import Cluster; cluster = Cluster.local({APP!r}, workers=1, directory={str(directory)!r}); "
        f"job = cluster.submit('root', {PROMPT!r}, id='night', **{options!r}); {then}"
    )
    return psutil.Popen([sys.executable, "-c", code])


def test_the_embedded_cluster_restarts_its_workers_and_its_redis(tmp_path, journal):
    with Cluster.local(APP, workers=1, directory=tmp_path / "c") as cluster:
        job = cluster.submit("root", PROMPT)
        (attempt,) = journal.wait_for("slow")
        with redis.Redis.from_url(cluster.url) as db:  # on a busy disk, Redis holds writes back for up to 2 s
            wait_until(lambda: not db.info("persistence")["aof_buffer_length"])
        os.kill(attempt["pid"], signal.SIGKILL)
        os.kill(redis_pid(tmp_path / "c"), signal.SIGKILL)
        journal.open("g")
        assert unmarked(job.result(60).answer) == expected(PROMPT)


def test_after_the_whole_embedded_cluster_is_killed_resume_finishes_the_job(tmp_path, journal):
    owner = submitter(tmp_path / "c", "job.result()")
    journal.wait_for("slow")
    everyone = [owner, *owner.children(recursive=True)]
    assert redis_pid(tmp_path / "c") in {process.pid for process in everyone}
    for how in (signal.SIGSTOP, signal.SIGKILL):
        for process in everyone:
            process.send_signal(how)
    owner.wait()
    journal.open("g")
    command = [sys.executable, "-m", "fleet", "resume", "night", "--dir", tmp_path / "c", "--workers", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and expected(PROMPT) in unmarked(done.stdout), done.stderr
    assert len(journal("pay")) == len(journal("r@0")) == 1


def test_a_submitter_can_exit_and_another_process_attach_by_id(tmp_path, journal):
    assert submitter(tmp_path / "c", "", detach=True).wait() == 0
    journal.wait_for("slow")
    with Cluster.local(directory=tmp_path / "c") as cluster:
        journal.open("g")
        assert unmarked(cluster.job("night").result(60).answer) == expected(PROMPT)
    assert promises.retried(journal()) == []
    wait_until(lambda: not (tmp_path / "c" / "redis" / "redis.pid").exists(), "the cluster's own stop")


def test_submitting_twice_with_the_same_id_makes_one_job(rig):
    prompts = [fan(f"r{i}", 1) for i in range(30)]
    rig.start_worker()
    with ThreadPoolExecutor() as threads:
        singles = list(threads.map(lambda _: rig.cluster.submit("root", fan("s", 2), id="one"), range(4)))
        batches = list(threads.map(lambda _: rig.cluster.map("root", prompts, id="many"), range(4)))
    assert len({job.result(60).answer for job in singles}) == 1
    assert [unmarked(item.output) for item in batches[-1].results(60)] == list(map(expected, prompts))
    assert len(rig.cluster.jobs()) == 2 and promises.retried(rig.journal()) == []
    with pytest.raises(FleetError, match="belongs to other work"):
        rig.cluster.submit("root", plan("different"), id="one")

"""Ctrl+C, cancelling, and going on after everything was killed."""

import contextlib
import csv
import signal

import psutil
import pytest

from tests.cli.commands import APP, finish, read_until
from tests.support.waiting import wait_until


def test_ctrl_c_pauses_a_run_keeps_calls_in_flight_and_says_how_to_resume(fleet):
    run = fleet.start("run", "tree", "held-a:3", "--id", "paused")
    fleet.wait_at("held-a", 3)
    run.send_signal(signal.SIGINT)
    read_until(run.stderr, "Pausing")
    fleet.open("held-a")

    assert finish(run, 130).stderr.endswith("Go on with:\n  fleet resume paused\n")
    assert fleet.json("status", "paused")["status"] == "paused"
    assert fleet("resume", "paused").stdout == "held-a.0 held-a.1 held-a.2\n"
    assert len(fleet.asked("held-a")) == 3


def test_a_second_ctrl_c_leaves_and_the_calls_in_flight_are_still_saved(alone):
    run = alone.start("run", f"{APP}:tree", "held:3", "--workers", 1)
    alone.wait_at("held", 3)
    run.send_signal(signal.SIGINT)
    read_until(run.stderr, "Pausing")
    run.send_signal(signal.SIGINT)
    assert "once their calls in flight have finished" in finish(run, 130).stderr
    alone.open("held")

    assert alone("resume", "--workers", 1).stdout == "held.0 held.1 held.2\n"
    assert len(alone.asked("held")) == 3 and not alone.json("status")["usage"]["presumed_cost"]


def test_following_a_batch_fails_only_if_every_item_did(fleet, cluster):
    for prompts, code in ((["bad1", "bad.1"], 1), (["bad1", "good"], 0)):
        job = cluster.map("tree", prompts)
        fleet("status", job.id, "--watch", code=code)
        fleet("resume", job.id, code=code)


def test_ctrl_c_pauses_a_batch_and_resuming_writes_its_file(alone):
    (alone.folder / "rows.csv").write_text("question\nheld.0\nheld.1\nheld.2\nheld.3\n")
    small = ["--workers", 1, "--concurrency", 1]
    research = alone.start("research", "rows.csv", "--agent", f"{APP}:tree", "--out", "out.csv", *small)
    alone.wait_at("held", 2)
    research.send_signal(signal.SIGINT)
    read_until(research.stderr, "Pausing")
    alone.open("held")

    def answers():
        return [row["answer"] for row in csv.DictReader((alone.folder / "out.csv").read_text("utf-8-sig").splitlines())]

    command = finish(research, 130).stderr.splitlines()[-1].split()
    assert command[:2] == ["fleet", "resume"] and answers() == ["held.0", "held.1", "", ""]
    alone(*command[1:], *small)
    assert answers() == alone.asked("held") == ["held.0", "held.1", "held.2", "held.3"]


@pytest.mark.parametrize(("words", "sign"), [(["tree", "--watch"], "running"), (["status", "--verbose"], "thinking")])
def test_ctrl_c_only_detaches_a_watcher(fleet, cluster, words, sign):
    gate = f"held-{words[0]}"
    job = cluster.submit("tree", f"{gate}:2")
    fleet.wait_at(gate, 2)
    watcher = fleet.start(*words, job.id)
    read_until(watcher.stdout if words[0] == "tree" else watcher.stderr, sign)
    watcher.send_signal(signal.SIGINT)

    assert "Stopped watching" in finish(watcher, 130).stderr
    assert job.status() == "running"
    fleet.open(gate)
    assert "done" in fleet(words[0], job.id, "--watch").stdout


def test_cancel_takes_a_run_or_a_job_and_a_mistyped_id_cancels_nothing(fleet):
    run = fleet.start("run", "tree", "held-c:3", "--id", "doomed")
    fleet.wait_at("held-c", 3)
    child = fleet.json("tree", "doomed")[-1]["id"]

    assert "no job or run 'typo'" in fleet("cancel", "doomed", "typo", code=1).stderr
    assert fleet("cancel", child).stdout.startswith(f"Cancelled run {child}")
    wait_until(lambda: fleet.json("status", child)["status"] == "cancelled")
    assert fleet.json("status", "doomed")["status"] == "running"
    assert fleet("cancel", "doomed").stdout.startswith("Cancelled job doomed")
    assert "Job doomed was cancelled" in finish(run, 1).stderr
    assert "already cancelled" in fleet("cancel", "doomed").stdout
    assert "which is final" in fleet("resume", "doomed", code=1).stderr


def test_resume_finishes_a_job_after_the_whole_embedded_cluster_was_killed(alone):
    alone.env["FLEET_LEASE_SECONDS"] = "2"
    run = alone.start("run", f"{APP}:tree", "held:3", "--workers", 1)
    alone.wait_at("held", 3)
    wait_until(lambda: [node["status"] for node in alone.json("tree")] == ["waiting", "done", "running", "running"])
    everything = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
    assert any("-server" in process.name() for process in everything)
    for number in (signal.SIGSTOP, signal.SIGKILL):  # all at once, so that none can restart another
        for process in everything:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    finish(run, -signal.SIGKILL)

    wait_until(lambda: "No live worker" in alone("status").stdout)
    alone.open("held")
    assert alone("resume", "--workers", 1).stdout == "held.0 held.1 held.2\n"
    assert alone.asked("held") == ["held.0", "held.1", "held.1", "held.2", "held.2"]

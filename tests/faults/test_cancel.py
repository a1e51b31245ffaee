"""Every way to cancel, and what stops."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest

from fleet import Limits, RunCancelled
from fleet.cluster.celery.app import celery_app
from fleet.event_loop import wait_for
from tests.faults import app, promises
from tests.faults.plans import call, child, fan, inside, plan, unmarked, windowed
from tests.faults.rig import Rig
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("cancel"), lease=None) as rig:
        rig.start_worker(), rig.start_worker()
        yield rig


def tree(name):
    """One child finishes, five hang in a model call or a tool, and two wait for a place in a window."""
    hanging = [plan(f"{name}.hangs{i}", gate="never") for i in range(6)]
    tool = child(f"{name}.tool", [call("read", f"{name}.hangs", gate="never")])
    asking = child(f"{name}.asks", [inside(hanging[5], here=True)])
    return plan(name, [child(f"{name}.done"), windowed(hanging[:5]), tool, asking])


def run_of(rig, label):
    return rig.wait_for(label)[0]["run"]


WAYS = {
    "job": lambda rig, job: job.cancel(),
    "run": lambda rig, job: rig.cluster.cancel(job.id),
    "revoke": lambda rig, job: celery_app(rig.url).control.revoke(job.id),
    "terminate": lambda rig, job: celery_app(rig.url).control.terminate(job.id),
}


@pytest.mark.parametrize("way", WAYS)
def test_cancelling_aborts_calls_starts_nothing_and_keeps_what_is_finished(shared, way):
    job = shared.cluster.submit("root", tree(way))
    shared.wait_for(f"{way}.hangs", 5)
    wait_until(lambda: job.progress().runs - job.progress().runs_open == 1)
    WAYS[way](shared, job)
    with pytest.raises(RunCancelled):
        job.result(60)
    states = promises.check(job, shared.journal)
    assert len(shared.journal(f"{way}.hangs")) == len(shared.journal(f"{way}.hangs", "abort")) == 5
    assert [unmarked(state.answer) for state in states if state.status != "cancelled"] == [f"{way}.done()"]
    assert job.status() == "cancelled" and states[0].usage.requests == 4 and len(states) == 10


@contextlib.contextmanager
def revocations(url, events=None):
    """Gives a function that says, for each task that Celery's events show as revoked, whether it had begun."""
    celery, events = celery_app(url), [] if events is None else events
    with celery.connection() as connection:
        receiver = celery.events.Receiver(connection, handlers={"*": events.append})
        listener = threading.Thread(target=receiver.capture, kwargs={"limit": None, "timeout": None})
        listener.start()
        try:
            wait_until(lambda: events)
            yield lambda: {event["uuid"]: event["terminated"] for event in events[:] if event["type"] == "task-revoked"}
        finally:
            receiver.should_stop = True
            listener.join()


def claims_of(client):
    """Each claim notes its run in the worker's hash."""
    return client.info("commandstats")["cmdstat_hset"]["calls"]


def test_queued_descendants_show_as_revoked_in_celerys_events(shared):
    with revocations(shared.url, events := []) as revoked:
        job = shared.cluster.submit("root", plan("q", [windowed([plan(f"q{i}", gate="never") for i in range(8)])]))
        shared.wait_for("q", 4)
        job.cancel()
        children = shared.cluster.load(job.id).child_ids
        wait_until(lambda: revoked().keys() >= {job.id, *children})
    assert [revoked()[id] for id in children] == [True] * 3 + [False] * 5
    assert not {event["uuid"] for event in events if event["type"] == "task-started"} & set(children[3:])


@pytest.mark.parametrize("target", ["job", "subtree"])
def test_a_backlog_ends_with_no_claim_and_a_neighbours_is_left_alone(rig, target):
    rig.start_worker("--concurrency", "2")
    branches = [["node", {"prompt": fan("wide", 600, gate="never")}], ["node", {"prompt": fan("near", 20, gate="go")}]]
    job = rig.cluster.submit("root", plan("r", branches), Limits(max_runs=2000))
    wait_until(lambda: job.progress().runs > 600)
    wide = rig.cluster.load(job.id).child_ids[0]
    claimed = claims_of(rig.redis.client)
    with revocations(rig.url) as revoked:
        rig.cluster.cancel(job.id if target == "job" else wide, "enough")
        rig.open("go")
        states = promises.check(job, rig.journal)
        below = {state.id: state for state in states if state.parent_id == wide}
        wait_until(lambda: revoked().keys() >= below.keys())
    assert len(below) == 600 and {(state.status, state.error) for state in below.values()} == {("cancelled", "enough")}
    assert claims_of(rig.redis.client) - claimed < 400
    assert sum(state.status == "done" for state in states) == (22 if target == "subtree" else 0)


def test_when_the_root_is_cancelled_while_descendants_still_spawn_no_run_escapes(shared):
    branches = [["node", {"prompt": fan(f"big{i}", 40, gate="never")}] for i in range(40)]
    job = shared.cluster.submit("root", plan("big", branches), Limits(max_runs=2000))
    shared.wait_for("big", 10)
    job.cancel()
    cancelled = job.progress().now
    states = promises.check(job, shared.journal)
    claimed_later = {node.id for node in shared.cluster.nodes([state.id for state in states]) if node.began > cancelled}
    assert claimed_later and not claimed_later & {attempt["run"] for attempt in shared.journal("big")}
    assert {state.status for state in states if state.id in claimed_later or not state.stop.answer} == {"cancelled"}


@pytest.mark.parametrize("how", ["delegated", "inside", "here"])
def test_when_one_child_is_cancelled_its_parent_is_told_and_goes_on(shared, how):
    prompt = plan(f"{how}.b", [child(f"{how}.below", gate="never")])
    doomed = ["node", {"prompt": prompt}] if how == "delegated" else inside(prompt, here=how == "here")
    job = shared.cluster.submit("root", plan("r", [child("a"), doomed, child("c")]))
    shared.wait_for(f"{how}.below")
    shared.cluster.cancel(run_of(shared, f"{how}.b@0"), "not needed")
    state = job.result(60)
    assert unmarked(state.answer) == "r(a() ! c())" and job.status() == "done"
    assert "not needed" in state.messages[2].content[1]["content"]
    assert shared.wait_for(f"{how}.below", event="abort")
    promises.check(job, shared.journal)


def pass_deadline(rig, job, run_id):
    """Put the job's clock forward by ten minutes, and have the next sweep look at this run."""

    async def put_forward():
        await rig.cluster.store.link.call("mark_job", job.id, {"paused_for": -600_000})

    wait_for(put_forward())
    rig.redis.client.zadd("fleet:deadlines", {run_id: 0}, xx=True)


def test_a_jobs_deadline_cancels_its_tree_while_the_root_is_on_no_worker(shared):
    job = shared.cluster.submit("root", fan("due", 3, gate="never"), Limits(timeout=600))
    wait_until(lambda: job.progress().runs_working == 3)
    pass_deadline(shared, job, job.id)
    with pytest.raises(RunCancelled, match="deadline"):
        job.result(60)
    assert [state.status for state in promises.check(job, shared.journal)] == ["timeout"] + ["cancelled"] * 3


def test_a_runs_deadline_ends_only_its_subtree(shared):
    job = shared.cluster.submit("hasty", plan("h", [child("h.late", [child("h.below", gate="never")]), child("h.ok")]))
    shared.wait_for("h.below")
    pass_deadline(shared, job, run_of(shared, "h.late@0"))
    assert unmarked(job.result(60).answer) == "h(! h.ok())"
    statuses = [state.status for state in promises.check(job, shared.journal)]
    assert statuses == ["done", "timeout", "done", "cancelled"]


def test_a_tools_deadline_cancels_the_runs_that_it_started(shared):
    job = shared.cluster.submit("root", plan("t", [inside(plan("t.in", gate="never"))]), Limits(tool_timeout=0.01))
    state = job.result(60)
    assert "cancelled after 0.01 s" in state.messages[2].content[0]["content"]
    assert [state.status for state in promises.check(job, shared.journal)] == ["done", "cancelled"]


def test_a_sync_tools_late_result_is_recorded_once_and_starts_nothing(shared):
    job = shared.cluster.submit("root", plan("s", [call("stubborn", "sync", gate="sync")]))
    shared.wait_for("sync")
    job.cancel()
    job.wait_end(60)
    shared.open("sync")
    state = wait_until(lambda: (state := shared.cluster.load(job.id)).history[-1].kind == "late_result" and state)
    assert [entry.content for entry in state.history if entry.kind == "late_result"] == [
        "sync was refused with RunCancelled"
    ]
    assert state.status == "cancelled" and job.progress().runs == 1 and not shared.journal("sync.late")


def test_a_paused_job_can_be_cancelled(shared):
    job = shared.cluster.map("root", [fan(f"p{i}", 2, seconds=0.2) for i in range(300)], window=20)
    shared.wait_for("p0")
    job.pause()
    job.cancel()
    promises.check(job, shared.journal)
    assert [item.status for item in job.results(60)][-1] == "cancelled"


def test_a_worker_that_was_away_obeys_a_cancellation(rig):
    pid = rig.start_worker()
    job = rig.cluster.submit("root", fan("r", 3, gate="never"))
    rig.wait_for("r.", 3)
    os.kill(pid, signal.SIGSTOP)
    rig.redis.client.client_kill_filter(_type="pubsub")  # so that it misses the broadcast
    job.cancel()
    os.kill(pid, signal.SIGCONT)
    assert {state.status for state in promises.check(job, rig.journal)} == {"cancelled"}
    assert len(rig.journal("r.", "abort")) == 3


def test_cancelling_arun_stops_the_tree_in_this_process(rig, monkeypatch):
    monkeypatch.setenv("FAULTS_FOLDER", str(rig.folder))

    async def main():
        task = asyncio.create_task(app.root.arun(tree("r")))
        await asyncio.to_thread(rig.wait_for, "r.hangs", 5)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return asyncio.all_tasks()

    assert len(asyncio.run(main())) == 1
    assert len(rig.journal("r.hangs")) == len(rig.journal("r.hangs", "abort")) == 5


def test_ctrl_c_stops_the_tree_of_a_sync_run(rig):
    code = f"from tests.faults.app import root; root.run({tree('r')!r})"
    with subprocess.Popen([sys.executable, "-c", code], env=rig.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            rig.wait_for("r.hangs", 5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()
    assert len(rig.journal("r.hangs")) == len(rig.journal("r.hangs", "abort")) == 5

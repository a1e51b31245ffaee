"""Workers that are killed, frozen, blocked, drained or replaced."""

import functools
import os
import signal

import pytest

from fleet import RunFailed
from tests.faults import promises
from tests.faults.plans import call, child, expected, fan, plan, unmarked
from tests.faults.rig import Rig
from tests.support.waiting import wait_until


def outcomes(state):
    return [entry.outcome for entry in state.history if entry.kind == "tool_result"]


END_ALL_PATIENCE = """
for _, id in ipairs(redis.call('ZRANGE', 'fleet:declined', 0, -1)) do
  local run = cmsgpack.unpack(redis.call('GET', 'fleet:run:' .. id))
  run.declined.waited = run.declined.patience or 0
  redis.call('SET', 'fleet:run:' .. id, cmsgpack.pack(run))
end
"""


def test_with_default_settings_a_killed_workers_runs_move_on_when_its_8_second_lease_ends(tmp_path):
    prompt = plan("r", [child("done"), child("think", gate="g"), child("tool", [call("read", "look", gate="g")])])
    with Rig(tmp_path, lease=None) as rig:
        first = rig.start_worker()
        job = rig.cluster.submit("root", prompt)
        rig.wait_for("look")
        wait_until(lambda: job.progress().runs_open == 3)
        rig.start_worker()
        id, client = rig.worker_id(first), rig.redis.client
        rig.stop_worker(first)
        assert (client.zscore("fleet:workers", id) or 0) / 1000 - client.time()[0] < 8 + 1  # by Redis's own clock
        rig.open("g")
        state = job.result(60)
        assert unmarked(state.answer) == expected(prompt)
        assert promises.retried(rig.journal()) == ["look", "think@0"]
        assert len({attempt["key"] for attempt in rig.journal("look")}) == 1
        assert state.usage.presumed_cost > 0, "the lost call counts against the budget"
        promises.check(job, rig.journal)


@pytest.mark.parametrize("here", [False, True], ids=["on the cluster", "inside the tool"])
def test_an_unmarked_tool_is_not_run_again_and_its_children_are_reported_or_cancelled(rig, here):
    first = rig.start_worker()
    prompts = [plan("quick"), plan("slow", gate="never")]
    job = rig.cluster.submit("root", plan("r", [call("ask_once", "pay", prompts=prompts, here=here)]))
    rig.wait_for("slow")
    wait_until(lambda: (progress := job.progress()).runs - progress.runs_open == 1)
    rig.stop_worker(first)
    rig.start_worker()
    state = job.result(60)
    (result,) = (entry for entry in state.history if entry.kind == "tool_result")
    assert len(rig.journal("pay")) == 1 and result.outcome == "unknown"
    assert "may or may not have had its effect" in result.content and "answered: quick()" in result.content
    assert [state.child(id).status for id in state.child_ids] == ["done", "cancelled"]
    promises.check(job, rig.journal)


def test_a_frozen_worker_that_wakes_after_losing_its_lease_writes_nothing(rig):
    frozen = rig.start_worker()
    prompts = [plan("think", gate="g"), plan("tool", [call("effect", "pay", gate="g")], [call("effect", "ship")])]
    job = rig.cluster.map("root", prompts)
    rig.wait_for("think"), rig.wait_for("pay")
    os.kill(frozen, signal.SIGSTOP)
    other = rig.start_worker()
    rig.open("g")
    before = [item.state.history for item in job.results(60)]
    os.kill(frozen, signal.SIGCONT)
    rig.stop_worker(other, signal.SIGTERM)
    assert unmarked(rig.cluster.submit("root", plan("after")).result(60).answer) == "after()"
    assert rig.stop_worker(frozen, signal.SIGTERM) == 0
    assert [item.state.history for item in job.results(60)] == before
    assert [attempt["pid"] for attempt in rig.journal("ship")] == [other]
    promises.check(job, rig.journal)


def test_a_worker_frozen_between_a_commit_and_its_tool_does_not_start_the_tool(rig):
    frozen = rig.start_worker(app="tests.faults.crashing", FAULTS_FREEZE="tool_start")
    job = rig.cluster.submit("root", plan("r", [call("effect", "pay")]))
    rig.wait_for("", event="freeze")
    rig.start_worker()
    assert outcomes(job.result(60)) == ["unknown"]
    os.kill(frozen, signal.SIGCONT)
    assert rig.stop_worker(frozen, signal.SIGTERM) == 0
    assert rig.journal("pay") == []


def test_tools_that_outlast_the_lease_tenfold_or_block_the_loop_run_once_whatever_the_clocks_say(tmp_path):
    with Rig(tmp_path, lease=0.8) as rig:
        rig.start_worker(app="tests.faults.crashing", FAULTS_CLOCK="-7200")
        prompt = plan("r", [call("read", "long", seconds=8), call("block", "busy", seconds=7.5)])
        job = rig.cluster.submit("root", prompt)
        rig.wait_for("busy")
        rig.start_worker(app="tests.faults.crashing", FAULTS_CLOCK="7200")
        assert outcomes(job.result(60)) == ["done", "done"]
        assert promises.retried(rig.journal()) == [] and "Took back" not in rig.log


def test_a_rolling_deploy_repeats_no_call_that_fits_the_grace_period(rig):
    old = rig.start_worker()
    prompts = [fan("a", 10, gate="g"), plan("b", [call("effect", "pay", gate="g")], [call("effect", "ship")])]
    job = rig.cluster.map("root", prompts)
    rig.wait_for("a.", 10), rig.wait_for("pay")
    os.kill(old, signal.SIGTERM)
    wait_until(lambda: "Draining" in rig.log)
    began = len(rig.journal())
    later = rig.cluster.submit("root", plan("later"))
    (worker,) = rig.cluster.workers()
    leased_until = functools.partial(rig.redis.client.zscore, "fleet:workers", worker.id)
    first = leased_until()
    wait_until(lambda: leased_until() > first, "a heartbeat while it drains")
    rig.open("g")
    rig.workers[old].join()
    assert rig.stop_worker(old) == 0 and len(rig.journal()) == began and rig.cluster.workers() == []
    rig.start_worker()
    assert [unmarked(item.output) for item in job.results(60)] == list(map(expected, prompts))
    assert later.result(60).status == "done"
    assert promises.retried(rig.journal()) == [] and not job.progress().usage.presumed_cost


def test_what_outlasts_the_grace_period_is_handed_back_without_waiting_for_the_lease(tmp_path):
    with Rig(tmp_path, lease=600) as rig:
        old = rig.start_worker("--grace", "0.1")
        job = rig.cluster.submit("root", prompt := fan("r", 3, gate="g"))
        rig.wait_for("r.", 3)
        assert rig.stop_worker(old, signal.SIGTERM) == 0
        assert len(rig.journal("r.", "abort")) == job.progress().runs_queued == 3
        rig.open("g")
        rig.start_worker()
        assert unmarked(job.result(60).answer) == expected(prompt)


CHANGED = """
from fleet import Agent
from tests.faults import app

root = Agent(app.model, name="root", system="New instructions.", tools=[app.effect])
"""


def test_runs_survive_a_changed_definition_or_say_what_changed(rig):
    (rig.folder / "changed.py").write_text(CHANGED)
    old = rig.start_worker("--grace", "0")
    turns = [child("kept"), child("orphan", gate="never")], [call("read", "gone"), call("effect", "stays")]
    job = rig.cluster.submit("root", plan("r", *turns))
    lost = rig.cluster.submit("hasty", plan("h", gate="never"))
    rig.wait_for("orphan"), rig.wait_for("h@0")
    wait_until(lambda: job.progress().runs_open == 2)
    setup = rig.cluster.load(job.id).setup
    rig.stop_worker(old, signal.SIGTERM)
    rig.start_worker(app=rig.folder / "changed.py")
    wait_until(lambda: rig.redis.client.eval(END_ALL_PATIENCE, 0) or (job.progress().ended and lost.progress().ended))
    state = job.result(60)
    kept, orphan = map(state.child, state.child_ids)
    assert kept.answer in state.answer and "stays" in state.answer and state.setup.packed == setup.packed
    assert "definition has changed" in orphan.error and outcomes(state)[2:] == ["error", "done"]
    with pytest.raises(RunFailed, match="has no agent named 'hasty'"):
        lost.result(60)


def test_a_reply_that_cannot_be_stored_fails_its_run_and_is_not_asked_for_again(rig):
    rig.start_worker()
    with pytest.raises(RunFailed, match=r"could not be stored.*set"):
        rig.cluster.submit("garbled", "go").result(60)
    assert len(rig.journal("garbled")) == 1


def test_jobs_with_a_priority_start_before_small_jobs_that_were_there_first(rig):
    jobs = [rig.cluster.submit("root", plan(f"ordinary{i}")) for i in range(5)]
    jobs.append(rig.cluster.map("root", [plan(f"large{i}") for i in range(20)], priority=1))
    jobs.append(rig.cluster.submit("root", plan("small"), priority=1))
    rig.start_worker("--concurrency", "1")
    for job in jobs:
        job.wait_end(60)
    labels = [entry["label"][:5] for entry in rig.journal()]
    assert labels[0] == "small" and labels[:15].count("large") == 14


def test_a_run_that_lent_its_slot_moves_to_a_worker_with_room(rig):
    rig.start_worker("--concurrency", "1")
    lender = rig.cluster.submit("root", plan("lender", overloaded_until="calm"))
    rig.wait_for("lender")
    borrower = rig.cluster.submit("root", plan("borrower", gate="never"))
    rig.wait_for("borrower")
    rig.open("calm")
    other = rig.start_worker()
    assert unmarked(lender.result(60).answer) == "lender()"
    assert (rig.journal("lender")[-1]["pid"], borrower.status()) == (other, "running")

"""`job.retry()` takes each failed item on from the step that failed."""

import asyncio

import pytest

from fleet import FleetError, JobPaused, Limits, RunCancelled, WouldRepeatTools
from fleet.core.history import Reply, Stop
from tests.support.waiting import wait_until


def test_only_the_failed_steps_are_taken_again_and_the_results_are_whole_and_in_order(world, settle):
    w = world
    w.set("broken", "b:1", "c.read", "d.x:1", "d:1")
    prompts = [
        w.plan("a", [w.use("effect", "a.pay")]),
        w.plan("b", [w.use("effect", "b.pay")]),
        w.plan("c", [w.use("effect", "c.pay")], [w.use("read", "c.read")]),
        w.plan("d", [w.ask("leaf", "d.x", [w.use("effect", "d.pay")]), w.ask("leaf", "d.y")]),
    ]
    job = settle(w.cluster.map("root", prompts))
    assert job.progress().items_failed == 3

    plan = job.retry()

    assert plan.items == [1, 2, 3]
    answers = [w.answer(item.state) for item in job.results(60)]
    assert answers == ["a=v1(v1)", "b=v1(v1)", "c=v1(v1 v1)", "d=v1(d.x=v1(v1) d.y=v1())"]
    assert w.steps() == ["b:1", "c.read", "c:2", "d.x:1", "d:1"]
    progress = job.wait_end(60)
    assert (progress.status, progress.items_finished, progress.items_failed, progress.runs) == ("done", 4, 0, 6)
    w.move_out(job)
    assert w.rig.redis.client.keys(f"*{job.id}*") in ([], [f"fleet:revived:{job.id}".encode()])
    assert [item.ok for item in job.results()] == [True] * 4


def test_a_single_job_goes_on_and_its_earlier_attempt_stays_readable_and_counted(world, settle):
    world.set("broken", "r:check")
    job = settle(world.cluster.submit("strict", world.plan("r", [world.use("read", "look")])))
    cost = job.progress().usage.cost
    assert job.status() == "failed"
    job.retry()
    state = job.result(60)
    assert world.steps() == ["r:check"]  # the answer that was paid for is judged again
    assert [entry.status for entry in state.history if isinstance(entry, Stop)] == ["failed", "done"]
    assert (job.wait_end(60).status, job.progress().usage.cost, state.rewinds) == ("done", cost, 1)


def test_an_item_that_failed_for_its_subagent_goes_on_from_that_subagents_step(world):
    w = world
    w.set("broken", "x.look")
    job = w.ended(w.cluster.submit("strict", w.plan("r", [w.ask("leaf", "x", [w.use("read", "x.look")])])))
    job.retry()
    state = job.result(60)
    assert (w.answer(state), w.steps()) == ("r=v1(x=v1(v1))", ["r:1", "r:check", "x.look", "x:1"])
    assert len(state.child_ids) == 1
    replies = [entry for each in (state, state.child(state.child_ids[0])) for entry in each.history]
    assert job.progress().usage.requests == sum(isinstance(entry, Reply) for entry in replies) == 5


def test_a_failed_subagent_whose_parent_answered_is_taken_on_only_when_asked(world, settle):
    w = world
    w.set("broken", "x:0")
    below = [w.ask("mid", "m", [w.ask("leaf", "x"), w.ask("leaf", "y")], [w.use("read", "look")]), w.ask("leaf", "z")]
    job = settle(w.cluster.submit("root", w.plan("r", below)))
    assert job.retry().runs == []
    job.retry(subagents=True)
    assert w.answer(job.result(60)) == "r=v1(m=v1(x=v1() y=v1() v1) z=v1())"
    assert w.steps() == ["look", "m:1", "m:2", "r:1", "x:0"]
    assert w.ended(job).retry(subagents=True).runs == []


def test_a_fatal_error_is_taken_on_with_the_runs_that_it_cancelled(world):
    w = world
    w.set("broken", "boom")
    w.set("held", "y:1", "boom")
    calls = [w.ask("leaf", "x", [w.use("fatal", "boom")]), w.ask("leaf", "y", [w.use("effect", "pay")])]
    job = w.cluster.submit("root", w.plan("r", calls))
    w.wait_for("y:1")
    (w.rig.folder / f"held-{w.prefix}boom").unlink()
    w.ended(job).retry()
    assert (w.answer(job.result(60)), w.steps()) == ("r=v1(x=v1(v1) y=v1(v1))", ["boom", "r:1", "x:1", "y:1"])


@pytest.mark.parametrize("here", [False, True])
def test_subagents_that_a_tool_ran_are_reused_or_taken_on(world, settle, here):
    w = world
    w.set("broken", "x:1")
    calls = [w.ask("inside", "x", [w.use("effect", "pay")], here=here)]
    job = settle(w.cluster.submit("root", w.plan("r", [w.ask("inside", "y", here=here)], calls)))
    job.retry()
    assert (w.answer(job.result(60)), w.steps()) == ("r=v1(y=v1() x=v1(v1))", ["r:2", "x:1"])


def test_a_job_that_passed_its_deadline_gets_a_new_one_at_once(world):
    w = world
    w.set("held", "x:0")
    job = w.cluster.submit("root", w.plan("r", [w.ask("leaf", "x")]), Limits(timeout=600))
    w.wait_for("x:0")
    first = w.rig.redis.client.zscore("fleet:deadlines", job.id)
    with pytest.raises(RunCancelled):
        w.time_out(job).result()
    w.set("held", "r:1")
    job.retry()
    w.wait_for("r:1")
    assert w.rig.redis.client.zscore("fleet:deadlines", job.id) > first
    w.mend()
    assert w.answer(job.result(60)) == "r=v1(x=v1())"


def test_an_item_that_ran_out_of_turns_gets_as_many_again(world):
    job = world.ended(world.cluster.map("brief", [world.plan("r", *[[world.use("read", "look")]] * 3)]))
    job.retry()
    assert ([item.ok for item in job.results(60)], world.steps()) == ([True], ["look", "r:2", "r:3"])


def test_an_unmarked_tool_is_listed_and_repeated_only_with_leave(world):
    w = world
    w.set("broken", "pay", "b:0")
    job = w.ended(w.cluster.map("root", [w.plan("a", [w.use("effect", "pay")]), w.plan("b")]))
    with pytest.raises(WouldRepeatTools, match=r"effect.*repeat_tools=True") as refusal:
        job.retry()
    assert [(call.tool, call.args) for call in refusal.value.plan.repeats] == [tuple(w.use("effect", "pay"))]
    assert job.retry(dry_run=True) == refusal.value.plan
    assert job.progress().ended and job.progress().items_failed == 2
    job.retry(repeat_tools=True)
    assert (all(item.ok for item in job.results(60)), w.steps()) == (True, ["a:1", "b:0", "pay"])


def test_a_failure_that_a_tool_reported_to_the_model_is_not_the_step_that_failed(world):
    world.set("broken", "no", "r:1")
    job = world.ended(world.cluster.submit("root", world.plan("r", [world.use("refuse", "no")])))
    job.retry()
    assert (world.answer(job.result(60)), world.steps()) == ("r=v1(no is broken)", ["r:1"])


def test_a_question_that_was_open_at_the_deadline_is_asked_again(world):
    job = world.cluster.submit("guarded", world.plan("r", [world.use("effect", "pay")]))
    wait_until(job.approvals)
    world.time_out(job).retry()
    world.cluster.approve(*wait_until(job.approvals))
    assert world.answer(job.result(60)) == "r=v1(v1)"


def test_what_a_person_ended_is_left_alone(world):
    w = world
    w.set("held", "a:0")
    job = w.cluster.map("guarded", [w.plan("a"), w.plan("b", [w.use("effect", "pay")])])
    w.cluster.deny(*wait_until(job.approvals), stop=True)
    w.cluster.cancel(f"{job.id}.0")
    plan = w.ended(job).retry()
    assert (plan.runs, sorted(each.run_id for each in plan.skipped)) == ([], [f"{job.id}.0", f"{job.id}.1"])

    w.set("held", "c:0")
    cancelled = w.cluster.submit("root", w.plan("c"))
    cancelled.cancel()
    with pytest.raises(FleetError, match="cancelled, which is final"):
        w.ended(cancelled).retry()


def test_asking_from_several_places_at_once_retries_each_item_once(world, settle):
    names = [f"i{index}" for index in range(20)]
    world.set("broken", *(f"{name}:0" for name in names))
    job = settle(world.cluster.map("root", map(world.plan, names)))

    async def thrice():
        return await asyncio.gather(job.aretry(), job.aretry(), job.aretry())

    assert sorted(item for plan in asyncio.run(thrice()) for item in plan.items) == list(range(20))
    assert [item.state.rewinds for item in job.results(60)] == [1] * 20
    assert (len(world.steps()), job.retry().runs) == (20, [])


def test_the_windows_of_a_batch_and_of_a_call_still_hold(world):
    w = world
    w.set("broken", "x:0", "y:0", "a:1", "b:0")
    items = [{"prompt": w.plan(name)} for name in "xy"]
    job = w.ended(w.cluster.map("root", [w.plan("a", [["leaf_batch", {"items": items}]]), w.plan("b")], window=1))
    w.set("held", "x:0")
    job.retry()
    w.wait_for("x:0", 2)
    wait_until(lambda: not job.progress().runs_queued and job.progress().runs_working == 1)
    assert w.steps() == ["x:0"]
    w.mend()
    assert [item.ok for item in job.results(60)] == [True, True]


def test_cancelling_ends_the_items_that_wait_for_the_window(world):
    world.set("broken", "a:0", "b:0")
    job = world.ended(world.cluster.map("root", [world.plan("a"), world.plan("b")], window=1))
    world.set("held", "a:0")
    job.retry()
    job.cancel()
    wait_until(lambda: job.progress().ended)
    assert [item.status for item in job.results()] == ["cancelled"] * 2


def test_a_retry_pauses_at_the_budget_which_counts_the_earlier_attempt(world):
    w = world
    w.set("broken", "r:1")
    job = w.ended(w.cluster.submit("root", w.plan("r", *[[w.use("read", "look")]] * 15), Limits(budget=0.03)))
    job.retry()
    with pytest.raises(JobPaused):
        job.result(60)
    assert job.progress().usage.cost <= 0.03
    job.resume(budget=1)
    assert job.result(60).turn == 16


def test_the_report_of_a_batch_is_written_again_after_a_retry(world, settle):
    world.set("broken", "b:0")
    job = settle(world.cluster.map("root", [world.plan("a"), world.plan("b")], then="editor"))
    assert "b=v1" not in job.result().answer
    job.retry()
    assert "b=v1" in job.result(60).answer
    assert (job.progress().items, job.progress().items_failed, world.steps()) == (2, 0, ["b:0"])


def test_a_job_that_is_being_retried_is_no_longer_found_or_pruned_as_failed(world):
    world.set("broken", "r:0")
    job = world.ended(world.cluster.submit("root", world.plan("r"), meta={"test": world.prefix}))
    world.move_out(job)
    world.set("held", "r:0")
    job.retry()
    assert world.cluster.prune(status="failed", where={"test": world.prefix}).jobs == []
    assert world.cluster.jobs(status="failed", where={"test": world.prefix}) == []


def test_a_background_run_that_ended_with_its_parents_deadline_goes_on_too(world):
    world.set("held", "collected:0")
    job = world.cluster.submit("starter", world.plan("collected"))
    world.wait_for("collected:0")
    wait_until(lambda: job.load(job.id).turn == 2)
    assert len(world.time_out(job).retry().runs) == 2
    assert world.answer(job.result(60)) == "collected=v1()"

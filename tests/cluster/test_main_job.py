import asyncio
import contextlib
import json
import os
import subprocess
import sys

import pytest

from fleet import Agent, Cluster, FleetError, JobPaused, Limits, Message, NotFound, NoWorker, RunFailed, State
from fleet.permissions import DenyByName
from fleet.testing import FakeModel
from tests.apps import trees

look_alike = trees.tree.copy(system="Be brief.")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster.local(trees, workers=2, concurrency=50, directory=tmp_path_factory.mktemp("fleet")) as cluster:
        yield cluster


@pytest.fixture(params=["process", "cluster"])
def run(request):
    def in_process(agent, prompt, limits=None):
        state = State(messages=[Message.user(prompt)])
        agent.copy(reporter=None).run(state, limits)
        return state

    if request.param == "process":
        return in_process
    return lambda *asked: request.getfixturevalue("cluster").submit(*asked).result(60)


def results(state):
    return [entry for entry in state.history if entry.kind == "tool_result"]


def test_a_tree_answers_in_order_and_adds_up_its_usage(run):
    state = run(trees.tree, "r:3,4,2")
    assert state.answer == trees.expected("r:3,4,2")
    assert state.usage.requests == 2 * (1 + 3 + 12) + 24
    children = [state.child(id) for id in state.child_ids]
    own = sum(entry.tally[0] for entry in state.history if entry.kind == "reply")
    assert round(state.usage.cost * 1e9) == own + sum(round(child.usage.cost * 1e9) for child in children)
    assert [child.parent_id for child in children] == [state.id] * 3


def test_one_worker_with_one_slot_finishes_a_tree_three_deep(tmp_path):
    with Cluster.local(trees, workers=1, concurrency=1, directory=tmp_path) as cluster:
        assert cluster.submit(trees.tree, "r:2,2,2").result(60).answer == trees.expected("r:2,2,2")
        assert cluster.submit(trees.inside, "go").result(60).answer.endswith(trees.expected("z:2"))


def test_when_one_of_three_children_raises_only_that_one_fails(run):
    state = run(trees.mixed, "go")
    assert state.answer == "a | (node failed: RuntimeError: a bad leaf) | c"
    assert [result.outcome for result in results(state)] == ["done", "error", "done"]


def test_the_same_agent_called_twice_in_one_reply_has_two_states(run):
    state = run(trees.twice, "go")
    first, second = (state.child(id) for id in state.child_ids)
    assert first.id != second.id and first.parent_call_id != second.parent_call_id
    assert (first.answer, second.answer) == ("same", "same")


def test_a_batch_call_keeps_order_and_reports_each_failure_by_itself(run):
    items = json.loads(run(trees.batch, "go").answer)
    assert [item["index"] for item in items if not item["ok"]] == [7, 20]
    assert [item["output"] for item in items if item["ok"]] == [f"n{i}" for i in range(20) if i != 7]


def test_runs_started_inside_tools_are_subagents_of_those_calls(run):
    state = run(trees.inside, "go")
    gathered, blocking = state.answer.split(" | ")
    assert json.loads(gathered) == [trees.expected("x:2"), trees.expected("y:2,2")]
    assert blocking == trees.expected("z:2")
    assert {result.call.name: len(result.child_ids) for result in results(state)} == {"gather": 2, "blocking": 1}


def test_depth_and_run_limits_refuse_children_and_say_why(run):
    assert "limit of 1 levels" in run(trees.tree, "r:1,1", Limits(max_depth=1)).answer
    state = run(trees.tree, "r:5", Limits(max_runs=4))
    assert len(state.child_ids) == 3 and state.answer.count("limit of 4 runs") == 2


def test_the_turn_limit_stops_a_run_without_calling_it_done(run):
    state = run(trees.tree, "r:2", Limits(max_turns=1))
    assert (state.status, state.stopped.limit, state.turn) == ("stopped", "turns", 1)


def test_a_tool_result_that_cannot_be_stored_names_the_tool_and_the_fix(run):
    with pytest.raises(FleetError, match=r"tool unstorable cannot be stored.*Return text"):
        run(trees.hoarder, "go")


def test_one_of_a_thousand_prompts_is_too_long_and_only_that_item_fails(cluster):
    prompts = [f"p{i}" for i in range(1000)]
    prompts[417] = "x" * 500_000
    job = cluster.map(trees.tree, iter(prompts))
    items = list(job.results(120))
    assert [item.input for item in items] == prompts
    assert [item.index for item in items if not item.ok] == [417] and "too long" in items[417].error
    assert [item.output for item in items if item.ok] == [prompt for prompt in prompts if len(prompt) < 10]
    assert job.status() == "done"


def test_items_that_are_no_prompts_fail_alone(cluster):
    items = list(cluster.map(trees.tree, ["a", "", None, "\ud800", "b"]).results(60))
    assert [item.ok for item in items] == [True, False, False, True, True]
    assert "empty" in items[1].error and "must be text" in items[2].error and items[3].input == "\ufffd"


def test_a_batch_whose_inputs_break_off_is_paused_and_completed_by_submitting_them_again(cluster):
    prompts = [f"p{i}" for i in range(1500)]

    def broken():
        yield from prompts[:1200]
        raise OSError("the disk went away")

    with pytest.raises(OSError, match="id='again'"):
        cluster.map(trees.tree, broken(), id="again")
    assert cluster.job("again").status() == "paused"
    for _ in range(2):
        job = cluster.map(trees.tree, prompts, id="again")
        assert [item.output for item in job.results(60)] == prompts
    assert job.progress().usage.requests == 1500
    for others in (prompts[:-1], [*prompts, "more"], ["other", *prompts[1:]]):
        with pytest.raises(FleetError, match="other inputs"):
            cluster.map(trees.tree, others, id="again")


def test_an_empty_batch_is_done(cluster):
    job = cluster.map(trees.tree, [])
    assert list(job.results(60)) == [] and job.status() == "done"


def test_a_job_pauses_at_its_budget_and_goes_on_with_a_larger_one(cluster):
    job = cluster.submit(trees.tree, "r:40", Limits(budget=0.006))
    with pytest.raises(JobPaused, match=r"\$0.006 budget.*resume\(budget=.*--budget"):
        job.result(60)
    assert job.status() == "paused" and job.progress().usage.cost <= 0.006
    job.resume(budget=1)
    state = job.result(60)
    assert state.answer == trees.expected("r:40") and state.usage.requests == 42


def test_a_failed_root_raises_with_its_state(cluster):
    job = cluster.submit(trees.tree, "bad")
    with pytest.raises(RunFailed, match="a bad leaf") as caught:
        job.result(60)
    assert caught.value.state.status == job.status() == "failed"


def test_work_is_spread_over_the_workers_and_a_factory_is_rebuilt_there(cluster):
    items = list(cluster.map(trees.greeter(greeting="hello"), map(str, range(400))).results(60))
    assert [item.output.rpartition(" from ")[0] for item in items] == [f"hello {i}" for i in range(400)]
    assert {int(item.output.split()[-1]) for item in items} == {worker.pid for worker in cluster.workers()}


def test_a_job_can_be_read_from_another_process(cluster):
    job = cluster.submit("tree", "r:2")
    code = f"from fleet import Cluster; print(Cluster({cluster.url!r}).job({job.id!r}).result(60).answer)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout.strip(), done.stderr) == (trees.expected("r:2"), "")


def test_a_cluster_works_from_async_code(cluster):
    async def main():
        async with Cluster(cluster.url) as again:
            job = await again.asubmit(trees.tree, "r:2")
            state = await job.aresult(60)
            batch = await again.amap(trees.tree, ["a", "b"])
            return (await state.achild(state.child_ids[1])).answer, [item.output async for item in batch.aresults(60)]

    assert asyncio.run(main()) == ("r.1", ["a", "b"])


def test_workers_never_run_another_agent_than_the_one_submitted(cluster):
    with pytest.raises(FleetError, match=r"no agent named 'nobody'.*tree"):
        cluster.submit(Agent(FakeModel(["x"]), name="nobody"), "go")
    with pytest.raises(FleetError, match="not the one that the workers have"):
        cluster.submit(look_alike, "go")
    for changes in ({"validate": lambda answer, state: "checked"}, {"model": FakeModel(["another script"])}):
        with pytest.raises(FleetError, match="not the one that the workers have"):
            cluster.submit(trees.tree.copy(**changes), "go")
    assert cluster.submit(trees.tree.copy(reporter=None), "go").result(60).answer == "go"


def test_workers_that_start_later_do_not_run_the_original_in_place_of_a_stricter_copy(tmp_path):
    with Cluster.local(trees, workers=0, directory=tmp_path) as cluster:
        strict = cluster.submit(trees.tree.copy(permissions=[DenyByName("node")]), "r:2")
        cluster.submit(trees.tree.copy(reporter=None), "r:2", id="alike")
    with Cluster.local(trees, workers=1, directory=tmp_path) as cluster:
        with pytest.raises(RunFailed, match="not the one that the workers have"):
            cluster.job(strict.id).result(60)
        assert cluster.submit(trees.tree, "r:2", id="alike").result(60).answer == trees.expected("r:2")


def test_polling_with_no_timeout_to_spare_raises_nothing_but_timeout_errors(cluster):
    for _ in range(20):
        job = cluster.submit(trees.tree, "r:2")
        while True:
            with contextlib.suppress(TimeoutError):
                assert job.result(timeout=0).answer == trees.expected("r:2")
                break


def test_an_unknown_job_is_named(cluster):
    with pytest.raises(NotFound, match="no job 'missing'"):
        cluster.job("missing")
    for method in (cluster.job, cluster.cancel, cluster.load):
        with pytest.raises(TypeError, match="An id is text"):
            method(None)


def test_an_unreachable_redis_is_named_without_its_password(tmp_path):
    with (
        Cluster(f"unix://:secret@{tmp_path}/none") as cluster,
        pytest.raises(FleetError, match="Cannot reach") as caught,
    ):
        cluster.submit(trees.tree, "go")
    assert "secret" not in str(caught.value)


def test_without_a_worker_the_wait_ends_with_the_fix_and_the_job_is_kept(tmp_path):
    with Cluster.local(trees, workers=0, directory=tmp_path) as cluster:
        cluster.worker_wait = 0
        job = cluster.submit(trees.tree, "r:2")
        with pytest.raises(NoWorker, match="fleet worker"):
            job.result()
    with Cluster.local(trees, workers=1, directory=tmp_path) as cluster:
        assert cluster.job(job.id).result(60).answer == trees.expected("r:2")
        pids = [cluster.workers()[0].pid, int((tmp_path / "redis" / "redis.pid").read_text())]
    assert not (tmp_path / "redis" / "redis.pid").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(pids[0], 0)


def test_an_app_that_cannot_be_loaded_stops_the_start_with_the_cause(tmp_path):
    (tmp_path / "broken.py").write_text("raise RuntimeError('no config')")
    with pytest.raises(FleetError, match="RuntimeError: no config"):
        Cluster.local(tmp_path / "broken.py", directory=tmp_path)


def test_arguments_in_the_wrong_place_are_told_where_to_go(cluster, tmp_path):
    with pytest.raises(TypeError, match=r"limits=Limits\(budget="):
        cluster.submit(trees.tree, "go", budget=3)
    with pytest.raises(TypeError, match="the module that defines your agents"):
        Cluster.local(trees.tree, directory=tmp_path)
    with pytest.raises(TypeError, match=r"Message\.user"):
        State(messages=["go"])


SCRIPT = """
from pydantic import BaseModel
from fleet import Agent, Cluster
from fleet.testing import FakeModel

class Count(BaseModel):
    n: int

counter = Agent(FakeModel(['{"n": 3}']), name="counter", output=Count)

if __name__ == "__main__":
    with Cluster.local(__file__, workers=1) as cluster:
        print(repr(cluster.job(cluster.submit(counter, "go").id).result(60).answer))
"""


def test_a_script_that_is_its_own_app_gets_typed_answers_from_a_job_found_by_id(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == "Count(n=3)\n"

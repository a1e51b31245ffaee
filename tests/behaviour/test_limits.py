"""Trees that would grow without end, and results that would not fit."""

import json
import re

import pytest

from fleet import Agent, Limits, agent_factory, subagent_tools
from fleet.testing import FakeModel, tool_call
from tests.behaviour.stage import PRICE, actor, call, children, play, results


def breed(request):
    return "enough" if request.turn else [tool_call("spawn_subagent", task=f"more {i}") for i in range(3)]


def new_rabbit(name):
    return Agent(FakeModel(breed), name=name, tools=subagent_tools(new_rabbit, max_depth=9))


rabbit = new_rabbit("rabbit")
tame_rabbit = Agent(FakeModel(breed), name="tame", tools=subagent_tools(new_rabbit, max_depth=2))


def tree(state):
    return [state, *(run for child in children(state) for run in tree(child))]


def refusals(runs):
    return [json.loads(result.content)["error"] for run in runs for result in results(run) if not result.child_ids]


@pytest.mark.parametrize(
    ("agent", "limits", "depth"), [(rabbit, None, 3), (rabbit, Limits(max_depth=1), 1), (tame_rabbit, None, 2)]
)
def test_endless_delegation_stops_at_the_tightest_depth_though_every_level_has_new_tools(place, agent, limits, depth):
    runs = tree(place.run(agent, "multiply", limits))
    assert [run.status for run in runs] == ["done"] * sum(3**level for level in range(depth + 1))
    assert len(refusals(runs)) == 3 ** (depth + 1)
    assert all(f"depth limit of {depth} levels" in refusal for refusal in refusals(runs))


def test_endless_delegation_stops_at_the_limit_on_runs(place):
    runs = tree(place.run(rabbit, "multiply", Limits(max_runs=11, max_depth=9)))
    assert [run.status for run in runs] == ["done"] * 11
    assert len(refusals(runs)) == 3 * 11 - 10
    assert all("limit of 11 runs" in refusal for refusal in refusals(runs))


small_family = rabbit.copy(name="small_family", limits=Limits(max_runs=3))


def test_the_roots_own_limit_on_runs_holds_in_a_job_that_sets_only_other_limits(place):
    assert len(tree(place.run(small_family, "multiply", Limits(max_turns=9)))) == 3


def skim(request):
    if request.turn == 0:
        return [tool_call("windbag", prompt=str(i)) for i in range(7)]
    shown = [block["content"] for block in request.messages[-1].content]
    if request.turn == 1:
        ids = [re.search(r'read_result\(call_id="(\w+)"', text)[1] for text in shown]
        return [tool_call("read_result", call_id=id, offset=-20) for id in ids]
    return " ".join(re.search(r"code \d+", text)[0] for text in shown)


@agent_factory
def editor(filler):
    windbag = actor("windbag", model=FakeModel(lambda request: f"{filler * 300_000} code {int(request.prompt) * 11}"))
    return actor("editor", windbag, model=FakeModel(skim, context_window=200_000))


@pytest.mark.parametrize("filler", ["a", "語"])
def test_seven_huge_answers_fit_the_parents_request_and_their_ends_can_be_read(place, filler):
    state = place.run(editor(filler=filler), "collect the codes")
    assert state.answer == "code 0 code 11 code 22 code 33 code 44 code 55 code 66"
    assert all(len(result.content) > 300_000 for result in results(state)[:7])


def interview(topic: str) -> str:
    return actor("rambler", model=FakeModel([f"{'um ' * 200_000}{topic}"])).run(topic)


journalist = actor("journalist", interview)


def test_a_huge_answer_that_comes_through_a_function_can_be_read_too(place):
    reading = call("read_result", call_id="call_0_1", offset=-5)
    state = place.run(journalist, play(call("interview", topic="otter"), reading))
    assert state.answer.startswith("otter\n")
    assert 'read_result(call_id="call_0_1"' in results(state)[0].shown[-100:]
    assert [spec["name"] for spec in state.setup.tools] == ["interview", "read_result"]


deep_rabbit = rabbit.copy(name="deep_rabbit", limits=Limits(max_turns=9))


def test_limits_that_name_no_depth_bring_none(place):
    runs = tree(place.run(deep_rabbit, "multiply", Limits(max_depth=4)))
    assert max(run.record.depth for run in runs) == 4


breeder = actor("breeder", small_family.copy(description="Multiplies"))


def test_a_subagents_own_limit_on_runs_binds_its_subtree_alone(place):
    state = place.run(breeder, play([call("small_family", prompt=name) for name in "ab"]))
    assert [len(tree(child)) for child in children(state)] == [3, 3]
    assert all("limit of 3 runs" in refusal for child in children(state) for refusal in refusals(tree(child)))


rich_rabbit = rabbit.copy(
    name="rich_rabbit", model=FakeModel(breed, price=PRICE), limits=Limits(budget=50, max_depth=0)
)


@pytest.mark.parametrize("agent", [rich_rabbit, "test_limits_rich_rabbit"], ids=["object", "name"])
def test_a_job_takes_the_limits_that_it_does_not_set_from_its_agent(cluster, agent):
    job = cluster.submit(agent, "multiply", Limits(max_turns=9))
    assert len(tree(job.result(60))) == 1
    assert job.progress().budget == 50

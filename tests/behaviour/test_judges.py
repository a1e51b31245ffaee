"""Agents that the user's code runs outside a tool call: in `validate`, in a rule, or in a thread of its own."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet import Agent, Limits, Price
from fleet.permissions import Allowed, Permission
from fleet.testing import FakeModel, tool_call
from tests.behaviour.stage import actor, call, look, play

DEAR = Price(input=1000, output=1000)
judge = Agent(FakeModel(lambda r: "fine" if r.turn else tool_call("look"), price=DEAR), tools=[look], max_tokens=20)


async def judge_async(answer, state):
    return await judge.arun(answer)


class Judged(Permission):
    def check(self, call, tool):
        return Allowed() if judge.run(f"May it {call.name}?") == "fine" else None


judged = actor("judged", look, validate=lambda answer, state: judge.run(answer))
judged_async = actor("judged_async", look, validate=judge_async)
ruled = actor("ruled", look, permissions=[Judged()])
ALL = pytest.mark.parametrize("agent", [judged, judged_async, ruled], ids=lambda agent: agent.name)


@ALL
def test_a_judge_is_a_subagent_whose_cost_counts_even_at_the_depth_limit(place, agent):
    state = place.run(agent, play(call("look")), Limits(max_depth=0))
    assert state.answer in ("fine", "saw the shelf")
    (child,) = map(state.child, state.child_ids)
    assert (child.answer, state.usage.requests) == ("fine", 4)
    assert state.usage.cost > child.usage.cost > 0.05


@ALL
def test_a_judge_cannot_spend_past_the_cap(place, agent):
    state = place.run(agent, play(call("look")), Limits(budget=0.05))
    assert not state.status.finished and state.usage.cost < 0.05


helper = actor("helper")


def fan_out(with_context: bool) -> str:
    with ThreadPoolExecutor() as pool:
        start = [contextvars.copy_context().run] * with_context
        return pool.submit(*start, helper.run, "you").result()


threaded = actor("threaded", fan_out)


def test_a_thread_that_is_given_the_calls_context_starts_a_subagent(place):
    state = place.run(threaded, play(call("fan_out", with_context=True)))
    assert (state.answer, len(state.child_ids)) == ("heard you", 1)


def test_a_worker_refuses_a_run_that_belongs_to_no_call_and_names_the_remedy(cluster):
    (item,) = cluster.map(threaded, [play(call("fan_out", with_context=False))]).results(60)
    assert "belongs to no tool call" in item.error and "copy_context" in item.error

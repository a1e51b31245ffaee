"""Several models that stand in for one another."""

import pytest

from fleet import Agent, Anthropic, Fallback, FatalToolError, JobPaused, Limits, Message, Price, State
from fleet.testing import FakeModel
from fleet.testing.server import Failure
from tests.support.waiting import wait_until


def agent_on(first, second):
    models = [
        Anthropic(name, base_url=server.url, api_key="scripted")
        for name, server in (("claude-sonnet-5-6", first), ("claude-haiku-5-5", second))
    ]
    return Agent(Fallback(*models), reporter=None)


@pytest.mark.parametrize(
    "failure", [Failure(529), Failure(429), Failure(402), Failure(429, headers={"retry-after": "86400"})], ids=repr
)
def test_a_call_moves_on_and_is_priced_as_the_model_that_answered(serve, failure):
    first, second, state = serve(lambda r: failure), serve(lambda r: "second"), State(messages=[Message.user("Go")])
    assert agent_on(first, second).run(state) == "second"
    assert [part.model for part in state.usage.breakdown] == ["claude-haiku-5-5"]
    assert state.usage.cost == pytest.approx(second.bill.dollars) and len(first.requests) == 1


def test_calls_spare_a_failing_model_and_return_when_it_is_back(serve):
    first, second = serve(lambda r: Failure(529, headers={"retry-after": "2"})), serve(lambda r: "second")
    agent = agent_on(first, second)
    assert [agent.run("Go") for _ in range(20)] == ["second"] * 20 and len(first.requests) < 20
    first.script = lambda request: "first"
    wait_until(lambda: agent.run("Go") == "first")
    assert agent.run("Go") == "first"


def test_a_request_that_is_at_fault_goes_to_no_other_model(serve):
    first, second = serve(lambda r: Failure(400, "Bad request")), serve(lambda r: "second")
    with pytest.raises(Exception, match="Bad request"):
        agent_on(first, second).run("Go")
    assert not second.requests


def test_the_job_pauses_only_when_every_model_has_failed_for_good(serve):
    first, second = serve(lambda r: "first" if r.attempt > 1 else Failure(529)), serve(lambda r: Failure(402))
    assert agent_on(first, second).run("Go") == "first"
    with pytest.raises(JobPaused, match="add credit"):
        agent_on(serve(lambda r: Failure(402)), second).run("Go")


def test_a_budget_needs_a_price_for_every_model():
    model = Fallback(FakeModel(["ok"], price=Price(1, 1)), FakeModel(["ok"], name="unpriced"))
    with pytest.raises(FatalToolError, match="'unpriced' has no known price"):
        Agent(model).run("Go", Limits(budget=1))

"""A call's worst case, and how much of a budget calls in flight may hold."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet import Agent, Anthropic, JobPaused, Limits, Message, Price, State, Usage, web_fetch, web_search
from fleet.core.limits import most_in_flight
from fleet.core.tools import ProviderTool
from fleet.core.usage import NANOS_PER_DOLLAR, Tally
from fleet.limits.bounds import Bound
from fleet.models import Request
from fleet.models.prices import at_list_price
from fleet.stores.base import Reserve
from tests.contract.conftest import redis_url  # noqa: F401
from tests.contract.holders import with_root
from tests.money.app import MODEL

CENT = NANOS_PER_DOLLAR // 100
TIERED = Price(0.1, 0.5, 0.01, 0.125, 0.2, search=0.01, above=(100_000, Price(0.5, 2.5, 0.05, 0.625, 1, search=0.01)))
counts = st.integers(0, 60_000)


def bound_of(*tools, price=TIERED):
    agent = Agent(Anthropic(MODEL, price=price), tools=tools)
    return Bound(Request(State(messages=[Message.user("Go")]), agent.setup, 8192, {}), agent.model)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.tuples(counts, counts, counts, counts, st.integers(0, 9)), st.booleans(), st.booleans())
def test_no_split_of_a_prompt_costs_more_than_its_worst_case(tokens, for_an_hour, batch):
    used = Tally(0, 0, 1, *tokens)
    cost = TIERED.of(used, written_for_an_hour=for_an_hour * used.cache_write_tokens, batch=batch)
    assert cost <= TIERED.at_most(used.prompt_tokens, used.output_tokens, used.searches, for_an_hour, batch)


def test_the_order_of_the_providers_tools_makes_no_difference():
    small, large = web_fetch(max_content_tokens=1000), web_search()
    assert bound_of(small, large).reserve(8192) == bound_of(large, small).reserve(8192)


def test_a_provider_tool_without_a_limit_on_its_uses_is_allowed_for():
    runs_code = ProviderTool({"type": "code_execution_20260120", "name": "code_execution"})
    assert bound_of(runs_code).reserve(8192).want > 5 * bound_of().reserve(8192).want


def test_a_shortened_call_fits_its_grant_even_where_a_longer_prompt_has_a_higher_price():
    bound = bound_of(web_search(max_uses=4))
    reserve = bound.reserve(8192)
    assert reserve.want > 4 * reserve.least
    for granted in range(reserve.least, reserve.want, reserve.least // 2):
        uses = bound.uses_within(granted, 8192, 4)
        assert bound.reserve(bound.tokens_within(granted, 8192, uses), uses).want <= granted


@pytest.mark.parametrize(
    ("told", "cost"),
    [({}, 0.1), ({"provider": ""}, 0.1), ({"requests": 5}, 0.5), ({"cost": 3}, 3), ({"provider": "nobody"}, None)],
)
def test_tokens_that_a_tool_reports_without_a_cost_get_the_list_price(told, cost):
    usual = {"input_tokens": 10**6, "requests": 100, "provider": "anthropic", "model": "claude-haiku-5-5"}
    assert at_list_price(Usage(**usual | told)).cost == cost


def agent_on(server, **options):
    return Agent(Anthropic(MODEL, base_url=server.url, api_key="scripted"), reporter=None, **options)


def test_a_run_that_is_continued_with_a_longer_system_prompt_cannot_pass_the_cap(serve):
    server, state = serve(lambda request: "ok", thinking=False), State(messages=[Message.user("Go")])
    agent_on(server).run(state)
    state.add_message(Message.user("Again"))
    with pytest.raises(JobPaused):
        agent_on(server, system="rule " * 40_000).run(state, limits=Limits(budget=0.05))
    assert server.bill.calls == 1


def test_a_call_is_never_shortened_to_within_its_thinking_budget(serve):
    server = serve(lambda request: "ok")
    agent = agent_on(server, request={"thinking": {"type": "enabled", "budget_tokens": 4000}})
    with pytest.raises(JobPaused):
        agent.run("Go", limits=Limits(budget=0.03))
    agent.run("Go", limits=Limits(budget=0.06))
    assert [4000 < request.body["max_tokens"] < 8192 for request in server.requests] == [True]


async def granted(holders):
    """How many of these runs get a cent."""
    return sum([(await holder.commit(reserve=Reserve(CENT, CENT))).held is not None for holder in holders])


@with_root(budget=1)
async def test_calls_in_flight_hold_two_fifths_of_a_budget_and_a_quarter_as_much_once_a_quarter_is_forfeited(root):
    runs = await root.spawn(*map(str, range(60)))
    assert await granted(runs) == 40
    for number, run in enumerate(runs):
        await run.commit(settle=True, presume=number < 25)
    assert await granted(runs) == 10


def test_however_much_is_forfeited_some_calls_may_fly():
    assert [most_in_flight(800, lost) for lost in (0, 100, 200, 300, 700)] == [320, 160, 80, 40, 40]

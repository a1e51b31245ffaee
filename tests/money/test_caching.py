"""What is written to the provider's cache, and what is read from it."""

import pytest
from pydantic import BaseModel

from fleet import Agent, Anthropic, Limits, Message, State
from fleet.testing.server import Call, Reply
from tests.money.app import MODEL, expected, names, outputs, shapes, team

RULES = "rule " * 4000
RULE_TOKENS = 5000


def warm_ups(server):
    return [request for request in server.requests if request.body["max_tokens"] == 0]


def wrote_the_rules(server):
    return [request for request in server.requests if request.usage["cache_creation_input_tokens"] >= RULE_TOKENS]


def test_the_first_sibling_warms_the_cache_for_the_rest(run, serve):
    def script(request):
        server.advance(301 * (request.prompt == "r:30"))  # the root's own entry is gone before its children ask
        return shapes(delay=0.1)(request)

    server = serve(script)
    assert run(team(url=server.url, system=RULES, max_tokens=1000), "r:30") == expected("r:30")
    (warm_up,) = warm_ups(server)
    assert wrote_the_rules(server) == [server.requests[0], warm_up]


def test_the_items_of_a_batch_share_the_start_of_their_prompts(cluster, serve):
    server = serve(shapes(delay=0.1))
    job = cluster.map(team(url=server.url), [f"{RULES}\n{name}" for name in names(60)], Limits(budget=50), window=25)
    assert outputs(job) == names(60)
    assert len(wrote_the_rules(server)) == 1


@pytest.mark.parametrize(("system", "prompt"), [(None, "r:30"), (RULES, "r:2")], ids=["short prefix", "two siblings"])
def test_nothing_is_warmed_when_it_would_not_pay(serve, system, prompt):
    server = serve()
    team(url=server.url, system=system, max_tokens=1000).run(prompt)
    assert not warm_ups(server)


class CommitResult(BaseModel):
    fine: bool


def test_with_a_typed_answer_the_first_real_turn_does_the_warming(serve):
    def script(request):
        if request.schema:
            return Reply('{"fine": true}', delay=0.1)
        return "done" if request.turn else [Call("judge", {"prompt": name}) for name in names(10)]

    server = serve(script)
    model = Anthropic(MODEL, base_url=server.url, api_key="scripted")
    judge = Agent(model, name="judge", description="Judges", system=RULES, output=CommitResult)
    Agent(model, tools=[judge], reporter=None).run("go")
    assert not warm_ups(server) and len(wrote_the_rules(server)) == 1


def test_a_turn_reads_the_one_before_it_even_after_many_calls(serve):
    server = serve(lambda request: "done" if request.turn else [Call("lookup", {"key": name}) for name in names(30)])
    team(url=server.url, max_tokens=2000).run(RULES)
    assert server.requests[1].usage["cache_read_input_tokens"] == server.requests[0].whole.tokens


def test_a_lone_question_pays_for_no_cache_write(serve):
    server = serve(lambda request: "ok")
    Agent(Anthropic(MODEL, base_url=server.url, api_key="scripted"), system=RULES, reporter=None).run("go")
    assert server.bill.tokens["cache_creation_input_tokens"] == 0


def test_a_conversation_without_tools_is_cached_once_it_has_gone_on(serve):
    server, state = serve(lambda request: "ok"), State()
    agent = Agent(Anthropic(MODEL, base_url=server.url, api_key="scripted"), reporter=None)
    for text in (RULES, "And?", "And then?"):
        state.add_message(Message.user(text))
        agent.run(state)
    assert server.requests[2].usage["cache_read_input_tokens"] == server.requests[1].whole.tokens


@pytest.mark.parametrize("goes_on", [0, 2], ids=["every run ends there", "one in two goes on"])
def test_a_turn_at_which_a_jobs_runs_have_ended_reads_the_cache_and_adds_nothing(serve, goes_on):
    def script(request):
        if request.prompt == "root":  # one child after another
            return Call("node", {"prompt": str(request.turn)}) if request.turn < 25 else "done"
        turns = 2 if goes_on and int(request.prompt) % goes_on else 1
        return Call("lookup", {"key": "more"}) if request.turn < turns else "done"

    server = serve(script)
    team(url=server.url, system=RULES).run("root")
    before, last = [request for request in server.requests if request.prompt == "24"]
    assert last.usage["cache_read_input_tokens"] == before.whole.tokens
    assert bool(last.usage["cache_creation_input_tokens"]) == bool(goes_on)

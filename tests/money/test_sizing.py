"""Calls reserve for what the job's replies have shown, so a tight budget neither serialises a job nor pauses it."""

import pytest

from fleet import Agent, Anthropic, JobPaused, Limits, parallelize, web_fetch, web_search
from fleet.testing.server import Call, Page, Reply, WebFetch, WebSearch
from tests.money.app import MODEL, names, outputs, team

PAGE = Page("https://example.org", "Example", "word " * 100)


def fan_out(server, tools=(), model=MODEL):
    """Its prompt is the number of children."""
    options = {"model": Anthropic(model, base_url=server.url, api_key="scripted"), "reporter": None}
    child = Agent(name="child", description="Answers", tools=tools, **options)
    return Agent(tools=[parallelize(child, max_items=500, max_concurrency=500)], **options)


def with_root(leaf):
    def script(request):
        if "child_batch" not in request.tools:
            return leaf(request)
        return request.results[0] if request.turn else Call("child_batch", {"items": names(int(request.prompt))})

    return script


def test_a_job_with_money_to_spare_bounds_no_reply(cluster, serve):
    server = serve(lambda request: Reply("ok", output_tokens=100))
    outputs(cluster.map(team(url=server.url, max_tokens=None), names(100), Limits(budget=1000)))
    assert {request.body["max_tokens"] for request in server.requests} == {8192}


def test_on_a_tight_budget_calls_reserve_less_and_a_reply_that_is_cut_off_is_asked_for_again(cluster, serve):
    server = serve(lambda request: "long " * 4000 if request.prompt == "n150" else Reply("ok", output_tokens=1000))
    job = cluster.map(team(url=server.url, max_tokens=None), names(200), Limits(budget=2.5))
    assert outputs(job) == ["ok"] * 150 + ["long " * 4000] + ["ok"] * 49
    first, second = (request.body["max_tokens"] for request in server.requests if request.prompt == "n150")
    assert (first < 4000, second) == (True, 8192) and server.bill.dollars <= 2.5


def test_a_long_prompt_is_counted_when_its_bound_by_bytes_would_not_fit(serve):
    server = serve(lambda request: "ok")
    agent = Agent(Anthropic(MODEL, base_url=server.url, api_key="scripted"), reporter=None)
    assert agent.run("word " * 20_000, Limits(budget=0.1)) == "ok"
    with pytest.raises(JobPaused, match=r"its next call needs up to \$0\.07"):
        agent.run("more " * 20_000, Limits(budget=0.05))


def test_a_question_with_the_default_web_tools_gets_the_uses_that_its_budget_covers(serve):
    server = serve(lambda request: "ok")
    model = Anthropic("claude-opus-5-5", base_url=server.url, api_key="scripted")
    assert Agent(model, tools=[web_search(), web_fetch()], reporter=None).run("Go") == "ok"
    assert all(1 < tool["max_uses"] < 5 for tool in server.requests[0].body["tools"])


def test_a_reply_that_ran_out_of_a_guessed_number_of_searches_is_asked_for_again(serve):
    def leaf(request):
        return [*[WebSearch("a", [PAGE])] * 3 * (request.prompt == "n25"), "found"]

    server = serve(with_root(leaf))
    assert fan_out(server, [web_search(), web_fetch()]).run("30").count("found") == 30
    assert [request.body["tools"][0]["max_uses"] for request in server.requests if request.prompt == "n25"] == [1, 5]


def test_a_budget_that_one_fetched_pdf_could_pass_sends_no_call(serve):
    server = serve(lambda request: [WebFetch(PAGE), "ok"])
    model = Anthropic("claude-haiku-5-5", base_url=server.url, api_key="scripted")
    with pytest.raises(JobPaused):
        Agent(model, tools=[web_fetch(max_uses=1)], reporter=None).run("Go", Limits(budget=0.02))
    assert not server.requests


def test_after_lost_replies_a_job_sends_probes_and_not_waves(serve):
    lost = []

    def leaf(request):
        if sum(each.attempt > 0 or each.body["max_tokens"] < 8192 for each in lost) >= 3:
            return Reply("found", output_tokens=1000)
        lost.append(request)
        return Reply("found", broken="drop")

    server = serve(with_root(leaf))
    assert fan_out(server).run("200").count("found") == 200
    assert len(lost) < 30

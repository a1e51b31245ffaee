"""Providers that refuse, fail and limit.

A slow machine can only make a job take longer, so times here are lower bounds. How much of a quota is used, and how
few calls are refused, is tested on a simulated clock in `tests/unit/test_governor.py`.
"""

import asyncio
import json
import socket
import time
from types import SimpleNamespace

import pytest

from fleet import Agent, Anthropic, Cluster, JobPaused, Limits, Message, Quota, State
from fleet.event_loop import wait_for
from fleet.limits.governor import OPEN_SECONDS, TABLE
from fleet.testing.server import Call, Failure, Reply
from tests.money import app
from tests.money.app import MODEL, expected, names, outputs, shapes, team
from tests.support.waiting import wait_until

RICH = Limits(budget=1000)


@pytest.fixture(scope="module")
def shared_small_cluster(tmp_path_factory):
    with Cluster.local(app, workers=1, concurrency=4, directory=tmp_path_factory.mktemp("small")) as cluster:
        yield cluster


@pytest.fixture
def small_cluster(shared_small_cluster):
    """One worker, with four slots."""
    wait_until(lambda: [worker.runs for worker in shared_small_cluster.workers()] == [0], "an idle worker")
    yield shared_small_cluster
    for job in shared_small_cluster.jobs(only_open=True):
        shared_small_cluster.cancel(job.spec.id)


def quota_rows(cluster, server):
    account = team(url=server.url).model.account
    return [row for key, row in wait_for(cluster.store.rows(TABLE)).items() if key.startswith(account)]


def say_it(request):
    return request.prompt


@pytest.mark.parametrize(
    ("name", "limit"), [("requests", 6000), ("input-tokens", 1_800_000), ("output-tokens", 600_000)]
)
def test_a_quota_is_learned_from_headers_and_kept_with_no_refusal_to_show_it(cluster, serve, name, limit):
    headers = {f"anthropic-ratelimit-{name}-limit": str(limit), f"anthropic-ratelimit-{name}-remaining": "0"}
    server = serve(lambda request: Reply(request.prompt, output_tokens=100, headers=headers), cache_minimum=10**6)
    began = time.monotonic()
    assert outputs(cluster.map(team(url=server.url), names(200), RICH)) == names(200)
    used = server.bill.tokens[name.replace("-", "_")] or server.bill.calls
    assert server.requests[-1].at - began > 0.7 * used / limit * 60


def test_a_provider_that_allows_two_calls_at_a_time_loses_nothing(run, serve):
    async def script(request):
        while request.prompt != "r:8" and not server.refused:
            await asyncio.sleep(0.01)
        return shapes(delay=0.03)(request)

    server = serve(script, concurrency=2, retry_after=0.3)
    assert run(team(url=server.url), "r:8") == expected("r:8")
    assert server.refused[429] and server.repeats == 0


def test_with_one_call_at_a_time_a_tree_two_deep_finishes(cluster, serve):
    server = serve(shapes(delay=0.01), concurrency=1, retry_after=None)
    assert cluster.submit(team(url=server.url), "r:2,2").result(60).answer == expected("r:2,2")


def test_retry_after_is_one_pause_for_every_worker_and_job_and_its_cause_is_shown(cluster, serve):
    def cooling():
        rows = wait_for(cluster.store.rows(TABLE))
        return any(json.loads(row)[1]["cool_until"] for key, row in rows.items() if key.startswith(agent.model.account))

    server = serve(lambda request: Failure(429, "Slow down", {"retry-after": "200"}))
    agent = team(url=server.url)
    first = cluster.submit(agent, "first")
    assert "429: Slow down" in wait_until(lambda: first.progress().message)
    wait_until(cooling)
    later = cluster.map(agent, names(200), RICH)
    wait_until(lambda: later.progress().runs_throttled == 200)
    assert len(server.requests) == 1 and first.status() == "running"


def test_a_run_in_a_process_says_once_why_it_waits(serve, caplog, monkeypatch):
    monkeypatch.setattr("fleet.limits.retries.QUIET_SECONDS", 0)
    server = serve(lambda request: "ok" if request.attempt == 2 else Failure(529, "Overloaded"))
    assert team(url=server.url).run("a") == "ok"
    assert caplog.messages == [f"Waiting to try again. {MODEL} answered 529: Overloaded."]


def test_a_call_that_is_refused_again_and_again_backs_off_by_itself(serve, monkeypatch):
    def uniform(least, most):
        waits.append(most)
        return 0

    waits = []
    monkeypatch.setattr("fleet.limits.retries.random", SimpleNamespace(uniform=uniform))
    monkeypatch.setattr("fleet.limits.quota.FIRST_COOL_DOWN_SECONDS", 0.001)
    server = serve(lambda request: "ok" if request.attempt == 5 else Failure(429))
    assert team(url=server.url).run("a") == "ok"
    assert waits == [2, 4]


def test_a_refused_call_is_tried_again_before_those_that_have_not_been_tried(small_cluster, serve):
    server = serve(lambda request: request.prompt if request.attempt else Failure(429))
    small_cluster.map(team(url=server.url, requests=240), names(200), RICH)
    assert server.wait_for(lambda: server.answered >= 5)  # long before all 200 could have had a first try


def test_replies_that_are_always_lost_pause_the_job_with_the_cause_before_they_eat_its_budget(small_cluster, serve):
    server = serve(lambda request: Reply("ok", broken="drop"))
    job = small_cluster.map(team(url=server.url), names(200), Limits(budget=0.5, patience=3))
    with pytest.raises(JobPaused, match=r"No request has succeeded.*The connection to .* broke"):
        outputs(job)


def test_endless_429s_pause_the_job_with_the_cause_after_few_attempts(cluster, serve):
    server = serve(lambda request: Failure(429, "Slow down"))
    job = cluster.map(team(url=server.url), names(300), Limits(patience=1.5), window=20)
    with pytest.raises(JobPaused, match=r"No request has succeeded.*429: Slow down"):
        outputs(job)
    assert len(server.requests) < 60 and job.progress().items_failed == 0


def test_endless_429s_pause_a_tree_in_a_process(serve):
    server = serve(lambda request: shapes()(request) if request.prompt == "r:20" else Failure(429, "Slow down"))
    with pytest.raises(JobPaused, match="429: Slow down"):
        team(url=server.url, max_tokens=2000).run("r:20", limits=Limits(patience=0.7))
    assert len(server.requests) < 60


def test_a_cluster_waits_out_an_outage_with_few_requests_and_no_item_fails_of_it(cluster, serve):
    down = []
    server = serve(lambda request: Failure(529, "Overloaded") if down else request.prompt)
    assert outputs(cluster.map(team(url=server.url), names(3))) == names(3)
    down.append(True)
    job = cluster.map(team(url=server.url), names(40), RICH)
    wait_until(
        lambda: any(
            json.loads(row)[1]["failed_at"] - (json.loads(row)[1]["failing_since"] or 1e18) > 4
            for row in quota_rows(cluster, server)
        )
    )
    seen, began = len(server.requests), time.monotonic()
    server.wait_for(lambda: len(server.requests) >= seen + 5)
    assert time.monotonic() - began > 1
    assert job.status() == "running" and "Overloaded" in job.progress().message
    down.clear()
    assert outputs(job) == names(40)


def test_no_item_fails_while_most_calls_do_but_one_that_fails_alone_is_given_up(serve, monkeypatch):
    monkeypatch.setattr("fleet.limits.retries.LONGEST_BACK_OFF_SECONDS", 0.01)

    def script(request):
        leaf = request.prompt.startswith("r.") and not request.turn
        return Failure(500) if leaf and request.attempt < int(request.prompt[2:-1]) else shapes()(request)

    assert team(url=serve(script).url, max_tokens=4000).run("r:30") == expected("r:30")

    async def poisoned(request):
        if request.prompt == "r.0:":
            return Failure(500)
        given_up = sum(each.prompt == "r.0:" for each in server.requests) > 60 or (
            job_state.child_ids and job_state.child(job_state.child_ids[0]).stop
        )
        return Call("lookup", {"key": "more"}) if request.prompt == "r.1:" and not given_up else shapes()(request)

    server, job_state = serve(poisoned), State(messages=[Message.user("r:2")])
    assert "Gave up after 12 attempts" in team(url=server.url).run(job_state, Limits(max_turns=10**6))


def test_an_address_that_never_answered_pauses_the_job(monkeypatch):
    monkeypatch.setattr("fleet.engine.model_turn.SHORT_PATIENCE", 0.3)
    monkeypatch.setattr("fleet.engine.run.SHORT_PATIENCE", 3600)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(JobPaused, match="Cannot reach"):
            team(url=f"http://127.0.0.1:{unused.getsockname()[1]}").run("a")


def test_a_hosted_model_without_a_price_is_capped_in_tokens(serve):
    server = serve(lambda request: Reply(Call("lookup", {"key": "more"}), output_tokens=60_000))
    model = Anthropic("claude-unlisted", base_url=server.url, api_key="scripted", context_window=10**8)
    with pytest.raises(JobPaused) as paused:
        Agent(model, tools=[app.lookup], max_tokens=60_000, reporter=None).run("Go", Limits(max_turns=1000))
    usage = paused.value.state.usage
    assert usage.cost is None and usage.output_tokens < 5_000_000


def test_a_key_that_expires_pauses_the_job_until_it_is_resumed(cluster, serve):
    server = serve(say_it, key_expires_after=50)
    job = cluster.map(team(url=server.url), names(400), window=20)
    with pytest.raises(JobPaused, match=r"401.*Check its api_key"):
        outputs(job)
    assert server.refused[401] <= 20
    server.options.key_expires_after = None
    job.resume()
    assert outputs(job) == names(400) and server.repeats == 0


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (Failure(429, code="enforced_spend_limit_reached"), "spend limit"),
        (Failure(402), "add credit"),
        (Failure(429, headers={"retry-after": "86400"}), "left alone for 86,400 s"),
    ],
)
def test_a_lasting_error_is_not_tried_again(run, serve, failure, cause):
    server = serve(lambda request: failure)
    with pytest.raises(JobPaused, match=cause):
        run(team(url=server.url), "a")
    assert len(server.requests) == 1


def test_passing_errors_are_tried_again_on_the_same_model(run, serve):
    troubles = [Failure(529), Failure(500), Reply("x" * 999, broken="early"), Reply("x" * 999, broken="drop")]

    def script(request):
        leaf = request.prompt.startswith("r.") and not request.turn and not request.attempt
        return troubles[int(request.prompt[2])] if leaf else shapes()(request)

    server = serve(script)
    assert run(team(url=server.url, max_tokens=30_000), "r:4") == expected("r:4")
    assert {request.model for request in server.requests} == {MODEL}


def test_a_529_holds_up_only_its_own_call(cluster, serve):
    server = serve(lambda r: Failure(529, headers={"retry-after": "30"}) if r.prompt == "n0" else r.prompt)
    job = cluster.map(team(url=server.url), names(100), RICH)
    server.wait_for(lambda: server.refused and job.progress().items_finished == 99)
    assert server.refused == {529: 1}


def test_a_ceiling_leaves_room_for_other_users_of_the_key(cluster, serve):
    server, began = serve(say_it), time.monotonic()
    outputs(cluster.map(team(url=server.url, requests=2400), names(80), RICH))
    assert server.requests[-1].at - began > 1.4


def test_a_ceiling_can_come_from_the_environment(serve, monkeypatch):
    monkeypatch.setenv("FLEET_QUOTA", "requests=120, output_tokens=1_000_000")
    server, began = serve(), time.monotonic()
    team(url=server.url).run("a")
    assert server.requests[-1].at - began > 0.45


@pytest.mark.parametrize("text", ["1000", "requests=0", "calls=5", "requests=many"])
def test_a_ceiling_that_cannot_be_read_shows_its_form(text):
    with pytest.raises(ValueError, match=f"FLEET_QUOTA is '{text}'.*requests=1000"):
        Quota.parse(text)


@pytest.mark.parametrize("quota", [{"requests_per_minute": 300, "burst_seconds": 4}, {}])
def test_one_question_behind_5000_rows_goes_ahead_of_them(cluster, serve, quota):
    server = serve(lambda request: Reply("ok", hold=not quota and request.prompt not in ("n0", "question")), **quota)
    big = cluster.map(team(url=server.url), names(5000), RICH)
    server.wait_for(lambda: server.held >= 500 or (big.progress().runs_throttled >= 200 and server.answered >= 20))
    before = server.answered
    assert cluster.submit(team(url=server.url), "question").result(30).answer == "ok"
    assert server.answered - before < 150


def test_runs_that_come_back_from_a_529_leave_room_for_one_question(cluster, serve):
    def script(request):
        if request.prompt in ("n0", "question"):
            return "ok"
        overloaded = not request.attempt and int(request.prompt[1:]) % 4 == 0
        return Failure(529, headers={"retry-after": "1"}) if overloaded else Reply("ok", hold=True)

    server = serve(script)
    cluster.map(team(url=server.url), names(5000), RICH)
    server.wait_for(lambda: server.held >= 500 and time.monotonic() > server.requests[-1].at + 1.5, timeout=60)
    assert cluster.submit(team(url=server.url), "question").result(30).answer == "ok"


def test_a_job_of_higher_priority_gets_the_quota_first(small_cluster, serve):
    server = serve(lambda request: Failure(429))
    low = small_cluster.map(team(url=server.url), names(30), RICH)
    high = small_cluster.map(team(url=server.url), [f"urgent {name}" for name in names(30)], RICH, priority=1)
    wait_until(lambda: low.progress().runs_throttled == high.progress().runs_throttled == 30)
    seen = len(server.requests)
    server.wait_for(lambda: any("urgent" in request.prompt and request.status for request in server.requests[seen:]))
    server.script = say_it
    server.wait_for(lambda: server.answered >= 10)
    assert all("urgent" in prompt for prompt in [r.prompt for r in server.requests if r.status == 200][:10])


def test_with_few_slots_early_items_finish_before_late_ones_have_begun_their_work(small_cluster, serve):
    server = serve(shapes(delay=0.005))
    next(small_cluster.map(team(url=server.url), [f"{name}:3" for name in names(80)], RICH).results(60))
    order = [(request.prompt, request.turn) for request in server.requests]
    assert order.index(("n0:3", 1)) < [*order, ("n60.0:", 0)].index(("n60.0:", 0))


def test_a_call_that_waited_for_money_and_then_for_quota_holds_back_no_other_work(cluster, serve):
    def script(request):
        leaves = [each for each in server.requests if each.prompt != "r:2"]
        return Reply("leaf", hold=True) if len(leaves) == 2 and request.prompt != "r:2" else usual(request)

    usual = shapes(delay=0.1)
    server = serve(script, requests_per_minute=6000)
    job = cluster.submit(team(url=server.url), "r:2", Limits(budget=0.02))  # enough for one call at a time
    server.wait_for(lambda: server.held == 1)
    wait_until(lambda: (progress := job.progress()).runs_working == progress.runs_throttled == 1)
    server.release()
    job.result(60)


def test_a_worker_that_only_checks_for_a_quota_takes_on_no_more_than_it_has_slots_for(small_cluster, serve):
    server = serve(lambda request: Reply(request.prompt, hold=request.prompt != "first"))
    small_cluster.submit(team(url=server.url), "first").result(60)
    checked = time.monotonic()
    wait_until(lambda: time.monotonic() > checked + 2 * OPEN_SECONDS, "the worker's knowledge going stale")
    small_cluster.map(team(url=server.url), names(40), RICH)
    server.wait_for(lambda: server.held == 4)
    assert small_cluster.workers()[0].runs == 4

"""Turns that go through the Message Batches API."""

import pytest

from fleet import Cluster, JobPaused, Limits
from fleet.event_loop import wait_for
from fleet.provider_batches.economy import cache_lifetime
from fleet.stores.redis.provider_batches import Pools
from fleet.testing.server import Call, Failure, Reply
from tests.money import app
from tests.money.app import expected, names, nanos, outputs, team
from tests.support.waiting import wait_until

HOUR = 3600
UNCACHED = {"cache_minimum": 10**6}


def live(server):
    return [request for request in server.requests if request.batch_id is None]


def batched(server):
    return sum(len(batch.requests) for batch in list(server.batches.values()))


def say_it(request):
    return request.prompt


def test_a_batch_of_trees_is_answered_in_few_batches_at_half_the_price(cluster, serve):
    prompts, full_price, server = [f"{name}:3" for name in names(20)], serve(**UNCACHED), serve(**UNCACHED)
    outputs(cluster.map(team(url=full_price.url), prompts))
    job = cluster.map(team(url=server.url), prompts, economy=True)
    items = list(job.results(60))
    assert [item.output for item in items] == [expected(prompt) for prompt in prompts]
    assert not live(server) and len(server.batches) <= 8 and server.repeats == 0
    assert server.bill.exact == full_price.bill.exact / 2
    assert sum(nanos(item.state.usage.cost) for item in items) == nanos(server.bill.exact)
    assert job.progress().reserved == 0


def test_waiting_runs_hold_no_worker_and_outlive_them_all(cluster, serve, kill_workers):
    server = serve(say_it, batch_seconds=HOUR)
    job = cluster.map(team(url=server.url), names(50), economy=True)
    wait_until(lambda: batched(server) == 50 and not any(worker.runs for worker in cluster.workers()))
    kill_workers()
    server.options.batch_seconds = 0
    assert outputs(job) == names(50)
    assert (batched(server), job.progress().usage.presumed_cost) == (50, 0)


def test_a_batch_whose_id_was_lost_in_a_crash_is_found_and_paid_for_once(cluster, serve, kill_workers):
    server = serve(say_it)
    cluster.submit(team(url=server.url), "stranger", economy=True).result(60)
    server.options.batch_create_delay = HOUR
    job = cluster.submit(team(url=server.url), "mine", economy=True)
    server.wait_for(lambda: len(server.batches) == 2)
    cluster.submit(team(url=server.url), "another stranger", economy=True)
    server.wait_for(lambda: len(server.batches) == 3)
    kill_workers()
    assert job.result(60).answer == "mine"
    assert (len(server.batches), server.repeats) == (3, 0)


def test_the_cap_holds_in_economy_mode(cluster, serve):
    server = serve(lambda request: Reply(request.prompt, output_tokens=request.body["max_tokens"]))
    job = cluster.map(team(url=server.url, max_tokens=4000), names(60), Limits(budget=0.6), economy=True)
    with pytest.raises(JobPaused, match="budget"):
        outputs(job)
    assert 0.57 <= server.bill.dollars <= 0.6
    job.resume(budget=5)
    assert outputs(job) == names(60)


def test_after_the_deadline_only_the_stragglers_go_live(cluster, serve):
    server = serve(lambda request: Reply(request.prompt, hold=bool(request.batch_id) and request.prompt == "n3"))
    job = cluster.map(team(url=server.url), names(10), economy_deadline=3)
    assert outputs(job) == names(10)
    in_time = {request.prompt for request in server.requests if request.batch_id and request.status == 200}
    assert sorted(request.prompt for request in live(server)) == sorted({"n3", *names(10)} - in_time)
    assert (server.bill.calls, nanos(job.progress().usage.cost)) == (10, nanos(server.bill.exact))


def test_cancelling_the_job_cancels_its_batches_and_counts_what_was_billed(cluster, serve):
    server = serve(lambda request: Reply(request.prompt, hold=request.prompt != "n0"))
    job = cluster.map(team(url=server.url), names(10), economy=True)
    server.wait_for(lambda: server.held == 9 and server.answered == 1)
    job.cancel()
    wait_until(lambda: job.progress().reserved == 0)
    usage = job.progress().usage
    assert (server.aborted, usage.presumed_cost, nanos(usage.cost)) == (9, 0, nanos(server.bill.exact))


def test_cancelling_one_item_leaves_the_batch_to_the_others(cluster, serve):
    server = serve(say_it, batch_seconds=HOUR)
    job = cluster.map(team(url=server.url), names(3), economy=True)
    wait_until(lambda: batched(server) == 3)
    cluster.cancel(f"{job.id}.1")
    wait_until(lambda: job.progress().items_finished == 1)
    server.advance(HOUR)
    assert outputs(job) == ["n0", None, "n2"]
    wait_until(lambda: nanos(job.progress().usage.cost) == nanos(server.bill.exact))


def test_a_job_that_is_cancelled_while_no_worker_runs_still_cancels_its_batches(serve, tmp_path, monkeypatch):
    server = serve(say_it, batch_seconds=HOUR)
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    with Cluster.local(app, workers=1, directory=tmp_path) as cluster:
        job = cluster.submit(team(url=server.url), "a", economy=True)
        wait_until(lambda: has_recorded_batch(cluster, job))
    with Cluster.local(directory=tmp_path) as bare:
        assert not bare.workers() and not any(batch.cancelled_at for batch in server.batches.values())
        bare.cancel(job.id)
    assert all(batch.cancelled_at for batch in server.batches.values())


def has_recorded_batch(cluster, job):
    pools = wait_for(Pools(cluster.store.link).of_job(job.id))
    return any(batch.provider_id for pool in pools for batch in pool.batches)


def test_errors_in_a_batch_are_retried_or_fail_only_their_item(cluster, serve):
    def script(request):
        trouble = {"n1": Failure(400, "Bad one"), "n2": None if request.attempt else Failure(529), "n3": Failure(500)}
        return trouble.get(request.prompt) or request.prompt

    server = serve(script)
    items = list(cluster.map(team(url=server.url), names(4), economy=True).results(60))
    assert [item.output for item in items] == ["n0", None, "n2", None]
    assert "Bad one" in items[1].error and server.refused == {400: 2, 529: 1, 500: 5}  # a refused turn goes live once


def test_a_batch_that_expires_is_sent_again(cluster, serve):
    server = serve(lambda request: Reply("ok", hold=not request.attempt))
    job = cluster.submit(team(url=server.url), "a", economy=True)
    server.wait_for(lambda: server.held)
    server.advance(24 * HOUR)
    assert job.result(60).answer == "ok" and server.bill.calls == 1


def test_passing_errors_of_the_batch_api_lose_and_repeat_nothing(cluster, serve):
    server = serve(say_it, batch_api_failures=[429], batch_seconds=HOUR)
    job = cluster.map(team(url=server.url), names(5), economy=True)
    server.wait_for(lambda: batched(server) == 5)
    server.options.batch_api_failures, server.options.batch_seconds = [529], 0
    assert outputs(job) == names(5) and batched(server) == 5


def test_a_server_without_a_batch_api_pauses_the_job_and_says_so(cluster, serve):
    server = serve(say_it, batch_api_failures=[404])
    with pytest.raises(JobPaused, match="has no batch API"):
        cluster.submit(team(url=server.url), "a", economy=True).result(60)
    assert not server.requests


def test_a_bad_key_pauses_an_economy_job(cluster, serve):
    server = serve(say_it, key_expires_after=0)
    job = cluster.map(team(url=server.url), names(5), economy=True)
    with pytest.raises(JobPaused, match="401"):
        outputs(job)
    server.options.key_expires_after = None
    job.resume()
    assert outputs(job) == names(5)


@pytest.mark.parametrize(
    ("seconds", "hits", "misses", "ttl"),
    [(60, 6, 4, "5m"), (60, 2, 8, None), (1800, 9, 1, "1h"), (1800, 6, 4, None), (1800, 0, 0, None), (4e3, 9, 0, None)],
)
def test_histories_are_cached_only_when_batches_have_shown_that_it_pays(seconds, hits, misses, ttl):
    assert cache_lifetime(seconds, hits, misses) == ttl


def test_a_lone_run_goes_on_caching_although_its_first_entry_had_nothing_to_read(cluster, serve):
    server = serve(lambda r: Call("lookup", {"key": "more"}) if r.turn < 2 else "done", batch_cache_hits=1.0)
    cluster.submit(team(url=server.url), "rule " * 1000, economy=True).result(60)
    _, before, last = server.requests
    assert last.usage["cache_read_input_tokens"] == before.whole.tokens


def test_a_long_run_reads_its_history_from_one_slow_batch_to_the_next(cluster, serve):
    def script(request):
        return Call("lookup", {"key": "more"}) if request.turn < 4 else "done"

    server = serve(script, batch_cache_hits=1.0, batch_seconds=HOUR / 2)
    prompts = [f"{'rule ' * 1000}\n{name}" for name in names(20)]
    job = cluster.map(team(url=server.url), prompts, Limits(budget=50), economy=True)
    for turns in range(1, 6):  # half an hour passes between a run's turns, however many batches they travel in
        wait_until(lambda sent=20 * turns: batched(server) == sent)
        server.advance(HOUR / 2)
    assert outputs(job) == ["done"] * 20
    before, last = [request for request in server.requests if request.prompt.endswith("n5")][-2:]
    assert last.usage["cache_read_input_tokens"] == before.whole.tokens


def last_message(request):
    content = request.body["messages"][-1]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def test_a_message_reaches_a_run_that_waits_for_a_batch_and_one_that_has_finished(cluster, serve):
    server = serve(last_message, batch_seconds=HOUR)
    job = cluster.submit(team(url=server.url), "one", economy=True)
    wait_until(lambda: batched(server) == 1)
    job.send("two")
    server.options.batch_seconds = 0
    assert job.result(60).answer == "two"
    job.send("three")
    assert [message.text for message in job.result(60).messages] == ["one", "one", "two", "two", "three", "three"]
    assert (live(server), batched(server), nanos(job.progress().usage.cost)) == ([], 3, nanos(server.bill.exact))


def test_a_tenants_budget_holds_in_economy_mode(cluster, serve):
    server = serve(lambda request: Reply(request.prompt, output_tokens=request.body["max_tokens"]))
    cluster.set_tenant("thrifty", budget=0.3, period="month")
    agent = team(url=server.url, max_tokens=4000)
    jobs = [cluster.map(agent, names(20), economy=True, tenant="thrifty") for _ in range(2)]  # 15 turns fit
    wait_until(lambda: {job.status() for job in jobs} == {"paused"} and not cluster.tenant("thrifty").reserved)
    assert 0.27 <= server.bill.dollars <= 0.3
    assert nanos(cluster.tenant("thrifty").spent) == nanos(server.bill.exact)
    cluster.set_tenant("thrifty", budget=5, period="month")
    assert [outputs(job) for job in jobs] == [names(20)] * 2 and not live(server)
    assert (nanos(cluster.tenant("thrifty").spent), cluster.tenant("thrifty").reserved) == (nanos(server.bill.exact), 0)


def test_waiting_for_a_batch_takes_none_of_a_tenants_concurrency_and_a_cancel_frees_its_money(cluster, serve):
    server = serve(say_it, batch_seconds=HOUR)
    cluster.set_tenant("narrow", budget=5, concurrency=1)
    job = cluster.map(team(url=server.url), names(5), economy=True, tenant="narrow")
    wait_until(lambda: batched(server) == 5 and not cluster.tenant("narrow").running)
    assert cluster.tenant("narrow").reserved == job.progress().reserved > 0
    assert cluster.submit(team(url=server.url), "live", tenant="narrow").result(60).answer == "live"
    job.cancel()
    wait_until(lambda: not cluster.tenant("narrow").reserved)
    assert nanos(cluster.tenant("narrow").spent) == nanos(server.bill.exact)

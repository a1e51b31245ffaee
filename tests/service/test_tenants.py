import datetime
import itertools
import json

import pytest

from fleet import JobPaused, NotFound
from fleet.testing.server import ScriptedServer
from tests.behaviour.stage import lines
from tests.service import app
from tests.support.waiting import wait_until


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def acme(log):
    """Options for a tenant of this test's own."""
    return {"tenant": log.parent.name, "context": {"log": str(log)}}


def most_at_once(log):
    return max(itertools.accumulate(1 if line[0] == "+" else -1 for line in lines(log)))


def test_a_tenant_at_its_budget_pauses_alone_and_goes_on_when_that_is_raised(cluster, acme):
    name = acme["tenant"]
    cluster.set_tenant(name, budget=0.5, period="month")
    jobs = [cluster.submit(app.counted, "a", **acme) for _ in range(10)] + [
        cluster.map(app.counted, ["a"] * 10, **acme)
    ]
    wait_until(lambda: all(job.status() in ("paused", "done") for job in jobs) and not cluster.tenant(name).running)
    tenant, paused = cluster.tenant(name), [job for job in jobs if job.status() == "paused"]
    assert 0.4 < tenant.spent <= 0.5
    assert tenant.spent == pytest.approx(sum(job.progress().usage.cost for job in jobs))
    assert (tenant.reserved, tenant.paused_jobs, tenant.open_jobs) == (0, len(paused), len(paused))
    with pytest.raises(JobPaused, match=r"tenant's budget.*set_tenant"):
        paused[0].wait_end(60)
    assert cluster.submit(app.counted, "a", **acme | {"tenant": "other"}).result(60).answer

    paused.pop().cancel()
    cluster.set_tenant(name, budget=5, period="month")
    assert all(job.wait_end(60).status == "done" for job in paused)
    wait_until(lambda: not cluster.tenant(name).open_jobs)
    assert (cluster.tenant(name).paused_jobs, cluster.tenant(name).running) == (0, 0)


def test_a_job_that_a_person_pauses_as_well_waits_for_that_person(cluster, acme):
    cluster.set_tenant(acme["tenant"], budget=0)
    job = cluster.submit(app.counted, "a", **acme)
    wait_until(lambda: job.status() == "paused")
    job.pause()
    assert cluster.set_tenant(acme["tenant"], budget=5).paused_jobs == 0
    assert job.status() == "paused" and "by hand" in job.progress().message
    job.resume()
    assert job.result(60).answer


def test_its_jobs_go_on_by_themselves_when_the_period_turns(cluster, acme):
    cluster.set_tenant(acme["tenant"], budget=0.11, period=1)
    job = cluster.map(app.counted, ["a"] * 3, **acme)
    assert next(each for each in job.events(timeout=60) if each.kind == "job_ended").data["status"] == "done"
    assert job.progress().usage.cost > 0.11 >= cluster.tenant(acme["tenant"]).spent


def test_named_periods_follow_the_calendar(cluster):
    for period in ("hour", "day", "week", "month"):
        ends = datetime.datetime.fromtimestamp(cluster.set_tenant("dates", period=period).period_ends, datetime.UTC)
        longest = {"hour": 1 / 24, "day": 1, "week": 7, "month": 31}[period]
        assert -1 < (ends - datetime.datetime.now(datetime.UTC)) / datetime.timedelta(days=longest) <= 1
        assert (ends.minute, ends.second, ends.hour * (period != "hour")) == (0, 0, 0)
        assert {"week": ends.isoweekday(), "month": ends.day}.get(period, 1) == 1


@pytest.mark.parametrize("concurrency", [1, 3])
def test_concurrency_bounds_every_kind_of_subagent_and_never_deadlocks(cluster, acme, log, concurrency):
    cluster.set_tenant(acme["tenant"], concurrency=concurrency)
    jobs = [cluster.submit(app.manager, prompt, **acme) for prompt in ("delegate", "from code")]
    jobs.append(cluster.map(app.manager, ["delegate", "from code"], **acme))
    assert [job.wait_end(60).runs for job in jobs] == [5, 5, 10]
    assert (len(lines(log)), cluster.tenant(acme["tenant"]).running) == (48, 0)
    assert most_at_once(log) <= concurrency


def test_a_crash_leaks_no_place_and_its_lost_calls_count_against_the_budget(rig):
    rig.cluster.set_tenant("acme", budget=10, concurrency=2)
    pid, gate = rig.start_worker(), rig.folder / "gate"
    jobs = [rig.cluster.submit(app.talker, json.dumps({"gate": str(gate)}), tenant="acme") for _ in range(5)]
    wait_until(lambda: len(lines(rig.folder / "gate.reached")) == 2)
    before = rig.cluster.tenant("acme")
    assert (before.running, [job.status() for job in jobs]) == (2, ["running"] * 2 + ["queued"] * 3)
    rig.stop_worker(pid)
    gate.touch()
    rig.start_worker()
    assert all(job.result(60).answer for job in jobs)
    after = rig.cluster.tenant("acme")
    assert (after.running, after.reserved, after.open_jobs) == (0, 0, 0)
    assert after.spent == pytest.approx(before.reserved + sum(job.progress().usage.cost for job in jobs))


@pytest.mark.parametrize("second", ["a job", "a batch"])
def test_one_tenant_does_not_wait_for_anothers_200_jobs(rig, acme, log, second):
    for _ in range(200):
        rig.cluster.submit("counted", "a", **acme | {"tenant": "big"})
    job = rig.cluster.map("counted", ["a"] * (1 if second == "a job" else 20), **acme | {"tenant": "small"})
    rig.start_worker("--concurrency", "4")
    job.wait_end(60)
    starts = [line for line in lines(log) if line[0] == "+"]
    assert max(number for number, line in enumerate(starts) if line == "+small") < (15 if second == "a job" else 90)


def test_nor_does_it_wait_for_them_at_a_quota(cluster):
    with ScriptedServer(lambda request: "ok", requests_per_minute=300, burst_seconds=1) as server:
        agent = app.hosted(url=server.url, key=server.env["ANTHROPIC_API_KEY"])
        many = [cluster.submit(agent, "Go", tenant="many") for _ in range(200)]
        server.wait_for(lambda: server.answered >= 10)
        before = server.answered
        cluster.map(agent, ["Go"] * 4, tenant="few").wait_end(60)
        assert server.answered - before < 80  # by job, each of the four would wait for a round of some 190
        for job in many:
            job.cancel()


def test_tenants_are_listed_and_bad_limits_are_refused(cluster):
    assert cluster.set_tenant("listed", budget=3, period="day", concurrency=2) in cluster.tenants()
    assert cluster.set_tenant("listed").budget is None
    with pytest.raises(NotFound):
        cluster.tenant("nobody")
    for wrong in ({"budget": -1}, {"budget": float("nan")}, {"budget": "5"}, {"period": "year"}, {"concurrency": 0}):
        with pytest.raises(ValueError, match=min(wrong)):
            cluster.set_tenant("listed", **wrong)

"""Work that is larger than Redis, or than a worker, with real workers."""

import pytest

from tests.faults import promises
from tests.faults.plans import call, expected, fan, inside, plan, unmarked
from tests.faults.rig import Rig
from tests.support.waiting import wait_until

LIMIT = 16 * 2**20


def heavy(name):
    """A run that stores 200 kB, and answers with a few bytes."""
    return plan(name, [call("read", name, ballast=200_000)])


def peak(rig):
    return rig.redis.client.info("memory")["used_memory_peak"]


@pytest.mark.parametrize("shape", ["batch", "tree"])
def test_work_of_twice_maxmemory_passes_through_redis(tmp_path, shape):
    prompts = [heavy(f"r{i}") for i in range(170)]
    if shape == "tree":
        prompts = [plan("top", [["node", {"prompt": prompt}] for prompt in prompts])]
    with Rig(tmp_path, maxmemory=LIMIT) as rig:
        rig.start_worker(FLEET_HISTORY_URL=f"sqlite:///{tmp_path}/history.sqlite")
        job = rig.cluster.map("root", prompts)
        assert [unmarked(item.output) for item in job.results(150)] == list(map(expected, prompts))
        promises.check(job, rig.journal)
        assert peak(rig) < LIMIT


def test_while_the_database_is_down_work_goes_on_until_redis_is_full_and_then_says_why(tmp_path, postgres):
    prompts = [heavy(f"r{i}") for i in range(70)]
    with Rig(tmp_path, maxmemory=LIMIT) as rig:
        rig.start_worker(FLEET_HISTORY_URL=postgres.new_database())
        postgres.stop()
        try:
            job = rig.cluster.map("root", prompts)
            progress = wait_until(lambda: (now := job.progress()).message and not now.runs_working and now)
            assert "history database" in progress.message and 20 < progress.items_finished < 70
        finally:
            postgres.start()
        assert [unmarked(item.output) for item in job.results(150)] == list(map(expected, prompts))
        assert peak(rig) < LIMIT and promises.retried(rig.journal()) == [] and "secret" not in rig.log


def test_where_info_is_denied_no_run_starts_while_redis_refuses_writes(tmp_path):
    with Rig(tmp_path) as rig:
        rig.redis.client.execute_command("ACL", "SETUSER", "default", "-info")
        job = rig.cluster.map("root", [plan(f"r{i}") for i in range(3)])
        job.pause()
        rig.start_worker(FLEET_HISTORY_URL=f"sqlite:///{tmp_path}/history.sqlite")
        rig.redis.client.config_set("maxmemory", 1)
        wait_until(lambda: rig.redis.client.exists("fleet:out-of-memory"))
        job.resume()
        wait_until(lambda: "memory limit" in (job.progress().message or ""))
        assert rig.journal() == []
        rig.redis.client.config_set("maxmemory", 0)
        assert [item.ok for item in job.results(60)] == [True] * 3


def test_a_full_worker_hands_large_runs_back_and_still_finishes_parents_that_wait_in_tools(tmp_path):
    prompts = [
        plan(f"r{i}", [call("read", f"r{i}", ballast=200_000)], [inside(fan(f"c{i}", 1))], gate="g") for i in range(30)
    ]
    with Rig(tmp_path) as rig:
        rig.start_worker(FLEET_WORKER_MEMORY_MIB="15")  # for one MiB of histories
        job = rig.cluster.map("root", prompts)
        rig.wait_for("c")
        wait_until(lambda: rig.cluster.workers()[0].runs <= 12 and job.progress().runs_queued >= 18)
        rig.open("g")
        assert [unmarked(item.output) for item in job.results(150)] == list(map(expected, prompts))
        assert promises.retried(rig.journal()) == [] and not job.progress().usage.presumed_cost

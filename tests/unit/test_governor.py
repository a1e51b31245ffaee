"""Governors on several simulated workers, against a simulated provider, on a clock that skips every wait."""

import asyncio
import json
import random
import selectors
from itertools import pairwise

import pytest

from fleet.core.quota import Quota
from fleet.limits.governor import Governor


class SkippingSelector(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for ever"
        self.now += timeout + 1e-6
        return []


def simulate(main):
    random.seed(1)
    selector = SkippingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(main)


def now():
    return asyncio.get_running_loop().time()


class Tables:
    def __init__(self):
        self.value, self.swaps, self.down = None, 0, False

    async def swap(self, table, key, old, new):
        await asyncio.sleep(0.001)
        if self.down:
            raise ConnectionError
        self.swaps += 1
        done = old == self.value
        if done:
            self.value = new
        return done, self.value, now() + 1.7e9


class World:
    """A provider whose buckets hold one second of quota unless told otherwise, and the workers that call it."""

    def __init__(self, workers=3, headers=True, latency=0.02, concurrency=None, retry_after=1, ceiling=None, **limits):
        self.bucket_seconds = 1
        self.tables = Tables()
        self.governors = [Governor(self.tables, "key", ceiling) for _ in range(workers)]
        self.limits, self.headers, self.latency = limits, headers, latency
        self.concurrency, self.retry_after = concurrency, retry_after
        self.used, self.drained_at = dict.fromkeys(("requests", "input_tokens", "output_tokens"), 0), 0
        self.in_flight = 0
        self.accepted, self.refused = [], []

    def drain(self):
        for name, limit in self.limits.items():
            self.used[name] = max(self.used[name] - (now() - self.drained_at) * limit / 60, 0)
        self.drained_at = now()

    def admit(self, tokens):
        self.drain()
        need = {"requests": 1, "input_tokens": tokens, "output_tokens": 1}
        sizes = {name: limit / 60 * self.bucket_seconds for name, limit in self.limits.items()}
        fits = all(not self.used[name] or self.used[name] + need[name] <= size for name, size in sizes.items())
        if fits := fits and self.in_flight != self.concurrency:
            self.used["requests"] += 1
            self.used["input_tokens"] += tokens
        headers = {}
        for name, limit in self.limits.items() if self.headers else ():
            header = "anthropic-ratelimit-" + name.replace("_", "-")
            headers[f"{header}-limit"] = str(limit)
            headers[f"{header}-remaining"] = str(int(max(sizes[name] - self.used[name], 0)))
        return fits, headers

    async def call(self, worker=0, job="job", priority=0, tokens=100, output=20, tenant=""):
        governor = self.governors[worker % len(self.governors)]
        while True:
            ticket = None if governor.open else await governor.ticket(job, priority, tokens * 3, 8192, tenant=tenant)
            if not await governor.may_go(ticket):
                governor.refund(ticket)
                continue
            await asyncio.sleep(random.uniform(0, 0.01))
            fits, headers = self.admit(tokens)
            if fits:
                break
            self.refused.append(now())
            governor.refused(ticket, headers, self.retry_after)
        self.accepted.append((now(), job))
        self.in_flight += 1
        await asyncio.sleep(self.latency * random.uniform(0.5, 1.5))
        self.in_flight -= 1
        self.drain()
        self.used["output_tokens"] += output
        governor.replied(ticket, headers, tokens, output)

    def calls(self, count, **how):
        return asyncio.gather(*(self.call(**{"worker": n, **how}) for n in range(count)))

    @property
    def seconds(self):
        return self.accepted[-1][0] - self.accepted[0][0]


@pytest.mark.parametrize(
    ("limit", "workers", "latency"),
    [
        (limit, workers, (0.02, 3)[(i + j) % 2])  # every pair of values comes up
        for i, limit in enumerate([{"requests": 6000}, {"input_tokens": 600_000}, {"output_tokens": 120_000}])
        for j, workers in enumerate([1, 3, 30])
    ],
)
def test_a_quota_in_headers_is_used_almost_whole_with_almost_no_refusal(workers, latency, limit):
    async def main():
        world = World(workers, latency=latency, **limit)
        await world.call()
        world.accepted.clear()
        sizes = [(random.randint(20, 180), random.randint(5, 35)) for _ in range(1500)]
        await asyncio.gather(*(world.call(n, tokens=i, output=o) for n, (i, o) in enumerate(sizes)))
        assert 15 / world.seconds > 0.95
        assert len(world.refused) < 15

    simulate(main())


def test_a_ticket_is_void_if_a_refusal_comes_before_its_call_is_sent():
    async def main():
        governor = Governor(Tables(), "key")
        ticket = await governor.ticket("job", 0, 100, 100)
        assert await governor.may_go(ticket)
        governor.refused(None, {}, 1)
        assert not await governor.may_go(ticket)

    simulate(main())


def test_a_cold_start_of_many_calls_is_no_storm():
    async def main():
        world = World(latency=5, requests=6000)
        await world.calls(3000)
        assert len(world.refused) < 30
        assert world.seconds < 36

    simulate(main())


@pytest.mark.parametrize("retry_after", [1, None])
@pytest.mark.parametrize(("requests", "bucket_seconds"), [(600, 1), (6000, 1), (600, 10)])
def test_without_headers_the_rate_is_found_from_few_refusals(requests, bucket_seconds, retry_after):
    async def main():
        world = World(headers=False, latency=0.3, retry_after=retry_after, requests=requests)
        world.bucket_seconds = bucket_seconds
        await world.calls(requests // 2)
        assert 30 / (world.seconds + bucket_seconds) > 0.95
        assert len([at for at in world.refused if at > world.refused[0] + 1]) < 20

    simulate(main())


def test_with_no_quota_calls_need_no_ticket_and_the_store_is_left_alone():
    async def main():
        world = World(workers=1)
        await world.call()
        await asyncio.sleep(0.01)
        before, started = world.tables.swaps, now()
        await world.calls(2000)
        assert now() - started < 0.5  # the slow start
        await asyncio.sleep(3600)
        assert world.tables.swaps - before <= 1

    simulate(main())


def test_retry_after_pauses_every_worker_once_and_calls_then_start_apart():
    async def main():
        world = World()
        await world.calls(3)
        await asyncio.sleep(2)
        world.governors[0].refused(None, {}, 30)
        refused_at = now()
        await asyncio.sleep(0.1)
        world.accepted.clear()
        await world.calls(12)
        starts = [at for at, _ in world.accepted]
        assert 30 <= starts[0] - refused_at < 30.5
        assert min(b - a for a, b in pairwise(starts)) > 0.02

    simulate(main())


def test_the_quota_opens_again_once_refusals_have_stopped():
    async def main():
        world = World(workers=1)
        world.governors[0].refused(None, {}, None)
        await world.calls(200)
        assert not world.governors[0].open
        await asyncio.sleep(31)
        await world.call()
        assert world.governors[0].open

    simulate(main())


@pytest.mark.parametrize("retry_after", [1, None])
def test_a_provider_that_takes_two_calls_at_a_time_is_kept_busy(retry_after):
    async def main():
        world = World(concurrency=2, latency=0.2, retry_after=retry_after)
        await world.calls(200)
        assert world.seconds < 60
        assert len(world.refused) < 60

    simulate(main())


def test_endless_refusals_are_probed_rarely_and_show_as_failing():
    async def main():
        world = World(concurrency=0)
        calls = world.calls(500)
        await asyncio.sleep(61)
        assert len(world.refused) < 50
        assert all(governor.health.failing_for > 60 for governor in world.governors)
        world.concurrency = None
        await calls
        assert all(governor.health.failing_for == 0 for governor in world.governors)

    simulate(main())


def test_a_success_on_another_worker_ends_a_run_of_failures():
    async def main():
        world = World(workers=2)
        for _ in range(20):
            world.governors[0].failed(None)
            await world.call(worker=1)
            await asyncio.sleep(5)
        assert world.governors[0].health.failing_for < 10

    simulate(main())


def test_a_ceiling_holds_across_workers():
    async def main():
        world = World(ceiling=Quota(requests=600), requests=6000)
        await world.calls(300)
        assert 29 < world.seconds < 31

    simulate(main())


@pytest.mark.parametrize("worker", [0, 2])
def test_a_small_job_behind_a_big_one_starts_within_a_second(worker):
    async def main():
        world = World(requests=600)
        big = asyncio.gather(*(world.call(n % 2) for n in range(300)))
        await asyncio.sleep(10)
        asked = now()
        await world.call(worker, job="small")
        assert now() - asked < 0.6
        await big

    simulate(main())


def test_jobs_share_evenly_however_many_workers_hold_their_calls():
    async def main():
        world = World(workers=4, requests=6000)
        await asyncio.gather(*(world.call(n % 3, "wide") for n in range(900)), world.calls(900, worker=3, job="narrow"))
        assert 450 < [job for _, job in world.accepted[:1000]].count("narrow") < 550

    simulate(main())


@pytest.mark.parametrize("worker", [0, 2])
def test_tenants_share_evenly_however_many_jobs_each_has(worker):
    async def main():
        world = World(requests=6000)
        many = [world.call(n % 2, f"job {n % 200}", tenant="many") for n in range(600)]
        await asyncio.gather(*many, world.calls(400, worker=worker, job="one", tenant="few"))
        first = [job for _, job in world.accepted[:600]]
        assert 250 < first.count("one") < 350
        assert len(set(first)) > 150

    simulate(main())


def test_a_higher_priority_on_another_worker_takes_the_quota():
    async def main():
        world = World(workers=2, requests=6000)
        low = world.calls(1000, worker=0, job="low")
        await asyncio.sleep(2)
        asked = now()
        await world.calls(300, worker=1, job="high", priority=1)
        assert now() - asked < 3.6
        await low

    simulate(main())


def test_cancelled_waiters_use_no_quota():
    async def main():
        world = World(requests=600)
        doomed = world.calls(500, job="doomed")
        await asyncio.sleep(5)
        doomed.cancel()
        asked = now()
        await world.calls(20)
        assert now() - asked < 2.5
        assert isinstance(doomed.exception(), asyncio.CancelledError)

    simulate(main())


def test_waiters_outlast_a_store_outage():
    async def main():
        world = World(requests=600)
        calls = world.calls(100)
        await asyncio.sleep(2)
        world.tables.down = True
        await asyncio.sleep(5)
        world.tables.down = False
        await calls
        assert len(world.accepted) == 100

    simulate(main())


def test_a_quota_must_be_positive():
    with pytest.raises(ValueError, match=r"Quota\(requests=0\) must be a positive number"):
        Quota(requests=0)


def test_a_wave_into_a_quota_without_headers_is_hardly_refused():
    async def main():
        world = World(2, headers=False, latency=0.3, requests=6000)
        await world.calls(2000)
        assert len(world.refused) < 40 and 20 / world.seconds > 0.9

    simulate(main())


def test_what_a_later_release_adds_to_the_shared_state_is_passed_over():
    async def main():
        world = World(1, requests=6000)
        await world.calls(30)
        await asyncio.sleep(5)
        at, quota, turns = json.loads(world.tables.value)
        world.tables.value = json.dumps([at, quota | {"new": 1}, turns | {"new": 2}]).encode()
        await asyncio.wait_for(world.calls(30), 60)
        assert len(world.accepted) == 60

    simulate(main())

"""Runs that a worker cannot run or read, and deadlines across a pause. Only Redis has more than one worker."""

import asyncio
import contextlib

import pytest
import redis

from fleet import Cluster
from fleet.cluster.celery.messages import message_for
from fleet.core import codec
from fleet.stores.base import CancelRequest
from fleet.stores.redis.connection import Link
from fleet.stores.redis.store import RedisStore
from fleet.stores.redis.workers import WorkerInfo
from tests.contract.holders import hold, open_root

LEASE = 0.02  # so a run waits 0.75 s for a worker that can run it


@pytest.fixture
def db(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.flushall()
        yield client


@contextlib.asynccontextmanager
async def worker(url, name):
    store = RedisStore(Link(url, name), message_for, LEASE)
    await beat(store)
    yield store
    await store.link.close()


async def beat(store):
    """Sweep, and keep the worker's own lease for a day."""
    await asyncio.sleep(0.005)
    report = await store.workers.beat(WorkerInfo("w", "w", 1, "", "", {}, ["fleet"], 1), 20)
    await store.link.client.zadd("fleet:workers", {store.link.worker: 2**50})
    return report


async def status_of(store, id):
    return (await store.summaries([id]))[0].status


def test_a_declined_run_waits_out_of_the_queue_until_a_worker_comes_that_has_not_tried_it(redis_url, db):
    async def main():
        async with open_root("redis", redis_url) as root, worker(redis_url, "old") as old:
            id = root.state.id
            await root.store.release(root.lease)
            old.lease_ms = 10**6
            await old.decline((await hold(old, id)).lease, "It has no agent 'root'.")
            assert await hold(old, id) is None
            await beat(old)
            assert await status_of(old, id) == "waiting"
            assert "It has no agent 'root'." in db.get(f"fleet:job:{id}").decode(errors="replace")
            async with worker(redis_url, "new") as new:
                await beat(new)
                claim = (await hold(new, id)).claim
            assert (claim.crashes, claim.result.cancel_request) == (0, None)

    asyncio.run(main())


def test_what_no_live_worker_can_read_fails_in_the_end_and_damage_fails_at_once(redis_url, db):
    async def main():
        async with open_root("redis", redis_url) as root, worker(redis_url, "old") as old:
            newer, damaged = ids = [root.child(name).state.id for name in "ab"]
            await root.commit(children=[root.child(name) for name in "ab"])
            db.lset(f"fleet:log:{newer}", 1, codec.pack([99, []]))
            db.lset(f"fleet:log:{damaged}", 2, b"\xc1")
            assert [await hold(old, id) for id in ids] == [None, None]
            assert [await status_of(old, id) for id in ids] == ["queued", "failed"]
            async with asyncio.timeout(60):
                while await status_of(old, newer) != "failed":
                    await beat(old)
                    await hold(old, newer)
            assert "format version 99" in (await old.summaries([newer]))[0].stop.detail

    asyncio.run(main())


def test_a_deadline_stands_still_through_a_pause_and_is_reported_once(redis_url, db):
    async def main():
        async with open_root("redis", redis_url) as root, worker(redis_url, "sweeper") as sweeper:
            id, request = root.state.id, CancelRequest(root.state.id, "too late", "timeout")
            await asyncio.gather(root.commit(timeout=0.1), root.store.pause(id, "by hand"))
            await asyncio.sleep(0.15)
            assert (await beat(sweeper)).overdue == [id] and await sweeper.time_out(request)
            _, left = await asyncio.gather(sweeper.jobs.resume(id), sweeper.time_out(request))
            assert left == 0.1
            while await sweeper.time_out(request):
                await asyncio.sleep(0.02)
            assert (await root.commit()).cancel_request == request and not (await beat(sweeper)).overdue

    asyncio.run(main())


def test_a_budget_given_to_resume_outlasts_the_agents_own(redis_url, db):
    async def main():
        async with open_root("redis", redis_url) as root, Cluster(redis_url) as cluster:
            job = await cluster.ajob(root.state.id)
            await job.aresume(budget=77)
            await root.commit(job=root.claim.job)
            assert (await job.aprogress()).budget == 77

    asyncio.run(main())

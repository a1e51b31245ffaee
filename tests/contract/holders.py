"""Each store behind one small bench, so that the same tests bind them all."""

import asyncio
import contextlib
import itertools

import pytest

from fleet import Limits, State
from fleet.cluster.celery.messages import message_for
from fleet.cluster.client.submission import make_job
from fleet.cluster.intake import root_of
from fleet.core.history import InputMessage, Stop
from fleet.core.records import JobSpec, Record, new_id
from fleet.stores.base import Child, Lease, Step, Transition
from fleet.stores.memory import MemoryStore
from fleet.stores.redis.connection import Link
from fleet.stores.redis.store import RedisStore


class Holder:
    """Does to a store what a `Run` does."""

    def __init__(self, store, lease, claim):
        self.store, self.lease, self.claim, self.state = store, lease, claim, claim.state
        self._numbers = itertools.count(1)

    async def commit(self, *entries, **fields):
        for entry in entries:
            self.state.apply(entry)
        return await self.store.commit(self.lease, next(self._numbers), Step(list(entries), **fields))

    async def finish(self, answer="ok"):
        return await self.commit(Stop("done", "answer", answer), settle=True, then=Transition.FINISH)

    def child(self, name):
        above = self.state.record
        record = Record(f"{above.id}-{name}", above.job, name, (), (*above.lineage, above.id), above.id, resident=True)
        return Child(State.of(record, [InputMessage("user", name, 1)]))

    async def spawn(self, *names):
        children = [self.child(name) for name in names]
        await self.commit(children=children)
        return [await hold(self.store, child.state.id) for child in children]


async def hold(store, run_id):
    lease = Lease(run_id, new_id())
    return (claim := await store.claim(lease)) and Holder(store, lease, claim)


@contextlib.asynccontextmanager
async def open_root(kind, url, **limits):
    job = JobSpec(new_id(), "root", limits=Limits(**limits))
    root = root_of(job, [InputMessage("user", "go", 1)])
    if kind == "memory":
        store = MemoryStore(job)
        store.add(root)
        yield await hold(store, job.id)
        return
    store = RedisStore(Link(url, "worker"), message_for, lease=86_400)  # nothing here renews it
    try:
        await make_job(store, job, root)
        yield await hold(store, job.id)
    finally:
        await store.link.close()


def with_root(**limits):
    """Make a test of an async function that takes the holder of a new job's root, once for each store."""

    def decorate(test):
        @pytest.mark.parametrize("kind", ["memory", "redis"])
        def run(kind, redis_url):
            async def main():
                async with open_root(kind, redis_url, **limits) as root:
                    await test(root)

            asyncio.run(main())

        return run

    return decorate

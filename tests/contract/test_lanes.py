"""How many of a job's messages may wait in a Celery queue."""

import asyncio

import pytest

from fleet.core import codec
from fleet.stores.redis.connection import Link
from tests.contract.holders import open_root


@pytest.mark.parametrize(("serves", "concurrency", "sent"), [(True, 600, 8 * 128), (True, 8, 256), (False, 600, 256)])
def test_a_lane_widens_with_what_the_workers_of_its_queue_can_take(redis_url, serves, concurrency, sent):
    async def main():
        async with open_root("redis", redis_url, max_runs=2000) as root:
            queue = root.state.id
            info = codec.pack({"queues": [queue if serves else "another"], "concurrency": concurrency})
            for number in range(8):
                worker = Link(redis_url, f"{queue}-{number}")
                await worker.call("beat", info, root.store.lease_ms)
                await worker.close()
            children = [root.child(str(number)) for number in range(1500)]
            for child in children:
                child.state.record.resident, child.state.record.queue = False, queue
            await root.commit(children=children)
            return await root.store.link.client.llen(f"fleet:celery:{queue}\x06\x166")

    assert asyncio.run(main()) == sent

"""The money rule is written twice, in Python and in Lua. Any order of steps must get the same answers from both."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.cluster.celery.messages import message_for
from fleet.core.usage import Tally
from fleet.stores.base import Reserve
from fleet.stores.redis.connection import Link
from fleet.stores.redis.store import RedisStore
from tests.contract.holders import hold, open_root

CENT = 10**7
PARENTS = [None, 0, 0, 1, 1, 3]  # of each run

cents = st.integers(0, 45).map(lambda count: count * CENT)
caps = st.lists(st.none() | cents.filter(bool), min_size=len(PARENTS), max_size=len(PARENTS))
steps = st.lists(st.tuples(st.integers(0, len(PARENTS) - 1), cents, cents, st.booleans(), st.booleans()), max_size=30)


async def grow(root, caps, store_for):
    runs = [root]
    await root.commit(cap=caps[0])
    for number, parent in list(enumerate(PARENTS))[1:]:
        await runs[parent].commit(children=[child := runs[parent].child(str(number))])
        runs.append(await hold(store_for(number), child.state.id))
        await runs[-1].commit(cap=caps[number])
    return runs


def answer(result, root):
    return (
        result.held,
        result.allowance if not result.budget_exhausted else None,
        result.budget_exhausted,
        result.refused_by and result.refused_by.removeprefix(root.state.id) + ".",
    )


async def compare(url, caps, steps):
    workers = [RedisStore(Link(url, f"worker {number}"), message_for, 86_400) for number in range(len(PARENTS))]
    async with open_root("memory", url, budget=1) as here, open_root("redis", url, budget=1) as there:
        pairs = list(
            zip(await grow(here, caps, lambda _: here.store), await grow(there, caps, workers.__getitem__), strict=True)
        )
        holds = {}
        for number, want, other, safe, lost in steps:
            if number in holds:
                spend = {} if lost else {"m": list(Tally(min(other, holds[number])))}
                step = {"settle": True, "presume": lost, "spend": spend}
                del holds[number]
            else:
                step = {"reserve": Reserve(want, other, safe)}
            in_memory, in_redis = [await holder.commit(**step) for holder in pairs[number]]
            assert answer(in_memory, here) == answer(in_redis, there)
            holds |= {} if in_memory.held is None else {number: in_memory.held}
        for mine, theirs in pairs:
            assert mine.state.usage == (await there.store.aload(theirs.state.id)).usage
    for worker in workers:
        await worker.link.close()


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(caps=caps, steps=steps)
def test_memory_and_redis_grant_refuse_and_forfeit_alike(redis_url, caps, steps):
    asyncio.run(compare(redis_url, caps, steps))

"""Runs that wait off their workers, which only Redis has."""

import asyncio

import pytest

from fleet.stores.base import CancelRequest, Reserve, Transition
from tests.contract.holders import open_root


@pytest.mark.parametrize("how", [Transition.PARK, Transition.AWAIT_BUDGET])
def test_a_cancel_request_wakes_the_waiting_runs_below_it_and_no_others(redis_url, how):
    async def main():
        async with open_root("redis", redis_url, budget=1) as root:
            cancelled, beside = await root.spawn("cancelled", "beside")
            (finished,) = await cancelled.spawn("finished")
            (below,) = await finished.spawn("below")
            await finished.finish()
            for run in (below, beside):
                await run.commit(reserve=Reserve(10**10, 10**10), then=how)
            await root.store.request_cancel(CancelRequest(cancelled.state.id, "no longer needed"))
            return await root.store.summaries([below.state.id, beside.state.id])

    assert [standing.status for standing in asyncio.run(main())] == ["queued", "waiting"]

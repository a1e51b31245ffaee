"""Ending a cancelled fan-out's backlog in bulk, so that its parent need not wait for each child to reach a worker.

It is only a short cut: whatever it leaves, a worker claims and ends as usual.
"""

from __future__ import annotations

from fleet.core.history import Stop, now
from fleet.engine.finalize import ending_below
from fleet.engine.runner import Runner
from fleet.observers import Visit
from fleet.stores.base import CancelRequest, Lease
from fleet.stores.redis.store import RedisStore


async def close_unstarted(runner: Runner, store: RedisStore, request: CancelRequest, traced: bool) -> None:
    """Observers hear of the runs once all have ended."""
    stop = Stop(*ending_below(request), at=now(), worker=runner.name)
    closed = [each async for each in store.close_unstarted(request.target, stop, traced)]
    for job_id, ids in closed:
        for job in await store.jobs.some([job_id]):
            for state in await store.states(ids):
                if state and state.stop:  # or it has been pruned or reopened since
                    visit = Visit(state, job.spec, Lease(state.id, ""), len(state.recent) - 1, True, False)
                    for observer in runner.observers:
                        observer.left(visit)

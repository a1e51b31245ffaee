"""Handing runs from a full worker to one with room.

A run that waits for quota, money or a retry lends its slot, and the worker takes on another run. When the wait is
over, the slot may be in use for as long as a model takes to reply.
"""

from __future__ import annotations

from fleet.engine.run import Phase, Run
from fleet.engine.runner import Runner
from fleet.stores.redis.workers import WorkerInfo, Workers


async def hand_over_stranded(runner: Runner, workers: Workers, me: WorkerInfo) -> None:
    """Put as many runs that wait for a slot back in their queue as the other workers could start."""
    if not any(map(_is_stranded, runner.held.values())):
        return
    others = [each for each in await workers.live() if each.id != me.id and set(me.queues) <= set(each.queues)]
    room = sum(max(each.concurrency - each.runs, 0) for each in others)
    for run in list(filter(_is_stranded, runner.held.values()))[:room]:
        run.abandon()


def _is_stranded(run: Run) -> bool:
    return run.phase is Phase.WAITING and run.seat.is_in_line

"""Getting the money for a call. Runs that must wait do so in line, without a slot, earlier items first."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from fleet.core.errors import JobPaused
from fleet.core.pauses import BUDGET
from fleet.engine.run import Ended, Leave
from fleet.stores.base import CommitResult, Reserve, Transition

if TYPE_CHECKING:
    from fleet.engine.run import Run

JOB = ""


class _Line:
    def __init__(self) -> None:
        self.waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self.freed = asyncio.Event()


class Lines:
    """Only the first in each line asks the store, so waiting costs the same however many wait."""

    def __init__(self) -> None:
        self._lines: dict[str, dict[str, _Line]] = {}  # by job, then by the account that is short
        self._order = itertools.count()

    def has_line(self, job_id: str) -> bool:
        return JOB in self._lines.get(job_id, ())

    def money_freed(self, job_id: str) -> None:
        for line in self._lines.get(job_id, {}).values():
            line.freed.set()

    @contextlib.asynccontextmanager
    async def first(self, job_id: str, account: str, item: int) -> AsyncIterator[_Line]:
        lines = self._lines.setdefault(job_id, {})
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if line := lines.get(account):
            heapq.heappush(line.waiting, (item, next(self._order), turn))
        else:
            lines[account] = line = _Line()
            turn.set_result(None)
        try:
            await turn
            yield line
        finally:
            if not turn.cancelled():
                while line.waiting and line.waiting[0][2].cancelled():
                    heapq.heappop(line.waiting)
                if line.waiting:
                    heapq.heappop(line.waiting)[2].set_result(None)
                else:
                    del lines[account]
                    if not lines:
                        del self._lines[job_id]


async def reserve(run: Run, wanted: Reserve) -> int:
    """Save the run, and wait until it holds the money."""
    granted = await reserve_now(run, wanted)
    return await reserve_later(run, wanted) if granted is None else granted


async def reserve_now(run: Run, reserve: Reserve) -> int | None:
    """Save the run and get the money if that takes no waiting. If not, go on with `reserve_later`."""
    if reserve.want and run.runner.lines.has_line(run.job.id):
        await run.save(stalled=True)
        return None
    return (await run.save(reserve=reserve, stalled=True)).held


async def reserve_later(run: Run, reserve: Reserve) -> int:
    verdict = run.verdict
    with run.movable():
        async with run.idle():
            while verdict.held is None:
                run.check()
                if verdict.broke or verdict.paused:
                    await _wait_for_resume(run, verdict)
                verdict = await _ask_in_line(run, reserve, verdict.refused_by or JOB)
    return verdict.held


async def _ask_in_line(run: Run, reserve: Reserve, account: str) -> CommitResult:
    async with run.runner.lines.first(run.job.id, account, run.state.record.item) as line:
        pause = 0.02
        while True:
            line.freed.clear()
            verdict = await run.save(reserve=reserve, stalled=True)
            if verdict.refused_by != account or verdict.broke:
                return verdict
            with contextlib.suppress(TimeoutError):  # money that other workers free is found by asking again
                async with asyncio.timeout(pause):
                    await line.freed.wait()
            pause = min(pause * 1.5, 0.25)


async def _wait_for_resume(run: Run, verdict: CommitResult) -> None:
    if verdict.broke and verdict.refused_by != JOB:
        raise Ended(run.cut_off("budget"))
    if not run.resident:
        raise Leave(Transition.STARVE if verdict.broke else Transition.RETURN)
    if verdict.broke:
        await run.runner.store.pause(run.job.id, BUDGET)
    if not run.runner.distributed:
        raise JobPaused("")
    await asyncio.sleep(0.5)


async def pause(run: Run, cause: str) -> None:
    """Pause the run's job. Its next request for money waits until the job is resumed."""
    await run.runner.store.pause(run.job.id, cause)

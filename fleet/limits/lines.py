"""Runs that wait for money do so in line, earlier items first."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator

JOB = ""
"""The account of the job itself. Any other is named by the run that has the cap."""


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

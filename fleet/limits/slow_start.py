"""How fast one process sends calls to a provider that has named no quota and has refused nothing yet.

A refusal comes back within moments, but only a call that has not been sent can learn from it. So only so many calls
may be both new and unanswered. As in TCP's slow start, that window grows with the calls that have gone well. It does so
more slowly for the first ninety, within which a small quota is met.
"""

from __future__ import annotations

import asyncio
from collections import deque

NEW_SECONDS = 0.05
FIRST_WINDOW, _GROWTH, _CALLS_FOR_A_PLACE = 7, 2**16, 8


class SlowStart:
    def __init__(self) -> None:
        self._sent = self._new = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._ageing: asyncio.TimerHandle | None = None

    @property
    def _has_room(self) -> bool:
        return self._new < FIRST_WINDOW + min(self._sent**3 // _GROWTH, self._sent // _CALLS_FOR_A_PLACE)

    async def enter(self) -> None:
        if self._has_room:
            return self._count()
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        await turn

    def answered(self) -> None:
        self._new = max(self._new - 1, 0)
        self._admit()

    def refused(self) -> None:
        """Whoever waits goes on to find that calls are paced now."""
        self._sent = 0
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(None)

    def _count(self) -> None:
        self._sent, self._new = self._sent + 1, self._new + 1
        self._ageing = self._ageing or asyncio.get_running_loop().call_later(NEW_SECONDS, self._age)

    def _age(self) -> None:
        self._new, self._ageing = 0, None
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._has_room:
            if not (turn := self._waiting.popleft()).done():
                self._count()
                turn.set_result(None)

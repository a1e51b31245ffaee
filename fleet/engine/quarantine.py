"""Telling a run that kills its worker from the runs that merely shared that worker.

A crash counts against every run that was at work, and a completed turn clears the count. The higher a run's count,
the less company it gets on its next try, so the counts of the innocent stop rising before the culprit's does.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Sequence

from fleet.core.history import Entry, Reply, ToolResult
from fleet.engine.slots import Slot, Slots

SUSPECT_AFTER = 2  # crashes; it works beside only a few other suspects
_SOLITARY_AFTER = 3  # beside none that have come this far
_LAST_TRY_AFTER = 4  # beside no other run at all
GIVE_UP_AFTER = 5

_FEW = 16
_CLEARING_SECONDS = 30  # a run that has worked this long without a crash need not be waited for


class Quarantine:
    def __init__(self, slots: Slots) -> None:
        self.worker, self.few, self.solitary = slots, Slots(_FEW), Slots(1)


class Isolation:
    """One suspect's place in the quarantine."""

    def __init__(self, quarantine: Quarantine, crashes: int) -> None:
        self.exposed = False  # it is at work, so a crash counts against it
        self._worker, self._crashes = quarantine.worker, crashes
        self._gate = quarantine.solitary if crashes >= _SOLITARY_AFTER else quarantine.few
        self.place = self._gate.ask()
        self._other_slots: list[Slot] = []

    async def clear_worker(self) -> None:
        """For a last try, take every other slot as it comes free."""
        if self._crashes >= _LAST_TRY_AFTER and self._worker.size > 1:
            self._other_slots = [self._worker.ask() for _ in range(self._worker.size - 1)]
            for slot in self._other_slots:
                if not slot.done():
                    self._worker.hurry(slot)
            await asyncio.wait(self._other_slots, timeout=_CLEARING_SECONDS)

    def end(self) -> None:
        for slot in reversed(self._other_slots):  # those still in line first, or they would get the ones given back
            self._worker.give_back(slot)
        self._gate.give_back(self.place)


def clears_count(earlier: Sequence[Entry]) -> bool:
    """Whether the reply that follows completes a turn. After a lost call it does not: the model may just repeat it."""
    turn = itertools.takewhile(lambda entry: not isinstance(entry, Reply), reversed(earlier))
    return not any(isinstance(entry, ToolResult) and entry.outcome == "unknown" for entry in turn)

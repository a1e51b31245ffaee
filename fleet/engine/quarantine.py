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


class Seat:
    """One run's hold on a slot and, while it is a suspect, on a place in the quarantine."""

    def __init__(self, quarantine: Quarantine) -> None:
        self.crashes = 0
        self._quarantine, self._slots = quarantine, quarantine.worker
        self._slot: Slot | None = self._slots.ask()
        self._isolation: list[tuple[Slots, Slot]] = []  # its place, and for a last try the worker's other slots
        self._exposed = False  # it is a suspect at work

    @property
    def excused(self) -> bool:
        """It is a suspect that only waits, so a crash now says nothing about it."""
        return self.crashes >= SUSPECT_AFTER and not self._exposed

    @property
    def is_in_line(self) -> bool:
        return self._slot is not None and not self._slot.done()

    async def take(self, hurry: bool, harmless: bool) -> bool:
        """Wait for a slot. True if it has ceased to be excused."""
        if self.crashes < SUSPECT_AFTER or self._isolation or harmless:
            await self._take_slot(hurry)
            return False
        self.give_up()
        gate = self._quarantine.solitary if self.crashes >= _SOLITARY_AFTER else self._quarantine.few
        self._isolation = isolation = [(gate, place := gate.ask())]
        for stage in (lambda: asyncio.shield(place), lambda: self._take_slot(hurry), self._clear_worker):
            await stage()
            if self._isolation is not isolation:  # another of its calls has begun to wait, and will come here in turn
                return False
        self._exposed = True
        return True

    async def _take_slot(self, hurry: bool) -> None:
        slot = self._slot = self._slot or self._slots.ask()
        if not slot.done():
            if hurry:
                self._slots.hurry(slot)
            await asyncio.shield(slot)

    async def _clear_worker(self) -> None:
        """For a last try, take every other slot as it comes free."""
        if self.crashes >= _LAST_TRY_AFTER and (others := [self._slots.ask() for _ in range(self._slots.size - 1)]):
            self._isolation += [(self._slots, slot) for slot in others]
            for slot in others:
                if not slot.done():
                    self._slots.hurry(slot)
            await asyncio.wait(others, timeout=_CLEARING_SECONDS)

    def clear_crashes(self) -> None:
        self.crashes = 0
        self._end_isolation()

    def give_up(self) -> bool:
        """True if it has become excused."""
        exposed, slot, self._slot = self._exposed, self._slot, None
        self._end_isolation()
        if slot:
            self._slots.give_back(slot)
        return exposed

    def _end_isolation(self) -> None:
        isolation, self._isolation, self._exposed = self._isolation, [], False
        for slots, slot in reversed(isolation):  # those still in line first, or they would get the ones given back
            slots.give_back(slot)


def clears_count(earlier: Sequence[Entry]) -> bool:
    """Whether the reply that follows completes a turn. After a lost call it does not: the model may just repeat it."""
    turn = itertools.takewhile(lambda entry: not isinstance(entry, Reply), reversed(earlier))
    return not any(isinstance(entry, ToolResult) and entry.outcome == "unknown" for entry in turn)

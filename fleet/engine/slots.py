"""How many runs may work at once in one process. A run that only waits gives its slot back."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable

Slot = asyncio.Future[bool]
"""Done once it is granted (True) or withdrawn (False)."""


class Slots:
    def __init__(self, size: int) -> None:
        self.size = size
        self.kept_back = 0  # of `size`, for the runs of small jobs
        self.busy = 0
        self.on_free: Callable[[], None] = lambda: None
        self._waiting: OrderedDict[Slot, bool] = OrderedDict()  # whether each is in a hurry

    @property
    def free(self) -> int:
        return self.size - self.kept_back - self.busy - len(self._waiting)

    def ask(self) -> Slot:
        slot: Slot = asyncio.get_running_loop().create_future()
        if self.busy < self.size - self.kept_back:
            self.busy += 1
            slot.set_result(True)
        else:
            self._waiting[slot] = False
        return slot

    def hurry(self, slot: Slot) -> None:
        """Grant a waiting slot from those that are kept back, or else put it first in line."""
        if self.busy < self.size:
            del self._waiting[slot]
            self.busy += 1
            slot.set_result(True)
        else:
            self._waiting[slot] = True
            self._waiting.move_to_end(slot, last=False)

    def give_back(self, slot: Slot) -> None:
        if not slot.done():
            del self._waiting[slot]
            slot.set_result(False)
        elif self._waiting and (self.busy <= self.size - self.kept_back or next(iter(self._waiting.values()))):
            self._waiting.popitem(last=False)[0].set_result(True)
        else:
            self.busy -= 1
            self.on_free()

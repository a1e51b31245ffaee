"""The bytes of history that one worker holds, over all its runs, and when that is too much.

Over its share a worker takes no more messages. Further over, large runs go back to the queue between two turns. Runs
that wait for subagents inside a tool cannot leave, so some room is always left for those subagents.
"""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Collection, Sequence
from typing import Literal

_SMALL_RUN = 2**15  # bytes; sending it away would free too little
_SHED_ABOVE = 1.2  # of the share, so that a run which was just taken is not sent away again
_AFTER_SHEDDING_SECONDS = 0.1  # or the same runs would come and go without a pause


class Holdings:
    """By lease token. `room` may be called from any thread."""

    def __init__(self, most_bytes: float = math.inf) -> None:
        self.most_bytes, self.total, self.claiming = most_bytes, 0, 0
        self._sizes: dict[str, int] = {}
        self._steps: dict[str, int] = {}  # the largest of each
        self._parents: dict[str, int] = {}  # those that wait for subagents in memory
        self._of_parents, self._dropped, self._shed_at = 0, 0, -math.inf
        self._claim_size = 1.0  # of the larger recent claims

    def claimed(self, token: str, chunks: Sequence[bytes]) -> None:
        self._sizes[token] = self._steps[token] = 0
        for chunk in chunks:
            self.grow(token, len(chunk))
        self._claim_size = max(self._sizes[token], 0.9 * self._claim_size, 1)

    def grow(self, token: str, size: int, waits_for_children: bool = False) -> None:
        """A run's largest step counts twice, since all runs may take another like it before any can be sent away."""
        if token in self._sizes:
            larger = max(size - self._steps[token], 0)
            self._steps[token] += larger
            self._sizes[token] += size + larger
            self.total += size + larger
            self._of_parents -= self._parents.pop(token, 0)
            if waits_for_children:
                self._parents[token] = self._sizes[token]
                self._of_parents += self._sizes[token]

    def is_parent(self, token: str) -> bool:
        return token in self._parents

    def drop(self, token: str) -> None:
        self._steps.pop(token, None)
        self._of_parents -= self._parents.pop(token, 0)
        size = self._sizes.pop(token, 0)
        self.total, self._dropped = self.total - size, self._dropped + size
        if self._dropped > self.most_bytes / 2:  # workers seldom collect, and a run that left may be in a cycle
            self._dropped = 0
            gc.collect()

    def keep_only(self, tokens: Collection[str]) -> None:
        for token in self._sizes.keys() - tokens:
            self.drop(token)

    def _free(self, share: float) -> float:
        return max(share - self.total, share / 8 - (self.total - self._of_parents))

    def room(self) -> float:
        """How many more runs to take."""
        free = self._free(self.most_bytes)
        if free <= 0 or time.monotonic() - self._shed_at < _AFTER_SHEDDING_SECONDS:
            return 0
        return max(free / self._claim_size, 1) - self.claiming

    def shed(self, token: str) -> Literal["always", "unless awaited"] | None:
        """Whether this run should leave before its next turn. An awaited run is one below a parent in memory."""
        size, share = self._sizes.get(token, 0), _SHED_ABOVE * self.most_bytes
        if size <= _SMALL_RUN or self.total - size <= share:
            return None
        self._shed_at = time.monotonic()
        return "always" if self._free(share) + size < 0 else "unless awaited"

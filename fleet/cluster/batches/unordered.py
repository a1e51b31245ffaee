"""Finding the items of a batch that have finished, in whatever order they do."""

from __future__ import annotations

import asyncio
import itertools
import time

from fleet.stores.redis.snapshots import Progress
from fleet.stores.redis.store import RedisStore

_AT_ONCE = 500


class Unread:
    """The items that a reader has yet to be given."""

    def __init__(self) -> None:
        self.started: dict[int, None] = {}
        self.first_unstarted = 0
        self._rested = 0.0

    @property
    def given(self) -> int:
        return self.first_unstarted - len(self.started)

    async def finished(self, store: RedisStore, job: Progress, most: int) -> list[int]:
        """It stops at as many as the job says there are. Old items are looked at first, as the likeliest."""
        self.started |= dict.fromkeys(range(self.first_unstarted, job.items_started))
        self.first_unstarted = max(self.first_unstarted, job.items_started)
        await asyncio.sleep(self._rested - time.monotonic())
        found: list[int] = []
        began, indexes, wanted = time.monotonic(), iter(self.started), min(job.items_finished - self.given, most)
        while len(found) < wanted and (page := {job.root_id(i): i for i in itertools.islice(indexes, _AT_ONCE)}):
            going = {node.id for node in await store.nodes(list(page)) if not node.status.finished}
            found += [index for id, index in page.items() if id not in going]  # archived ones have no node
        # However many are open, one reader takes only a part of Redis's time.
        self._rested = 2 * time.monotonic() - began if len(found) < most else 0
        return found[:most]

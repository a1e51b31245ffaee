"""The operations on the tiers in which a batch's results are reduced. `lua/tiers.lua` has the rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fleet.stores.redis.connection import Link


class FinishedTier(NamedTuple):
    number: int  # 0 for the batch's own items
    first: int  # the index of its first root
    size: int
    items: int  # of the batch
    revision: int


class Tiers:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def finished(self, job_id: str) -> FinishedTier | None:
        """The latest tier, if the job waits for the next."""
        reply = await self._link.call("finished_tier", job_id)
        return FinishedTier(*reply) if reply else None

    async def add(self, job_id: str, after: FinishedTier, inputs: Sequence[bytes], failed: int) -> bool:
        """A tier of one is the last. False if the job has moved on since `after` was read."""
        return bool(await self._link.call("add_tier", job_id, after.revision, inputs, failed))

"""Turns that wait for a provider's batch, as Redis keeps them. `lua/economy.lua` has the rules."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from fleet.core import codec
from fleet.core.history import Charge, Entry, Note, Reply
from fleet.core.messages import Json
from fleet.core.records import Address
from fleet.stores.base import Lease
from fleet.stores.redis.connection import Link


class PoolSpec(NamedTuple):
    """What every turn of a pool has in common."""

    address: Address  # of an agent that has the pool's model
    model: str
    account: str
    deadline: float | None  # seconds since the epoch
    patience: float


class DeferredTurn(NamedTuple):
    run_id: str
    key: str  # names this one request, to the provider too
    asked: int
    shrunk: bool  # its max_tokens was lowered, because the money was running out
    could_hit: bool = False  # the provider's cache may hold something for it


class ProviderBatch(NamedTuple):
    name: str
    opened: float
    provider_id: str | None  # None until the provider has answered


class Pool(NamedTuple):
    name: str
    job_id: str
    spec: PoolSpec
    batches: list[ProviderBatch]
    waiting: int
    due: bool  # it is time to send the waiting turns
    cancels: int  # changes whenever something in the job is cancelled
    now: float

    @property
    def overdue(self) -> bool:
        return self.spec.deadline is not None and self.now >= self.spec.deadline


def _pool(reply: list[Any]) -> Pool:
    name, packed, waiting, due, cancels, now = reply
    cell = codec.unpack(packed)
    batches = [ProviderBatch(key, each["opened"] / 1000, each.get("id")) for key, each in dict(cell["batches"]).items()]
    spec = PoolSpec(*codec.unpack(bytes.fromhex(cell["route"])))
    return Pool(name.decode(), cell["job"], spec, batches, waiting, due, cancels, now / 1000)


class Pools:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def defer(self, lease: Lease, pool: str, spec: PoolSpec, turn: DeferredTurn, body: bytes, note: Note) -> None:
        """Queue the turn that the run holds money for, and add `note` to its history."""
        facts = {"name": pool, "route": codec.pack(spec).hex()}  # Lua would hand raw bytes back as text
        chunk = codec.pack_entries([note])
        await self._link.call(
            "defer", *lease, facts, {"key": turn.key, "facts": turn[2:], "body": body, "chunk": chunk}
        )

    async def tended(self, queues: Collection[str]) -> list[Pool]:
        return [_pool(reply) for reply in await self._link.call("pools", dict.fromkeys(queues, True))]

    async def of_job(self, job_id: str) -> list[Pool]:
        return [_pool(reply) for reply in await self._link.call("pools_of", job_id)]

    async def open_batch(self, pool: Pool, batch: str) -> dict[str, bytes]:
        """Move waiting turns into a batch, and give their requests by key."""
        return {key.decode(): body for key, body in await self._link.call("open_batch", pool.name, batch)}

    async def name_batch(self, pool: Pool, batch: str, provider_id: str) -> bool:
        return bool(await self._link.call("mark_batch", pool.name, batch, provider_id))

    async def close_batch(self, pool: Pool, batch: str) -> None:
        await self._link.call("mark_batch", pool.name, batch)

    async def turns(self, pool: Pool, batch: str) -> dict[str, DeferredTurn]:
        packed = await self._link.call("batch_turns", pool.name, batch)
        return {
            key: DeferredTurn(run_id, key, *facts) for run_id, key, facts in (codec.unpack(packed) if packed else ())
        }

    async def is_wanted(self, pool: Pool, batch: str) -> bool:
        """Whether any run still waits for this batch."""
        return bool(await self._link.call("batch_wanted", pool.name, batch))

    async def count_lookups(self, pool: Pool, hits: int, misses: int) -> tuple[int, int]:
        """Add to the job's counts of cache hits and misses, and give the totals."""
        hits, misses = await self._link.call("count_lookups", pool.job_id, hits, misses)
        return hits, misses

    async def deliver(self, turn: DeferredTurn, note: Note, reply: Reply | None = None, presume: bool = False) -> None:
        """Settle a turn's money, add to its run's history and wake it, all once. `presume` counts it as spent."""
        entries: list[Entry] = [note, reply] if reply else [note]
        outcome: Json = {"chunk": codec.pack_entries(entries), "presume": presume}
        if reply:
            outcome["spend"] = {reply.source: reply.tally}
            outcome["charge"] = codec.pack_entries([Charge(reply.source, reply.tally, reply.at)])
        await self._link.call("deliver", turn.run_id, turn.key, outcome)

"""Tenants, as `lua/tenants.lua` keeps them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fleet.core import codec
from fleet.core.usage import NANOS_PER_DOLLAR
from fleet.stores.redis.connection import Link


@dataclass(frozen=True)
class Tenant:
    """A tenant at one moment. Money is in dollars."""

    name: str
    budget: float | None
    period: str | float | None
    concurrency: int | None
    spent: float  # in this period, with the most that lost calls may have cost
    reserved: float  # for calls in flight
    period_ends: float | None  # seconds since the epoch
    running: int  # runs that count against its concurrency
    open_jobs: int
    paused_jobs: int  # by its budget

    @classmethod
    def decode(cls, packed: bytes, paused_jobs: int) -> Tenant:
        cell = codec.unpack(packed)
        return cls(
            name=cell["name"],
            budget=cell["cap"] / NANOS_PER_DOLLAR if "cap" in cell else None,
            period=cell.get("period"),
            concurrency=cell.get("concurrency"),
            spent=(cell.get("spent", 0) + cell.get("presumed", 0)) / NANOS_PER_DOLLAR,
            reserved=cell.get("held", 0) / NANOS_PER_DOLLAR,
            period_ends=cell["ends"] / 1000 if "ends" in cell else None,
            running=cell["running"],
            open_jobs=cell["open"],
            paused_jobs=paused_jobs,
        )


async def save(link: Link, name: str, cap: int | None, period: str | float | None, concurrency: int | None) -> None:
    await link.call("set_tenant", name, {"cap": cap, "period": period, "concurrency": concurrency})


async def load(link: Link, names: Sequence[str] | None = None) -> list[Tenant]:
    """Without `names`, all of them. Unknown names are left out."""
    if names is None:
        names = sorted(name.decode() for name in await link.call("tenant_names"))
    return [Tenant.decode(*reply) for reply in await link.each("tenants", names) if reply]

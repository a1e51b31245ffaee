"""Setting and reading tenants. The store enforces their limits, and `limits/fairness.py` their turns at a quota."""

from __future__ import annotations

import math
import numbers

from fleet.context.values import checked_tenant
from fleet.core.errors import NotFound
from fleet.core.limits import LARGEST_BUDGET
from fleet.core.usage import to_nanos
from fleet.stores.redis import tenants
from fleet.stores.redis.connection import Link
from fleet.stores.redis.tenants import Tenant

PERIODS = ("hour", "day", "week", "month")
_LONGEST = 10**9  # seconds


async def set_tenant(
    link: Link, name: str, budget: float | None, period: str | float | None, concurrency: int | None
) -> Tenant:
    checked_tenant(name)
    if budget not in (None, math.inf) and not _is_within(budget, 0, LARGEST_BUDGET):
        raise ValueError(f"budget is from 0 to {LARGEST_BUDGET:,} dollars, or None for no limit, not {budget!r}.")
    if period not in (None, *PERIODS) and not _is_within(period, 1, _LONGEST):
        raise ValueError(f"period is {', '.join(map(repr, PERIODS))}, a number of seconds or None, not {period!r}.")
    if concurrency is not None and not (isinstance(concurrency, int) and _is_within(concurrency, 1, 2**31)):
        raise ValueError(f"concurrency is a whole number above zero, or None for no limit, not {concurrency!r}.")
    cap = None if budget is None or budget == math.inf else to_nanos(float(budget))
    await tenants.save(link, name, cap, period if isinstance(period, str | None) else float(period), concurrency)
    return await get_tenant(link, name)


async def get_tenant(link: Link, name: str) -> Tenant:
    if not (found := await tenants.load(link, [checked_tenant(name)])):
        raise NotFound(f"There is no tenant {name!r}. One exists from its first job, or from `set_tenant`.")
    return found[0]


def _is_within(value: object, least: float, most: float) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and not value < least and value <= most

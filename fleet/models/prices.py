"""List prices and context windows, from the data that ships with genai-prices."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from fleet.core.usage import NANOS_PER_DOLLAR, Price, Usage


class Listing(NamedTuple):
    price: Price | None = None
    context_window: int | None = None


@functools.lru_cache(maxsize=256)
def vendor_at(url: str | None) -> str | None:
    """The price list's name for whoever serves this address."""
    from genai_prices.data_snapshot import get_snapshot

    return next((each.id for each in get_snapshot().providers if re.match(each.api_pattern, url or "")), None)


@functools.lru_cache(maxsize=256)
def scaled(price: Price, factor: float) -> Price:
    """The price with a surcharge on tokens. Searches have none."""
    rates = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    changed: dict[str, Any] = {name: rate * factor for name in rates if (rate := getattr(price, name))}
    return replace(price, above=price.above and (price.above[0], scaled(price.above[1], factor)), **changed)


@functools.lru_cache(maxsize=256)
def listing(provider: str, model: str) -> Listing:
    import genai_prices

    try:
        found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider or None)
    except LookupError:
        return Listing()
    # Some prices follow the time of day or of the week. The dearest keeps a budget safe.
    hours = (datetime.now(UTC) + timedelta(hours=hour) for hour in range(0, 7 * 24))
    rates: Any = max(map(found.model.get_prices, hours), key=lambda each: _rate_above(each.output_mtok, 0) or 0)
    if rates.input_mtok is None or rates.output_mtok is None:
        return Listing(None, found.model.context_window)
    listed = [rates.input_mtok, rates.output_mtok, rates.cache_read_mtok, rates.cache_write_mtok]
    listed.append(rates.cache_write_1h_mtok)
    starts = sorted({tier.start for rate in listed for tier in getattr(rate, "tiers", ())}, reverse=True)
    above = None
    for start in [*starts, -1]:
        values: list[Any] = [_rate_above(rate, start) for rate in listed]
        price = Price(*values[:2], *values[2:], search=float(rates.web_searches_kcount or 0) / 1000, above=above)  # type: ignore[misc]
        above = (start, price)
    return Listing(price, found.model.context_window)


def at_list_price(usage: Usage) -> Usage:
    """For what a tool reports: fill in a cost that was left out, if its model is listed."""
    if usage.breakdown:
        return replace(usage, breakdown=tuple(map(at_list_price, usage.breakdown)))
    if usage.cost is not None or not usage.model or not (price := listing(usage.provider, usage.model).price):
        return usage
    (used,) = usage.tallies().values()
    rate = replace(price.at(used.prompt_tokens // max(used.requests, 1)), above=None)
    return replace(usage, cost=rate.of(used) / NANOS_PER_DOLLAR)


def _rate_above(rate: Any, tokens: int) -> float | None:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= tokens), rate.base)
    return None if rate is None else float(rate)

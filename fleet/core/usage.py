"""Tokens and money. Money is whole nano-dollars, so sums are exact in any order."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

NANOS_PER_DOLLAR = 10**9


class Tally(NamedTuple):
    """What requests to one model used. Stores add tallies up field by field, so the order is a stored format."""

    nanos: int = 0
    unpriced: int = 0  # requests whose cost is unknown
    requests: int = 0
    input_tokens: int = 0  # uncached
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    searches: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def cost(self) -> float | None:
        """In dollars, or None if any request had no price."""
        return None if self.unpriced else self.nanos / NANOS_PER_DOLLAR

    def costing(self, nanos: int, unpriced: bool) -> Tally:
        """The same tokens, as one request with this cost."""
        return Tally(nanos, int(unpriced), 1, *self[3:])


Spend = dict[str, Sequence[int]]
"""A tally for each `provider/model`."""


def add_to(spend: Spend, source: str, tally: Sequence[int]) -> None:
    known = spend.get(source)
    spend[source] = tally if known is None else [a + b for a, b in zip(known, tally, strict=True)]


def total_of(spend: Mapping[str, Sequence[int]]) -> Tally:
    return Tally(*map(sum, zip(*spend.values(), strict=True)))


def to_nanos(dollars: float) -> int:
    return round(dollars * NANOS_PER_DOLLAR)


def dollars(nanos: int) -> str:
    """An amount for people: cents, or as many digits as a smaller amount needs."""
    whole, fraction = f"{nanos / NANOS_PER_DOLLAR:,.{2 if nanos >= NANOS_PER_DOLLAR else 4}f}".split(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens. Cached tokens cost the same as input unless given their own price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    search: float = 0.0  # dollars for one search
    above: tuple[int, Price] | None = None  # the price of prompts longer than this many tokens

    def __post_init__(self) -> None:
        rates = (self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h, self.search)
        if not all(0 <= (rate or 0) < math.inf for rate in rates):
            raise ValueError(f"Prices must be zero or more, not {self}.")

    def at(self, prompt_tokens: int) -> Price:
        return self.above[1].at(prompt_tokens) if self.above and prompt_tokens > self.above[0] else self

    def of(self, used: Tally, *, written_for_an_hour: int = 0, batch: bool = False) -> int:
        """What one request cost, in nano-dollars. A batch halves the price of tokens, not of searches."""
        rate = self.at(used.prompt_tokens)
        write = rate.input if rate.cache_write is None else rate.cache_write
        per_million = (
            used.input_tokens * rate.input
            + used.output_tokens * rate.output
            + used.cache_read_tokens * (rate.input if rate.cache_read is None else rate.cache_read)
            + (used.cache_write_tokens - written_for_an_hour) * write
            + written_for_an_hour * (write if rate.cache_write_1h is None else rate.cache_write_1h)
        )
        return round(per_million * (500 if batch else 1000)) + to_nanos(used.searches * rate.search)

    def at_most(self, prompt_tokens: int, output_tokens: int, searches: int, for_an_hour: bool, batch: bool) -> int:
        """No less than `of` gives for a request of this size, however much of it is written to the cache."""
        rate = self.at(prompt_tokens)
        dearest = max(rate.input, rate.cache_write or 0, for_an_hour * (rate.cache_write_1h or 0))
        per_million = prompt_tokens * dearest + output_tokens * rate.output
        return int(per_million * (500 if batch else 1000) + searches * rate.search * NANOS_PER_DOLLAR) + 2


@dataclass(frozen=True)
class Usage:
    """What a run and all its subagents used. `breakdown` explains the total by model; it does not add to it."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    requests: int = 0
    searches: int = 0
    cost: float | None = None  # None if any model had no price
    presumed_cost: float = 0.0  # the worst case of calls that were lost or aborted; not part of `cost`
    provider: str = ""
    model: str = ""
    breakdown: tuple[Usage, ...] = ()

    @property
    def prompt_tokens(self) -> int:
        """Cached or not."""
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @classmethod
    def of(cls, spend: Mapping[str, Sequence[int]], presumed_nanos: int = 0) -> Usage:
        parts = tuple([cls._of(tally, source) for source, tally in sorted(spend.items())])
        return cls._of(total_of(spend), "", presumed_nanos / NANOS_PER_DOLLAR, parts)

    @classmethod
    def _of(cls, tally: Sequence[int], source: str, presumed: float = 0.0, parts: tuple[Usage, ...] = ()) -> Usage:
        provider, _, model = source.partition("/")
        nanos, unpriced, requests, uncached, output, read, written, searches = tally
        cost = None if unpriced else nanos / NANOS_PER_DOLLAR
        return cls(uncached, output, read, written, requests, searches, cost, presumed, provider, model, parts)

    def tallies(self) -> dict[str, Tally]:
        if self.breakdown:
            return {source: tally for part in self.breakdown for source, tally in part.tallies().items()}
        counts = (self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens)
        tally = Tally(to_nanos(self.cost or 0), int(self.cost is None), self.requests, *counts, self.searches)
        if not all(isinstance(count, int) and count >= 0 for count in tally):
            raise ValueError(f"Usage needs whole token counts and a cost of zero or more, not {self}.")
        return {f"{self.provider or 'tool'}/{self.model}": tally}

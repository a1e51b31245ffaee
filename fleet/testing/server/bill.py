"""The server's own bill, from its own price list, so that a client's accounts can be checked against it."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal

from fleet.testing.server.request import Json

# Dollars per million tokens: input, output, cache read. The first matching start of a model's name wins.
PRICES = {
    "claude-haiku-5-5": ("0.1", "0.5", "0.01"),
    "claude-haiku-4-5": ("1", "5", "0.1"),
    "claude-sonnet-5-": ("2", "10", "0.1"),
    "claude-sonnet-5": ("2", "10", "0.2"),
    "claude-opus-5-": ("4", "20", "0.2"),
    "claude-opus-5": ("5", "25", "0.5"),
}
LONG_PROMPT_TOKENS, LONG_PROMPT_FACTOR = 100_000, 5  # Haiku 5.5 only
WRITE_FACTORS = {"ephemeral_5m_input_tokens": Decimal("1.25"), "ephemeral_1h_input_tokens": Decimal(2)}
US_ONLY_FACTOR, FAST_FACTOR = Decimal("1.1"), 2
SEARCH_DOLLARS = Decimal("0.01")


@dataclass
class Bill:
    """A call is billed when its reply is decided, so one that the client abandons is paid for in full."""

    exact: Decimal = Decimal(0)
    calls: int = 0
    tokens: Counter[str] = field(default_factory=Counter)  # by the names in `usage`
    searches: int = 0
    unpriced: set[str] = field(default_factory=set)  # models that were used but are not in the price list

    @property
    def dollars(self) -> float:
        return float(self.exact)

    def add(self, model: str, usage: Json) -> None:
        searches = usage.get("server_tool_use", {}).get("web_search_requests", 0)
        compacted = sum(each["input_tokens"] for each in usage.get("iterations", ()) if each["type"] == "compaction")
        usage = {**usage, "input_tokens": usage["input_tokens"] + compacted}
        self.calls += 1
        self.searches += searches
        self.tokens.update({name: count for name, count in usage.items() if name.endswith("_tokens")})
        prices = next((prices for start, prices in PRICES.items() if model.startswith(start)), None)
        if prices is None:
            self.unpriced.add(model)
            return
        per_input, per_output, per_read = map(Decimal, prices)
        written = sum(usage["cache_creation"][name] * factor for name, factor in WRITE_FACTORS.items())
        cost = (usage["input_tokens"] + written) * per_input
        cost += usage["cache_read_input_tokens"] * per_read + usage["output_tokens"] * per_output
        prompt = sum(count for name, count in usage.items() if name.endswith("input_tokens"))
        if model.startswith("claude-haiku-5-5") and prompt > LONG_PROMPT_TOKENS:
            cost *= LONG_PROMPT_FACTOR
        if usage.get("inference_geo") == "us":
            cost *= US_ONLY_FACTOR
        if usage.get("speed") == "fast":
            cost *= FAST_FACTOR
        if usage["service_tier"] == "batch":
            cost /= 2
        self.exact += cost / 1_000_000 + searches * SEARCH_DOLLARS

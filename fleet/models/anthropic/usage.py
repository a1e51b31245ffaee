"""What a reply of the Messages API used and cost, and how large it leaves the conversation."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import orjson

from fleet.core.messages import Json
from fleet.core.usage import Price, Tally
from fleet.models.prices import listing, scaled

US_ONLY_FACTOR, FAST_FACTOR = 1.1, 2.0
_BYTES_A_TOKEN = 3  # on the low side, so that sizes err on the high side


class Tariff(NamedTuple):
    price: Price | None
    surcharges: bool  # False for a price that was given, which is taken to include them
    batch: bool = False


def surcharge(inference_geo: str | None, speed: str | None) -> float:
    return (US_ONLY_FACTOR if inference_geo == "us" else 1) * (FAST_FACTOR if speed == "fast" else 1)


def passes_of(usage: Json) -> list[Json]:
    """Compaction and advisor passes are billed, but the totals leave them out."""
    return usage.get("iterations") or [usage]


def tally_of(passes: list[Json], searches: int = 0) -> Tally:
    uncached = output = read = written = 0
    for each in passes:
        uncached += each.get("input_tokens") or 0
        output += each.get("output_tokens") or 0
        read += each.get("cache_read_input_tokens") or 0
        written += each.get("cache_creation_input_tokens") or 0
    return Tally(0, 0, 0, uncached, output, read, written, searches)


def written_for_an_hour(passes: list[Json]) -> int:
    return sum([(each.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0 for each in passes])


def cost_of(message: Json, searches: int, tariff: Tariff) -> int | None:
    """None where the tokens at the model's price tell the whole story."""
    usage = message["usage"]
    if tariff.price is None:
        return None
    if message["stop_reason"] == "refusal" and not message["content"] and not usage.get("output_tokens"):
        return 0
    factor = surcharge(usage.get("inference_geo"), usage.get("speed")) if tariff.surcharges else 1
    if factor == 1 and not usage.get("iterations"):
        return None
    by_price: dict[Price, list[Json]] = {tariff.price: []}
    for each in passes_of(usage):
        other = each.get("model") not in (None, message.get("model")) and listing("anthropic", each["model"]).price
        by_price.setdefault(other or tariff.price, []).append(each)
    return sum(
        scaled(price, factor).of(
            tally_of(passes, searches if price is tariff.price else 0),
            written_for_an_hour=written_for_an_hour(passes),
            batch=tariff.batch,
        )
        for price, passes in by_price.items()
    )


def context_tokens(message: Json) -> int | None:
    """After each round of its own tools the provider reads everything again, and `usage` sums those passes."""
    usage, blocks = message["usage"], message["content"]
    if own := [each for each in usage.get("iterations") or () if each.get("type") == "message"]:
        last = tally_of(own[-1:])
        return last.prompt_tokens + last.output_tokens
    rounds = sum(a["type"].endswith("_tool_use") and b["type"].endswith("_tool_result") for a, b in pairwise(blocks))
    if not rounds:
        return None
    used = tally_of([usage])
    # The first pass was no larger than the average one, and only this reply has been added since.
    estimate = used.prompt_tokens // (rounds + 1) + len(orjson.dumps(blocks)) // _BYTES_A_TOKEN
    return min(estimate, used.prompt_tokens) + used.output_tokens

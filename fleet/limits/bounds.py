"""The most that a request can cost, known before it is sent, and what it did cost."""

from __future__ import annotations

import bisect
import functools
from typing import NamedTuple

from fleet.core import media
from fleet.core.history import Reply, now
from fleet.core.messages import Setup
from fleet.core.usage import Price
from fleet.models import Completion, Model, Request
from fleet.stores.base import Reserve

HIDDEN_PROMPT_TOKENS = 1000  # what the provider adds for tools and structured output
# Allowed for a provider tool that sets no bounds of its own.
WEB_RESULT_TOKENS, OTHER_RESULT_TOKENS = 20_000, 4000
PDF_TOKENS = 125_000  # about 500 kB; max_content_tokens does not bound a fetched PDF
_FRAME_TOKENS = 30  # around each message
MOST_USES = 10  # the provider pauses a turn after this many rounds
LEAST_OUTPUT_TOKENS = 512  # with money for fewer, a call is not worth making
CUT_BY_BUDGET = "cut_by_budget"
"""In place of max_tokens, when the request was given less than its due because the money was running out."""


NOMINAL_PRICE = Price(input=1, output=1)
"""What a hosted model without a price counts for against the default budget, which so becomes five million tokens."""


def budget_price(model: Model) -> Price | None:
    return model.price or (NOMINAL_PRICE if model.account else None)


def reply_of(
    model: Model, completion: Completion, started: int, worker: str, shrunk: bool, batch: bool = False
) -> Reply:
    """A completion with its cost. `shrunk` says that the request had fewer tokens than its due, for want of money."""
    price, used, nanos = model.price, completion.used, completion.cost
    unpriced = nanos is None and price is None
    if nanos is None:
        price = price or budget_price(model)
        nanos = price.of(used, written_for_an_hour=completion.written_for_an_hour, batch=batch) if price else 0
    tally = used.costing(nanos, unpriced)
    reason = CUT_BY_BUDGET if shrunk and completion.stop_reason == "max_tokens" else completion.stop_reason
    return Reply(
        completion.blocks, reason, model.source, tally, started, now(), worker, context_tokens=completion.context_tokens
    )


class PromptSize(NamedTuple):
    """In tokens."""

    likely: int
    most: int  # no token is shorter than a byte


def prompt_size(request: Request) -> PromptSize:
    state = request.state
    counted, messages = state.measured
    most = attached = 0
    for message in state.transcript[messages if counted else 0 :]:
        most += media.size_of(message["content"]) + _FRAME_TOKENS
        for block in media.media_in(message["content"]):
            attached += media.size_of([block])
    hidden = 0
    if not counted or state.turn == state.turns_before:  # a run may be continued with another system prompt
        most, hidden = most + len(request.setup.packed), HIDDEN_PROMPT_TOKENS
    return PromptSize(counted + (most + attached) // 4, counted + most + hidden)


class Bound:
    """The worst case of one turn, for any length of reply and any limit on the uses of the provider's own tools."""

    def __init__(
        self,
        request: Request,
        model: Model,
        batch: bool = False,
        size: PromptSize | None = None,
        setup: Setup | None = None,
    ) -> None:
        self.size = size or prompt_size(request)
        self._request, self._setup = request, setup or request.setup
        self._window, self._batch = model.context_window, batch
        price = model.highest_price(request) or budget_price(model)
        self._price = price if price and (price.input or price.output or price.search) else None
        self._for_an_hour = (request.options.get("cache_control") or {}).get("ttl", request.cache_for) == "1h"

    def reserve(self, max_tokens: int, uses: int | None = None) -> Reserve:
        """Near the cap a call may go with fewer uses, and a shorter reply, but not one that has just been cut off."""
        reply = self._request.state.reply
        cut_at = reply.tally.output_tokens if reply and reply.stop_reason == CUT_BY_BUDGET else 0
        least = min(max(self.shortest, 2 * cut_at), max_tokens)
        return Reserve(self.cost(max_tokens, uses), self.cost(least, 1, with_pdf=True), self._batch)

    def tokens_within(self, granted: int, max_tokens: int, uses: int | None = None) -> int:
        """The longest reply that a grant pays for."""
        if self.cost(max_tokens, uses) <= granted:
            return max_tokens
        return bisect.bisect_right(range(max_tokens), granted, key=lambda tokens: self.cost(tokens, uses)) - 1

    def uses_within(self, granted: int, max_tokens: int, most: int) -> int:
        return next((uses for uses in range(most, 1, -1) if self.cost(max_tokens, uses) <= granted), 1)

    @property
    def shortest(self) -> int:
        thinking = self._request.options.get("thinking")  # the API refuses a max_tokens within its budget
        return LEAST_OUTPUT_TOKENS + (thinking.get("budget_tokens", 0) if thinking else 0)

    @property
    def cost_of_doubt(self) -> int:
        """What an exact count of the prompt would probably take off the worst case."""
        doubt = min(self.size.most, self._window) - self.size.likely - HIDDEN_PROMPT_TOKENS
        return self._price.at_most(doubt, 0, 0, self._for_an_hour, self._batch) if self._price else 0

    def cost(self, max_tokens: int, uses: int | None, with_pdf: bool = False) -> int:
        if not self._price:
            return 0
        total = min(self.size.most, self._window)
        context, searches = total + max_tokens, 0
        for tokens, is_search in _provider_tool_uses(self._setup, uses, with_pdf) if max_tokens else ():
            # After each use of its own tools, the provider reads the whole context again.
            context = min(context + tokens, self._window)
            total += context
            searches += is_search
        return self._price.at_most(total, max_tokens, searches, self._for_an_hour, self._batch)


@functools.lru_cache(maxsize=256)
def _provider_tool_uses(setup: Setup, most: int | None, with_pdf: bool) -> list[tuple[int, bool]]:
    """What each use may add, and whether it is a search. The largest come first, where they are read most often."""
    uses = []
    for tool in setup.tools:
        if "input_schema" not in tool:
            usual = WEB_RESULT_TOKENS if tool["name"].startswith("web_") else OTHER_RESULT_TOKENS
            tokens = max(
                tool.get("max_content_tokens") or usual, PDF_TOKENS * (with_pdf and tool["name"] == "web_fetch")
            )
            declared = tool.get("max_uses")
            uses += [(tokens, tool["name"] == "web_search")] * (
                min(declared, most or declared) if declared else MOST_USES
            )
    return sorted(uses, reverse=True)

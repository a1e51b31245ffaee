"""How much to reserve for a model call, and what the call may then do.

While a job has money to spare, each call reserves for the longest reply that it may give. When that would keep calls
waiting, they reserve for a little more than the job's replies have taken, and the request is bounded to match. So the
cap stays exact, and a reply that is cut off is asked for again with more.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict, deque
from typing import NamedTuple

from fleet.core.history import Reply
from fleet.core.messages import Json, Setup
from fleet.limits.bounds import CUT_BY_BUDGET, Bound, PromptSize
from fleet.models import Model, Request
from fleet.stores.base import Reserve

SHORTEST_GUESS = 1024  # tokens
_REMEMBERED = 64  # replies
_MARGIN = 1.25  # over the longest of them, and more while they are few


class Allotment(NamedTuple):
    max_tokens: int
    uses: int | None  # of each of the provider's own tools; None for as many as declared


class Shown:
    """What the replies to one agent in one job have taken, as this process has seen them."""

    def __init__(self) -> None:
        self.lengths: defaultdict[int, deque[int]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))  # by turn
        self.uses: deque[int] = deque(maxlen=_REMEMBERED)
        self.dearest_overrun = 0  # the cost of a call that passed its reservation, as a fetched PDF can make it
        self.first_wave = self.replies = 0

    def guess(self, turn: int) -> int | None:
        if self.replies < 0.75 * self.first_wave or not self.lengths:  # the first to come back are the shortest
            return None
        if lengths := self.lengths.get(turn):
            return max(int(max(lengths) * (_MARGIN + 5 / len(lengths))), SHORTEST_GUESS)
        return 2 * max(SHORTEST_GUESS, *map(max, self.lengths.values()))


@functools.lru_cache(maxsize=1024)
def shown_by(job_id: str, created: int, setup: str) -> Shown:
    return Shown()


class Sizing:
    """For one attempt at a request. `declared` is the agent's setup, whose limits on uses the run's may be below."""

    def __init__(
        self, request: Request, model: Model, size: PromptSize, declared: Setup, shown: Shown, batch: bool = False
    ) -> None:
        self._request, self._shown, self._most = request, shown, request.max_tokens
        self._declared = _declared_uses(declared)
        self.bound = Bound(request, model, batch, size, self._setup_for(None))
        self._full = self._asked = self._given = Allotment(request.max_tokens, None)
        self._in_full, self._granted = self.bound.reserve(*self._full), 0

    def counted(self, tokens: int) -> None:
        self.bound.size = PromptSize(tokens, min(tokens, self.bound.size.most))
        self._in_full = self.bound.reserve(*self._full)

    def wanted(self, allowance: int | None) -> Reserve:
        """`allowance` is what a run of this job may hold without keeping another waiting. 0 marks a probe."""
        self._asked, full = self._full, self._in_full
        if allowance is None or full.want <= allowance:
            return full
        shown, state = self._shown, self._request.state
        was_cut = state.reply is not None and state.reply.stop_reason == CUT_BY_BUDGET
        if (guess := shown.guess(state.turn) or (0 if allowance else SHORTEST_GUESS)) == 0:
            return full
        tokens = self._most if was_cut else min(max(guess, self.bound.shortest), self._most)
        self._asked = Allotment(tokens, max(shown.uses, default=0) + 1 if self._declared else None)
        reserve = self.bound.reserve(*self._asked)
        return reserve._replace(want=max(reserve.want, shown.dearest_overrun))

    def is_worth_counting(self, allowance: int | None) -> bool:
        """Whether the call would wait for money that is mostly there for not knowing its prompt's size."""
        if allowance is None or self._in_full.want <= allowance:
            return False
        want = self.wanted(allowance).want
        return want > allowance and 4 * self.bound.cost_of_doubt > want

    def apply(self, granted: int) -> None:
        """Bound the request by what it was granted. Near a cap, that may be less than it asked for."""
        tokens, uses = self._asked
        if self._declared:
            uses = self.bound.uses_within(granted, tokens, uses or max(self._declared.values()))
            self._request.setup = self._setup_for(uses)
        if granted < self._in_full.want:
            tokens = self.bound.tokens_within(granted, tokens, uses)
        self._given, self._granted = Allotment(tokens, uses), granted
        self._request.max_tokens = self._given.max_tokens
        self._shown.first_wave += not self._shown.replies

    @property
    def shrunk(self) -> bool:
        return self._given.max_tokens < self._most

    def learn(self, reply: Reply) -> None:
        """Also marks a reply that has met a bound on uses which was only a guess."""
        shown, cut = self._shown, reply.stop_reason == CUT_BY_BUDGET
        shown.replies += 1
        shown.lengths[self._request.turn].append(reply.tally.output_tokens * (1 + cut))
        if reply.tally.nanos > self._granted:
            shown.dearest_overrun = max(shown.dearest_overrun, reply.tally.nanos)
        if self._declared:
            used = Counter(block["name"] for block in reply.blocks if block["type"] == "server_tool_use")
            uses = self._given.uses or 0
            short = any(uses < min(count, self._declared.get(name, 0)) for name, count in used.items())
            shown.uses.append(max(used.values(), default=0) * (1 + short))
            if short and uses == self._asked.uses:
                reply.stop_reason = CUT_BY_BUDGET

    def _setup_for(self, uses: int | None) -> Setup:
        return _with_uses(self._request.setup, uses, *self._declared.items()) if self._declared else self._request.setup


@functools.lru_cache(maxsize=256)
def _declared_uses(setup: Setup) -> dict[str, int]:
    return {tool["name"]: tool["max_uses"] for tool in setup.tools if tool.get("max_uses")}


@functools.lru_cache(maxsize=256)
def _with_uses(setup: Setup, uses: int | None, *declared: tuple[str, int]) -> Setup:
    def bounded(tool: Json) -> Json:
        most = dict(declared).get(tool["name"])
        return {**tool, "max_uses": min(most, uses or most)} if most else tool

    return setup.with_tools([bounded(tool) for tool in setup.tools])

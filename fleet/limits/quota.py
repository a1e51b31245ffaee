"""What the cluster knows about one provider quota, and when that lets a call start. No I/O.

Each limit is a pace: a rate, and the time at which everything charged to it so far will have been earned back. A
call starts when every pace allows it. Paces come from three places:

- the provider's headers, followed at 99%, with bursts of up to half of what the last reply said was left;
- the user's own `Quota`;
- a probing request rate, used before the first reply and after a 429. It starts from the rate that replies have
  shown, grows with each call and falls with each refusal, and is dropped once refusals have stopped and nobody waits.

With no pace at all the quota is open, and calls need no ticket. Times are seconds on the store's clock.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import exp
from typing import NamedTuple

from fleet.core.quota import Quota

Amounts = dict[str, float]  # by dimension

# The limit's header and the remainder's, for each dimension. "tokens" is input and output together.
HEADERS = [
    ("requests", "anthropic-ratelimit-requests-limit", "anthropic-ratelimit-requests-remaining"),
    ("input_tokens", "anthropic-ratelimit-input-tokens-limit", "anthropic-ratelimit-input-tokens-remaining"),
    ("output_tokens", "anthropic-ratelimit-output-tokens-limit", "anthropic-ratelimit-output-tokens-remaining"),
    ("requests", "x-ratelimit-limit-requests", "x-ratelimit-remaining-requests"),
    ("tokens", "x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens"),
]
SHARE_OF_LIMIT = 0.99
CEILING_BURST_SECONDS = 0.5
FIRST_OUTPUT_GUESS = 500
REPLIES_REMEMBERED = 30

# The probing rate, in requests a second.
PROBE = "probe"
FIRST_RATE, FIRST_BURST = 20.0, 20
RATE_AFTER_REFUSAL = 10.0
LOWEST_RATE = 2.0  # below this the cool-down does the pacing, and 429s that ignore our rate cannot stall a job
FAST_GROWTH = 0.7  # doubles in a second
GROWTH_GAINED_PER_SECOND = 0.01  # after a cut, growth starts from nothing, so most time is spent just under the limit
CUT, CUT_AFTER_FAST_GROWTH = 0.8, 0.5
SECONDS_BETWEEN_CUTS = 0.25
CALM_SECONDS = 30.0
RECENT_SECONDS = 2.0

FIRST_COOL_DOWN_SECONDS, LONGEST_OWN_COOL_DOWN_SECONDS = 0.25, 8.0
LONGEST_COOL_DOWN_SECONDS = 300.0  # a provider that asks for more is not waited for: the job pauses instead
FAILURES_FORGOTTEN_SECONDS = 90.0
OUTAGE_SECONDS = 3.0  # of failures without one success, after which the cluster sends only probes
SHORTEST_PROBE_SECONDS, LONGEST_PROBE_SECONDS = 0.5, 30.0


def amounts(input_tokens: float, output_tokens: float, requests: float = 1) -> Amounts:
    total = input_tokens + output_tokens
    return {"requests": requests, "input_tokens": input_tokens, "output_tokens": output_tokens, "tokens": total}


def add(total: Amounts, more: Amounts, sign: int = 1) -> None:
    for dimension, amount in more.items():
        total[dimension] = total.get(dimension, 0) + sign * amount


@dataclass(slots=True)
class Report:
    """What one process has seen since it last wrote to the shared state."""

    limits: dict[str, tuple[float, float]] = field(default_factory=dict)  # a minute's limit, and what remains
    corrections: Amounts = field(default_factory=dict)  # used, less what was charged
    replies: int = 0
    failures: int = 0
    refusals: int = 0
    retry_after: float | None = None
    # Sums over the replies that had a ticket.
    measured: int = 0
    input_declared: float = 0
    input_used: float = 0
    output_used: float = 0

    def read(self, headers: Mapping[str, str]) -> None:
        for dimension, limit_header, remaining_header in HEADERS:
            limit = headers.get(limit_header)
            if limit and limit.isdecimal() and int(limit):
                remaining = headers.get(remaining_header, "")
                self.limits[dimension] = int(limit), int(remaining) if remaining.isdecimal() else 0


class Pace(NamedTuple):
    name: str
    dimension: str
    rate: float  # a second
    burst: float


@dataclass(slots=True)
class QuotaState:
    started_at: float
    limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    earned_at: dict[str, float] = field(default_factory=dict)  # by pace
    cool_until: float = 0.0

    replied: bool = False
    sent_blind: Amounts = field(default_factory=dict)  # before the first reply, so owed to limits learned later
    input_declared: float = 1.0  # moving averages
    input_used: float = 1.0
    output_used: float = FIRST_OUTPUT_GUESS
    measured: int = 0

    probe_rate: float | None = FIRST_RATE
    probe_growth: float = FAST_GROWTH
    refused_at: float | None = None
    strikes: int = 0  # cool-downs since the last reply
    recent_rate: float = 0.0  # of replies
    recent_at: float = 0.0

    failing_since: float | None = None
    failed_at: float = 0.0

    @property
    def outage_seconds(self) -> float:
        """For how long every call has failed, or 0 if that is too short to be called an outage."""
        seconds = 0 if self.failing_since is None else self.failed_at - self.failing_since
        return seconds if seconds >= OUTAGE_SECONDS else 0

    def paces(self, ceiling: Quota | None) -> list[Pace]:
        paces = [Pace(name, name, SHARE_OF_LIMIT * limit / 60, left / 2) for name, (limit, left) in self.limits.items()]
        for name, limit in asdict(ceiling).items() if ceiling else ():
            if limit:
                paces.append(Pace(f"own {name}", name, limit / 60, limit / 60 * CEILING_BURST_SECONDS))
        if outage := self.outage_seconds:
            apart = min(max(outage / 20, SHORTEST_PROBE_SECONDS), LONGEST_PROBE_SECONDS)
            paces.append(Pace(PROBE, "requests", 1 / apart, 0))
        elif self.probe_rate:
            paces.append(Pace(PROBE, "requests", self.probe_rate, FIRST_BURST if self.refused_at is None else 0))
        return paces

    def estimate(self, input_tokens: int, max_output_tokens: int) -> Amounts:
        """What a call will probably use. Cache reads are free and replies are short, so the worst case is far off."""
        return amounts(input_tokens * self.input_used / self.input_declared, min(self.output_used, max_output_tokens))

    def free_at(self, paces: list[Pace], need: Amounts | None = None) -> float:
        """When a call may start. One that is larger than the burst waits until nothing is owed."""
        times = [self.cool_until]
        for name, dimension, rate, burst in paces:
            spare = max(burst - need[dimension], 0) if need else burst
            times.append(self.earned_at.get(name, 0) - spare / rate)
        return max(times)

    def charge(self, paces: list[Pace], need: Amounts, start: float) -> None:
        for name, dimension, rate, _ in paces:
            self.earned_at[name] = max(self.earned_at.get(name, 0), start) + need[dimension] / rate
        if not self.replied:
            add(self.sent_blind, need)
        if self.probe_rate and not self.outage_seconds:
            # Growing by the call, not by the clock, keeps an idle cluster from saving up a stampede.
            seconds = 1 / self.probe_rate
            self.probe_rate *= 1 + self.probe_growth * seconds
            self.probe_growth = min(self.probe_growth + GROWTH_GAINED_PER_SECOND * seconds, FAST_GROWTH)

    def learn(self, report: Report, ceiling: Quota | None, now: float, anyone_waits: bool) -> None:
        for dimension, (limit, _) in report.limits.items():
            if dimension not in self.limits:
                self.earned_at[dimension] = self.started_at + self.sent_blind.get(dimension, 0) / limit * 60
        self.limits |= report.limits
        for name, dimension, rate, _ in self.paces(ceiling):
            # The probing rate keeps calls apart, so a place that was not used cannot be given again.
            if name != PROBE and (correction := report.corrections.get(dimension)):
                self.earned_at[name] = max(self.earned_at.get(name, 0), now) + correction / rate
        if report.measured:
            self._average(report)
        if report.replies and self.outage_seconds:  # the provider is back, and is spared a stampede
            self.probe_rate, self.probe_growth, self.refused_at = FIRST_RATE, FAST_GROWTH, now
            self.earned_at[PROBE] = now
        if report.replies:
            self.replied, self.strikes, self.failing_since = True, 0, None
            self.recent_rate, self.recent_at = self._recent_rate(now) + report.replies / RECENT_SECONDS, now
        elif report.failures:
            if self.failing_since is None or now > max(self.failed_at, self.cool_until) + FAILURES_FORGOTTEN_SECONDS:
                self.failing_since = now
            self.failed_at = now
        if report.refusals:
            self._back_off(report.retry_after, now)
        elif self.replied and (self.refused_at is None or (now > self.refused_at + CALM_SECONDS and not anyone_waits)):
            self.probe_rate = self.refused_at = None
        if self.probe_rate and self.probe_growth == FAST_GROWTH:  # no need to find out again what replies have shown
            self.probe_rate = max(self.probe_rate, self._recent_rate(now))

    def _average(self, report: Report) -> None:
        self.measured = min(self.measured + report.measured, max(REPLIES_REMEMBERED, report.measured))
        kept = 1 - report.measured / self.measured
        self.input_declared = max(self.input_declared * kept + report.input_declared / self.measured, 1)
        self.input_used = self.input_used * kept + report.input_used / self.measured
        self.output_used = self.output_used * kept + report.output_used / self.measured

    def _back_off(self, retry_after: float | None, now: float) -> None:
        # Calls that were already on their way are refused together, and count as one refusal.
        if self.refused_at is None or now > max(self.cool_until, self.refused_at + SECONDS_BETWEEN_CUTS):
            self._cut(now)
            own = min(FIRST_COOL_DOWN_SECONDS * 2**self.strikes, LONGEST_OWN_COOL_DOWN_SECONDS)
            if retry_after is None or self.strikes:
                self.cool_until = now + own
            self.strikes = min(self.strikes + 1, 16)
            self.refused_at = now
        if retry_after:
            self.cool_until = max(self.cool_until, now + retry_after)
            self.refused_at = max(self.refused_at, self.cool_until - SECONDS_BETWEEN_CUTS)

    def _cut(self, now: float) -> None:
        if self.refused_at is None or self.probe_rate is None:
            if self.limits and self.replied:  # someone else uses the key too: step down from the rate we had
                self.probe_rate, self.probe_growth = max(CUT * self._recent_rate(now), RATE_AFTER_REFUSAL), 0
            else:
                self.probe_rate, self.probe_growth = RATE_AFTER_REFUSAL, FAST_GROWTH
        elif not self.strikes:  # when nothing at all gets through, the rate is not the cause
            cut = CUT_AFTER_FAST_GROWTH if self.probe_growth == FAST_GROWTH else CUT
            self.probe_rate, self.probe_growth = max(self.probe_rate * cut, LOWEST_RATE), 0

    def _recent_rate(self, now: float) -> float:
        return self.recent_rate * exp(min(self.recent_at - now, 0) / RECENT_SECONDS)

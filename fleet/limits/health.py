"""How a model has been answering, and what follows for the calls that wait. Times are the event loop's."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass, field

from fleet.limits.quota import LONGEST_PROBE_SECONDS
from fleet.models.base import ErrorKind, ModelError

AVOID_SECONDS = 1.0  # after a failure, for a call that another model could take
FIRST_PROBE_SECONDS, LONGEST_REST_SECONDS = 0.25, 1800.0
FIRST_TRIES_REMEMBERED = 20
TROUBLED_SHARE = 0.3  # of first tries that fail, above which the provider is to blame for any failure


def now() -> float:
    return asyncio.get_running_loop().time()


@dataclass
class _Loss:
    """A job's reply was billed and lost, and no call has succeeded since."""

    since: float
    next_probe: float
    line: asyncio.Lock = field(default_factory=asyncio.Lock)
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Health:
    def __init__(self, shared: bool) -> None:
        self.shared = shared  # a provider is behind it, whose trouble every call would meet
        self.replies, self.last_error = 0, ""  # in this process
        self.in_flight = self._failures_in_a_row = 0
        # The governor adds what other workers have seen to these.
        self.has_answered = self.in_outage = False
        self.failing_since: float | None = None
        self.next_start = 0.0  # by the quota
        self._failed_share = self._avoid_until = 0.0
        self._losses: dict[str, _Loss] = {}  # by job

    def succeeded(self, first_try: bool) -> None:
        self.replies, self.failing_since, self._avoid_until = self.replies + 1, None, 0.0
        self.in_outage, self._failures_in_a_row = False, 0
        self._failed_share -= first_try * self._failed_share / FIRST_TRIES_REMEMBERED
        while self._losses:
            self._losses.popitem()[1].over.set()

    def failed(self, error: ModelError, job_id: str, first_try: bool) -> None:
        self.has_answered |= not error.unreached
        self.last_error, self._failures_in_a_row = str(error), self._failures_in_a_row + 1
        if error.kind not in (ErrorKind.INVALID, ErrorKind.TOO_LONG):
            permanent = error.kind in (ErrorKind.PERMANENT, ErrorKind.UNKNOWN_MODEL)
            self._avoid_until = now() + (error.retry_after or (LONGEST_PROBE_SECONDS if permanent else AVOID_SECONDS))
        if error.kind == ErrorKind.TRANSIENT:
            self._failed_share += first_try * (1 - self._failed_share) / FIRST_TRIES_REMEMBERED
        if error.billed and job_id not in self._losses:
            self._losses[job_id] = _Loss(now(), now() + FIRST_PROBE_SECONDS)

    @property
    def failing_for(self) -> float:
        """Seconds for which calls have failed, on any worker, without one success."""
        return 0.0 if self.failing_since is None else now() - self.failing_since

    @property
    def mostly_failing(self) -> bool:
        """Errors come at once and replies take their time, so calls that are still in flight speak for the provider."""
        return self._failures_in_a_row >= self.in_flight

    @property
    def troubled(self) -> bool:
        """Whether calls fail so widely that one's failure says nothing about its request."""
        return self._failed_share > TROUBLED_SHARE or self.in_outage

    @property
    def unavailable_for(self) -> float:
        """Seconds until it is worth sending a call here that another model could take."""
        return max(self._avoid_until - now(), self.next_start - now() - AVOID_SECONDS, 0)

    def probing(self) -> None:
        """After a failure, one call at a time finds out whether the model is back."""
        if self._avoid_until:
            self._avoid_until = max(self._avoid_until, now() + AVOID_SECONDS)

    def is_losing(self, job_id: str) -> bool:
        return job_id in self._losses

    async def next_probe(self, job_id: str) -> None:
        """Each lost reply forfeits its reservation. So until one comes, a job's calls go singly, ever further apart."""
        if loss := self._losses.get(job_id):
            async with loss.line:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(loss.next_probe):
                        await loss.over.wait()
                loss.next_probe = now() + min(now() - loss.since, LONGEST_REST_SECONDS)

    def dismiss(self, job_id: str) -> None:
        if loss := self._losses.pop(job_id, None):
            loss.over.set()

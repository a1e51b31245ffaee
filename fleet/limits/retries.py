"""What to do about a failed model call. No I/O."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import NamedTuple

from fleet.limits.health import Health
from fleet.limits.quota import LONGEST_COOL_DOWN_SECONDS
from fleet.models.base import ErrorKind, ModelError

MOST_FAILURES = 12  # of a request that fails while others succeed
REFUSALS_IN_LINE = 3  # after more, a 429 may be about this request, which then waits by itself as well
QUIET_SECONDS = 3  # of trouble, before anyone is told
LONGEST_BACK_OFF_SECONDS = 15


class PauseJob(NamedTuple):
    """Pause the job, and try again once it is resumed."""

    cause: str


class Retry(NamedTuple):
    delay: float | None  # None leaves the waiting to the governor, which lets every call go in turn
    explain: bool  # tell whoever follows the job


@dataclass(slots=True)
class Attempts:
    """The tries at one request."""

    is_item: bool  # every item of its batch would meet the same unknown model
    count: int = 0
    _failures: int = 0
    _replies_seen: int = 0

    def after(self, error: ModelError, health: Health, patience: float, waited: float) -> PauseJob | Retry:
        """Raises if the request itself is at fault."""
        self.count += 1
        if error.kind == ErrorKind.PERMANENT or (error.kind == ErrorKind.UNKNOWN_MODEL and self.is_item):
            return PauseJob(str(error))
        if error.kind not in (ErrorKind.QUOTA, ErrorKind.TRANSIENT):
            raise error
        asked_to_wait = error.retry_after or 0
        if asked_to_wait > LONGEST_COOL_DOWN_SECONDS:
            return PauseJob(f"{error} It asks to be left alone for {asked_to_wait:,.0f} s.")
        if health.failing_for >= patience and (self.count > 1 or waited >= patience):  # a resumed job gets two tries
            return PauseJob(f"No request has succeeded for {health.failing_for:.0f} s. The last error: {error}")
        if error.kind == ErrorKind.TRANSIENT:
            # A failure counts against the request only if others have succeeded since its last one.
            self._failures += not health.shared or (health.replies > self._replies_seen and not health.troubled)
            self._replies_seen = health.replies
            if self._failures >= MOST_FAILURES:
                raise ModelError(f"Gave up after {self._failures} attempts. {error}")
        explain = max(health.failing_for, asked_to_wait) >= QUIET_SECONDS
        if error.kind == ErrorKind.QUOTA:
            in_line = health.shared and self.count <= REFUSALS_IN_LINE
        else:
            in_line = health.in_outage and not asked_to_wait
        if in_line:
            return Retry(None, explain)
        longest = min(0.125 * 2 ** min(self.count, 10), LONGEST_BACK_OFF_SECONDS, patience / 4)
        return Retry(min(asked_to_wait, patience) + random.uniform(longest / 2, longest), explain)

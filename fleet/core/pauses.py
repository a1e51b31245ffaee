"""Why a job is paused."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

from fleet.core.usage import dollars


class PauseCause(StrEnum):
    BUDGET = "budget"
    TENANT = "tenant"  # its tenant's budget; it goes on by itself when that has room
    TROUBLE = "trouble"  # a bad key, say, or a provider that never answered
    PERSON = "person"
    INTERRUPT = "interrupt"  # Ctrl+C
    INPUT = "input"  # the submission of a batch broke off


class Pause(NamedTuple):
    cause: PauseCause
    detail: str = ""

    def message(self, cap: int | None, spent: int, presumed: int = 0, unpriced: bool = False, needed: int = 0) -> str:
        """`spent` includes `presumed`."""
        if self.cause != PauseCause.BUDGET or cap is None:
            return f"The job is paused. {self.detail}"
        used = f"it has used {dollars(spent)} of its {dollars(cap)} budget"
        lost = f" Of that, {dollars(presumed)} is the most that lost or aborted calls may have cost." * bool(presumed)
        guessed = " A model with no price counts as $1 for a million tokens." * unpriced
        call = f"needs up to {dollars(needed)}" if needed else "may not fit"
        return f"The job is paused: {used}, and its next call {call}.{lost}{guessed}"

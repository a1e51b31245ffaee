"""Why a run stopped: as a value for code, and as words for the parent's model."""

from __future__ import annotations

from dataclasses import dataclass

from fleet.core.history import Stop, StopCause


@dataclass(frozen=True)
class StoppedByUntil:
    """The model answered."""

    name: str

    def __str__(self) -> str:
        return f"stopped by {self.name}"


@dataclass(frozen=True)
class StoppedByFinish:
    """A tool called `finish`."""

    def __str__(self) -> str:
        return "stopped by finish"


@dataclass(frozen=True)
class StoppedByLimit:
    turns: int
    limit: str = "turns"  # or budget, max_tokens, context_window

    def __str__(self) -> str:
        return f"stopped by the limit on {self.limit}"


@dataclass(frozen=True)
class StoppedByPermission:
    reason: str

    def __str__(self) -> str:
        return f"stopped by the user: {self.reason}"


@dataclass(frozen=True)
class StoppedByError:
    error: str

    def __str__(self) -> str:
        return f"failed: {self.error}"


@dataclass(frozen=True)
class StoppedByCancel:
    """Someone cancelled the run or one above it, or a deadline passed."""

    reason: str

    def __str__(self) -> str:
        return f"cancelled: {self.reason}"


Stopped = StoppedByUntil | StoppedByFinish | StoppedByLimit | StoppedByPermission | StoppedByError | StoppedByCancel

_LIMITS = {
    StopCause.BUDGET: "ran out of budget",
    StopCause.MAX_TOKENS: "was cut off at its limit on output tokens",
    StopCause.CONTEXT_WINDOW: "filled its context window",
}


def stopped_by(stop: Stop) -> Stopped:
    match stop.cause:
        case StopCause.ANSWER:
            return StoppedByUntil("waiting_for_user")
        case StopCause.FINISH:
            return StoppedByFinish()
        case StopCause.PERMISSION:
            return StoppedByPermission(stop.detail)
        case StopCause.ERROR | StopCause.FATAL:
            return StoppedByError(stop.detail)
        case StopCause.CANCEL:
            return StoppedByCancel(stop.detail)
    return StoppedByLimit(stop.turns, stop.cause.value)


def shortfall(name: str, stop: Stop) -> str | None:
    """In what way the run named `name` did not finish, or None if it did."""
    match stop.cause:
        case StopCause.ANSWER | StopCause.FINISH:
            return None
        case StopCause.TURNS:
            return f"{name} stopped after {stop.turns} turns before finishing"
        case StopCause.PERMISSION:
            return f"{name} was stopped by the user: {stop.detail}"
        case StopCause.ERROR | StopCause.FATAL:
            return f"{name} failed: {stop.detail}"
        case StopCause.CANCEL:
            return f"{name} was cancelled: {stop.detail}"
        case StopCause.CONTEXT_WINDOW if not stop.turns and stop.detail:
            return f"{name} filled its context window at once: {stop.detail}"
    return f"{name} {_LIMITS[stop.cause]} before finishing"

"""The exceptions for a run that gave no answer."""

from __future__ import annotations

from fleet.core.errors import FleetError
from fleet.core.history import RunStatus
from fleet.core.state import State


class RunError(FleetError):
    """`state` holds what the run did, if it had started."""

    def __init__(self, message: str, state: State | None = None) -> None:
        super().__init__(message)
        self.state = state


class RunFailed(RunError):
    """The run ended with an error."""


class RunCancelled(RunError):
    """The run was cancelled or passed its deadline."""


class JobPaused(RunError):
    """The job stopped with everything kept, and can be resumed. The message gives the cause."""


def error_of(state: State) -> BaseException | None:
    """The exception that stands for how a finished run ended, if it gave no answer."""
    if state.error is None:
        return None
    if state.status == RunStatus.FAILED:
        return state.exception or RunFailed(f"{state.name} failed: {state.error}", state)
    return RunCancelled(f"{state.name} was cancelled: {state.error}", state)

"""The ways in which a run's work ends in this process. Each is raised, and `finalize.leave` acts on all of them."""

from __future__ import annotations

from dataclasses import dataclass

from fleet.core.callbacks import Interruption
from fleet.core.history import Ending
from fleet.stores.base import CancelRequest, Transition


@dataclass(eq=False)
class Finished(Interruption):
    """It has an answer, or has reached a limit."""

    ending: Ending


@dataclass(eq=False)
class Failed(Interruption):
    error: BaseException


@dataclass(eq=False)
class Cancelled(Interruption):
    """There is a stored request to end it, or a run above it."""

    request: CancelRequest


@dataclass(eq=False)
class Suspended(Interruption):
    """It gives up its lease, and a message will wake it."""

    transition: Transition


class Paused(Interruption):
    """Its job is paused, in a process that has no queue to leave it in. The whole tree unwinds."""


class Abandoned(Interruption):
    """Its worker is shutting down, and cannot wait for the step to end."""


@dataclass(eq=False)
class Declined(Interruption):
    """This worker's release cannot run it."""

    reason: str


class Released(Interruption):
    """Nothing more may be written: the lease is gone, or the State in memory is ahead of the store."""


class SaveFailed(Released):
    """A step could not be stored. A request to fail the run has been, for whoever claims it next."""

"""What follows every run in a process without being part of it: tracing, metrics, logs and notifications."""

from __future__ import annotations

from typing import NamedTuple

from fleet.core.records import JobSpec
from fleet.core.state import State
from fleet.stores.base import Lease, Step


class Visit(NamedTuple):
    """One stay of a run in this process."""

    state: State
    job: JobSpec
    lease: Lease
    inherited: int  # how many of its entries are from before this stay
    finished: bool  # this process saved its end
    job_ended: bool

    @property
    def was_held(self) -> bool:
        """False for a run that this process ended in a backlog, without claiming it."""
        return bool(self.lease.token)


class Observer:
    def finishing(self, visit: Visit, step: Step) -> None:
        """The run's Stop is recorded. What this adds to `step` is committed with it."""

    def left(self, visit: Visit) -> None:
        """This process holds the run no longer, whether or not it has finished."""

"""What the runner needs of a store. Each method is one atomic operation, and is safe to repeat."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from fleet.core.errors import FleetError
from fleet.core.history import Entry, RunStatus, Stop, StopCause
from fleet.core.messages import Setup
from fleet.core.pauses import PauseCause
from fleet.core.records import JobSpec
from fleet.core.state import State, StateSource
from fleet.core.usage import Spend


class LeaseLost(Exception):
    """Someone else may hold the run now. Whoever gets this must write nothing more."""


class Unreachable(FleetError):
    """The store cannot be reached."""


class Transition(StrEnum):
    """What becomes of a run after a step. A resident run only ever stays or finishes."""

    STAY = "stay"
    JOIN = "join"  # leave until its children have finished, or an entry is appended to it
    PARK = "park"  # leave until an entry is appended to it, or it is cancelled
    AWAIT_BUDGET = "starve"  # leave until the job's budget is raised
    RETURN = "return"  # go back to the queue
    FINISH = "finish"  # the last entry is its Stop


class CancelRequest(NamedTuple):
    """A stored request to end a run in this way, and to cancel everything below it. `target` may be a job."""

    target: str
    detail: str
    status: RunStatus = RunStatus.CANCELLED
    cause: StopCause = StopCause.CANCEL


class Reserve(NamedTuple):
    """Money to hold for one call: its worst case, and the least with which it can go."""

    want: int
    least: int
    safe: bool = False  # no crash can forfeit it, so it may use all that remains


class Child(NamedTuple):
    state: State
    joins: bool = False  # it is part of a chord whose body is its parent
    group: str = ""  # that chord's id
    position: int = 0
    window: tuple[str, int] | None = None  # it shares this many places with the others of the same key


Row = tuple[str, str, bytes | None]
"""A table, a key and a value to put there. None deletes the key."""


@dataclass(slots=True)
class Step:
    """Everything that one commit changes."""

    entries: list[Entry] = field(default_factory=list)
    setup: Setup | None = None
    spend: Spend = field(default_factory=dict)  # added to the run, its ancestors and its job
    settle: bool = False  # give up the money that the run holds
    presume: bool = False  # ... and count it as spent, since the call may have been billed
    reserve: Reserve | None = None
    children: list[Child] = field(default_factory=list)  # any that exist, or pass max_runs, are skipped
    rows: list[Row] = field(default_factory=list)
    then: Transition = Transition.STAY
    cap: int | None = None  # on the run's subtree, from now on
    max_runs: int | None = None  # in the run's subtree, itself included, from now on
    job: JobSpec | None = None  # replaces the job's spec and limits, once; a cap given to `resume` stays
    timeout: float | None = None  # from now, unless it has a deadline already
    queue: str | None = None
    throttled: bool = False  # it waits in memory, so its job should be sent no more work in its place
    excused: bool = False  # it waits in quarantine, so a crash does not count against it
    progress: bool = False  # it has completed a turn, which clears that count
    traced: bool = False  # its spans count as unexported until the worker says that they were sent
    idle: bool = False  # it waits in memory for something that may need its place among its tenant's runs
    asking: bool = False  # it waits in memory for a person, so its batch may start another item


class CommitResult(NamedTuple):
    cancel_request: CancelRequest | None = None
    paused: bool = False
    held: int | None = None  # the money that the run holds; None if a reservation was refused
    refused_by: str | None = None  # the run whose cap refused it, or "" for the job's
    budget_exhausted: bool = False  # waiting will not help
    joining: int = 0  # chord children that have not finished
    watched: bool = False  # a client follows this job's events
    wants_items: bool = False  # the job has room for more of its items
    job_ended: bool = False
    small: bool = False  # its job may use the slots that workers keep back
    shed: bool = False  # its worker holds too much, so it gets no money and goes back to the queue
    unread: bool = False  # messages wait in its inbox
    allowance: int | None = None  # money that each of the job's runs may hold without making another wait


class Claim(NamedTuple):
    state: State
    job: JobSpec
    result: CommitResult  # as of the claim
    crashes: int = 0


class Lease(NamedTuple):
    run_id: str
    token: str


class RunSummary(NamedTuple):
    status: RunStatus
    stop: Stop | None
    resident: bool = False
    background: bool = False
    exception: BaseException | None = None


class Swap(NamedTuple):
    done: bool
    value: bytes | None  # what is there now
    now: float  # the store's clock, in seconds


class Tables(Protocol):
    """Small shared facts that outlive any run: quotas, approvals, deliveries."""

    async def swap(self, table: str, key: str, old: bytes | None, new: bytes | None) -> Swap:
        """Replace the value if it is still `old`. None stands for no value."""

    async def rows(self, table: str) -> dict[str, bytes]: ...


class RunStore(Tables, StateSource, Protocol):
    async def claim(self, lease: Lease) -> Claim | None:
        """Take a queued run. None means that someone else has it, or that it should not run now."""

    def commit(self, lease: Lease, number: int, step: Step) -> Awaitable[CommitResult]:
        """Apply the holder's step `number`, counting from 1. Steps apply in the order of these calls."""

    async def release(self, lease: Lease) -> None:
        """Put a run back in its queue, if this lease still holds it. Any money it holds is presumed spent."""

    async def decline(self, lease: Lease, reason: str, if_untried: bool = False) -> bool:
        """Hand back a run that this worker cannot run. It fails once no live worker has been able to for minutes.

        With `if_untried` it never fails, and is handed back only if a live worker has yet to decline it.
        False means that the lease is kept.
        """

    async def time_out(self, request: CancelRequest) -> float | None:
        """Cancel a run if its stored deadline has passed, or else give the seconds after which to ask again.

        A deadline starts with the commit of `Step.timeout`, and stands still while the job is paused.
        """

    async def summaries(self, ids: Sequence[str], watch: bool = False) -> list[RunSummary | None]:
        """How these runs stand. With `watch`, this worker is signalled as each one finishes."""

    async def request_cancel(self, request: CancelRequest, by: Lease | None = None) -> bool:
        """Store the request and tell the workers. False if its target has finished or has one, or `by` is lost."""

    async def acquire(self, name: str, limit: int, token: str) -> bool:
        """Join the line for one of `limit` permits, and say whether this token has one. A dead worker's are freed."""

    async def relinquish(self, name: str, token: str) -> None: ...

    async def pause(self, job_id: str, detail: str, cause: PauseCause = PauseCause.TROUBLE) -> None: ...

    async def explain(self, job_id: str, trouble: str, seconds: float) -> None:
        """Tell whoever follows the job why its calls wait. It holds for this long."""

    async def append(self, run_id: str, key: str, entry: Entry, rows: Sequence[Row] = ()) -> bool:
        """Add an entry from outside a run's lease and wake the run. False if it has had one by this key."""

    def stream(self, lease: Lease, offset: int, text: str, on_sent: Callable[[int], None]) -> None:
        """Pass a piece of a reply to whoever watches the job. It is not stored.

        `on_sent` gets a number that changes when a watcher has come, who needs the text from its start.
        """

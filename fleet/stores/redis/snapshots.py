"""Jobs and runs at one moment, decoded from their cells. `lua/fields.lua` describes the cells."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from fleet.core import codec
from fleet.core.errors import FleetError, describe
from fleet.core.history import RunStatus
from fleet.core.messages import Json
from fleet.core.pauses import Pause, PauseCause
from fleet.core.records import JobSpec, item_id
from fleet.core.text import one_line
from fleet.core.usage import NANOS_PER_DOLLAR, Spend, Usage, total_of
from fleet.stores.history.filters import JobFacts

MEMORY_NOTICE = (
    "Redis is close to its memory limit, so no new work is taken in. "
    "Raise maxmemory, or move finished work out with `fleet prune --archive DIR`."
)
_CANNOT_MOVE = "Redis is close to its memory limit, and finished runs cannot leave it."


class Damaged(FleetError):
    """What is stored for a run or a job cannot be decoded."""


@contextlib.contextmanager
def decoding(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Damaged(f"What is stored for the {what} is damaged ({describe(error)}). Submit it again.") from None


class Inputs(NamedTuple):
    """The inputs that a batch has been given, for telling whether a repeated submission has the same."""

    total: int = 0
    digest: str = ""


class JobStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Progress:
    """A job at one moment. Times are seconds since the epoch, by Redis's clock. A single job has one item."""

    spec: JobSpec
    status: JobStatus
    message: str | None  # why it is paused, cancelled or held up
    items: int
    items_started: int
    items_finished: int
    items_failed: int  # finished in any way but done
    loading: bool  # more items are still being submitted
    inputs: Inputs
    inputs_complete: bool
    runs: int
    runs_open: int
    runs_working: int  # held by a worker, and not waiting for money or quota
    runs_throttled: int
    runs_queued: int
    runs_in_background: int
    runs_in_batches: int  # whose turn waits for the provider's batch API
    calls_in_flight: int  # each would count at its worst case if its worker stopped now
    usage: Usage
    budget: float | None
    reserved: float  # for calls in flight
    created: float
    began: float | None
    ended: float | None  # once its last run has finished
    now: float
    queues: tuple[str, ...]  # those in which it has runs waiting
    detached: bool  # it keeps an embedded cluster alive
    archive: str | None  # the folder that holds finished items which are no longer in Redis
    uncollected: bool  # its submitter has yet to read its results, so pruning passes it over
    roots: int  # of the items that have started, and after them those of `then`
    tiers: tuple[range, ...]  # the roots of `then` that still count
    report_id: str | None  # the last run of `then`, once it has been made
    pause: Pause | None
    steps: int = 0  # the number of its latest step
    has_unnumbered_steps: bool = False  # once it has ended: Fleet 0.1.0 stored some

    @property
    def at_budget(self) -> bool:
        return self.pause is not None and self.pause.cause == PauseCause.BUDGET

    def root_id(self, index: int) -> str:
        return item_id(self.spec.id, index) if self.spec.batch else self.spec.id

    @property
    def facts(self) -> JobFacts:
        spec = self.spec
        return JobFacts(
            spec.id,
            round(self.created * 1000),
            str(self.status),
            spec.name,
            spec.tenant or "",
            spec.meta,
        )

    @classmethod
    @decoding("job")
    def decode(cls, cell: bytes, packed_spec: bytes, now: int) -> Progress:
        job, spec = codec.unpack(cell), codec.unpack_job(packed_spec)
        if not isinstance(spec.meta, dict):  # 0.1.0 stored whatever it was given
            spec.meta = {} if spec.meta is None else {"value": spec.meta}
        lanes, cap, presumed = dict(job["lanes"]), job.get("cap"), job.get("presumed", 0)
        message = job.get("cause") or None
        if not message and (full := job.get("full")) and "ended" not in job:
            message = f"{_CANNOT_MOVE} {one_line(full)}" if isinstance(full, str) else MEMORY_NOTICE
        if job["stalled"] and now < job.get("trouble_until", 0):
            message = message or one_line(job["trouble"])
        if now < job.get("declined_until", 0) and "ended" not in job:
            message = message or f"Some runs wait for a worker that can run them. {one_line(job['declined'])}"
        if "fault" in job:
            message = message or f"Redis refuses to queue its runs, so they wait: {one_line(job['fault'])}"
        usage = Usage.of(dict(job.get("spend", {})), presumed)
        if pause := _pause(job) if job["status"] == JobStatus.PAUSED else None:
            message = pause.message(
                cap, job.get("spent", 0) + presumed, presumed, usage.cost is None, job.get("needed", 0)
            )
        return cls(
            spec=spec,
            status=JobStatus(job["status"]),
            message=message,
            items=(items := job.get("mapped", job["total"])),
            items_started=min(job["admitted"], items),
            items_finished=items if job.get("tiers") else job["finished"] - (job["total"] - items),
            items_failed=job["mapped_failed"] if job.get("tiers") else job["failed"],
            roots=job["admitted"],
            tiers=tuple(range(first, first + count) for first, count in job.get("tiers", ())),
            report_id=item_id(spec.id, job["total"] - 1) if job.get("reduced") else None,
            loading=not job.get("sealed") and job["status"] != JobStatus.CANCELLED,
            inputs=Inputs(*job.get("inputs", ())),
            inputs_complete=bool(job.get("sealed")),
            runs=job["runs"],
            runs_open=job["open"],
            runs_working=job["running"] - job["stalled"],
            runs_throttled=job["stalled"] + job["starved"],
            runs_queued=sum(lane["sent"] + lane["waiting"] for lane in lanes.values()),
            runs_in_background=job["background"],
            runs_in_batches=job.get("deferred", 0),
            calls_in_flight=job.get("calls", 0),
            usage=usage,
            budget=cap and cap / NANOS_PER_DOLLAR,
            reserved=job.get("held", 0) / NANOS_PER_DOLLAR,
            created=job["made"] / 1000,
            began=_seconds(job.get("began")),
            ended=_seconds(job.get("ended")),
            now=now / 1000,
            queues=tuple(lanes),
            detached=spec.detached or "detached" in job,
            archive=job.get("archive"),
            uncollected=bool(spec.meta.get("keep_until_collected")) and "collected" not in job,
            pause=pause,
            steps=job.get("steps", 0),
            has_unnumbered_steps=job.get("stops", 0) < job["runs"],
        )


@dataclass(frozen=True, slots=True)
class Node:
    """A run without its history, which is cheap enough to list by the hundred thousand."""

    id: str
    name: str
    job_id: str
    parent_id: str | None
    status: RunStatus
    children: list[str]
    spend: Spend  # of its subtree
    began: float | None
    ended: float | None
    group: str | None  # the chord that it is part of
    at_rest: bool  # it has finished, and no provider's batch has yet to bill it
    marks: str = ""  # the numbers of its steps: see lua/events.lua

    @property
    def cost(self) -> float | None:
        return total_of(self.spend).cost

    @classmethod
    def decode(cls, packed: bytes) -> Node:
        run, children = codec.unpack(packed)
        status, parent = RunStatus(run["status"]), run["lineage"][-1] if run["lineage"] else None
        facts = dict(run.get("spend", {})), _seconds(run.get("began")), _seconds(run.get("ended")), run.get("joins")
        at_rest = status.finished and "escrow" not in run
        return cls(run["id"], run["name"], run["job"], parent, status, children, *facts, at_rest, run.get("marks", ""))


def _pause(job: Json) -> Pause:
    """Fleet 0.1.0 stored no kind. Its only causes that mattered were "budget" and one fixed sentence."""
    kind = job.get("pause_kind") or ("input" if job["cause"].startswith("Reading its inputs stopped") else job["cause"])
    return Pause(PauseCause(kind) if kind in set(PauseCause) else PauseCause.TROUBLE, job["cause"])


def _seconds(milliseconds: int | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000

"""Snapshots of what a cluster holds: jobs, runs and workers."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from fleet.core import codec
from fleet.core.errors import FleetError, describe
from fleet.core.history import RunStatus
from fleet.core.pauses import BUDGET, pause_message
from fleet.core.records import JobSpec
from fleet.core.text import one_line
from fleet.core.usage import NANOS_PER_DOLLAR, Usage

MEMORY_NOTICE = (
    "Redis is close to its memory limit, so no new work is taken in. "
    "Raise maxmemory, or move finished work out with `fleet prune --archive DIR`."
)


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
    at_budget: bool = False  # it is paused, and goes on only with more money

    @classmethod
    def from_reply(cls, reply: list[Any]) -> Progress:
        try:
            return cls._decode(reply)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise FleetError(f"What Redis holds for the job is damaged ({describe(error)}).") from None

    @classmethod
    def _decode(cls, reply: list[Any]) -> Progress:
        job, spec, now = codec.unpack(reply[0]), codec.unpack_job(reply[1]), reply[2]
        if not isinstance(spec.meta, dict):  # 0.1.0 stored whatever it was given
            spec.meta = {} if spec.meta is None else {"value": spec.meta}
        lanes, cap, presumed = dict(job["lanes"]), job.get("cap"), job.get("presumed", 0)
        message = job.get("cause") or (MEMORY_NOTICE if job.get("full") and "ended" not in job else None)
        if job["stalled"] and now < job.get("trouble_until", 0):
            message = message or one_line(job["trouble"])
        if now < job.get("declined_until", 0) and "ended" not in job:
            message = message or f"Some runs wait for a worker that can run them. {one_line(job['declined'])}"
        if "fault" in job:
            message = message or f"Redis refuses to queue its runs, so they wait: {one_line(job['fault'])}"
        if job["status"] == JobStatus.PAUSED:
            message = pause_message(job["cause"], cap, job.get("spent", 0) + presumed, presumed)
        return cls(
            spec=spec,
            status=JobStatus(job["status"]),
            message=message,
            items=job["total"],
            items_started=job["admitted"],
            items_finished=job["finished"],
            items_failed=job["failed"],
            loading=not job.get("sealed") and job["status"] != JobStatus.CANCELLED,
            runs=job["runs"],
            runs_open=job["open"],
            runs_working=job["running"] - job["stalled"],
            runs_throttled=job["stalled"] + job["starved"],
            runs_queued=sum(lane["sent"] + lane["waiting"] for lane in lanes.values()),
            runs_in_background=job["background"],
            runs_in_batches=job.get("deferred", 0),
            calls_in_flight=job.get("calls", 0),
            usage=Usage.of(dict(job.get("spend", {})), presumed),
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
            at_budget=job["status"] == JobStatus.PAUSED and job["cause"] == BUDGET,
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
    cost: float | None  # of its subtree
    began: float | None
    ended: float | None
    group: str | None  # the chord that it is part of

    @classmethod
    def from_reply(cls, reply: bytes) -> Node:
        run, children = codec.unpack(reply)
        unpriced = any(tally[1] for tally in dict(run.get("spend", {})).values())
        cost = None if unpriced else run.get("spent", 0) / NANOS_PER_DOLLAR
        parent = run["lineage"][-1] if run["lineage"] else None
        times = _seconds(run.get("began")), _seconds(run.get("ended"))
        return cls(
            run["id"],
            run["name"],
            run["job"],
            parent,
            RunStatus(run["status"]),
            children,
            cost,
            *times,
            run.get("joins"),
        )


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    name: str
    pid: int
    version: str
    app: str
    agents: dict[str, str]  # name -> fingerprint, which a factory does not have
    queues: list[str]
    concurrency: int
    runs: int

    @classmethod
    def from_reply(cls, reply: list[Any]) -> WorkerInfo:
        info = codec.unpack(reply[0])  # a newer worker may say more
        return cls(**{name: info[name] for name in cls.__annotations__ if name != "runs"}, runs=reply[1])


def _seconds(milliseconds: int | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000

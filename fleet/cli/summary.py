"""A job's progress in words, and as JSON."""

from __future__ import annotations

import argparse
import dataclasses
import datetime

from fleet.cli.connection import command_for
from fleet.cli.terminal import counted, money
from fleet.cluster.client.jaeger_urls import job_url
from fleet.core.endings import shortfall
from fleet.core.messages import Json
from fleet.core.state import State
from fleet.stores.redis.snapshots import Progress


def resume_command(progress: Progress, args: argparse.Namespace) -> str:
    """At the cap, it suggests twice as much."""
    more = ["--budget", f"{2 * (progress.budget or 0):.9f}".rstrip("0").rstrip(".")] if progress.at_budget else []
    return command_for(args, "resume", progress.spec.id, *more)


def spend_line(progress: Progress) -> str:
    cost = progress.usage.cost
    return money(cost) if cost is None or progress.budget is None else f"{money(cost)} of {money(progress.budget)}"


def work_line(progress: Progress) -> str:
    throttled = f", {progress.runs_throttled:,} throttled" if progress.runs_throttled else ""
    batched = f", {progress.runs_in_batches:,} waiting for a batch" if progress.runs_in_batches else ""
    return f"{counted(progress.runs_working, 'agent')} running{throttled}{batched}"


def seconds_taken(progress: Progress) -> float:
    return (progress.ended or progress.now) - progress.created


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="milliseconds")


def job_json(progress: Progress) -> Json:
    spec, counts = progress.spec, vars(progress)
    return {
        "id": spec.id,
        "agent": spec.name,
        "batch": spec.batch,
        "meta": spec.meta,
        "status": progress.status,
        "message": progress.message,
        **{name: count for name, count in counts.items() if name.startswith(("items", "runs"))},
        "loading": progress.loading,
        "budget": progress.budget,
        "usage": dataclasses.asdict(progress.usage),
        **{name: timestamp(counts[name]) for name in ("created", "began", "ended")},
        "trace_id": spec.trace_id,
        "trace_url": job_url(spec),
    }


def problem_of(state: State) -> str | None:
    """Why a run that has ended gave no whole answer."""
    return shortfall(state.name, state.stop) if state.stop else None


def outcome_json(state: State) -> Json:
    return {"answer": state.stop.answer if state.stop else None, "error": problem_of(state)}

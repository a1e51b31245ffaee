"""A job's progress in words."""

from __future__ import annotations

import argparse

from fleet.cli.connection import command_for
from fleet.cli.terminal import money
from fleet.core.pauses import PauseCause
from fleet.core.text import counted
from fleet.stores.redis.snapshots import Progress


def resume_command(progress: Progress, args: argparse.Namespace) -> str:
    """At the cap, it suggests twice as much. Only Python and the HTTP API can raise a tenant's budget."""
    if progress.pause and progress.pause.cause == PauseCause.TENANT:
        return f"cluster.set_tenant({progress.spec.tenant!r}, budget=DOLLARS, ...), or wait for its next period"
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

"""`fleet retry` and `fleet rerun`."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable

from fleet.cli import following
from fleet.cli.connection import cluster_arguments, job_or_latest, open_cluster
from fleet.cli.control import provide_workers
from fleet.cli.run import leave_running, outcome_arguments, see_through
from fleet.cli.terminal import say, show, show_json
from fleet.cluster.client.cluster import Cluster
from fleet.cluster.client.job import Job
from fleet.core.results import as_text
from fleet.core.text import counted, one_line
from fleet.repair.plan import RepairPlan, WouldRepeatTools

_MOST_LINES, _LONGEST_ARGUMENTS = 20, 100


def retry_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="default: the latest job")
    parser.add_argument("--subagents", action="store_true", help="also failed subagents whose parents went on")
    _arguments(parser)


def rerun_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run, as `fleet tree` lists it")
    _arguments(parser)


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dry-run", action="store_true", help="only say what would be redone")
    add("--repeat-tools", action="store_true", help="let tools that are neither read_only nor idempotent run again")
    add("--app", help="the app for embedded workers, if it has moved (default: the one that started the job)")
    add("--detach", action="store_true", help="return while it goes on")
    outcome_arguments(parser)
    cluster_arguments(parser, workers=True)


def retry(args: argparse.Namespace) -> int:
    with open_cluster(args) as cluster:
        job = job_or_latest(cluster, args.job)
        return _repair(cluster, args, lambda **options: job.retry(subagents=args.subagents, **options))


def rerun(args: argparse.Namespace) -> int:
    with open_cluster(args) as cluster:
        return _repair(cluster, args, lambda **options: cluster.rerun(args.run, **options))


def _repair(cluster: Cluster, args: argparse.Namespace, repair: Callable[..., RepairPlan]) -> int:
    plan = repair(dry_run=True)
    job = cluster.job(plan.job_id)
    is_all = args.dry_run or not plan.runs
    if is_all and args.json:
        show_json(dataclasses.asdict(plan))
    else:
        (show if is_all else say)(_described(plan))
    if is_all:
        return 0
    if plan.repeats and not args.repeat_tools:
        raise WouldRepeatTools(plan)
    return _carry_out(cluster, job, args, repair)


def _carry_out(cluster: Cluster, job: Job, args: argparse.Namespace, repair: Callable[..., RepairPlan]) -> int:
    provide_workers(cluster, job.progress(), args)
    with following.owning():
        repair(repeat_tools=args.repeat_tools)
        following.announce(job)
        if not args.detach:
            return see_through(job, args)
        job.resume(detach=True)
        return leave_running(job, args)


def _described(plan: RepairPlan) -> str:
    def some(lines: list[str]) -> list[str]:
        rest = [f"and {len(lines) - _MOST_LINES:,} more, which --dry-run --json lists"] * (len(lines) > _MOST_LINES)
        return [f"  {one_line(line)}" for line in lines[:_MOST_LINES] + rest]

    runs = [
        f"redo {run.run_id} ({run.agent}) "
        + (f"after turn {run.turns_kept}" if run.turns_kept else "from its start")
        + f", dropping {counted(run.turns_dropped, 'turn')}" * bool(run.turns_dropped)
        for run in plan.runs
    ]
    repeats = [
        f"repeat {call.tool} {as_text(call.args)[:_LONGEST_ARGUMENTS]} in {call.run_id} ({call.agent})"
        for call in plan.repeats
    ]
    skipped = [f"leave {run.run_id}: {run.reason}" for run in plan.skipped]
    return "\n".join([one_line(str(plan)), *some(runs), *some(repeats), *some(skipped)])

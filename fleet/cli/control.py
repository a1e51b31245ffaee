"""`fleet cancel` and `fleet resume`."""

from __future__ import annotations

import argparse

from fleet.cli import following
from fleet.cli.connection import budget_argument, cluster_arguments, job_or_latest, open_cluster
from fleet.cli.jobs import job_or_run
from fleet.cli.run import leave_running, outcome_arguments, see_through
from fleet.cli.terminal import money, say, show
from fleet.cluster.client.cluster import Cluster
from fleet.core.errors import FleetError
from fleet.stores.redis.snapshots import JobStatus, Progress


def cancel_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="a job, or a run as `fleet tree` lists it")
    cluster_arguments(parser)


def cancel(args: argparse.Namespace) -> int:
    with open_cluster(args) as cluster:
        found = [(id, *_target(cluster, id)) for id in args.ids]  # so that a mistyped id cancels nothing
        for id, what, ended in found:
            if ended:
                show(f"Nothing to cancel: {what} is already {ended}.")
            else:
                cluster.cancel(id, "it was stopped with `fleet cancel`")
                show(f"Cancelled {what}. What had finished is kept.")
    return 0


def _target(cluster: Cluster, id: str) -> tuple[str, str | None]:
    """What the id names, and its status if it has ended."""
    job, run_id = job_or_run(cluster, id)
    if run_id:
        state = job.load(run_id)
        return f"run {id} ({state.name})", state.status if state.status.finished else None
    progress = job.progress()
    return f"job {id}", progress.status if progress.ended or progress.status == JobStatus.CANCELLED else None


def resume_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("job", nargs="?", metavar="JOB", help="default: the one job that has not ended, or else the latest")
    budget_argument(parser, "a new cap for the whole job, counting what it has spent")
    add("--app", help="the app for embedded workers, if it has moved (default: the one that started the job)")
    add("--detach", action="store_true", help="return while it goes on")
    outcome_arguments(parser)
    cluster_arguments(parser, workers=True)


def resume(args: argparse.Namespace) -> int:
    with open_cluster(args) as cluster:
        job = job_or_latest(cluster, args.job or _the_open_job(cluster))
        progress = job.progress()
        if not progress.ended and progress.status != JobStatus.CANCELLED:
            if args.budget and args.budget <= (spent := (progress.usage.cost or 0) + progress.usage.presumed_cost):
                raise FleetError(f"--budget is for the whole job, which has used {money(spent)}. Give more than that.")
            provide_workers(cluster, progress, args)
        with following.owning():
            job.resume(args.budget, detach=args.detach)
            if not progress.ended:
                following.announce(job)
                if args.detach:
                    return leave_running(job, args)
            if progress.spec.meta.get("command") == "research":
                from fleet.cli.research import resumed

                return resumed(args, job)
            if progress.loading:
                say(f"Not all its inputs are in. If its submitter has gone, call map again with id={job.id!r}.")
            return see_through(job, args)


def _the_open_job(cluster: Cluster) -> str | None:
    ids = [job.spec.id for job in cluster.jobs(only_open=True) if job.status != JobStatus.CANCELLED]
    if len(ids) > 1:
        raise FleetError(f"{len(ids):,} jobs have not ended, such as {ids[-1]}. Name one; `fleet jobs` lists them.")
    return ids[0] if ids else None


def provide_workers(cluster: Cluster, progress: Progress, args: argparse.Namespace) -> None:
    spec, app = progress.spec, args.app or progress.spec.app
    if cluster.embedded and app:
        cluster.embedded.start_workers(app, args.workers, args.concurrency, [spec.home, *progress.queues])
    elif cluster.embedded and not any(spec.queue in worker.queues for worker in cluster.workers()):
        raise FleetError(f"No live worker serves job {spec.id}. Name the app that has its agents with --app.")

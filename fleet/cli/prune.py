"""`fleet prune`: remove or archive finished work."""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.cli.connection import cluster_arguments, command_for, open_cluster
from fleet.cli.filters import filter_arguments, filters_of
from fleet.cli.terminal import say, show
from fleet.cluster.client.prune import Archiver, prunable
from fleet.core.errors import FleetError
from fleet.core.text import counted
from fleet.event_loop import wait_for
from fleet.stores.history.filters import Filters, seconds_in

if TYPE_CHECKING:
    from fleet.cluster.client.cluster import Cluster

_FOLLOW_SECONDS = 0.5


def _age(text: str) -> float:
    if (seconds := seconds_in(text)) is None:
        raise argparse.ArgumentTypeError(f"give a number and s, m, h, d or w, such as 7d, not {text!r}")
    return seconds


def prune_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help="only these jobs (default: every finished one)")
    add("--archive", metavar="DIR", help="save the runs in this folder first, and finished items of running batches")
    add("--older-than", type=_age, default=0, metavar="AGE", help="only jobs that ended this long ago, such as 7d")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--dry-run", action="store_true", help="list the jobs and change nothing")
    how.add_argument("--follow", action="store_true", help="archive batches' items as they finish, and remove no job")
    filter_arguments(parser)
    cluster_arguments(parser)


def prune(args: argparse.Namespace) -> int:
    if args.follow and args.archive is None:
        raise FleetError("--follow moves finished items to files, so it needs --archive DIR.")
    if args.archive == "":  # as from a shell variable that is not set
        raise FleetError("--archive needs a folder.")
    where = "" if args.archive is None else f" They are archived in {args.archive}."
    ids, filters = args.jobs or None, filters_of(args)
    with open_cluster(args) as cluster:
        _collect_research(cluster, args)
        if args.dry_run:
            for job in wait_for(prunable(cluster, ids, args.archive is not None, args.older_than, filters)):
                whole = job.ended or job.status == "cancelled"
                what = counted(job.runs, "run") if whole else f"only its {counted(job.items_finished, 'finished item')}"
                show(f"{job.spec.id}  {job.status}  {what}")
            say("Nothing was changed.")
        elif args.follow:
            say(
                f"Moved {counted(_follow(cluster, args.jobs, args.archive, filters), 'run')} out of the cluster.{where}"
            )
        elif (
            pruned := cluster.prune(ids, archive=args.archive, older_than=args.older_than, **filters)
        ).jobs or pruned.runs:
            say(f"Removed {counted(len(pruned.jobs), 'job')} and {counted(pruned.runs, 'run')}.{where}")
        else:
            say("There is nothing to prune.")
    return 0


def _collect_research(cluster: Cluster, args: argparse.Namespace) -> None:
    """Answers that only the cluster has would be paid for again."""
    if not cluster.jobs(where={"command": "research"}, limit=1):
        return
    from fleet.research.collecting import collect_all

    collect_all(Path(args.dir).expanduser(), cluster)
    for job in cluster.jobs(where={"command": "research"}):
        if job.uncollected and job.ended and not args.jobs:
            export = command_for(args, "export", job.spec.id)
            say(f"Kept job {job.spec.id}, whose answers nobody has collected. Run `{export}`, or prune it by its id.")


def _follow(cluster: Cluster, ids: list[str], folder: str, filters: Filters) -> int:
    """The jobs themselves stay, since someone may still be reading their results."""
    if filters or not ids:
        batches = [job.spec.id for job in cluster.jobs(only_open=True, **filters) if job.spec.batch]
        ids = [id for id in batches if id in ids or not ids]
    if not ids:
        raise FleetError("No batch is running, so there is nothing to follow.")
    going, moved = {cluster.job(id): Archiver(cluster.store, id, folder) for id in ids}, 0
    say(f"Archiving the items of {', '.join(ids)} as they finish.")
    while going:
        for job, archiver in list(going.items()):
            if job.progress().ended:
                del going[job]
            moved += wait_for(archiver.move_finished())
        time.sleep(_FOLLOW_SECONDS if going else 0)
    return moved

"""The options that several commands share: which cluster, which job, and how much it may spend."""

from __future__ import annotations

import argparse
import math
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.core.errors import FleetError
from fleet.core.limits import LARGEST_BUDGET

if TYPE_CHECKING:
    from fleet.cluster.client.cluster import Cluster
    from fleet.cluster.client.job import Job
    from fleet.cluster.client.submission import JobOptions

_DIRECTORY = ".fleet"


def cluster_arguments(parser: argparse.ArgumentParser, *, workers: bool = False, url: bool = True) -> None:
    """With `workers`, the command starts embedded workers when it has no URL."""
    add = parser.add_argument_group("cluster").add_argument
    if url:
        add("--url", default=os.environ.get("FLEET_URL"), help="a cluster's Redis (default: FLEET_URL)")
    add("--dir", default=_DIRECTORY, help="without a URL, the embedded cluster's folder (default: %(default)s)")
    if workers:
        add("--workers", type=at_least(0), default=2, metavar="N", help="embedded workers (default: 2)")
        add("--concurrency", type=at_least(1), default=500, metavar="N", help="runs on each (default: 500)")


def budget_argument(parser: argparse._ActionsContainer, help: str = "the most it may spend (default: 5)") -> None:
    parser.add_argument("--budget", type=_budget, metavar="USD", help=f"{help}; 'inf' lifts the cap")


def _budget(text: str) -> float:
    try:
        amount = float(text.removeprefix("$"))
    except ValueError:
        amount = 0
    if not (0 < amount <= LARGEST_BUDGET or amount == math.inf):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of dollars above 0 and up to {LARGEST_BUDGET:,}")
    return amount


def economy_arguments(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--economy", action="store_true", help="send turns through the batch API: half the price, up to a day each")
    add("--economy-deadline", type=at_least(1), metavar="SECONDS", help="--economy, with live calls after this long")


def economy_options(args: argparse.Namespace) -> JobOptions:
    if args.economy_deadline:
        return {"economy": True, "economy_deadline": args.economy_deadline}
    return {"economy": args.economy}


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


def has_cluster(args: argparse.Namespace) -> bool:
    return bool(args.url) or Path(args.dir).expanduser().is_dir()


def open_cluster(args: argparse.Namespace, app: str | None = None) -> Cluster:
    """The cluster at --url, or else the embedded one, with workers for `app` if it is given."""
    from fleet.cluster.client.cluster import Cluster

    if args.url:
        return Cluster(args.url)
    if app is not None:
        return Cluster.local(app, args.workers, args.concurrency, args.dir)
    if not has_cluster(args):  # looking must not leave a new cluster behind
        raise FleetError(
            f"There is no cluster in {args.dir}. Go to the folder where the job was started, or give --dir or --url."
        )
    return Cluster.local(directory=args.dir)


def job_or_latest(cluster: Cluster, id: str | None) -> Job:
    from fleet.stores.history.database import HistoryUnavailable

    if id is None:
        try:
            jobs = cluster.jobs(limit=1)
        except HistoryUnavailable:  # an open job's status says what that means for it
            if not (jobs := cluster.jobs(only_open=True)):
                raise
        if not jobs:
            raise FleetError("There is no job on this cluster. Start one with `fleet run` or `fleet research`.")
        id = jobs[-1].spec.id
    return cluster.job(id)


def command_for(args: argparse.Namespace, *words: str) -> str:
    """A command for the same cluster, to be shown. A URL that may hold a password is not repeated."""
    if args.url and args.url != os.environ.get("FLEET_URL"):
        words += ("--url", "URL" if "@" in args.url or "password" in args.url else args.url)
    elif not args.url and args.dir != _DIRECTORY:
        words += ("--dir", args.dir)
    return shlex.join(["fleet", *words])

"""`fleet stats`: what finished runs did and cost."""

from __future__ import annotations

import argparse
from typing import get_args

from fleet.cli.connection import cluster_arguments, open_cluster
from fleet.cli.filters import filter_arguments, filters_of
from fleet.cli.terminal import duration, money, say, show_json, show_table
from fleet.core.text import one_line
from fleet.stores.history.stats import By, Stat


def stats_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", choices=get_args(By), default="agent", help="what each row is (default: agent)")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    filter_arguments(parser)
    cluster_arguments(parser)


def stats(args: argparse.Namespace) -> int:
    with open_cluster(args) as cluster:
        found = cluster.stats(args.by, **filters_of(args))
    if args.json:
        show_json([{args.by: name, **_as_json(stat)} for name, stat in found.items()])
    elif not found:
        say("There is nothing to count: no such run has finished.")
    else:
        heading = (
            args.by.upper(),
            "CALLS" if args.by in ("model", "tool") else "RUNS",
            "FAILED",
            "COST",
            "TIME",
            "EACH",
        )
        show_table([heading, *(_row(name, stat) for name, stat in found.items())], right=range(1, 6))
    return 0


def _as_json(stat: Stat) -> dict[str, float | None]:
    return {"count": stat.total, "failures": stat.failures, "cost": stat.cost, "seconds": stat.seconds}


def _row(name: str, stat: Stat) -> tuple[str, ...]:
    times = duration(stat.seconds), duration(stat.seconds / max(stat.total, 1))
    return one_line(name, 48) or "(none)", f"{stat.total:,}", f"{stat.failures:,}", money(stat.cost), *times

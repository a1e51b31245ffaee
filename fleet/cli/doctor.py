"""`fleet doctor`: is everything in place for jobs to run, survive and be seen?"""

from __future__ import annotations

import argparse
import contextlib
import logging
import tempfile

from fleet.cli.connection import cluster_arguments, has_cluster, open_cluster
from fleet.cli.terminal import say, show_json, show_table
from fleet.cluster.client.diagnostics import (
    Finding,
    check_collector,
    check_history,
    check_key,
    check_redis,
    check_workers,
)
from fleet.core.errors import FleetError

_DEFAULT_MODEL = "claude-haiku-5-5"


def doctor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument("--live", action="store_true", help="also spend a few cents on real requests to a model")
    parser.add_argument("--model", metavar="NAME", help=f"the model for --live (default: {_DEFAULT_MODEL})")
    cluster_arguments(parser)


def doctor(args: argparse.Namespace) -> int:
    logging.getLogger("fleet").setLevel(logging.ERROR)  # the finding says it better
    if args.model and not args.live:
        raise FleetError("--model names the model for --live. Add --live, which spends a few cents.")
    findings = [*_check_cluster(args), check_key(), check_collector()]
    if args.live:
        findings += _check_live(args.model or _DEFAULT_MODEL)
    if args.json:
        show_json([finding._asdict() for finding in findings])
    else:
        show_table([(finding.level, finding.check, finding.message) for finding in findings])
    return int(any(finding.level == "failed" for finding in findings))


def _check_live(name: str) -> list[Finding]:
    from fleet.cli.doctor_live import BUDGET_DOLLARS, LiveChecks
    from fleet.models import model_named

    try:
        model = model_named(name)
    except ValueError as error:
        raise FleetError(str(error)) from None
    cost = f"They should cost a few cents, and stop at ${BUDGET_DOLLARS}." if model.price else "Its price is unknown."
    say(f"Sending about ten real requests to {model.source}. {cost}")
    return list(LiveChecks(model).findings())


def _check_cluster(args: argparse.Namespace) -> list[Finding]:
    with contextlib.ExitStack() as stack:
        if not has_cluster(args):  # see whether one can start, and leave nothing
            args.dir = stack.enter_context(tempfile.TemporaryDirectory())
        try:
            cluster = stack.enter_context(open_cluster(args))
            return [*check_redis(cluster), check_history(cluster), *check_workers(cluster)]
        except FleetError as error:
            return [Finding("redis", "failed", str(error))]

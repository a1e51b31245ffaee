"""`fleet doctor`: is everything in place for jobs to run, survive and be seen?"""

from __future__ import annotations

import argparse
import contextlib
import logging
import tempfile

from fleet.cli.connection import cluster_arguments, has_cluster, open_cluster
from fleet.cli.terminal import show_json, show_table
from fleet.cluster.client.diagnostics import Finding, check_collector, check_key, check_redis, check_workers
from fleet.core.errors import FleetError


def doctor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    cluster_arguments(parser)


def doctor(args: argparse.Namespace) -> int:
    logging.getLogger("fleet").setLevel(logging.ERROR)  # the finding says it better
    findings = [*_check_cluster(args), check_key(), check_collector()]
    if args.json:
        show_json([finding._asdict() for finding in findings])
    else:
        show_table([(finding.level, finding.check, finding.message) for finding in findings])
    return int(any(finding.level == "failed" for finding in findings))


def _check_cluster(args: argparse.Namespace) -> list[Finding]:
    with contextlib.ExitStack() as stack:
        if not has_cluster(args):  # see whether one can start, and leave nothing
            args.dir = stack.enter_context(tempfile.TemporaryDirectory())
        try:
            cluster = stack.enter_context(open_cluster(args))
            return [*check_redis(cluster), *check_workers(cluster)]
        except FleetError as error:
            return [Finding("redis", "failed", str(error))]

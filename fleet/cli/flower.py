"""`fleet flower`: Celery's monitor, for a cluster."""

from __future__ import annotations

import argparse
import logging

from fleet.cli.connection import cluster_arguments, open_cluster
from fleet.cli.serving import address, log_arguments, start_logging
from fleet.cluster.celery.flower import PORT, serve


def flower_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--http",
        type=address,
        default=f"127.0.0.1:{PORT}",
        metavar="HOST:PORT",
        help="off loopback it needs FLOWER_BASIC_AUTH=USER:PASSWORD (default: %(default)s)",
    )
    log_arguments(parser)
    cluster_arguments(parser)


def flower(args: argparse.Namespace) -> int:
    start_logging(args)
    host, port = args.http
    with open_cluster(args) as cluster:
        cluster.workers()  # Flower itself would wait for an unreachable Redis in silence
        serve(cluster.url, host, port, lambda page: logging.getLogger("fleet").info("Flower: %s", page))
    return 0

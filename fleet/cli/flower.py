"""`fleet flower`: Celery's monitor, for a cluster."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

from fleet.cli.connection import cluster_arguments, open_cluster
from fleet.cli.serving import address, log_arguments, start_logging
from fleet.cluster.celery.flower import PORT, serve
from fleet.cluster.worker import logs
from fleet.core.errors import FleetError
from fleet.forks import when_parent_leaves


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


@contextlib.contextmanager
def running(url: str, host: str, port: int) -> Iterator[str]:
    """Flower in a process of its own, which stops with this block or with this process. Gives its page."""
    with subprocess.Popen(
        [sys.executable, "-m", __name__, host, str(port)],
        env={**os.environ, "FLEET_URL": url},  # not an argument, which other users could read
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout
        if not (said := process.stdout.readline().strip()).startswith("http://"):
            raise FleetError(said or "Flower did not start.")
        yield said


if __name__ == "__main__":
    logs.configure(json=False, level="error")
    when_parent_leaves(lambda: os.kill(os.getpid(), signal.SIGTERM))
    try:
        serve(os.environ["FLEET_URL"], sys.argv[1], int(sys.argv[2]), lambda page: print(page, flush=True))
    except FleetError as error:
        print(error)

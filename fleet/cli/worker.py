"""`fleet worker`: one worker process."""

from __future__ import annotations

import argparse
import contextlib
import os

from fleet.cli.connection import at_least, cluster_arguments
from fleet.cli.serving import address, log_arguments, start_logging
from fleet.cluster.embedded.launcher import Embedded, home_queue, locate
from fleet.cluster.worker import logs
from fleet.cluster.worker.worker import CONCURRENCY, GRACE_SECONDS, Worker
from fleet.core.errors import FleetError
from fleet.core.records import DEFAULT_QUEUE
from fleet.engine.addresses import App


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 60")
    return float(text)


def worker_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("app", metavar="APP", help="the module or file that defines the agents")
    add("--concurrency", type=at_least(1), default=CONCURRENCY, metavar="N", help="runs at once (default: %(default)s)")
    add("--queues", metavar="Q,...", help=f"the queues to serve (default: {DEFAULT_QUEUE})")
    add(
        "--grace",
        type=_seconds,
        default=GRACE_SECONDS,
        metavar="SECONDS",
        help="how long steps may go on after SIGTERM, before their runs are handed back (default: %(default)g)",
    )
    add("--http", type=address, metavar="HOST:PORT", help="serve /metrics, /healthz and /readyz there")
    log_arguments(parser)
    cluster_arguments(parser)


def worker(args: argparse.Namespace) -> int:
    app = App.load(args.app)
    if not app.names:  # it would take other workers' runs, and fail them
        raise FleetError(
            f"{args.app} has no agent at its top level. Name the module or file that defines yours; "
            "for `fleet research`, it is fleet.research.agents."
        )
    start_logging(args)  # after the app, which may have set up logging of its own
    with contextlib.ExitStack() as stack:
        url, home = args.url, DEFAULT_QUEUE
        history_url = os.environ.get("FLEET_HISTORY_URL") if url else None
        if not url:
            url, home = stack.enter_context(contextlib.closing(Embedded(args.dir))).url, home_queue(locate(args.app))
        queues = [home] if args.queues is None else args.queues.replace(",", " ").split()
        process = Worker(
            app, url, concurrency=args.concurrency, queues=queues, grace=args.grace, history_url=history_url
        )
        process.runner.observers.append(logs.Endings())
        if args.http:
            from fleet.cluster.worker import health

            health.serve(process, *args.http)
        process.run(stack.close)

"""`fleet up`: the embedded cluster, kept running for other commands and programs."""

from __future__ import annotations

import argparse
import contextlib
import shlex
import signal
import threading

from fleet.cli.connection import cluster_arguments
from fleet.cli.flower import running
from fleet.cli.serving import address
from fleet.cli.terminal import say, show_table
from fleet.cluster.celery.flower import PORT
from fleet.cluster.client.cluster import Cluster
from fleet.core.text import counted
from fleet.telemetry.trace_settings import jaeger_page


def up_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("app", nargs="?", default="fleet.research.agents", metavar="APP", help="default: the research agents")
    add("--flower", action="store_true", help="also start Flower, Celery's monitor")
    add(
        "--flower-http",
        type=address,
        metavar="HOST:PORT",
        help=f"where; off loopback it needs FLOWER_BASIC_AUTH=USER:PASSWORD (default: 127.0.0.1:{PORT})",
    )
    cluster_arguments(parser, workers=True, url=False)


def up(args: argparse.Namespace) -> int:
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster.local(args.app, args.workers, args.concurrency, args.dir))
        assert cluster.embedded
        agents = {name for worker in cluster.workers() if cluster.home in worker.queues for name in worker.agents}
        rows = [
            ("Workers", f"{args.workers}, for {counted(args.concurrency, 'run')} each"),
            ("Agents", ", ".join(sorted(agents)) or "none"),
            ("Redis", f"FLEET_URL={shlex.quote(cluster.url)}"),
            ("Log", str(cluster.embedded.directory / "workers.log")),
        ]
        if args.flower or args.flower_http:
            host, port = args.flower_http or ("127.0.0.1", PORT)
            rows.append(("Flower", stack.enter_context(running(cluster.url, host, port))))
        if jaeger := jaeger_page():
            rows.append(("Jaeger", jaeger))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        show_table(rows)
        say("The cluster is up. Press Ctrl+C to stop it.")
        stop.wait()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        say("Stopping. Jobs stay stored, and workers stay for any that is detached or being followed.")
    return 0

"""`fleet serve` and `fleet token`: the HTTP API with its console, and tokens for it."""

from __future__ import annotations

import argparse
import contextlib
import os
import secrets
import signal
import threading
from pathlib import Path

from fleet.cli.connection import at_least, cluster_arguments, open_cluster
from fleet.cli.serving import address, log_arguments, start_logging
from fleet.cli.terminal import say, show
from fleet.context.values import checked_tenant
from fleet.core.errors import FleetError
from fleet.engine.addresses import App
from fleet.engine.gc_tuning import collect_seldom
from fleet.server import UPLOAD_QUOTA_MIB
from fleet.server.tokens import Tokens

_RESEARCH_APP = "fleet.research.agents"


def serve_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "app",
        nargs="?",
        metavar="APP",
        help="the module or file whose agents callers may run (default: with a URL the workers', else research)",
    )
    add("--http", type=address, default="127.0.0.1:8700", metavar="HOST:PORT", help="default: %(default)s")
    add(
        "--upload-quota",
        type=at_least(1),
        default=UPLOAD_QUOTA_MIB,
        metavar="MIB",
        help="what each tenant's research uploads may take, with their answers (default: %(default)s)",
    )
    log_arguments(parser)
    cluster_arguments(parser, workers=True)


def _operator_token() -> str | None:
    token = os.environ.get("FLEET_API_TOKEN", "").strip()
    if not all("!" <= letter <= "~" for letter in token):
        raise FleetError("FLEET_API_TOKEN must be ASCII without spaces, since it travels in a header.")
    return token or None


def serve(args: argparse.Namespace) -> int:
    try:
        from fleet.server.access import Site
        from fleet.server.listener import bind, serving
    except ModuleNotFoundError as error:
        raise FleetError(f"The server needs {error.name}. Run `pip install 'fleet-agents[server]'`.") from None

    given, stop = _operator_token(), threading.Event()
    tokens = Tokens(given or secrets.token_urlsafe(24))
    app = App.load(args.app) if args.app else None
    if app and not app.names:
        raise FleetError(f"{args.app} has no agent at its top level. Name the module or file that defines yours.")
    start_logging(args)
    collect_seldom(serve)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(bind(*args.http))  # first, so that a port in use starts no cluster
        cluster = stack.enter_context(open_cluster(args, args.app or _RESEARCH_APP))
        cluster.workers()  # a wrong URL is reported now
        site = Site(cluster, tokens, app, Path(args.dir).expanduser(), args.upload_quota * 2**20)
        url = stack.enter_context(serving(site, listener))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        # A browser keeps what follows the # to itself, so the token reaches no log.
        show(f"{url}/" if given else f"{url}/#token={tokens.operator}")
        whose = "FLEET_API_TOKEN" if given else "in that link, and lasts until the server stops"
        say(f"Serving. The token is {whose}. Press Ctrl+C to stop.")
        stop.wait()
        signal.signal(signal.SIGINT, signal.default_int_handler)
    return 0


def token_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tenant", metavar="TENANT", help="whose jobs alone it can submit, see and steer")
    parser.add_argument("--expires-in", type=at_least(1), metavar="SECONDS", help="default: never")


def token(args: argparse.Namespace) -> int:
    if not (operator := _operator_token()):
        raise FleetError("Set FLEET_API_TOKEN to the servers' own token, which signs those of tenants.")
    try:
        show(Tokens(operator).for_tenant(checked_tenant(args.tenant), args.expires_in))
    except ValueError as error:
        raise FleetError(str(error)) from None
    return 0

"""The options of commands that keep running: where they listen, and how they log."""

from __future__ import annotations

import argparse
import sys

from fleet.cluster.worker import logs


def address(text: str) -> tuple[str, int]:
    """A port alone means loopback."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


def log_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--log-format", choices=["json", "text"], help="default: text on a terminal, JSON elsewhere")
    parser.add_argument("--log-level", choices=["debug", "info", "warning", "error"], default="info")


def start_logging(args: argparse.Namespace) -> None:
    as_json = args.log_format == "json" if args.log_format else not sys.stderr.isatty()
    logs.configure(json=as_json, level=args.log_level)

"""The options with which `jobs`, `stats` and `prune` choose jobs."""

from __future__ import annotations

import argparse
from typing import cast

from fleet.core.errors import FleetError
from fleet.stores.history.filters import STATUSES, Filters, seconds_at


def _text(text: str) -> str:
    if not text:  # as from a shell variable that is not set
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"give KEY=VALUE, such as ticket=T-1, not {text!r}")
    return key, value


def _moment(text: str) -> float:
    try:
        return seconds_at(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def filter_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("which jobs").add_argument
    add("--where", type=_pair, action="append", metavar="KEY=VALUE", help="with this in their meta; may be repeated")
    add("--status", choices=STATUSES, metavar="STATUS", help=", ".join(STATUSES))
    add("--agent", type=_text, metavar="NAME", help="submitted to this agent")
    add("--tenant", type=_text, metavar="NAME", help="of this tenant")
    add("--since", type=_moment, metavar="WHEN", help="submitted since then: an age such as 7d, or an ISO date")
    add("--until", type=_moment, metavar="WHEN", help="submitted before then")


def filters_of(args: argparse.Namespace) -> Filters:
    given = {name: value for name in Filters.__annotations__ if (value := getattr(args, name)) is not None}
    if args.where:
        given["where"] = dict(args.where)
        if len(given["where"]) < len(set(args.where)):
            raise FleetError("--where has two values for one key, and no job can have both.")
    return cast(Filters, given)

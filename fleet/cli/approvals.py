"""`fleet approvals`: the calls that wait for a person."""

from __future__ import annotations

import argparse
import dataclasses
import fnmatch
import json
import time

from fleet.cli.connection import cluster_arguments, command_for, open_cluster
from fleet.cli.terminal import duration, say, show, show_json
from fleet.cluster.client.as_json import timestamp
from fleet.cluster.client.cluster import Cluster
from fleet.core.errors import FleetError
from fleet.core.text import counted
from fleet.engine.approvals import Approval


def approvals_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=["list", "approve", "deny"], default="list")
    add("ids", nargs="*", metavar="ID", help="the calls to decide, as the list shows them")
    add("--all", action="store_true", help="decide every call that the list would show")
    add("--job", help="only this job's calls")
    add("--tool", metavar="NAME", help="only calls to this tool; * stands for any text")
    add("--reason", default="", metavar="TEXT", help="with deny, what the model is told")
    add("--stop", action="store_true", help="with deny, also end the run that asked")
    add("--by", default="", metavar="NAME", help="who decides, for the record")
    add("--json", action="store_true", help="print the calls that wait, or that were decided, as a JSON list")
    cluster_arguments(parser)


def approvals(args: argparse.Namespace) -> int:
    if args.action != "list" and bool(args.ids) == args.all:
        raise FleetError(
            f"Give either the ids of the calls to {args.action}, as `fleet approvals` lists them, or --all."
        )
    if args.ids and (args.job or args.tool):
        raise FleetError("--job and --tool choose calls for the list or for --all. Leave them out when you give ids.")
    if (args.reason or args.stop) and args.action != "deny":
        raise FleetError("--reason and --stop go with `fleet approvals deny`.")
    with open_cluster(args) as cluster:
        if args.action == "list":
            _list(_waiting(cluster, args), args)
            return 0
        chosen = args.ids or _waiting(cluster, args)
        approving = args.action == "approve"
        if approving:
            decided = cluster.approve(*chosen, by=args.by)
        else:
            decided = cluster.deny(*chosen, reason=args.reason, stop=args.stop, by=args.by)
        if args.json:
            _show_json(decided)
        else:
            show(f"{'Approved' if approving else 'Denied'} {counted(len(decided), 'call')}.")
        if not cluster.workers() and not args.url:
            for job_id in sorted({approval.job_id for approval in decided}):
                say(f"No worker is running. Go on with: {command_for(args, 'resume', job_id)}")
    return 0


def _waiting(cluster: Cluster, args: argparse.Namespace) -> list[Approval]:
    found = cluster.approvals(cluster.job(args.job).id if args.job else None)
    found = [approval for approval in found if approval.id in args.ids] if args.ids else found
    return [approval for approval in found if fnmatch.fnmatchcase(approval.tool, args.tool or "*")]


def _show_json(found: list[Approval]) -> None:
    show_json([dataclasses.asdict(approval) | {"asked_at": timestamp(approval.asked_at)} for approval in found])


def _list(found: list[Approval], args: argparse.Namespace) -> None:
    if args.json:
        return _show_json(found)
    for each in found:
        waited = duration(time.time() - each.asked_at)
        show(f"{each.id}  {each.agent} asks to call {each.tool}  (job {each.job_id}, for {waited})")
        # Never shortened, and with newlines spelled out: a decision covers exactly this.
        show(f"  {json.dumps(each.args, ensure_ascii=False)}")
    if found:
        say(f"Decide with: {command_for(args, 'approvals', 'approve', 'ID')}, or deny; --all takes every one.")
    else:
        say("No call is waiting for approval.")

"""`fleet run`: one agent on one prompt, on a cluster."""

from __future__ import annotations

import argparse
import dataclasses
import sys

from fleet.cli import following
from fleet.cli.connection import (
    budget_argument,
    cluster_arguments,
    command_for,
    economy_arguments,
    economy_options,
    open_cluster,
)
from fleet.cli.summary import seconds_taken
from fleet.cli.terminal import duration, money, say, show, show_json
from fleet.cluster.client.as_json import job_json, outcome_json, problem_of
from fleet.cluster.client.job import Job
from fleet.cluster.client.submission import JobOptions
from fleet.core.errors import FleetError, describe
from fleet.core.limits import Limits
from fleet.core.prompts import as_state
from fleet.core.records import checked_id, new_id
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.core.text import counted
from fleet.engine.addresses import App
from fleet.engine.definition import Definition
from fleet.limits.bounds import budget_price
from fleet.stores.redis.snapshots import JobStatus, Progress


def run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("agent", metavar="APP:AGENT", help="a module or file, and an agent in it; with a URL, AGENT alone will do")
    add("prompt", metavar="PROMPT", help="the task, or - to read it from stdin")
    budget_argument(parser)
    add("--id", help="the job's id; running again with the same one joins that job")
    economy_arguments(parser)
    add("--detach", action="store_true", help="print the job's id and return while it goes on")
    outcome_arguments(parser)
    cluster_arguments(parser, workers=True)


def outcome_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="show every agent's steps as they happen")
    parser.add_argument("--json", action="store_true", help="print the job and its answer as JSON")


def run(args: argparse.Namespace) -> int:
    app, _, name = args.agent.rpartition(":")
    if not name or not (app or args.url):
        raise FleetError(f"Name the app and its agent as APP:AGENT, such as myapp.py:lead, not {args.agent!r}.")
    try:
        start = as_state(sys.stdin.read() if args.prompt == "-" else args.prompt)
        options = JobOptions(id=checked_id(args.id or new_id()), detach=args.detach) | economy_options(args)
    except ValueError as error:
        raise FleetError(str(error)) from None
    agent = _load(app, name) if app else name
    own = agent.limits if isinstance(agent, Definition) else None
    limits = dataclasses.replace(own or Limits(), budget=args.budget) if args.budget else None
    with open_cluster(args, app or None) as cluster, following.owning():
        job = cluster.submit(agent, start, limits, **options)
        following.announce(job)
        if isinstance(agent, Definition):
            _say_unpriced(agent)
        return leave_running(job, args) if args.detach else see_through(job, args)


def _say_unpriced(agent: Definition) -> None:
    models = {model.source: model for _, member in agent.family() for model in member.model.choices if not model.price}
    for source, model in sorted(models.items()):
        if nominal := budget_price(model):
            say(f"{source} has no price, so a million of its tokens count as {money(nominal.input)} against the cap.")
        else:
            say(f"No cap covers {source}, which has no price.")


def leave_running(job: Job, args: argparse.Namespace) -> int:
    say(f"It goes on in the background. Follow it with: {command_for(args, 'status', job.id, '--watch')}")
    if args.json:
        show_json(job_json(job.progress()))
    else:
        show(job.id)
    return 0


def _load(app: str, name: str) -> Definition:
    """Here as well as on the workers, for the agent's own limits and so that a mistake starts nothing."""
    try:
        return App.load(app).find([name])
    except (TypeError, ValueError) as error:
        raise FleetError(f"{name}() cannot be built without arguments: {describe(error)}.") from None


def see_through(job: Job, args: argparse.Namespace) -> int:
    """Follow a job as its owner, and print what came of it. Returns the exit code."""
    root: State | None = None

    def show_answer(progress: Progress) -> None:
        """As soon as there is one, though subagents may still be at work in the background."""
        nonlocal root
        if root is None and progress.items_finished and not progress.spec.batch:
            root = job.cluster.load(job.id)
            if not args.json and root.stop and root.stop.answer is not None:
                show(as_text(root.stop.answer))

    try:
        progress = following.follow(
            job, unit="items", verbose=args.verbose, on_tick=None if args.verbose else show_answer
        )
    except KeyboardInterrupt:
        say(f"Go on with:\n  {command_for(args, 'resume', job.id)}")
        raise
    show_answer(progress)
    if args.json:
        show_json(job_json(progress) | (outcome_json(root) if root else {}))
    if progress.status in (JobStatus.PAUSED, JobStatus.CANCELLED):
        return following.conclude(job, progress, args)
    if root and (problem := problem_of(root)):
        say(f"fleet: {problem.rstrip('.')}.")
        return 1
    totals = f"{counted(progress.runs, 'run')}, {money(progress.usage.cost)}, {duration(seconds_taken(progress))}"
    if progress.spec.batch:
        say(f"{counted(progress.items, 'item')}, {progress.items_failed:,} failed; {totals}.")
        say(f"Write its results with: {command_for(args, 'export', job.id)}")
        return following.exit_code(progress)
    say(f"Done: {totals}.")
    return 0

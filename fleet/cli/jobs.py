"""`fleet jobs` and `fleet status`. They only look, and import little so as to answer at once."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses

from fleet.cli.connection import at_least, cluster_arguments, command_for, has_cluster, job_or_latest, open_cluster
from fleet.cli.filters import filter_arguments, filters_of
from fleet.cli.summary import resume_command, seconds_taken, spend_line
from fleet.cli.terminal import duration, money, say, show, show_json, show_table
from fleet.cluster.client.as_json import ending_of, job_json, outcome_json, problem_of
from fleet.cluster.client.cluster import Cluster
from fleet.cluster.client.jaeger_urls import job_url, trace_url
from fleet.cluster.client.job import Job
from fleet.core.errors import NotFound
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.core.text import counted, one_line
from fleet.core.usage import Usage
from fleet.event_loop import wait_for
from fleet.stores.redis.snapshots import JobStatus, Progress

_PAGE = 100

Rows = list[tuple[str, str]]


def jobs_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--open", action="store_true", help="only those that have not ended")
    parser.add_argument(
        "--limit", type=at_least(1), metavar="N", help=f"the latest N (default: {_PAGE}; with --json, all)"
    )
    parser.add_argument("--before", metavar="JOB", help="only those older than this job, for the next page")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    filter_arguments(parser)
    cluster_arguments(parser)


def jobs(args: argparse.Namespace) -> int:
    found, filters, limit = [], filters_of(args), args.limit or (None if args.json else _PAGE)
    if has_cluster(args):
        with open_cluster(args) as cluster:
            found = cluster.jobs(args.open, limit=limit and limit + 1, before=args.before, **filters)
    older, found = limit and len(found) > limit, found[-(limit or 0) :]
    if args.json:
        show_json([job_json(job) for job in found])
    elif not found:
        which = "such " * bool(filters) + "open " * args.open
        say(f"There are no {which}jobs {'on this cluster' if args.url else f'in {args.dir}'}.")
    else:
        heading = ("JOB", "AGENT", "STATUS", "ITEMS", "FAILED", "RUNS", "COST", "AGE")
        show_table([heading, *map(_job_row, found)], right=range(3, 8))
    if older:
        say(f"There are older ones. Add --before {found[0].spec.id} to list them.")
    return 0


def _job_row(job: Progress) -> tuple[str, ...]:
    counts = f"{job.items_finished:,}/{job.items:,}", f"{job.items_failed:,}", f"{job.runs:,}"
    age = duration(job.now - job.created)
    return job.spec.id, one_line(job.spec.name, 24), job.status, *counts, money(job.usage.cost), age


def status_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="a job, or one of its runs (default: the latest job)")
    add("--watch", action="store_true", help="follow the job until it ends or pauses; Ctrl+C only detaches")
    add("-v", "--verbose", action="store_true", help="watch, and show every agent's steps as they happen")
    add("--json", action="store_true", help="print a JSON object")
    cluster_arguments(parser)


def status(args: argparse.Namespace) -> int:
    with open_cluster(args) as cluster:
        job, run_id = job_or_run(cluster, args.id)
        code = _watch(job, args) if args.watch or args.verbose else 0
        if run_id:
            _show_run(job.load(run_id), args)
        else:
            _show_job(job, args)
    return code


def job_or_run(cluster: Cluster, id: str | None) -> tuple[Job, str | None]:
    """The job that an id names, or the job of the run that it names together with that id."""
    try:
        return job_or_latest(cluster, id), None
    except NotFound:
        assert id
        for node in cluster.nodes([id]):
            return cluster.job(node.job_id), id
        with contextlib.suppress(NotFound):  # a batch's item may have been archived
            job = cluster.job(id.partition(".")[0])
            return job, job.load(id).id
    raise NotFound(f"There is no job or run {id!r} on this cluster. `fleet jobs` and `fleet tree` list them.")


def _watch(job: Job, args: argparse.Namespace) -> int:
    from fleet.cli import following

    try:
        progress = following.follow(job, unit="items", owner=False, verbose=args.verbose)
    except KeyboardInterrupt:
        following.say_detached(job)
        raise
    return following.exit_code(progress)


def _show_job(job: Job, args: argparse.Namespace) -> None:
    progress = job.progress()
    spec, going = progress.spec, not progress.ended and progress.status != JobStatus.CANCELLED
    root = wait_for(ending_of(job.cluster.store, progress))
    if args.json:
        return show_json(job_json(progress) | (outcome_json(root) if root else {}))
    rows = [("Job", f"{spec.id} ({spec.name})"), ("Status", f"{progress.status}, {duration(seconds_taken(progress))}")]
    if spec.batch:
        done = progress.items_finished - progress.items_failed
        left = {"started": progress.items_started - progress.items_finished}
        left["not started"] = progress.items - progress.items_started
        items = _counts(progress.items, {"done": done, "failed": progress.items_failed, **left})
        rows.append(("Items", items + "; more are being submitted" * progress.loading))
    runs = {"running": progress.runs_working, "throttled": progress.runs_throttled, "queued": progress.runs_queued}
    runs["waiting for a batch"] = progress.runs_in_batches
    runs = {"finished": progress.runs - progress.runs_open, **runs, "waiting": progress.runs_open - sum(runs.values())}
    rows += [("Runs", _counts(progress.runs, runs)), *_usage_rows(progress.usage, spend_line(progress))]
    if spec.meta and "command" not in spec.meta:
        rows.append(("Meta", one_line(as_text(spec.meta), 300)))
    if link := job_url(spec):
        rows.append(("Trace", link))
    if spec.batch and progress.items_failed and (link := job_url(spec, only_failed=True)):
        rows.append(("Failed", link))
    if going and (asking := len(job.approvals())):
        rows.append(("Asking", f"{counted(asking, 'call')}; see {command_for(args, 'approvals', '--job', job.id)}"))
    if progress.message:
        rows.append(("Why", progress.message))
    if progress.status == JobStatus.PAUSED:
        rows.append(("Go on", resume_command(progress, args)))
    elif going and not any(spec.queue in worker.queues for worker in job.cluster.workers()):
        rows.append(("Why", f"No live worker serves its queue, {spec.queue}."))
        start = command_for(args, "worker", "APP", "--queues", spec.queue)
        rows.append(("Go on", start if args.url else resume_command(progress, args)))
    _show_with_outcome(rows, root)


def _show_run(state: State, args: argparse.Namespace) -> None:
    record, usage, prompt = state.record, state.usage, state.messages[0].text
    link = trace_url(record.trace_id)
    if args.json:
        ids = {"id": state.id, "agent": state.name, "job_id": record.job, "parent_id": state.parent_id}
        facts = {"status": state.status, "prompt": prompt, "turns": state.turn, "usage": dataclasses.asdict(usage)}
        return show_json({**ids, **facts, "trace_id": record.trace_id, "trace_url": link, **outcome_json(state)})
    rows = [("Run", f"{state.id} ({state.name}), in job {record.job}"), ("Prompt", one_line(prompt, 300))]
    rows += [("Status", f"{state.status}, {counted(state.turn, 'turn')}"), *_usage_rows(usage, money(usage.cost))]
    if state.pending:
        rows.append(("Calling", ", ".join(sorted({call.name for call in state.pending}))))
    _show_with_outcome([*rows, ("Trace", link)] if link else rows, state)


def _counts(total: int, parts: dict[str, int]) -> str:
    named = ", ".join(f"{count:,} {name}" for name, count in parts.items() if count > 0)
    return named if total in parts.values() and total else f"{total:,}: {named}".removesuffix(": ")


def _usage_rows(usage: Usage, cost: str) -> Rows:
    presumed = f", and up to {money(usage.presumed_cost)} for calls that were lost" if usage.presumed_cost else ""
    prompt = usage.prompt_tokens
    cached = f" ({usage.cache_read_tokens:,} from the cache)" if usage.cache_read_tokens else ""
    tokens = f"{prompt:,} in{cached}, {usage.output_tokens:,} out, in {counted(usage.requests, 'request')}"
    return [("Cost", cost + presumed), ("Tokens", tokens)]


def _show_with_outcome(rows: Rows, state: State | None) -> None:
    if state and state.status != "cancelled" and (problem := problem_of(state)):
        rows.append(("Error", problem))
    show_table(rows)
    if state and state.stop and state.stop.answer is not None:
        show(f"\n{as_text(state.stop.answer)}")

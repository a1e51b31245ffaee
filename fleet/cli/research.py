"""`fleet research` answers a table, and `fleet export` writes a job's results as they stand."""

from __future__ import annotations

import argparse
import contextlib
import functools
from pathlib import Path

from fleet.cli import following
from fleet.cli import research_view as view
from fleet.cli.connection import (
    at_least,
    budget_argument,
    cluster_arguments,
    command_for,
    economy_arguments,
    job_or_latest,
    open_cluster,
)
from fleet.cli.terminal import show
from fleet.cluster.client.cluster import Cluster
from fleet.cluster.client.job import Job
from fleet.core.errors import FleetError, NotFound, NoWorker
from fleet.research import collecting
from fleet.research.agents import DEFAULT_MODEL
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Status
from fleet.research.cells import Summary
from fleet.research.driver import Options, Research
from fleet.research.edits import take_edits
from fleet.research.job_outputs import write_job
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.sheet import Sheet
from fleet.research.ledger.submission import Submission
from fleet.research.outputs import is_parquet, write_outputs
from fleet.research.spec import Spec, load_spec
from fleet.stores.redis.snapshots import Progress


def research_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a table, a TOML job file or a folder of documents")
    add = parser.add_argument_group("what to ask").add_argument
    add("--ask", metavar="TEMPLATE", help="such as 'Who founded {company}?' (default: the column named question)")
    add(
        "--field",
        action="append",
        metavar="NAME:TYPE:DESCRIPTION",
        help="an output column; repeat it for more. Types: text, number, yes/no, date, list, choice(a|b)",
    )
    add("--instructions", metavar="TEXT", help="guidance for every row, such as the language to answer in")
    add("--fill", action="store_true", default=None, help="write a copy of the workbook, with answers in its own cells")
    add("--sheet", help="which sheet of a workbook to read")
    add("--encoding", help="the table's encoding, if it is not recognised")
    add = parser.add_argument_group("where to look").add_argument
    add("--corpus", type=Path, metavar="DIR", help="a folder of documents; `fleet corpus` shows how they are read")
    add("--document", metavar="COLUMN", help="each row may use only the files that this column names")
    add("--exclude", action="append", metavar="PATTERN", help="files or folders of the corpus to leave out")
    add("--semantic", action="store_true", default=None, help="search by meaning too, and across languages")
    add("--web", action=argparse.BooleanOptionalAction, help="search and fetch the web")
    add("--agent", metavar="APP:NAME", help="run your own agent on each row instead")
    job = parser.add_argument_group("the job")
    add = job.add_argument
    add("--model", metavar="M", help=f"default: {DEFAULT_MODEL}; 'offline' is a stand-in that needs no key")
    add("--escalate", metavar="MODEL", help="give unsupported and not-found cells to this stronger model")
    add("--no-verify", dest="verify", action="store_false", default=None, help="do not have a checker read each value")
    budget_argument(job)
    add(
        "--sample",
        type=at_least(1),
        metavar="N",
        help="answer N random rows and forecast the cost and time of the rest",
    )
    add("--fresh", action="store_true", help="redo every row instead of reusing earlier answers; corrections stay")
    add(
        "--redo",
        action="append",
        metavar="ROWS[:FIELDS]",
        help="ask these cells again, as in 2,5-9 or all:founded or unsupported; rows count from 1",
    )
    economy_arguments(job)
    add("--detach", action="store_true", help="submit the job and return; get its results with `fleet export`")
    _output_arguments(parser, "INPUT-answers, beside the input")
    cluster_arguments(parser, workers=True)


def export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="a job's id (default: the latest job)")
    _output_arguments(parser, "the research job's own --out, or else JOB.csv", ".parquet, ")
    cluster_arguments(parser)


def _output_arguments(parser: argparse.ArgumentParser, default: str, more: str = "") -> None:
    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FILE", help=f"a {more}.csv, .tsv, .xlsx or .jsonl file (default: {default})")
    add("--report", type=Path, metavar="FILE", help="also write an HTML page with quotes, agent trees and costs")


def research(args: argparse.Namespace) -> int:
    flags = {name: value for name, value in vars(args).items() if name in Spec.model_fields and name != "input"}
    flags |= {"economy": args.economy or None, "fields": args.field and [Field.parse(text) for text in args.field]}
    spec = load_spec(args.input, **flags)
    options = Options(
        args.url, args.sample, args.fresh, args.redo or (), args.detach, args.economy_deadline, args.input
    )
    with contextlib.ExitStack() as stack:
        with view.indexing() as indexing:
            run = stack.enter_context(Research(spec, Path(args.dir).expanduser(), options, indexing))
        view.introduce(run)

        @functools.cache
        def connect() -> Cluster:
            """Called on first use, so that a run with nothing to ask starts no server."""
            cluster = stack.enter_context(open_cluster(args, run.prepared.app))
            stack.enter_context(following.owning())
            return cluster

        try:
            step, job = run.next_step(connect), None
            view.reused(run, asking=bool(step))
            while step:
                view.began(step)
                if args.detach:
                    return view.detached(step.job.id, args, spec)
                _follow(step.submission, job := step.job)
                if (step := run.next_step(connect)) and run.progress:
                    view.job_line(run.progress)
        except NoWorker as error:
            raise FleetError(f"{error} For this job, APP is {run.prepared.app}.") from None
        if args.sample and run.completed:
            workers = connect().workers() if args.url else []
            slots = (sum(w.concurrency for w in workers) or 1_000) if args.url else args.workers * args.concurrency
            return _finish(run.ledger, run.sheet, job, run.progress, args, max(slots, 1))
        return _finish(run.ledger, run.sheet, job, run.progress, args)


def _follow(submission: Submission, job: Job) -> None:
    collected = -1

    def collect(progress: Progress) -> None:
        nonlocal collected
        if progress.items_finished != collected:
            collected = collecting.collect(submission, job).items_finished

    following.follow(job, on_tick=collect)


def _finish(
    ledger: Ledger, sheet: Sheet, job: Job | None, progress: Progress | None, args: argparse.Namespace, slots: int = 0
) -> int:
    """Write the job's own files, after a forecast if there are `slots`. A few failed rows do not fail the command."""
    spec = sheet.heading.spec
    view.edited(take_edits(ledger, spec.output, even_if_foreign=False))
    left = spec.output.exists() and all(result.status is Status.NOT_ATTEMPTED for result in sheet.results())
    summary = sheet.summary() if left else Summary()
    if not left:
        view.edited(write_outputs(ledger, sheet, progress, spec.out, spec.report, summary.add))
    view.conclude(sheet, summary, progress, fresh=getattr(args, "fresh", False))
    if slots:
        view.look_ahead(sheet, summary, slots)
    if left:
        show(f"No row has finished, so {spec.output.name} is left as it was.")
    else:
        view.wrote(spec.out, spec.report)
    stopped = following.conclude(job, progress, args) if job and progress else 0
    return stopped or int(not summary.usable)


def resumed(args: argparse.Namespace, job: Job) -> int:
    """The rest of `fleet resume`, for a job that `fleet research` submitted."""
    if job.progress().loading:
        job.pause("Not all of its rows were submitted.")
        raise FleetError(f"Not all rows of job {job.id} were submitted. Run its `fleet research` command again.")
    if not ((ledger := _ledger(args)) and (submission := ledger.submission(job.id))):
        progress = following.follow(job)
        show(f"Its table is not on this machine. Get its answers with: {command_for(args, 'export', job.id)}")
        return following.conclude(job, progress, args)
    _follow(submission, job)
    if submission.spec.escalate and not submission.escalation:
        show("To go on to --escalate, run the `fleet research` command again.")
    return _finish(ledger, submission.sheet, job, collecting.collect(submission, job), args)


def _ledger(args: argparse.Namespace) -> Ledger | None:
    directory = Path(args.dir).expanduser()
    return Ledger(directory) if Ledger.exists(directory) else None


def export(args: argparse.Namespace) -> int:
    with open_cluster(args) as cluster:
        # A job that was pruned lives on in the ledger.
        pruned = ledger.latest_job() if (ledger := _ledger(args)) and not (args.job or cluster.jobs()) else None
        job_id = args.job or pruned or job_or_latest(cluster, None).id
        if not (ledger and (submission := ledger.submission(job_id))):
            out = args.out or (None if args.report else Path(f"{job_id}.csv"))
            view.edited(take_edits(ledger, out) if ledger and out and not is_parquet(out) else None)
            write_job(cluster.job(job_id), out, args.report)
            view.wrote(out, args.report)
            return 0
        progress = None
        with contextlib.suppress(NotFound):
            progress = collecting.collect(submission, cluster.job(job_id))
    sheet, spec = submission.sheet, submission.spec
    out, report = (args.out, args.report) if args.out or args.report else (spec.out, spec.report)
    view.edited(take_edits(ledger, spec.output, even_if_foreign=False))
    view.edited(write_outputs(ledger, sheet, progress, out, report))
    view.conclude(sheet, sheet.summary(), progress)
    view.wrote(out, report)
    return 0

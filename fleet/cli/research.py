"""`fleet research` answers a table, and `fleet export` writes a job's results as they stand."""

from __future__ import annotations

import argparse
import contextlib
import fcntl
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
from fleet.cli.research_session import Session, finish, follow, write
from fleet.cli.terminal import show
from fleet.cluster.client.job import Job
from fleet.cluster.embedded.server import lock
from fleet.core.errors import FleetError, NotFound, NoWorker
from fleet.core.records import digest
from fleet.research import collecting
from fleet.research.agents import DEFAULT_MODEL
from fleet.research.answers.fields import Field
from fleet.research.ledger.ledger import Ledger
from fleet.research.preparation import prepare
from fleet.research.sheet import Sheet
from fleet.research.spec import Spec, check_destinations, load_spec


def research_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a CSV, TSV, XLSX, JSON Lines, text or TOML job file")
    add = parser.add_argument_group("what to ask").add_argument
    add("--ask", metavar="TEMPLATE", help="such as 'Who founded {company}?' (default: the column named question)")
    add(
        "--field",
        action="append",
        metavar="NAME:TYPE:DESCRIPTION",
        help="an output column; repeat it for more. Types: text, number, yes/no, date, list, choice(a|b)",
    )
    add("--instructions", metavar="TEXT", help="guidance for every row, such as the language to answer in")
    add("--sheet", help="which sheet of a workbook to read")
    add("--encoding", help="the table's encoding, if it is not recognised")
    add = parser.add_argument_group("where to look").add_argument
    add("--corpus", type=Path, metavar="DIR", help="a folder of text, Markdown, HTML, PDF, DOCX or source files")
    add("--web", action=argparse.BooleanOptionalAction, help="search and fetch the web")
    add("--agent", metavar="APP:NAME", help="run your own agent on each row instead")
    job = parser.add_argument_group("the job")
    add = job.add_argument
    add("--model", metavar="M", help=f"default: {DEFAULT_MODEL}; 'offline' is a stand-in that needs no key")
    budget_argument(job)
    add(
        "--sample",
        type=at_least(1),
        metavar="N",
        help="answer N random rows and forecast the cost and time of the rest",
    )
    add("--fresh", action="store_true", help="redo every row instead of reusing earlier answers")
    economy_arguments(job)
    add("--detach", action="store_true", help="submit the job and return; get its results with `fleet export`")
    _output_arguments(parser, "INPUT-answers, beside the input")
    cluster_arguments(parser, workers=True)


def export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB", help="a job's id (default: the latest job)")
    _output_arguments(parser, "the research job's own --out, or else JOB.csv")
    cluster_arguments(parser)


def _output_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FILE", help=f"a .csv, .tsv, .xlsx or .jsonl file (default: {default})")
    add("--report", type=Path, metavar="FILE", help="also write an HTML page with quotes, agent trees and costs")


def research(args: argparse.Namespace) -> int:
    flags = {name: value for name, value in vars(args).items() if name in Spec.model_fields and name != "input"}
    flags |= {"economy": args.economy or None, "fields": args.field and [Field.parse(text) for text in args.field]}
    spec = load_spec(args.input, **flags)
    args.economy = spec.economy
    directory = Path(args.dir).expanduser()
    ledger = Ledger(directory)
    turn = lock(directory / f"research-{digest(str(spec.output.resolve()))}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB)
    if turn is None:
        raise FleetError(f"Another `fleet research` is writing {spec.output}. Let it finish; see `fleet status`.")
    with turn, contextlib.ExitStack() as stack:
        with view.indexing() as indexing:
            work = prepare(spec, ledger, url=args.url, sample=args.sample, job_file=args.input, indexing=indexing)
        view.introduce(work)
        try:
            return Session(args, work, stack).run(ledger)
        except NoWorker as error:
            raise FleetError(f"{error} For this job, APP is {work.app}.") from None


def resumed(args: argparse.Namespace, job: Job) -> int:
    """The rest of `fleet resume`, for a job that `fleet research` submitted."""
    if job.progress().loading:
        job.pause("Not all of its rows were submitted.")
        raise FleetError(f"Not all rows of job {job.id} were submitted. Run its `fleet research` command again.")
    if (sheet := _sheet_of(job.id, args)) is None:
        progress = following.follow(job)
        show(f"Its table is not on this machine. Get its answers with: {command_for(args, 'export', job.id)}")
        return following.conclude(job, progress, args)
    progress = follow(sheet, job)
    view.conclude(sheet, progress)
    return finish(sheet, job.cluster, progress, args)


def _ledger(args: argparse.Namespace) -> Ledger | None:
    directory = Path(args.dir).expanduser()
    return Ledger(directory) if Ledger.exists(directory) else None


def _sheet_of(job_id: str, args: argparse.Namespace) -> Sheet | None:
    return ledger.sheet_of(job_id) if (ledger := _ledger(args)) else None


def export(args: argparse.Namespace) -> int:
    with open_cluster(args) as cluster:
        # A job that was pruned lives on in the ledger.
        pruned = ledger.latest_job() if (ledger := _ledger(args)) and not (args.job or cluster.jobs()) else None
        job_id = args.job or pruned or job_or_latest(cluster, None).id
        sheet = _sheet_of(job_id, args)
        if sheet is None:
            job = cluster.job(job_id)
            out = args.out or (None if args.report else Path(f"{job_id}.csv"))
            heading, _ = collecting.without_sheet(job)
            check_destinations(heading.spec.input, out, args.report)
            before = job.progress()
            write(heading, lambda: collecting.without_sheet(job)[1], before, out, args.report)
            collecting.release(job, before)
            return 0
        spec = sheet.heading.spec
        out, report = (args.out, args.report) if args.out or args.report else (spec.out, spec.report)
        check_destinations(spec.input, out, report)
        progress = None
        with contextlib.suppress(NotFound):
            progress = collecting.collect(sheet, cluster.job(job_id))
    view.conclude(sheet, progress)
    write(sheet.heading, sheet.results, progress, out, report)
    return 0

"""What `fleet research` tells the person at the terminal."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path

from fleet.cli import following
from fleet.cli.connection import command_for
from fleet.cli.summary import seconds_taken
from fleet.cli.terminal import duration, money, show, status_line
from fleet.core.limits import DEFAULT_BUDGET
from fleet.core.text import counted, one_line
from fleet.research.answer_table import Columns
from fleet.research.answers.outcome import Status
from fleet.research.cells import Summary
from fleet.research.driver import Research, Step
from fleet.research.edits import Edits
from fleet.research.forecast import pilot_of
from fleet.research.ledger.sheet import Sheet
from fleet.research.offline import Offline
from fleet.research.spec import Spec
from fleet.stores.redis.snapshots import JobStatus, Progress

_FILES_LISTED = 20
_AMPLE_BUDGET = 50


@contextlib.contextmanager
def indexing() -> Iterator[Callable[[int, int], None]]:
    with status_line() as update:
        yield lambda done, total: update(done, total, f"Indexing: {done:,}/{total:,} files")


def introduce(run: Research) -> None:
    sheet, spec = run.sheet, run.sheet.heading.spec
    if spec.model == Offline.name:
        show("The offline stand-in is not a language model: it quotes the passages that match best.")
    skipped = f", of which {sheet.skipped():,} cannot be asked" if sheet.skipped() else ""
    show(f"{'Form' if spec.fill else 'Table'}: {counted(sheet.size(), 'row')}{skipped}.")
    for note in run.prepared.notes:
        show(f"  {one_line(note)}")
    columns = Columns(sheet.heading)
    for name, column in (columns.fields | columns.about).items():
        if column != name and name != "error" and not spec.fill:
            show(f"The table already has a column named {name}, so the new one is {column}.")
    edited(run.edits)
    if run.prepared.corpus:
        corpus = run.prepared.corpus.contents
        changed = f"{corpus.indexed:,} new or changed" if corpus.indexed else "none changed"
        show(f"Corpus: {counted(len(corpus.files), 'file')}, {changed}.")
        if corpus.problems:
            show(f"{len(corpus.problems):,} could not be read, or only in part:")
        # A scanned contract matters more than a logo, so documents come first.
        names = sorted(corpus.problems, key=lambda name: not name.lower().endswith((".pdf", ".doc", ".docx")))
        for name in names[:_FILES_LISTED]:
            show(f"  {one_line(name)}: {corpus.problems[name]}")
        if len(names) > _FILES_LISTED:
            show(f"  and {len(names) - _FILES_LISTED:,} more, which --report lists.")


def edited(edits: Edits | None) -> None:
    if edits:
        kept = [counted(edits.reviews, "reviewed cell")] * bool(edits.reviews)
        kept += [counted(edits.notes, "other cell")] * bool(edits.notes)
        if kept:
            show(f"Keeping your edits of {edits.path.name}: {' and '.join(kept)}.")
        show(f"A copy of {edits.path.name} as it stood is at {_near(edits.copy)}")
        if edits.unplaced:
            show(f"  Only the copy has {counted(edits.unplaced, 'row')} that Fleet did not write.")


def reused(run: Research, asking: bool) -> None:
    for job_id in run.replaced:
        show(f"Cancelled the paused job {job_id}, which this one replaces.")
    amounts = [counted(count, noun) for count, noun in ((run.reuse.rows, "row"), (run.reuse.cells, "cell")) if count]
    if amounts:
        show(f"Reused {' and '.join(amounts)} from earlier runs{'' if asking else '; nothing is new'}.")
    if run.options.redo:
        show(f"Chosen to be asked again: {counted(run.redone.cells, 'cell')}.")
    if run.redone.reviewed:
        show(f"Left alone: {counted(run.redone.reviewed, 'reviewed cell')}. To give one up, write [ask again] in it.")


def began(step: Step) -> None:
    spec = step.submission.spec
    if step.resumed:
        show(f"Going on with job {step.job.id}, which has {counted(step.rows, 'row')} to do.")
        return
    verb = "Escalating" if step.submission.escalation else "Asking"
    show(f"{verb} {counted(step.rows, 'question')} ({spec.agent or spec.model}).")
    if spec.web and (spec.budget or DEFAULT_BUDGET) < min(step.rows, _AMPLE_BUDGET):
        show("Each web call first reserves its worst case, so a larger --budget runs more rows at once.")
    following.announce(step.job)


def job_line(job: Progress) -> None:
    figures = counted(job.runs, "agent run"), money(job.usage.cost), duration(seconds_taken(job))
    show(f"Job {job.spec.id} is {job.status}: {', '.join(figures)}.")


def detached(job_id: str, args: argparse.Namespace, spec: Spec) -> int:
    show(f"Job {job_id} goes on in the background. At any time:")
    for command in ("status", "export"):
        show(f"  {command_for(args, command, job_id)}")
    if spec.escalate:
        show("Run this command again when it has ended, to go on to --escalate.")
    return 0


def conclude(sheet: Sheet, summary: Summary, job: Progress | None, fresh: bool = False) -> None:
    tally = summary.statuses
    counts = ", ".join(f"{tally[status]:,} {status}" for status in Status if tally[status])
    show(f"{counted(tally.total(), 'row')}: {counts}.")
    if job:
        job_line(job)
    for status in (Status.NOT_ATTEMPTED, Status.FAILED):
        troubles = sorted((t for t in summary.troubles.values() if t.status is status), key=lambda t: -t.rows)
        for trouble in troubles[:3]:
            more = f" and {trouble.rows - 1:,} more" if trouble.rows > 1 else ""
            show(f"{status.capitalize()}, line {trouble.first_line}{more}: {one_line(trouble.reason, 400)}")
        if troubles and status is Status.FAILED:
            show(f"Run the same command again{', without --fresh,' * fresh} to retry only what failed.")
    if summary.flagged:
        show(f"Sources have changed for {counted(summary.flagged, 'reviewed cell')}, kept as before. Look again.")
    if sheet.heading.spec.fill and summary.examples:
        _open_cells(summary, has_report=bool(sheet.heading.spec.report))
    if job and job.status == JobStatus.PAUSED and (rest := pilot_of(sheet, slots=1).rest) and rest.cost:
        show(f"At this rate the other {counted(rest.rows, 'question')} will cost {_between(*rest.cost)}.")


def _open_cells(summary: Summary, has_report: bool) -> None:
    """A filled form has no column of statuses."""
    show(f"Left empty for you: {counted(summary.open_cells, 'cell')}.{' --report shows why.' * (not has_report)}")
    for row, cell in summary.examples:
        why = "its sources have changed" if cell.sources_changed else cell.status
        show(f"  {one_line(f'{row.cells[0]}!{row.line}, {cell.name}')}: {why}")
    if (more := summary.open_cells + summary.flagged - len(summary.examples)) > 0:
        show(f"  and {more:,} more.")


def look_ahead(sheet: Sheet, summary: Summary, slots: int) -> None:
    """After a pilot. `slots` is how many rows can run at once."""
    pilot, names = pilot_of(sheet, slots), sheet.heading.field_names
    if len(names) > 1:
        show(f"Answered, of {pilot.rows:,}: {', '.join(f'{name} {pilot.answered[name]:,}' for name in names)}.")
    if (rest := pilot.rest) is None:
        show(f"No forecast: {'no row was answered' if pilot.remaining else 'the sample is the whole table'}.")
        return
    show(f"Forecast for the full job, with {counted(rest.rows, 'question')} to go:")
    if rest.cost:
        paid = summary.cost
        show(f"  cost  {_between(paid + rest.cost[0], paid + rest.cost[1])}, of which {money(paid)} is paid")
    else:
        show("  cost  unknown, as the model has no price")
    show(f"  time  {' to '.join(map(duration, rest.seconds))}, from every slot being busy to this pilot's pace")
    budget = sheet.heading.spec.budget or DEFAULT_BUDGET
    more = f", and give --budget {math.ceil(rest.cost[1])}" if rest.cost and rest.cost[1] > budget else ""
    show(f"To run it, leave out --sample{more}. These rows will be reused.")


def _between(*amounts: float) -> str:
    return " to ".join(map(money, amounts))


def wrote(*paths: Path | None) -> None:
    for path in filter(None, paths):
        show(f"Wrote {_near(path)}")


def _near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path

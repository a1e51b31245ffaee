"""What `fleet research` tells the person at the terminal."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from fleet.cli.connection import command_for
from fleet.cli.summary import seconds_taken
from fleet.cli.terminal import counted, duration, money, show, status_line
from fleet.core.limits import DEFAULT_BUDGET
from fleet.core.text import one_line
from fleet.research.answers.fields import RESULT_COLUMNS
from fleet.research.answers.outcome import Status
from fleet.research.forecast import Forecast, forecast
from fleet.research.offline import Offline
from fleet.research.preparation import Prepared
from fleet.research.sheet import Sheet
from fleet.research.spec import Spec
from fleet.research.tables.output import added_columns
from fleet.stores.redis.snapshots import JobStatus, Progress

_FILES_LISTED = 20
_AMPLE_BUDGET = 50


@contextlib.contextmanager
def indexing() -> Iterator[Callable[[int, int], None]]:
    with status_line() as update:
        yield lambda done, total: update(done, total, f"Indexing: {done:,}/{total:,} files")


def introduce(work: Prepared) -> None:
    sheet, spec = work.sheet, work.sheet.heading.spec
    if spec.model == Offline.name:
        show("The offline stand-in is not a language model: it quotes the passages that match best.")
    notes = [f"{counted(work.titles, 'row')} above the header left out"] * bool(work.titles)
    notes += [f"{sheet.skipped():,} skipped for an empty cell"] * bool(sheet.skipped())
    show(f"Table: {', '.join([counted(sheet.size(), 'row'), *notes])}.")
    names = [*(field.name for field in spec.fields), *RESULT_COLUMNS]
    for name, column in zip(names, added_columns(sheet.heading.columns, names), strict=True):
        if column != name:
            show(f"The table already has a column named {name}, so the new one is {column}.")
    if corpus := work.corpus:
        changed = f"{corpus.indexed:,} new or changed" if corpus.indexed else "none changed"
        show(f"Corpus: {counted(len(corpus.digests.keys() | corpus.problems.keys()), 'file')}, {changed}.")
        if corpus.problems:
            show(f"{len(corpus.problems):,} could not be read, or only in part:")
        # A scanned contract matters more than a logo, so documents come first.
        names = sorted(corpus.problems, key=lambda name: not name.lower().endswith((".pdf", ".doc", ".docx")))
        for name in names[:_FILES_LISTED]:
            show(f"  {one_line(name)}: {corpus.problems[name]}")
        if len(names) > _FILES_LISTED:
            show(f"  and {len(names) - _FILES_LISTED:,} more, which --report lists.")


def reused(sheet: Sheet) -> None:
    if count := sheet.reused():
        show(f"Reused {counted(count, 'row')} from earlier runs{'' if sheet.unanswered() else '; nothing is new'}.")


def asking(spec: Spec, questions: int) -> None:
    show(f"Asking {counted(questions, 'question')} ({spec.agent or spec.model}).")
    if spec.web and (spec.budget or DEFAULT_BUDGET) < min(questions, _AMPLE_BUDGET):
        show("Each web call first reserves its worst case, so a larger --budget runs more rows at once.")


def job_line(job: Progress) -> None:
    figures = counted(job.runs, "agent run"), money(job.usage.cost), duration(seconds_taken(job))
    show(f"Job {job.spec.id} is {job.status}: {', '.join(figures)}.")


def detached(job_id: str, args: argparse.Namespace) -> int:
    show(f"Job {job_id} goes on in the background. At any time:")
    for command in ("status", "export"):
        show(f"  {command_for(args, command, job_id)}")
    return 0


def conclude(sheet: Sheet, job: Progress | None, fresh: bool = False) -> None:
    tally = sheet.tally()
    counts = ", ".join(f"{tally[status]:,} {status}" for status in Status if tally[status])
    show(f"{counted(sheet.size(), 'row')}: {counts}.")
    if job:
        job_line(job)
    for reason, count, line in sheet.failures():
        show(f"Failed, line {line}{f' and {count - 1:,} more' if count > 1 else ''}: {one_line(reason, 400)}")
    if tally[Status.FAILED]:
        show(f"Run the same command again{', without --fresh,' * fresh} to retry only the failed rows.")
    if job and job.status == JobStatus.PAUSED and (rest := _forecast(sheet, slots=1)) and rest.cost:
        show(f"At this rate the other {counted(rest.rows, 'question')} will cost {_between(*rest.cost)}.")


def look_ahead(sheet: Sheet, slots: int) -> None:
    """After a pilot. `slots` is how many rows can run at once."""
    pilot, fields = sheet.pilot_outcomes(), sheet.heading.spec.fields
    if len(fields) > 1:
        found = Counter(value.name for row in pilot for value in row.values if value.status is Status.ANSWERED)
        show(f"Answered, of {len(pilot):,}: {', '.join(f'{field.name} {found[field.name]:,}' for field in fields)}.")
    if (rest := _forecast(sheet, slots)) is None:
        show(f"No forecast: {'no row was answered' if sheet.unanswered() else 'the sample is the whole table'}.")
        return
    show(f"Forecast for the full job, with {counted(rest.rows, 'question')} to go:")
    if rest.cost:
        paid = sheet.cost()
        show(f"  cost  {_between(paid + rest.cost[0], paid + rest.cost[1])}, of which {money(paid)} is paid")
    else:
        show("  cost  unknown, as the model has no price")
    show(f"  time  {' to '.join(map(duration, rest.seconds))}, from every slot being busy to this pilot's pace")
    budget = sheet.heading.spec.budget or DEFAULT_BUDGET
    more = f", and give --budget {math.ceil(rest.cost[1])}" if rest.cost and rest.cost[1] > budget else ""
    show(f"To run it, leave out --sample{more}. These rows will be reused.")


def _forecast(sheet: Sheet, slots: int) -> Forecast | None:
    pilot, rows = [outcome for outcome in sheet.pilot_outcomes() if outcome.values], sheet.unanswered()
    if not (pilot and rows):
        return None
    return forecast([outcome.cost for outcome in pilot], [outcome.span for outcome in pilot], rows, slots)


def _between(*amounts: float) -> str:
    return " to ".join(map(money, amounts))


def wrote(path: Path) -> None:
    show(f"Wrote {path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}")

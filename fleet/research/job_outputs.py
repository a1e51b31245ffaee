"""Writes any job's results, also one whose table is on another machine. Each prompt stands in for the table's row."""

import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from fleet.cluster.client.base import Client
from fleet.cluster.client.job import Item, Job
from fleet.engine.gc_tuning import collect_seldom
from fleet.event_loop import wait_for
from fleet.research import collecting
from fleet.research.answer_table import rendered, replacing, write_rows
from fleet.research.answers.evidence import tree_of
from fleet.research.answers.fields import ANSWER
from fleet.research.answers.outcome import Outcome, Status
from fleet.research.answers.task import Task
from fleet.research.cells import Cell, Heading, Result
from fleet.research.outputs import about_job, is_parquet, write_as_parquet
from fleet.research.report import write_report
from fleet.research.spec import Spec, check_destinations
from fleet.research.tables.row import Row
from fleet.research.verdict import outcome_of
from fleet.stores.redis.snapshots import Progress

ITEMS_FOR_A_PROCESS = 10_000  # fewer are decoded sooner than a process starts
_MOST_PROCESSES = 8
_PAGE = 200


def write_job(job: Job, out: Path | None, report: Path | None) -> None:
    before = job.progress()
    heading = _heading(before)
    if out and is_parquet(out):
        if before.spec.meta.get("command") == "research":
            write_as_parquet(out, heading, _rows(job, before, ".jsonl"))
        else:
            job.to_parquet(out, wait=False)
        out = None
    check_destinations(heading.spec.input, out, report)
    if out:
        with replacing(out) as draft:
            write_rows(draft, out.suffix.lower(), heading, _rows(job, before, out.suffix.lower()))
    if report:
        write_report(report, heading, _results(heading.spec, job.results(wait=False), True), about_job(before))
    collecting.release(job, before)


def _heading(job: Progress) -> Heading:
    about = job.spec.meta.get("research") or {"agent": job.spec.name, "fields": [ANSWER]}
    spec = Spec.model_validate({"input": job.spec.id, **about})
    return Heading(spec=spec, identity="", columns=["question" if spec.model else "input"])


def _results(spec: Spec, items: Iterable[Item], with_runs: bool = False) -> Iterator[Result]:
    for item in items:
        if item.state and item.status.finished:
            needs_tree = (with_runs or spec.model) and item.state.child_ids
            tree = wait_for(tree_of(item.state)) if needs_tree else [item.state]
            outcome = outcome_of(spec, spec.fields, tree, with_runs)
        else:
            outcome = Outcome(status=Status.NOT_ATTEMPTED, reason=item.error or "it has not finished")
        names = [value.name for value in outcome.values] or [field.name for field in spec.fields]
        question = Task.parse(item.input).question if spec.model else item.input
        cells = [Cell.of(outcome, name) for name in names]
        yield Result(item.index, Row(item.index, [question]), question, cells, [outcome])


def _rows(job: Job, progress: Progress, suffix: str) -> Iterator[Any]:
    """Nearly all the time goes on decoding the items' States, so those of a large batch are shared out to processes."""
    heading = _heading(progress)
    processes = min(progress.items // ITEMS_FOR_A_PROCESS, os.cpu_count() or 1, _MOST_PROCESSES)
    if processes < 2:
        yield from rendered(suffix, heading, _results(heading.spec, job.results(wait=False)))
        return
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        render = functools.partial(_render_page, job.cluster.url, job.id, suffix, heading, _PAGE)
        for page in pool.map(render, range(0, progress.items, _PAGE)):
            yield from page
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl+C to the parent, and end if it is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=lambda: (parent.join(), os._exit(1)), daemon=True).start()  # type: ignore[func-returns-value]
    collect_seldom(parent)


_client = functools.cache(Client)


def _render_page(url: str, job_id: str, suffix: str, heading: Heading, count: int, first: int) -> list[Any]:
    return list(rendered(suffix, heading, _results(heading.spec, Job(_client(url), job_id).items(first, count))))

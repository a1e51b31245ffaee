"""One run of `fleet research`, from a prepared table to the files that it writes."""

from __future__ import annotations

import argparse
import contextlib
import fcntl
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from fleet.cli import following
from fleet.cli import research_view as view
from fleet.cli.connection import (
    command_for,
    economy_options,
    open_cluster,
)
from fleet.cli.terminal import counted, show
from fleet.cluster.client.base import Client
from fleet.cluster.client.cluster import Cluster
from fleet.cluster.client.jaeger_urls import trace_url
from fleet.cluster.client.job import Job
from fleet.core.errors import FleetError
from fleet.core.records import new_id
from fleet.research import collecting
from fleet.research.answers.outcome import Status
from fleet.research.ledger.ledger import Ledger
from fleet.research.preparation import Prepared
from fleet.research.report import write_report
from fleet.research.sheet import Heading, Result, Sheet
from fleet.research.tables.output import write_table
from fleet.stores.redis.snapshots import JobStatus, Progress


class Session:
    """One run of the command, which may first have to finish the job of an earlier one."""

    def __init__(self, args: argparse.Namespace, work: Prepared, stack: contextlib.ExitStack) -> None:
        self._args, self._work, self._sheet, self._stack = args, work, work.sheet, stack
        self._opened: Cluster | None = None
        self._progress: Progress | None = None

    @property
    def _cluster(self) -> Cluster:
        """Opened on first use, so that a run with nothing to ask starts no server."""
        if self._opened is None:
            self._opened = self._stack.enter_context(open_cluster(self._args, self._work.app))
            self._stack.enter_context(following.owning())
        return self._opened

    def run(self, ledger: Ledger) -> int:
        sheet = self._sheet
        while self._completed and not sheet.job_id and (step := self._next_job(ledger)):
            owner, job = step
            if self._args.detach:
                return view.detached(job.id, self._args)
            self._progress = follow(owner, job)
            if owner is not sheet:
                sheet.reuse(self._work.search, earlier=False)
        view.conclude(sheet, self._progress, fresh=self._args.fresh)
        if self._args.sample and self._completed:
            view.look_ahead(sheet, self._slots())
        return finish(sheet, self._opened, self._progress, self._args)

    def _next_job(self, ledger: Ledger) -> tuple[Sheet, Job] | None:
        """An earlier job that is at work on these rows, or else a new one for those that need it."""
        sheet = self._sheet
        # Commands with the same settings take turns here, so that the later one finds the other's job.
        with (ledger.directory / f"research-{sheet.heading.identity}.lock").open("ab") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            opened = ledger.open_sheets(sheet.heading)
            unfinished = [(earlier, job) for earlier in opened if (job := self._to_take_over(earlier))]
            if not self._args.fresh:
                sheet.reuse(self._work.search, earlier=not self._progress)
                if not self._progress:
                    view.reused(sheet)
            for earlier, job in unfinished[:1]:
                show(f"Going on with job {job.id}, which has {counted(len(earlier.waiting()), 'row')} to do.")
                job.resume(self._work.limits.budget, detach=self._args.detach)
                return earlier, job
            if not (questions := sheet.plan()):
                return None
            if self._progress:
                view.job_line(self._progress)
            view.asking(sheet.heading.spec, questions)
            job = self._submit()
        following.announce(job)
        return sheet, job

    @property
    def _completed(self) -> bool:
        return self._progress is None or self._progress.status in (JobStatus.DONE, JobStatus.FAILED)

    def _to_take_over(self, earlier: Sheet) -> Job | None:
        """An earlier run's job, if it is still at work on these rows and on no others."""
        # This process holds the lock on its output, so no other is still submitting rows for the same one.
        same_output = earlier.heading.spec.out == self._sheet.heading.spec.out
        job = collecting.unfinished(earlier, self._cluster, submitter_gone=same_output)
        if job is None or not (shared := earlier.waiting_for(self._sheet)):
            return None
        progress = job.progress()
        if shared < len(earlier.waiting()) or self._args.fresh or progress.loading:
            if same_output and progress.status == JobStatus.PAUSED and not self._args.sample:
                show(f"Cancelling the paused job {job.id}, which this one replaces.")
                job.cancel("a later run of the command replaced it")
                return None
            raise FleetError(
                f"Job {job.id} is {progress.status} and still has {counted(shared, 'row')} of this table to do, which "
                f"would be paid for twice. Finish it with `fleet resume {job.id}` or end it with "
                f"`fleet cancel {job.id}`, then run this again. Its finished rows are kept either way."
            )
        return job

    def _slots(self) -> int:
        if self._args.url:
            return sum(worker.concurrency for worker in self._cluster.workers()) or 1_000
        return max(int(self._args.workers * self._args.concurrency), 1)

    def _submit(self) -> Job:
        limits, cluster = self._work.limits, self._cluster
        if limits.budget and self._progress:
            # One command, one budget: what the job it took over has spent is gone.
            limits = replace(limits, budget=max(limits.budget - (self._progress.usage.cost or 0), 1e-6))
        workers = [] if self._sheet.heading.spec.agent else cluster.workers()
        if workers and not any("research" in worker.agents for worker in workers):
            start = command_for(self._args, "worker", self._work.app)
            raise FleetError(f"No worker on this cluster has the research agents. Start one with: {start}")
        job_id = new_id()
        # Noted first, so that no crash can leave a job that the next run does not know of.
        self._sheet.start(job_id)
        options = economy_options(self._args)
        options |= {"id": job_id, "detach": self._args.detach, "meta": collecting.job_meta(self._sheet.heading.spec)}
        return cluster.map(self._work.agent, self._sheet.questions(), limits, **options)


def follow(sheet: Sheet, job: Job) -> Progress:
    collected = -1

    def collect(progress: Progress) -> None:
        nonlocal collected
        if progress.items_finished != collected:
            collected = collecting.collect(sheet, job).items_finished

    following.follow(job, on_tick=collect)
    return collecting.collect(sheet, job)


def finish(sheet: Sheet, cluster: Client | None, progress: Progress | None, args: argparse.Namespace) -> int:
    """Write the job's own files. A few failed rows do not fail the command; nothing but failures does."""
    spec, statuses = sheet.heading.spec, sheet.tally().keys()
    if statuses == {Status.NOT_ATTEMPTED} and spec.output.exists():
        show(f"No row has finished, so {spec.output.name} is left as it was.")
    else:
        write(sheet.heading, sheet.results, progress, spec.out, spec.report)
    stopped = following.conclude(Job(cluster, progress.spec.id), progress, args) if cluster and progress else 0
    return stopped or int(statuses <= {Status.FAILED, Status.NOT_ATTEMPTED})


def write(
    heading: Heading,
    results: Callable[[], Iterable[Result]],
    progress: Progress | None,
    out: Path | None,
    report: Path | None,
) -> None:
    if out:
        write_table(out, heading, results())
        view.wrote(out)
    if report:
        job = {"id": "", "status": "", "spent": 0, "budget": None}
        if progress:
            job = {"id": progress.spec.id, "status": progress.status}
            job |= {"spent": progress.usage.cost, "budget": progress.budget}
        write_report(report, heading, results(), {**job, "trace_url": trace_url("") or ""})
        view.wrote(report)

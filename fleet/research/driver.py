"""Drives a research job from its spec to its files. The command line and the server both use it; it prints nothing.

    with Research(spec, Path(".fleet"), Options(url=cluster.url)) as research:
        research.run(lambda: cluster)
        research.write()

A run may take several jobs, one after another: an earlier run's that is still at work on its rows, its own, and one
for ``escalate``. ``run`` waits for each; a caller that shows progress takes them from ``next_step`` itself.
Everything is kept in the ledger, where any process or thread can read and review it through a ``Sheet``.
"""

import contextlib
import fcntl
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fleet.cluster.client.cluster import Cluster
from fleet.cluster.client.job import Job
from fleet.cluster.client.submission import JobOptions
from fleet.cluster.embedded.server import lock
from fleet.core.errors import FleetError, NoWorker
from fleet.core.limits import DEFAULT_BUDGET, Limits
from fleet.core.records import digest
from fleet.core.run_errors import JobPaused
from fleet.event_loop import wait_for
from fleet.research import collecting
from fleet.research.edits import Edits, take_edits
from fleet.research.forecast import Pilot, pilot_of
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.sheet import Reuse
from fleet.research.ledger.submission import Submission
from fleet.research.outputs import write_outputs
from fleet.research.preparation import prepare
from fleet.research.redo import Redone, redo
from fleet.research.spec import Spec
from fleet.stores.redis.history import blobs_of
from fleet.stores.redis.snapshots import JobStatus, Progress

_COLLECT_SECONDS = 1


@dataclass(frozen=True)
class Options:
    """What concerns one run, and is no part of the job's spec."""

    url: str | None = None
    """The cluster's, or None for the embedded one in the ledger's folder."""
    sample: int | None = None
    fresh: bool = False
    redo: Sequence[str] = ()
    detach: bool = False
    economy_deadline: float | None = None
    job_file: Path | None = None
    tenant: str | None = None
    spent: float = 0
    """Of its budget, by jobs that another process submitted for the same run."""


@dataclass(frozen=True)
class Step:
    """A job that is at work for a run."""

    job: Job
    submission: Submission
    rows: int
    """How many it had to do when the step began."""
    resumed: bool = False
    """An earlier run submitted it."""

    def collect(self) -> Progress:
        """Bring its finished rows into the ledger."""
        return collecting.collect(self.submission, self.job)


class Research:
    """One run over one input. Making it reads the input and the corpus, and spends nothing. It is for one thread."""

    def __init__(
        self,
        spec: Spec,
        ledger: Path | Ledger,
        options: Options | None = None,
        indexing: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        """``ledger`` is a ledger's folder, or an open ledger, which is closed with the run."""
        self.options = options = options or Options()
        with contextlib.ExitStack() as stack:
            self.ledger = ledger = stack.enter_context(Ledger(ledger) if isinstance(ledger, Path) else ledger)
            directory = ledger.directory
            turn = lock(
                directory / f"research-{digest(str(spec.output.resolve()))}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB
            )
            if turn is None:
                raise FleetError(
                    f"Another `fleet research` is writing {spec.output}. Let it finish; see `fleet status`."
                )
            stack.enter_context(turn)
            self.edits: Edits | None = take_edits(ledger, spec.output, even_if_foreign=False)
            self.prepared = prepare(
                spec, ledger, url=options.url, sample=options.sample, job_file=options.job_file, indexing=indexing
            )
            self.sheet = self.prepared.sheet
            self.sheet.check_reviews(self.prepared.search)
            self._resources = stack.pop_all()
        # The first step sets these three.
        self.reuse = Reuse(0, 0)
        self.redone = Redone(0, 0)
        self.replaced: list[str] = []  # paused jobs that were cancelled, since this run asks what they had left
        self.progress: Progress | None = None  # of the latest step's job, once it has been seen to stop
        self._step: Step | None = None
        self._spent = options.spent
        escalation = self.sheet.heading.spec.escalate
        # Those for which a job may still be submitted, with None for the spec's own.
        self._models: list[str | None] = [None, escalation] if escalation else [None]
        self._may_take_over = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    @property
    def completed(self) -> bool:
        """Whether no job was paused or cancelled."""
        return self.progress is None or self.progress.status in (JobStatus.DONE, JobStatus.FAILED)

    def run(self, connect: Callable[[], Cluster]) -> Progress | None:
        """Take every step, until all is done or a job pauses. None if there was nothing to ask."""
        while step := self.next_step(connect):
            while True:
                try:
                    step.job.wait_end(_COLLECT_SECONDS)
                    break
                except JobPaused:
                    break
                except TimeoutError:
                    step.collect()
        return self.progress

    def next_step(self, connect: Callable[[], Cluster]) -> Step | None:
        """Start the next job, once the one before has ended or paused. ``connect`` is called only if there is work."""
        if step := self._step:
            self.progress, self._step = step.collect(), None
            self._spent += self.progress.usage.cost or 0
            if step.resumed:
                self.sheet.reuse(self.prepared.search, earlier=False)
        if not self.completed:
            return None
        # Runs with the same settings take turns here, so that the later one finds the other's job.
        with (self.ledger.directory / f"research-{self.sheet.heading.identity}.lock").open("ab") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            self._step = self._take_over(connect) if self._may_take_over else None
            while self._models and not self._step:
                self._may_take_over = False
                if planned := Submission.plan(self.sheet, self._models.pop(0)):
                    self._step = self._submit(planned, connect())
        return self._step

    def _take_over(self, connect: Callable[[], Cluster]) -> Step | None:
        """Reuse what earlier runs have answered, and go on with a job of theirs that is at work on these rows."""
        opened = self.ledger.open_submissions(self.sheet.heading)
        unfinished = [(earlier, job) for earlier in opened if (job := self._still_wanted(earlier, connect()))]
        if not self.options.fresh:
            reuse = self.sheet.reuse(self.prepared.search, earlier=not self.progress)
            if self.options.redo and not self.progress:
                self.redone = redo(self.sheet, self.options.redo)
                reuse = self.sheet.reuse(self.prepared.search)
            self.reuse = self.reuse if self.progress else reuse
            if reuse.rows == self.sheet.size() - self.sheet.skipped():  # which saves a pass over the table
                self._models = [model for model in self._models if model]
        for earlier, job in unfinished[:1]:
            job.resume(self.sheet.heading.spec.budget, detach=self.options.detach)
            return Step(job, earlier, len(earlier.waiting()), resumed=True)
        return None

    def _still_wanted(self, earlier: Submission, cluster: Cluster) -> Job | None:
        """An earlier run's job, if it is still at work on these cells and on no others."""
        # This process holds the lock on its output, so no other is still submitting rows for the same one.
        same_output = earlier.sheet.heading.spec.out == self.sheet.heading.spec.out
        job = collecting.unfinished(earlier, cluster, submitter_gone=same_output)
        shared, only_ours = earlier.wanted_by(self.sheet)
        if job is None or not shared:
            return None
        progress = job.progress()
        if only_ours < len(earlier.waiting()) or self.options.fresh or progress.loading:
            if same_output and progress.status == JobStatus.PAUSED and not self.options.sample:
                job.cancel("a later run of the command replaced it")
                self.replaced.append(job.id)
                return None
            raise FleetError(
                f"Job {job.id} is {progress.status} and still has {shared:,} of this table's rows to do, which "
                f"would be paid for twice. Finish it with `fleet resume {job.id}` or end it with "
                f"`fleet cancel {job.id}`, then run this again. Its finished rows are kept either way."
            )
        return job

    def _submit(self, submission: Submission, cluster: Cluster) -> Step:
        spec = submission.spec
        workers = [] if spec.agent else cluster.workers()
        if workers and not any("research" in worker.agents for worker in workers):
            raise NoWorker("No worker on this cluster has the research agents. Start one with `fleet worker APP`.")
        agent, prompts = self.prepared.work(submission, wait_for(blobs_of(cluster.store.link)) if spec.corpus else None)
        limits = agent.job_limits(Limits(budget=spec.budget))
        if self._spent:  # One run has one budget, however many jobs it takes.
            limits = replace(limits, budget=max((limits.budget or DEFAULT_BUDGET) - self._spent, 1e-6))
        options = JobOptions(id=submission.job_id, detach=self.options.detach, meta=collecting.job_meta(spec))
        options["economy"] = spec.economy or bool(self.options.economy_deadline)
        if self.options.economy_deadline:
            options["economy_deadline"] = self.options.economy_deadline
        if self.options.tenant:
            options["tenant"] = self.options.tenant
        submission.start()
        return Step(cluster.map(agent, prompts, limits, **options), submission, len(submission.waiting()))

    def pilot(self, slots: int) -> Pilot:
        """After a run with a sample: what it found, and a forecast for the rest with ``slots`` rows at a time."""
        return pilot_of(self.sheet, slots)

    def write(self) -> Edits | None:
        """Write the spec's own files as they stand. Returns the edits that were made while the run went on."""
        spec = self.sheet.heading.spec
        return write_outputs(self.ledger, self.sheet, self.progress, spec.out, spec.report)

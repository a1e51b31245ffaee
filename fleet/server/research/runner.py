"""Drives a research job on a thread of the server, under a lease.

If that server stops, the cluster's job goes on. Every server looks for unfinished runs whose lease has expired, and
the first to find one takes it over.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import logging
import threading
import time
from collections.abc import Iterator

from fleet.cluster.client.cluster import Cluster
from fleet.core.errors import FleetError, NotFound
from fleet.core.run_errors import JobPaused
from fleet.event_loop import wait_for
from fleet.research import agents
from fleet.research.driver import Options, Research, Step
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.shared import SharedLedger
from fleet.research.ledger.sheet import Sheet
from fleet.research.outputs import write_outputs
from fleet.server.access import Site
from fleet.server.projects import Activity, Project
from fleet.server.research import uploads
from fleet.server.research.settings import Settings, in_callers_terms, spec_for
from fleet.stores.base import Unreachable
from fleet.stores.history.research import Lease, Record
from fleet.stores.redis.snapshots import JobStatus, Progress

log = logging.getLogger("fleet")

_COLLECT_SECONDS, _POLL_SECONDS = 0.5, 0.05
_SWEEP_SECONDS, _TIDY_SECONDS = 1, 60
_MOST_ATTEMPTS = 3  # so that a document which takes all of a server's memory does not stop one after another for ever
_WORKERS, _CONCURRENCY = 1, 500
_starting_workers = threading.Lock()


class Runner(threading.Thread):
    def __init__(self, site: Site, project: Project, settings: Settings | None) -> None:
        """Without ``settings``, it takes over the run that another server has left."""
        super().__init__(name=f"fleet-research-{project.id}", daemon=True)
        self._site, self._project, self._settings = site, project, settings
        self._resources, self._leases = contextlib.ExitStack(), list[Lease]()
        self._activity, self._noted = Activity(), 0.0
        self.submitted = threading.Event()
        """Set once its job is at work, or cannot be."""
        self.error: str | None = None

    def begin(self, or_afterwards: bool = False) -> bool:
        """False if it is being run already. With ``or_afterwards``, that run then goes over the table once more."""
        project = self._project
        if not project.uploaded:
            project.store.ensure(Record(project.id, "", None))
        if or_afterwards:
            project.store.update(project.id, again=1)
        with contextlib.ExitStack() as stack:
            while (lease := stack.enter_context(project.turn())) is None:
                if not self._settings or project.record().unfinished:
                    return False
                time.sleep(_POLL_SECONDS)  # its holder is just beginning a run, or ending one
            self._leases, record = [lease], project.record()
            if record.unfinished == bool(self._settings):  # a run awaits its taking over, or none does any more
                return False
            if self._settings:
                self._prepare(self._settings)
            else:
                self._activity = Activity.model_validate_json(record.activity)
            self._resources = stack.pop_all()
        self.start()
        return True

    def _prepare(self, settings: Settings) -> None:
        with self._project.as_it_stands() as (_, shown):
            asked = settings.model_dump(mode="json", exclude_unset=True)
            self._activity = Activity(settings=asked, preparing=True, last_sheet=shown.id if shown else 0)
        self._store(unfinished=1, again=0)

    def forget_error(self) -> None:
        """For one that its caller has been told of."""
        self.join()
        with self._project.turn() as lease:
            if lease and self._project.activity() == self._activity:
                self._leases = [lease]
                self._note(error=None)

    def _store(self, **columns: int) -> None:
        self._project.store.update(self._project.id, self._leases, activity=self._activity.model_dump_json(), **columns)

    def _note(self, **changes: object) -> None:
        self._activity, self._noted = self._activity.model_copy(update=changes), time.monotonic()
        self._store()

    def run(self) -> None:
        try:
            with self._resources:
                completed = self._drive()
            if completed and self._project.record().again:  # now that the lease is free, so that no request is missed
                Runner(self._site, self._project, self._once_more()).begin()
        except Unreachable as error:  # The run stays unfinished, to be taken over.
            log.warning("%s", error)
        finally:
            self.submitted.set()

    def _once_more(self) -> Settings:
        return Settings(sample=self._activity.settings.get("sample"))

    def _drive(self) -> bool:
        completed = False
        try:
            completed = self._go_over_the_table() if self._settings else self._take_over()
            while completed and self._project.record().again:
                self._prepare(self._once_more())
                completed = self._go_over_the_table()
        except Unreachable:
            raise
        except Exception as error:
            if not isinstance(error, FleetError | ValueError) and not self._site.closing.is_set():
                log.exception("Research job %s failed.", self._project.id)
                error = FleetError("The server failed. Its log has the cause.")
            completed, self.error = False, in_callers_terms(self._project, error)
        if self._site.closing.is_set():
            return False
        self._activity = self._activity.model_copy(update={"preparing": False, "error": self.error})
        self._store(unfinished=0)
        return completed

    def _take_over(self) -> bool:
        """See the run's job to its end, and then take the steps that were still to come, on the same budget."""
        if self._activity.preparing:
            self._note(attempts=self._activity.attempts + 1)
            if self._activity.attempts >= _MOST_ATTEMPTS:
                raise FleetError(f"{_MOST_ATTEMPTS} servers have stopped while they read its files. Run it again.")
            return self._go_over_the_table()
        with self._project.ledger(self._leases) as ledger:
            sheet = self._project.sheet_in(ledger, self._project.record())
            if not (sheet and self._activity.jobs and (latest := ledger.latest_submission(sheet.heading.spec.output))):
                return True
            with contextlib.suppress(NotFound):  # the server stopped just before it submitted that one
                step = Step(self._site.cluster.job(latest.job_id), latest, 0)
                if not step.job.progress().loading:
                    if not self._follow(step, sheet):
                        return False
                    progress = step.collect()
                    latest.share_with(sheet)
                    if progress.status not in (JobStatus.DONE, JobStatus.FAILED):
                        return False
                    if latest.sheet.id == sheet.id and latest.escalation == sheet.heading.spec.escalate:
                        self._finish(ledger, sheet, progress)
                        return True
        self._note(preparing=True, last_sheet=sheet.id, jobs=list({*self._activity.jobs, latest.job_id}))
        return self._go_over_the_table()

    def _go_over_the_table(self) -> bool:
        project, settings = self._project, Settings.model_validate(self._activity.settings)
        with project.as_it_stands() as (_, earlier):
            spec = spec_for(project, earlier.heading.spec if earlier else None, settings)
        project.fetch("documents")
        spent = sum(job.usage.cost or 0 for job in wait_for(self._site.cluster.store.jobs.some(self._activity.jobs)))
        options = Options(url=project.projects.url, sample=settings.sample, tenant=project.tenant, spent=spent)
        with Research(spec, project.ledger(self._leases), options, self._reading) as research:
            if project.uploaded and research.prepared.corpus:
                uploads.keep_texts(project, research.prepared.corpus)
            step = research.next_step(self._connect)
            shown = {"preparing": False, "last_sheet": None, "files_read": None, "notes": research.prepared.notes}
            while True:
                self._note(**shown, jobs=list({*self._activity.jobs, *([step.job.id] if step else [])}))
                self.submitted.set()
                if step is None:
                    break
                if not self._follow(step, research.sheet):
                    return False
                step = research.next_step(self._connect)
            self._finish(research.ledger, research.sheet, research.progress)
            return research.completed

    def _finish(self, ledger: Ledger, sheet: Sheet, progress: Progress | None) -> None:
        if isinstance(ledger, SharedLedger):  # An upload's files are written when they are asked for.
            ledger.compact()
        else:
            write_outputs(ledger, sheet, progress, sheet.heading.spec.out, sheet.heading.spec.report)

    def _reading(self, done: int, total: int) -> None:
        if time.monotonic() - self._noted > _COLLECT_SECONDS:
            self._note(files_read=(done, total))

    def _follow(self, step: Step, sheet: Sheet) -> bool:
        """Collect rows until the job ends or pauses. False if the server stops first."""
        while not self._site.closing.is_set():
            try:
                step.job.wait_end(_COLLECT_SECONDS)
            except TimeoutError:
                step.collect()
                step.submission.share_with(sheet)
                continue
            except JobPaused:
                pass
            return True
        return False

    def _connect(self) -> Cluster:
        """An embedded cluster that was started for another app gets workers for research when it first needs them."""
        cluster = self._site.cluster
        with _starting_workers:
            if cluster.embedded and not any("research" in worker.agents for worker in cluster.workers()):
                cluster.embedded.start_workers(agents, _WORKERS, _CONCURRENCY)
        # Like a client that knows only the URL, it sends a job to whichever workers have the agent.
        cluster = copy.copy(cluster)
        cluster.app, cluster.home = "", None
        return cluster


@contextlib.contextmanager
def sweeping(site: Site) -> Iterator[None]:
    """While the block lasts, take over the runs that other servers have left, and tidy this one's cache."""
    projects, stop = site.projects, threading.Event()

    def sweep(tidy: bool) -> None:
        if not (projects.history_url() or projects.own_database.exists()):
            return
        for record in projects.store().unfinished():
            with contextlib.suppress(NotFound):  # a table of `fleet research` in another server's folder
                if not (project := projects.get(record.id, None)).is_driven():
                    Runner(site, project, None).begin()
        if tidy:
            projects.tidy()

    def keep_sweeping() -> None:
        for count in itertools.count(1):
            if stop.wait(_SWEEP_SECONDS):
                return
            try:
                sweep(tidy=count % (_TIDY_SECONDS // _SWEEP_SECONDS) == 0)
            except FleetError as error:  # requests and /readyz tell of an outage
                log.debug("%s", error)
            except Exception:
                log.exception("Looking for unfinished research jobs failed.")

    thread = threading.Thread(target=keep_sweeping, name="fleet-research", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_SWEEP_SECONDS)

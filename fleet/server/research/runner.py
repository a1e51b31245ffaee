"""Runs a research job on a thread of the server.

A file lock says that some server drives it. If that server stops, the cluster's job goes on, any server collects its
rows when they are asked for, and running it again takes the job over.
"""

from __future__ import annotations

import contextlib
import copy
import logging
import threading

from fleet.cluster.client.cluster import Cluster
from fleet.core.errors import FleetError
from fleet.core.run_errors import JobPaused
from fleet.research import agents
from fleet.research.driver import Options, Research, Step
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.sheet import Sheet
from fleet.research.spec import Spec
from fleet.server.access import Site
from fleet.server.research.projects import Activity, Project
from fleet.server.research.settings import in_callers_terms

log = logging.getLogger("fleet")

_COLLECT_SECONDS = 0.5
_WORKERS, _CONCURRENCY = 1, 500
_starting_workers = threading.Lock()


class Runner(threading.Thread):
    def __init__(self, site: Site, project: Project, spec: Spec, sample: int | None) -> None:
        super().__init__(name=f"fleet-research-{project.id}", daemon=True)
        self._site, self._project, self._spec = site, project, spec
        url = None if site.cluster.embedded else site.cluster.url
        self._options = Options(url=url, sample=sample, tenant=project.tenant)
        self._resources = contextlib.ExitStack()
        self._activity = Activity()
        self._again = project.folder / "again"
        self.submitted = threading.Event()
        """Set once its job is at work, or cannot be."""
        self.error: str | None = None

    def begin(self, or_afterwards: bool = False) -> bool:
        """False if it is being run already. With ``or_afterwards``, that run then goes over the table once more."""
        if or_afterwards:
            self._again.touch()
        if (turn := self._project.take_turn()) is None:
            return False
        self._resources.enter_context(turn)
        self._prepare()
        self.start()
        return True

    def _prepare(self) -> None:
        self._again.unlink(missing_ok=True)
        with Ledger(self._project.ledger) as ledger:
            shown = self._project.sheet_in(ledger)
        self._note(Activity(preparing=True, last_sheet=shown.id if shown else 0))

    def _note(self, activity: Activity) -> None:
        self._activity = activity
        self._project.note(activity)

    def run(self) -> None:
        completed = False
        with self._resources:
            try:
                while (ended_well := self._go_over_the_table()) and self._again.exists():
                    self._prepare()
                completed = ended_well
            except Exception as error:
                if self._site.closing.is_set():
                    return
                if not isinstance(error, FleetError | ValueError):
                    log.exception("Research job %s failed.", self._project.id)
                    error = FleetError("The server failed. Its log has the cause.")
                self.error = in_callers_terms(self._project, error)
                self._note(self._activity.model_copy(update={"preparing": False, "error": self.error}))
            finally:
                self.submitted.set()
        if completed and self._again.exists():  # again, now that the lock is free, so that no request is missed
            Runner(self._site, self._project, self._spec, self._options.sample).begin()

    def _go_over_the_table(self) -> bool:
        with Research(self._spec, self._project.ledger, self._options, self._reading) as research:
            step = research.next_step(self._connect)
            self._note(Activity(notes=research.prepared.notes))
            self.submitted.set()
            while step:
                if not self._follow(step, research.sheet):
                    return False
                step = research.next_step(self._connect)
            if not self._project.upload:  # An upload's files are written when they are asked for.
                research.write()
            return research.completed

    def _reading(self, done: int, total: int) -> None:
        if done % max(total // 100, 1) == 0:
            self._note(self._activity.model_copy(update={"files_read": (done, total)}))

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

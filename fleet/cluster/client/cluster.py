"""`Cluster`: where jobs are submitted and found again."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import AsyncIterable, Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, Unpack

from fleet.cluster.client.job import Job
from fleet.cluster.client.progress import Node, Progress, WorkerInfo
from fleet.core.errors import FleetError
from fleet.core.limits import Limits
from fleet.core.prompts import as_state
from fleet.core.reporting import Reporter
from fleet.core.state import State
from fleet.engine.definition import Definition
from fleet.event_loop import anywhere, blocking, on_loop, wait_for
from fleet.stores.base import CancelRequest, Child
from fleet.stores.redis.connection import Link
from fleet.stores.redis.store import RedisStore

if TYPE_CHECKING:
    from fleet.cluster.client.input_upload import InputUpload
    from fleet.cluster.client.prune import Pruned
    from fleet.cluster.client.submission import JobOptions
    from fleet.cluster.embedded.launcher import Embedded
    from fleet.engine.approvals import Approval

log = logging.getLogger("fleet")

_PATIENCE_SECONDS = 60  # with an outage, for one request; waiting for a job outlasts any


def _message_for(child: Child) -> bytes:
    from fleet.cluster.celery.messages import message_for  # it brings OpenTelemetry, which only submitting needs

    return message_for(child)


class Cluster:
    """A cluster, named by its Redis: `url`, or else FLEET_URL. Each method has an async twin that starts with `a`.

    `worker_wait` is how many seconds a job that has not started is awaited while no worker serves it.
    """

    def __init__(self, url: str | None = None, *, worker_wait: float = 10) -> None:
        if not (url := url or os.environ.get("FLEET_URL")):
            raise FleetError("Name the cluster's Redis with a URL or FLEET_URL, or start one with Cluster.local(app).")
        self.url, self.worker_wait = url, worker_wait
        self.store = RedisStore(Link(url, patience=_PATIENCE_SECONDS), _message_for)
        self.store.source = self
        self.home: str | None = None  # the queue of its own workers, if it started any
        self.app = ""
        self.embedded: Embedded | None = None

    @classmethod
    def local(
        cls,
        app: str | os.PathLike[str] | ModuleType | None = None,
        workers: int = 2,
        concurrency: int = 500,
        directory: str | os.PathLike[str] = ".fleet",
        queues: Sequence[str] = (),
    ) -> Self:
        """Start a real Redis and real workers on this machine, or join the Redis that runs in `directory`.

        Without `app` there are no workers. They serve every queue that the app's agents name, and `queues`.
        """
        from fleet.cluster.embedded.launcher import Embedded

        embedded = Embedded(directory)
        cluster = cls(embedded.url)
        cluster.embedded = embedded
        try:
            if app is not None:
                cluster.app, cluster.home = embedded.start_workers(app, workers, concurrency, queues)
        except BaseException:
            cluster.close()
            raise
        return cluster

    def submit(
        self, agent: Definition | str, prompt: str | State, limits: Limits | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        """Store one job and return at once. `agent` is at the top level of the workers' app, or is its name."""
        return wait_for(self.asubmit(agent, prompt, limits, **options))

    async def asubmit(
        self, agent: Definition | str, prompt: str | State, limits: Limits | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        return await self._make_job(agent, as_state(prompt), limits, options)

    def map(
        self,
        agent: Definition | str,
        prompts: Iterable[str],
        limits: Limits | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Store a batch with one tree for each prompt. Work starts with the first; it returns after the last."""
        job, loader = wait_for(self._start_batch(agent, prompts, limits, options))
        try:
            for prompt in prompts:  # in the caller's thread, where a cursor or a generator expects to be read
                if loader.add(prompt):
                    wait_for(loader.send())
                    if loader.closed:
                        break
            wait_for(loader.send(last=True))
        except BaseException as error:
            wait_for(loader.break_off(error))
            raise
        return job

    async def amap(
        self,
        agent: Definition | str,
        prompts: Iterable[str] | AsyncIterable[str],
        limits: Limits | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        job, loader = await self._start_batch(agent, prompts, limits, options)
        try:
            async for prompt in prompts if isinstance(prompts, AsyncIterable) else _each(prompts):
                if loader.add(prompt):
                    await on_loop(loader.send())
                    if loader.closed:
                        break
            await on_loop(loader.send(last=True))
        except BaseException as error:
            await on_loop(loader.break_off(error))
            raise
        return job

    async def _start_batch(
        self, agent: Definition | str, prompts: object, limits: Limits | None, options: JobOptions
    ) -> tuple[Job, InputUpload]:
        from fleet.cluster.client.input_upload import InputUpload, check_prompts

        check_prompts(prompts)
        job = await self._make_job(agent, None, limits, options)
        loader = InputUpload(self.store, job.id)
        await on_loop(loader.open())
        return job, loader

    @anywhere
    async def _make_job(
        self, agent: Definition | str, start: State | None, limits: Limits | None, options: JobOptions
    ) -> Job:
        from fleet.cluster.client.submission import job_spec, make_job
        from fleet.telemetry.tracing import origin

        spec = await job_spec(self, agent, limits, start is None, origin(), **options)
        await make_job(self.store, spec, start)
        if isinstance(agent, str):
            return Job(self, spec.id)
        return Job(self, spec.id, agent.output, agent.reporter if isinstance(agent.reporter, Reporter) else None)

    async def ajob(self, id: str) -> Job:
        """The job with this id, whoever submitted it."""
        job = Job(self, _text(id))
        await job.aprogress()
        return job

    @anywhere
    async def ajobs(self, only_open: bool = False) -> list[Progress]:
        """Every stored job, oldest first."""
        ids = [id.decode() for id in await self.store.link.call("job_ids", only_open)]
        found = []
        for id, reply in zip(ids, await self.store.each("jobs", ids), strict=True):
            try:
                found += [Progress.from_reply(reply)] if reply else []
            except FleetError as error:
                log.warning("Job %s is left out. %s", id, error)
        return sorted(found, key=lambda progress: progress.created)

    @anywhere
    async def aworkers(self) -> list[WorkerInfo]:
        """The workers whose lease is running."""
        return [WorkerInfo.from_reply(reply) for reply in await self.store.link.call("workers")]

    @anywhere
    async def aload(self, id: str) -> State:
        """The State of any run, as it stands now."""
        return await self.store.aload(_text(id))

    @anywhere
    async def anodes(self, ids: Sequence[str]) -> list[Node]:
        """These runs without their histories. Unknown ids are left out."""
        return [Node.from_reply(reply) for reply in await self.store.each("nodes", ids) if reply]

    @anywhere
    async def acancel(self, run_id: str, reason: str = "someone cancelled it") -> None:
        """Cancel a job, or one run and everything below it. That run's parent is told, and goes on."""
        await self.store.halt(CancelRequest(_text(run_id), reason))
        from fleet.provider_batches.collector import cancel_batches

        await cancel_batches(self.store, run_id)  # from here, since no worker may be running

    @anywhere
    async def aprune(
        self, ids: Sequence[str] | None = None, *, archive: str | os.PathLike[str] | None = None, older_than: float = 0
    ) -> Pruned:
        """Remove these finished jobs, or with None all. With `archive`, save them there first, for a FileStore."""
        from fleet.cluster.client.prune import prune

        return await prune(self, ids, archive, older_than)

    @anywhere
    async def aapprovals(self, job_id: str | None = None) -> list[Approval]:
        """The calls that wait for a person, oldest first."""
        from fleet.engine import approvals

        return await approvals.pending(self.store, job_id)

    @anywhere
    async def aapprove(self, *which: Approval | str) -> list[Approval]:
        """Let these calls run. Gives those that nobody had decided before."""
        from fleet.engine import approvals

        return await approvals.answer_all(self.store, which, True)

    @anywhere
    async def adeny(self, *which: Approval | str, reason: str = "", stop: bool = False) -> list[Approval]:
        """Refuse these calls, and tell their models the reason. With `stop`, their runs end there."""
        from fleet.engine import approvals

        return await approvals.answer_all(self.store, which, False, reason, stop)

    approvals = blocking(aapprovals)
    approve = blocking(aapprove)
    deny = blocking(adeny)
    job = blocking(ajob)
    jobs = blocking(ajobs)
    workers = blocking(aworkers)
    load = blocking(aload)
    nodes = blocking(anodes)
    cancel = blocking(acancel)
    prune = blocking(aprune)

    def close(self) -> None:
        """Jobs stay stored. An embedded cluster stops, unless others use it or detached or background work remains."""
        wait_for(self.store.link.close())
        if embedded := self.embedded:
            self.embedded = None
            embedded.close()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await self.aclose()


def _text(id: object) -> str:
    if not isinstance(id, str):
        raise TypeError(f"An id is text, such as job.id or state.id, not {id!r}.")
    return id


async def _each(prompts: Iterable[str]) -> AsyncIterable[str]:
    for prompt in prompts:
        yield prompt

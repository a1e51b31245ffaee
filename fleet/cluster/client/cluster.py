"""`Cluster`: where jobs are submitted and found again."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterable, Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, Unpack

from fleet.cluster.client.base import Client, as_id
from fleet.cluster.client.job import Job
from fleet.core.limits import Limits
from fleet.core.prompts import Prompt, as_state
from fleet.core.reporting import Reporter
from fleet.core.state import State
from fleet.engine.definition import Definition
from fleet.event_loop import anywhere, blocking, on_loop, wait_for
from fleet.stores.history.filters import Filters

if TYPE_CHECKING:
    from fleet.cluster.batches.rows import Template
    from fleet.cluster.client.input_upload import InputUpload
    from fleet.cluster.client.prune import Pruned
    from fleet.cluster.client.submission import JobOptions
    from fleet.cluster.embedded.launcher import Embedded


class Cluster(Client):
    """A cluster, named by its Redis: `url`, or else FLEET_URL. Each method has an async twin that starts with `a`.

    `worker_wait` is how many seconds a job that has not started is awaited while no worker serves it.
    """

    home: str | None = None  # the queue of its own workers, if it started any
    app = ""
    embedded: Embedded | None = None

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
        self,
        agent: Definition | str,
        prompt: Prompt | State,
        limits: Limits | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Store one job and return at once. `agent` is at the top level of the workers' app, or is its name."""
        return wait_for(self.asubmit(agent, prompt, limits, **options))

    async def asubmit(
        self,
        agent: Definition | str,
        prompt: Prompt | State,
        limits: Limits | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        return await self._make_job(agent, as_state(prompt), limits, options)

    def map(
        self,
        agent: Definition | str,
        prompts: Iterable[str] | Any,
        limits: Limits | None = None,
        *,
        prompt: str | None = None,
        then: Definition | str | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Store a batch with one tree for each prompt. Work starts with the first; it returns after the last.

        With the template `prompt`, `prompts` are rows: dicts, or a pandas, Polars or Arrow table.
        `then` is an agent that makes one report of the results, which `Job.result` gives.
        """
        prompts, template = _inputs(prompts, prompt)
        job, upload = wait_for(self._start_batch(agent, template, then, limits, options))
        try:
            for each in prompts:  # in the caller's thread, where a cursor or a generator expects to be read
                if upload.add(each) and not wait_for(upload.send()):
                    break
            wait_for(upload.send(last=True))
        except BaseException as error:
            wait_for(upload.break_off(error))
            raise
        return job

    async def amap(
        self,
        agent: Definition | str,
        prompts: Iterable[str] | AsyncIterable[str] | Any,
        limits: Limits | None = None,
        *,
        prompt: str | None = None,
        then: Definition | str | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        prompts, template = _inputs(prompts, prompt)
        job, upload = await self._start_batch(agent, template, then, limits, options)
        try:
            async for each in prompts if isinstance(prompts, AsyncIterable) else _each(prompts):
                if upload.add(each) and not await on_loop(upload.send()):
                    break
            await on_loop(upload.send(last=True))
        except BaseException as error:
            await on_loop(upload.break_off(error))
            raise
        return job

    async def _start_batch(
        self,
        agent: Definition | str,
        template: Template | None,
        then: Definition | str | None,
        limits: Limits | None,
        options: JobOptions,
    ) -> tuple[Job, InputUpload]:
        from fleet.cluster.client.input_upload import InputUpload

        job = await self._make_job(agent, None, limits, options, then)
        return job, InputUpload(self.store, await job.aprogress(), template)

    @anywhere
    async def _make_job(
        self,
        agent: Definition | str,
        start: State | None,
        limits: Limits | None,
        options: JobOptions,
        then: Definition | str | None = None,
    ) -> Job:
        from fleet.cluster.client.submission import add_then, job_spec, make_job
        from fleet.telemetry.tracing import origin

        spec = await job_spec(self, self.home, self.app, agent, limits, start is None, origin(), **options)
        if then is not None:
            await add_then(self, spec, then)
        await make_job(self.store, spec, start, chosen_id=bool(options.get("id")))
        if isinstance(agent, str):
            return Job(self, spec.id)
        return Job(self, spec.id, agent.output, agent.reporter if isinstance(agent.reporter, Reporter) else None)

    async def ajob(self, id: str) -> Job:
        """The job with this id, whoever submitted it."""
        job = Job(self, as_id(id))
        await job.aprogress()
        return job

    @anywhere
    async def aprune(
        self,
        ids: Sequence[str] | None = None,
        *,
        archive: str | os.PathLike[str] | None = None,
        older_than: float = 0,
        **filters: Unpack[Filters],
    ) -> Pruned:
        """Remove the finished jobs that match, or these. With `archive`, save them there first, for a FileStore."""
        from fleet.cluster.client.prune import prune

        return await prune(self, ids, archive, older_than, filters)

    job = blocking(ajob)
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


def _inputs(given: Any, prompt: str | None) -> tuple[Any, Template | None]:
    from fleet.cluster.batches.rows import Template, rows_of
    from fleet.cluster.client.input_upload import check_prompts

    template = None if prompt is None else Template(prompt)
    check_prompts(inputs := rows_of(given, template) if template else given)
    return inputs, template


async def _each(prompts: Iterable[str]) -> AsyncIterable[str]:
    for prompt in prompts:
        yield prompt

"""Removing finished work from Redis and the history database, and saving it in files first if asked.

A tree goes only once all of it has finished. Its files are on the disk before anything is deleted, and children are
deleted before their parents, so whatever an interruption leaves behind can be found and pruned again.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fleet.cluster.client.base import Client
from fleet.cluster.client.waiting import until
from fleet.core.errors import FleetError
from fleet.core.state import State
from fleet.stores.files import FileStore
from fleet.stores.history.filters import Filters, JobFilter
from fleet.stores.redis.snapshots import JobStatus, Progress
from fleet.stores.redis.store import RedisStore

Folder = str | os.PathLike[str]

_JOBS_AT_ONCE = _TREES_AT_ONCE = _STATES_AT_ONCE = 200
_WRITERS = 16  # syncs that overlap share one flush of the disk


@dataclass
class Pruned:
    jobs: list[str] = field(default_factory=list)  # the ones that are gone
    runs: int = 0  # those of unfinished batches included


class Archiver:
    """Moves one job's finished trees to `folder`, or to the job's earlier archive. With neither, they are deleted."""

    def __init__(self, store: RedisStore, job_id: str, folder: Folder | None) -> None:
        self._store, self._job_id = store, job_id
        self._files = None if folder is None else FileStore(Path(folder).expanduser().resolve())
        self._seen = 0  # items
        self._unfinished: list[str] = []

    @property
    def done(self) -> bool:
        """False while a tree is left. Even in a job that has ended, a provider's batch may have yet to bill one."""
        return not self._unfinished

    async def move_finished(self) -> int:
        """How many runs went. It can be called again and again, and looks at no item twice once it has gone."""
        job = await self._store.jobs.get(self._job_id)
        if not job.spec.batch:
            raise FleetError(f"Job {job.spec.id} is no batch. When it has finished, use cluster.prune(archive=...).")
        return await self.move(job)

    async def move(self, job: Progress) -> int:
        if job.spec.then and job.ended is None:  # workers have yet to read its items
            return 0
        files = _archive_for(job, self._files)
        started = range(self._seen, job.roots)
        roots = self._unfinished + list(map(job.root_id, started))
        moved, unfinished = 0, []
        for first in range(0, len(roots), _TREES_AT_ONCE):
            page = roots[first : first + _TREES_AT_ONCE]
            trees = await self._finished_trees(page)
            unfinished += [root for root in page if root not in trees]
            ids = [id for tree in trees.values() for id in reversed(tree)]
            if files and ids:
                await self._copy(ids, files, job)
                await self._store.jobs.mark(self._job_id, archive=str(files.path))
            await self._store.jobs.forget_runs(ids)
            moved += len(ids)
        self._seen, self._unfinished = job.roots, unfinished
        return moved

    async def _copy(self, ids: Sequence[str], files: FileStore, job: Progress) -> None:
        while ids:
            page = await self._store.page(ids[:_STATES_AT_ONCE])
            await asyncio.to_thread(_save, files, [stored.state() for stored in page if stored], job)
            ids = ids[len(page) :]

    async def _finished_trees(self, roots: Sequence[str]) -> dict[str, list[str]]:
        """The runs that each still has, level by level."""
        trees: dict[str, list[str]] = {root: [] for root in roots}
        level = {root: root for root in roots}
        while level:
            nodes = await self._store.nodes(list(level))
            for node in nodes:
                if not node.at_rest:
                    trees.pop(level[node.id], None)
                elif level[node.id] in trees:
                    trees[level[node.id]].append(node.id)
            level = {child: level[node.id] for node in nodes if level[node.id] in trees for child in node.children}
        return trees


def _archive_for(job: Progress, asked: FileStore | None) -> FileStore | None:
    if job.archive and asked and str(asked.path) != job.archive:
        raise FleetError(f"Part of job {job.spec.id} is archived in {job.archive}. Use that folder for the rest too.")
    return FileStore(job.archive) if job.archive else asked


def _save(files: FileStore, states: Sequence[State], job: Progress) -> None:
    try:
        files.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.save_job(job.spec)
        with concurrent.futures.ThreadPoolExecutor(_WRITERS) as writers:
            list(writers.map(functools.partial(files.save, sync=True), states))
        folder = os.open(files.path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise FleetError(
            f"Cannot write the archive {files.path}: {error.strerror}. What is not in it is still on the cluster."
        ) from None


async def prunable(
    cluster: Client, ids: Sequence[str] | None, archiving: bool, older_than: float, filters: Filters
) -> list[Progress]:
    """Jobs that ended `older_than` seconds ago or are ending after a cancel and, when archiving, running batches."""
    if empty := [name for name, value in filters.items() if value in (None, "", {})]:
        raise ValueError(f"{empty[0]} is empty, which would match every job. Leave it out to prune them all.")
    wanted = JobFilter.of(**filters)
    named = [await cluster.store.jobs.get(id) for id in dict.fromkeys(ids or ())]
    jobs = await cluster.store.jobs.find(wanted) if ids is None else [job for job in named if wanted.matches(job.facts)]
    chosen = []
    for job in jobs:
        if job.ended is not None or job.status == JobStatus.CANCELLED:
            old_enough = job.ended is None or job.now - job.ended >= older_than
            chosen += [job] if old_enough and (ids or not job.uncollected) else []
        elif archiving and job.spec.batch:
            chosen += [job] if ids or not older_than else []
        elif ids:
            fix = ", or archive its finished items" if job.spec.batch else ""
            raise FleetError(f"Job {job.spec.id} has not finished. Wait for it or cancel it{fix}.")
    return chosen


async def _ended(cluster: Client, job: Progress) -> Progress:
    """A cancelled job ends when workers have closed its runs, and it may have none."""
    served = {queue for worker in await cluster.aworkers() for queue in worker.queues}
    if not served.issuperset(job.queues or [job.spec.queue]):
        from fleet.cluster.client.finalize_cancelled import finalize_cancelled  # it brings the whole engine

        await finalize_cancelled(cluster.url, job.spec.id)

    async def look(progress: Progress, settled: bool) -> Progress | None:
        return progress if progress.ended or settled else None

    return await until(cluster, job.spec.id, look)


async def prune(
    cluster: Client, ids: Sequence[str] | None, archive: Folder | None, older_than: float, filters: Filters
) -> Pruned:
    if isinstance(ids, str):
        ids = [ids]
    if not older_than >= 0:
        raise ValueError(f"older_than is a number of seconds from zero up, not {older_than!r}.")
    store, pruned = cluster.store, Pruned()
    chosen = await prunable(cluster, ids, archive is not None, older_than, filters)
    in_redis = await store.jobs.ids_in_redis()
    for first in range(0, len(chosen), _JOBS_AT_ONCE):
        emptied = []
        for job in chosen[first : first + _JOBS_AT_ONCE]:
            if job.status == JobStatus.CANCELLED and job.ended is None:
                job = await _ended(cluster, job)
                if older_than or job.ended is None:
                    continue
            archiver = Archiver(store, job.spec.id, archive)
            if job.spec.id in in_redis or job.archive or archive is not None:  # else its runs go with it
                pruned.runs += await archiver.move(job)
            emptied += [job] if job.ended is not None and archiver.done else []
        pruned.runs += await store.jobs.forget(emptied) if emptied else 0
        pruned.jobs += [job.spec.id for job in emptied]
    if pruned.jobs or pruned.runs:
        await store.jobs.erase_traces()
    return pruned

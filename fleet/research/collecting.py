"""Brings a job's finished rows from the cluster into the ledger, as they finish and in any order."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from fleet.cluster.client.cluster import Cluster
from fleet.cluster.client.job import Job
from fleet.core.errors import NotFound
from fleet.core.records import item_id
from fleet.core.state import State
from fleet.event_loop import wait_for
from fleet.research.answers.evidence import tree_of
from fleet.research.documents.text import clean
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.submission import Submission
from fleet.research.spec import Spec
from fleet.research.verdict import outcome_of
from fleet.stores.files import FileStore
from fleet.stores.redis.snapshots import JobStatus, Progress

_PAGE = 200


def collect(submission: Submission, job: Job) -> Progress:
    """Record every row that has finished, and return how the job stood just before."""
    progress, spec = job.progress(), submission.spec
    waiting = submission.waiting(below=progress.items_started)
    for first in range(0, len(waiting), _PAGE):
        items = {item_id(job.id, item): item for item in waiting[first : first + _PAGE]}
        trees = {items[tree[0].id]: tree for tree in wait_for(_finished_trees(job, list(items)))}
        submission.record([(item, outcome_of(spec, submission.fields_of(item), tree)) for item, tree in trees.items()])
    release(job, progress)
    if progress.ended:
        submission.close()
    return progress


def release(job: Job, progress: Progress) -> None:
    """Let `fleet prune` remove a job whose answers were all read after it stood at ``progress``."""
    if progress.ended or progress.status == JobStatus.CANCELLED:
        wait_for(job.cluster.store.jobs.mark(job.id, collected=True))


def collect_all(directory: Path, cluster: Cluster) -> None:
    """Record the finished rows of every job on this cluster that was submitted from ``directory``."""
    for submission in Ledger(directory).open_submissions() if Ledger.exists(directory) else ():
        with contextlib.suppress(NotFound):
            collect(submission, cluster.job(submission.job_id))


async def _finished_trees(job: Job, ids: Sequence[str]) -> list[list[State]]:
    going = {node.id for node in await job.cluster.anodes(ids) if not node.status.finished}
    finished = [id for id in ids if id not in going]

    async def tree(id: str, root: State | None) -> list[State]:
        try:
            return await tree_of(root or await job.cluster.aload(id))
        except NotFound:  # `fleet prune --archive` moves finished rows out of Redis, at any moment.
            if not (archive := (await job.aprogress()).archive):
                raise
            return await tree_of(await FileStore(archive).aload(id))

    roots = await job.cluster.store.states(finished) if finished else []
    return await asyncio.gather(*map(tree, finished, roots))


def unfinished(submission: Submission, cluster: Cluster, submitter_gone: bool) -> Job | None:
    """Collect what an earlier run's job has done, and return that job if it has more to do."""
    try:
        job = cluster.job(submission.job_id)
    except NotFound:
        submission.close()
        return None
    if submitter_gone and job.progress().loading:
        job.cancel("its submission was interrupted")
    progress = collect(submission, job)
    return None if progress.ended or progress.status == JobStatus.CANCELLED else job


def job_meta(spec: Spec) -> dict[str, object]:
    """What ``job_outputs`` needs to read a research job on another machine."""
    about = {"input": clean(spec.input.name), **spec.model_dump(mode="json", include={"model", "agent"})}
    about["fields"] = [{"name": name} for name in dict.fromkeys(field.name for field in spec.fields)]
    return {"command": "research", "research": about, "keep_until_collected": True}

"""`agent_task`: an agent as a task of the user's own Celery application.

The task submits a job under its own id, so a redelivery finds the same job. It then looks at the job again and again
through Celery's `retry`, as Celery's own `chord_unlock` waits. That holds no worker, and keeps the task's place in its
chain or chord.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from typing import TYPE_CHECKING, Any, Unpack

from fleet.cluster.celery.user_app import checked_app, when_revoked
from fleet.cluster.client.as_json import ending_of
from fleet.cluster.client.cluster import Cluster
from fleet.core.errors import FleetError, NotFound
from fleet.core.limits import Limits
from fleet.core.messages import Json
from fleet.core.records import checked_id, digest
from fleet.core.results import as_text
from fleet.core.run_errors import RunCancelled, error_of
from fleet.engine.definition import Definition, checked_limits
from fleet.event_loop import shared_loop, wait_for
from fleet.stores.base import Unreachable
from fleet.stores.redis.snapshots import JobStatus

if TYPE_CHECKING:
    from fleet.cluster.client.submission import JobOptions

log = logging.getLogger("fleet")

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.2, 5.0
_SUBMITTED = "fleet_submitted"  # the one argument of a later look, so that the prompt does not travel again


class JobIsGoing(FleetError):
    """What Celery shows as the cause of each retry."""


def agent_task(
    app: Any,
    agent: Definition | str,
    limits: Limits | None = None,
    *,
    name: str | None = None,
    cluster: Cluster | str | None = None,
    task_options: Json | None = None,
    **options: Unpack[JobOptions],
) -> Any:
    """Register a task that runs `agent` on the cluster, by default that of FLEET_URL, and returns its answer.

    The task's arguments are the prompt. Its keywords are job options, and `limits` as a dict.
    """
    if not (agent_name := agent if isinstance(agent, str) else name or getattr(agent, "name", None)):
        raise TypeError(f"agent_task takes an agent's name, or an Agent that has one, not {agent!r}.")
    name, own_limits = name or f"fleet.agents.{agent_name}", checked_limits(limits) or Limits()
    connect = functools.cache(lambda: cluster if isinstance(cluster, Cluster) else Cluster(cluster))

    def run(task: Any, *parts: Any, prompt: Any = None, limits: Json | None = None, **given: Any) -> Any:
        request, submitted = task.request, given.pop(_SUBMITTED, False)
        if "id" in given or "id" in options:
            raise TypeError("The job's id is the task's. Choose it with apply_async(task_id=...).")
        chosen: Any = {**options, **given, "id": request.id and _job_id(request.id)}
        try:
            if not submitted:
                text = "\n\n".join(as_text(part) for part in (*parts, prompt) if part is not None)
                job = connect().submit(agent, text, Limits(**limits or {}).over(own_limits), **chosen)
                if request.called_directly or request.is_eager:  # there is no broker to come back through
                    job.wait_end()
                chosen["id"], submitted = job.id, True
            return wait_for(_answer(connect(), chosen["id"]))
        except (JobIsGoing, Unreachable) as cause:
            again = {"args": (), "kwargs": {_SUBMITTED: True}} if submitted else {}
            seconds = min(_FIRST_WAIT_SECONDS * 1.5 ** min(request.retries, 20), _LONGEST_WAIT_SECONDS)
            raise task.retry(exc=JobIsGoing(str(cause)), countdown=seconds, **again) from None

    def cancel(task_id: str) -> None:
        asyncio.run_coroutine_threadsafe(_cancel(connect(), _job_id(task_id)), shared_loop())

    run.__doc__ = f"Run the agent {agent_name} on a Fleet cluster, and return its answer."
    # A look is safe to repeat, so one that dies with its worker is delivered again.
    settings = {"acks_late": True, "reject_on_worker_lost": True, "shared": False, **(task_options or {})}
    task = checked_app(app).task(**settings, bind=True, name=name, max_retries=None)(run)
    when_revoked(name, cancel)
    return task


def _job_id(task_id: str) -> str:
    try:
        return checked_id(task_id)
    except ValueError:
        return digest(task_id)


async def _answer(cluster: Cluster, job_id: str) -> Any:
    """An error holds no State, which no serializer of Celery's could store."""
    progress = await cluster.store.jobs.get(job_id)
    if root := await ending_of(cluster.store, progress):
        if error := error_of(root):
            raise type(error)(f"{error} (job {job_id})")
        return root.stop and root.stop.answer
    if progress.status == JobStatus.CANCELLED:
        raise RunCancelled(f"Job {job_id} was cancelled: {progress.message}")
    raise JobIsGoing(f"Job {job_id} is {progress.status}. {progress.message or ''}".strip())


async def _cancel(cluster: Cluster, job_id: str) -> None:
    try:
        with contextlib.suppress(NotFound):  # it was revoked before it had submitted anything
            await cluster.acancel(job_id, "its Celery task was revoked")
    except Exception as error:
        log.error("Job %s goes on though its task was revoked. Stop it with `fleet cancel`. %s", job_id, error)

"""What a channel is told of a job that has ended. The store notes only which job, and how."""

from __future__ import annotations

from fleet.core import codec
from fleet.core.endings import shortfall
from fleet.core.history import InputMessage, Stop
from fleet.core.messages import text_of
from fleet.core.records import JobSpec
from fleet.notifications.registry import JobEnded
from fleet.stores.redis.store import RedisStore


async def describe_ending(store: RedisStore, id: str, noted: bytes) -> JobEnded:
    """The job may have been continued or pruned since."""
    job_id, status, cause, stop_at = codec.unpack(noted)
    jobs = await store.jobs.some([job_id])
    spec, task, output, error = jobs[0].spec if jobs else JobSpec(job_id, "The job"), "", None, cause or None
    if jobs and spec.batch:
        task = f"{jobs[0].items:,} items"
        output = {"items": jobs[0].items, "finished": jobs[0].items_finished, "failed": jobs[0].items_failed}
    elif stop_at and (log := await store.chunks(job_id, 0)):
        entries = codec.unpack_chunks(log[1:stop_at])
        prompts = [entry for entry in entries if isinstance(entry, InputMessage)]
        task = next((text_of(each.content) for each in reversed(prompts) if not each.feedback), "")
        (stop,) = codec.unpack_entries(log[stop_at - 1])
        assert isinstance(stop, Stop)
        output, error = stop.answer, shortfall(spec.name, stop)
    session = (spec.origin or {}).get("session_id")
    return JobEnded(id, job_id, job_id, spec.name, task, status, output, error, session, spec.tenant or None, spec.meta)

"""Jobs and runs as JSON, the same for the command line and the HTTP API."""

from __future__ import annotations

import datetime

from fleet.cluster.client.jaeger_urls import job_url
from fleet.core.endings import shortfall
from fleet.core.messages import Json
from fleet.core.records import Record
from fleet.core.state import State
from fleet.core.usage import Usage
from fleet.stores.redis.snapshots import Node, Progress
from fleet.stores.redis.store import RedisStore


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="milliseconds")


def usage_json(usage: Usage) -> Json:
    return vars(usage) | {"breakdown": [usage_json(part) for part in usage.breakdown]}


def job_json(progress: Progress) -> Json:
    spec, counts = progress.spec, vars(progress)
    return {
        "id": spec.id,
        "agent": spec.name,
        "batch": spec.batch,
        "tenant": spec.tenant or None,
        "meta": spec.meta,
        "status": progress.status,
        "message": progress.message,
        **{name: count for name, count in counts.items() if name.startswith(("items", "runs"))},
        "loading": progress.loading,
        "report_id": progress.report_id,
        "queue": spec.queue,
        "budget": progress.budget,
        "at_budget": progress.at_budget,
        "reserved": progress.reserved,
        "usage": usage_json(progress.usage),
        **{name: timestamp(counts[name]) for name in ("created", "began", "ended")},
        "trace_id": spec.trace_id,
        "trace_url": job_url(spec),
    }


def node_json(node: Node) -> Json:
    ids = {"id": node.id, "agent": node.name, "job_id": node.job_id, "parent_id": node.parent_id}
    times = {"began": timestamp(node.began), "ended": timestamp(node.ended)}
    return {**ids, "status": node.status, "cost": node.cost, **times}


def problem_of(state: State) -> str | None:
    """Why a run that has ended gave no whole answer."""
    return shortfall(state.name, state.stop) if state.stop else None


def outcome_json(state: State) -> Json:
    return {"answer": state.stop.answer if state.stop else None, "error": problem_of(state)}


async def ending_of(store: RedisStore, job: Progress) -> State | None:
    """The run that answers for a job, once it has. It has only its end: a wide fan-out takes a second to read."""
    spec = job.spec
    id, name = (job.report_id, spec.then[0].name[-1]) if spec.then else (None if spec.batch else spec.id, spec.name)
    if not (id and (job.items_finished or job.ended)):
        return None
    stops = [each.stop for each in await store.summaries([id]) if each and each.stop]
    return State.of(Record(id, name=name), stops) if stops else None


async def answer_json(store: RedisStore, job: Progress) -> Json:
    return outcome_json(state) if (state := await ending_of(store, job)) else {}

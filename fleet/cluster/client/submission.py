"""Storing a new job, and a batch's inputs."""

from __future__ import annotations

import asyncio
import logging
import numbers
from collections.abc import Awaitable, Callable
from typing import TypedDict, Unpack, cast

from fleet.cluster.client.address_lookup import root_step
from fleet.cluster.client.base import Client
from fleet.cluster.intake import root_of
from fleet.context.values import checked_context, checked_tenant
from fleet.core import codec
from fleet.core.errors import FleetError
from fleet.core.history import now
from fleet.core.limits import Limits
from fleet.core.messages import Json
from fleet.core.records import DEFAULT_QUEUE, JobSpec, checked_id, digest, new_id
from fleet.core.results import as_plain
from fleet.core.state import State
from fleet.engine.definition import Definition, checked_limits
from fleet.notifications.registry import checked_origin, checked_recipient
from fleet.stores.base import Child
from fleet.stores.redis.jobs import Intake
from fleet.stores.redis.snapshots import MEMORY_NOTICE
from fleet.stores.redis.store import RedisStore
from fleet.telemetry.tracing import Origin

log = logging.getLogger("fleet")

_WAITS_BEFORE_WARNING = 8  # a shorter wait is only the workers catching up
_LARGEST_META = 16_384
_LARGEST = 2**31  # of a priority or a window
_OPTION_TYPES = {"priority": numbers.Real, "window": numbers.Real, "detach": int, "economy": int, "stream": int}


class JobOptions(TypedDict, total=False):
    id: str  # submitting again with the same id gives the same job
    priority: int  # above zero goes before other jobs, and below zero after them
    window: int  # how many items of a batch may be open at once
    detach: bool  # an embedded cluster stays up until the job has ended
    economy: bool  # send turns through the provider's batch API, at half the price
    economy_deadline: float  # seconds from now, after which turns go to live calls
    origin: Json | str  # where results marked "origin" are delivered
    meta: Json  # a few facts of your own, kept with the job
    context: Json  # for the job's tools, rules and factories. The model never sees it.
    tenant: str  # whose budget, concurrency and turns the job shares
    notify: str  # a registered channel, as `name` or `name:chat`, that is told when the job ends
    stream: bool  # stream replies from the start, for a watcher who is about to come


async def job_spec(
    cluster: Client,
    own_queue: str | None,
    app: str,
    agent: Definition | str,
    limits: Limits | None,
    batch: bool,
    trace: Origin,
    **options: Unpack[JobOptions],
) -> JobSpec:
    if limit := options.keys() & Limits.__annotations__.keys():
        raise TypeError(f"{min(limit)} is a limit. Pass limits=Limits({min(limit)}=...).")
    if unknown := options.keys() - JobOptions.__annotations__.keys():
        raise TypeError(f"There is no job option {min(unknown)!r}. They are {', '.join(JobOptions.__annotations__)}.")
    options = cast(JobOptions, {name: value for name, value in options.items() if value is not None})
    for name, kind in _OPTION_TYPES.items():
        if name in options and not isinstance(value := options.get(name), kind):
            raise TypeError(f"The job option {name} cannot be {value!r}.")
    if not isinstance(agent, Definition | str):
        raise TypeError(f"Submit an Agent or its name, not {agent!r}.")
    if options.get("window", 1) < 1:
        raise ValueError(f"window must be at least 1, not {options['window']}.")
    if (deadline := options.get("economy_deadline")) is not None and not deadline > 0:
        raise ValueError(f"economy_deadline must be a number of seconds above zero, not {deadline}.")
    checked_limits(limits)
    workers = [worker for worker in await cluster.aworkers() if own_queue in (None, *worker.queues)]
    step = root_step(agent, workers)
    # Each app of an embedded cluster has a queue of its own.
    homes = [q for worker in workers if step.name[0] in worker.agents for q in worker.queues if q.startswith("fleet.")]
    shared = any(DEFAULT_QUEUE in worker.queues for worker in workers)
    home = own_queue or (homes[0] if homes and not shared else DEFAULT_QUEUE)
    job = JobSpec(checked_id(options["id"]) if "id" in options else new_id(), step.name[-1], [step], limits or Limits())
    job.batch, job.created, job.home, job.queue, job.app = batch, now(), home, home, app
    job.trace_id, job.parent_span_id, job.sampled = trace
    job.priority = int(min(max(options.get("priority", 0), -_LARGEST), _LARGEST))
    job.window = int(min(options.get("window", job.window), _LARGEST))
    job.economy_deadline, job.detached = options.get("economy_deadline"), options.get("detach", False)
    job.economy = options.get("economy", job.economy_deadline is not None)
    job.origin, job.meta = checked_origin(options.get("origin")), as_plain(options.get("meta", {}))
    if not isinstance(job.meta, dict):
        raise TypeError(f"meta is a dict, such as {{'ticket': 'T-1'}}, not {type(options['meta']).__name__}.")
    if len(codec.pack(job.meta)) > _LARGEST_META:
        raise ValueError(f"meta may take {_LARGEST_META:,} bytes at most. Keep larger things elsewhere.")
    job.context, job.stream = checked_context(options.get("context")), bool(options.get("stream"))
    job.tenant = checked_tenant(options["tenant"]) if "tenant" in options else ""
    if "notify" in options:
        job.notify = checked_recipient(options["notify"], isinstance(agent, Definition), [w.channels for w in workers])
    if isinstance(agent, Definition):
        job.name, job.queue = agent.name or job.name, agent.queue or home
        job.limits = await asyncio.to_thread(agent.job_limits, limits, batch)
    else:
        job.by_name = True
    return job


async def add_then(cluster: Client, job: JobSpec, agent: Definition | str) -> None:
    if not isinstance(agent, Definition | str):
        raise TypeError(f"then is an Agent or its name, not {agent!r}.")
    job.then = [root_step(agent, [worker for worker in await cluster.aworkers() if job.home in worker.queues])]
    if isinstance(agent, Definition):
        await asyncio.to_thread(agent.job_limits, job.limits, True)  # a budget that could not be kept is refused now


async def make_job(store: RedisStore, job: JobSpec, start: State | None, chosen_id: bool = False) -> None:
    """`start` is what a single job's root begins with."""
    root = None
    if start:
        if start.calls:
            raise ValueError(f"Run {start.id} has open tool calls. Resume its own job, or continue it with `run`.")
        job.request, state = digest(start.transcript), root_of(job, start.history)
        state.spend = start.spend
        root = store.new_run(Child(state))
    setup = start.setup if start and start.is_signed else None
    reply: Intake | JobSpec
    if chosen_id and (earlier := await store.jobs.some([job.id])):  # it may have moved to the history
        reply = earlier[0].spec
    elif chosen_id and any(node.job_id != job.id for node in await store.nodes([job.id])):
        reply = Intake.TAKEN
    else:
        reply = await when_there_is_room(lambda: store.jobs.make(job, root, setup))
    if reply == Intake.EVICTS:
        raise FleetError(
            f"Redis at {store.link.url} evicts keys when it is full, which would lose work. "
            "Set its maxmemory-policy to noeviction."
        )
    if reply != Intake.STORED and not (isinstance(reply, JobSpec) and _asks(reply) == _asks(job)):
        raise FleetError(f"The id {job.id!r} belongs to other work on this cluster. Choose another, or prune that job.")


def _asks(job: JobSpec) -> object:
    _, path, arguments = job.address[0]
    arguments = None if isinstance(arguments, list) else arguments  # see root_step
    return path, arguments, job.batch, job.request, job.tenant, job.context, [step.name for step in job.then]


async def when_there_is_room(attempt: Callable[[], Awaitable[Intake | JobSpec]]) -> Intake | JobSpec:
    waits = 0
    while (reply := await attempt()) == Intake.FULL:
        if (waits := waits + 1) == _WAITS_BEFORE_WARNING:
            log.warning("%s Waiting.", MEMORY_NOTICE)
        await asyncio.sleep(0.25)
    return reply

"""Making root runs: one for a single job, and for a batch as many as it has room for."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable

from fleet.cluster.batches.rows import BadRow
from fleet.cluster.batches.tiers import add_tier, room_of
from fleet.core import codec
from fleet.core.callbacks import exits_contained
from fleet.core.history import Entry, InputMessage, now
from fleet.core.prompts import content_of, problem_with
from fleet.core.records import JobSpec, Record, digest, item_id
from fleet.core.state import State
from fleet.engine.addresses import AgentScope, App, resolve
from fleet.limits.warming import shared_prefix
from fleet.stores.base import Child
from fleet.stores.redis.store import RedisStore

_FALLBACK_ROOM = 10_000


def root_of(job: JobSpec, entries: Iterable[Entry]) -> State:
    record = Record(job.id, job.id, job.name, job.address, created=now(), queue=job.queue)
    record.trace_id, record.parent_span_id, record.sampled = job.trace_id, job.parent_span_id, job.sampled
    return State.of(record, entries)


def pack_item(prompt: object) -> bytes:
    """A bad item is stored too, and fails by itself when its turn comes."""
    if isinstance(prompt, BadRow):
        return codec.pack([text[:1000].encode(errors="backslashreplace").decode() for text in prompt])
    if problem := problem_with(prompt):
        shown = prompt if isinstance(prompt, str) else repr(prompt)
        return codec.pack([shown[:1000].encode(errors="backslashreplace").decode(), problem])
    return codec.pack([content_of(prompt), None])


def _item(job: JobSpec, index: int, prompt: str, problem: str | None, tier: int = 0) -> State:
    state = root_of(job, [InputMessage("user", prompt, now())])
    record = state.record
    record.id, record.item, record.index, record.rejected = item_id(job.id, index), index, index, problem
    if tier:
        record.tier, record.address, record.name, record.queue = tier, job.then, job.then[0].name[-1], job.home
    # One trace for a whole batch would be too large to open.
    record.trace_id, record.parent_span_id = digest(job.trace_id, job.id, job.created, index, size=16), ""
    return state


async def admit_items(store: RedisStore, job_id: str) -> None:
    """Anyone may do this at any time. Of two that try at once, one succeeds."""
    with contextlib.suppress(codec.NewerFormat):  # a worker of a later release will
        await _admit_all(store, job_id)


async def _admit_all(store: RedisStore, job_id: str) -> None:
    while found := await store.jobs.next_items(job_id):
        job, first, packed, room, total = found
        items = [codec.unpack(item) for item in packed]
        prompts = [prompt for prompt, problem, *_ in items if not problem]
        if len(prompts) == 1 and first:  # the last item has only earlier ones to be compared with
            earlier = await store.states([item_id(job_id, first - 1)], moved_too=False)
            prompts += [state.messages[0].text for state in earlier if state]
        shared = shared_prefix(prompts)
        states = [_item(job, first + i, *item) for i, item in enumerate(items[:room])]
        for state in states:
            state.record.siblings, state.record.shared_prefix = total, shared
        if not await store.jobs.admit(job_id, first, [store.new_run(Child(state)) for state in states]):
            return


async def feed(store: RedisStore, job_id: str, app: App, queues: Collection[str]) -> None:
    """On a worker: start a batch's next items or, when they have all finished, the next tier of its `then`."""
    await admit_items(store, job_id)
    if not (last := await store.tiers.finished(job_id)):
        return
    job = (await store.jobs.get(job_id)).spec
    try:
        with exits_contained():
            room = room_of(resolve(job.then, AgentScope(), app, job_id).agent)
    except Exception:
        if job.home not in queues:  # it is left to the workers of its own app
            return
        room = _FALLBACK_ROOM  # its runs will find a worker that has the agent, or fail with the cause
    if await add_tier(store, job_id, last, room):
        await admit_items(store, job_id)

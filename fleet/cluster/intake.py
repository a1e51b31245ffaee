"""Making root runs: one for a single job, and for a batch as many as it has room for."""

from __future__ import annotations

from collections.abc import Iterable

from fleet.core import codec
from fleet.core.history import Entry, InputMessage, now
from fleet.core.prompts import content_of, problem_with
from fleet.core.records import JobSpec, Record, digest, item_id
from fleet.core.state import State
from fleet.limits.warming import shared_prefix
from fleet.stores.base import Child
from fleet.stores.redis.store import RedisStore


def root_of(job: JobSpec, entries: Iterable[Entry]) -> State:
    record = Record(job.id, job.id, job.name, job.address, created=now(), queue=job.queue)
    record.trace_id, record.parent_span_id, record.sampled = job.trace_id, job.parent_span_id, job.sampled
    return State.of(record, entries)


def pack_item(prompt: object) -> bytes:
    """A bad item is stored too, and fails by itself when its turn comes."""
    if problem := problem_with(prompt):
        shown = prompt if isinstance(prompt, str) else repr(prompt)
        return codec.pack([shown[:1000].encode(errors="backslashreplace").decode(), problem])
    return codec.pack([content_of(prompt), None])


def _item(job: JobSpec, index: int, prompt: str, problem: str | None) -> State:
    state = root_of(job, [InputMessage("user", prompt, now())])
    record = state.record
    record.id, record.item, record.index, record.rejected = item_id(job.id, index), index, index, problem
    # One trace for a whole batch would be too large to open.
    record.trace_id, record.parent_span_id = digest(job.trace_id, job.id, job.created, index, size=16), ""
    return state


async def admit_items(store: RedisStore, job_id: str) -> None:
    """Anyone may do this at any time. Of two that try at once, one succeeds."""
    while found := await store.jobs.next_items(job_id):
        job, first, packed, room, total = found
        items = [codec.unpack(item) for item in packed]
        prompts = [prompt for prompt, problem in items if not problem]
        if len(prompts) == 1 and first:  # the last item has only earlier ones to be compared with
            earlier = await store.states([item_id(job_id, first - 1)], moved_too=False)
            prompts += [state.messages[0].text for state in earlier if state]
        shared = shared_prefix(prompts)
        states = [_item(job, first + i, *item) for i, item in enumerate(items[:room])]
        for state in states:
            state.record.siblings, state.record.shared_prefix = total, shared
        if not await store.jobs.admit(job_id, first, [store.new_run(Child(state)) for state in states]):
            return

"""A worker's spans on their way out.

Finishing a run also records that its spans are unexported, until the collector has them. So if the worker dies
first, another adopts them: it reads the State and exports its spans.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from fleet.core.history import Stop
from fleet.core.records import JobSpec
from fleet.core.state import State
from fleet.core.usage import total_of
from fleet.event_loop import wait_for
from fleet.observers import Observer, Visit
from fleet.stores.base import Step
from fleet.stores.redis.reader import StoredRun
from fleet.stores.redis.snapshots import Progress
from fleet.stores.redis.store import RedisStore
from fleet.telemetry.collector import Export
from fleet.telemetry.sender import MOST_WAITING, Sender
from fleet.telemetry.span_export import Spans
from fleet.telemetry.spans import Span, batch_span
from fleet.telemetry.tracing import is_sampled


class Ended(NamedTuple):
    """A finished run or batch that has to be read again."""

    id: str
    entries: int | None = None  # how many the run had, if that is known. It may have been continued since.


class Ready(NamedTuple):
    id: str
    spans: list[Span]


Unexported = Ready | Ended

_RUNS_IN_MEMORY, _SHORT_RUN = 2000, 100  # entries. Beyond either, only the id waits, and the State is read again.


class SpanQueue(Observer):
    def __init__(self, spans: Spans, store: RedisStore, loop: asyncio.AbstractEventLoop) -> None:
        self._spans, self._store, self._loop = spans, store, loop
        self._sender = Sender[Unexported](self._export, lambda batch: wait_for(self._acknowledge(batch), loop))
        self._untraced: set[str] = set()

    @property
    def dropped(self) -> int:
        """Runs whose spans were given up."""
        return self._sender.dropped

    def finishing(self, visit: Visit, step: Step) -> None:
        step.traced = len(self._sender) < MOST_WAITING
        if not step.traced:
            self._sender.dropped += 1
            self._untraced.add(visit.lease.token)

    def left(self, visit: Visit) -> None:
        if visit.lease.token in self._untraced:
            self._untraced.remove(visit.lease.token)
        elif visit.finished and visit.was_held:  # a sweep brings the others
            self._sender.add([self._waiting_form(visit.state, visit.job)])
            if visit.job_ended and visit.job.batch:
                self._sender.add([Ended(visit.job.id)])

    def _waiting_form(self, state: State, job: JobSpec) -> Unexported:
        entries = state.skipped + len(state.recent)
        is_small = not (state.skipped or entries > _SHORT_RUN or self._spans.captures_content)
        # A parent knows only what its subtree had spent when it was claimed.
        if is_small and not state.child_ids and len(self._sender) < _RUNS_IN_MEMORY:
            return Ready(state.id, self._spans.of(state, job))
        return Ended(state.id, entries)

    def adopt(self, ids: Iterable[str]) -> None:
        self._sender.add(map(Ended, ids))

    def close(self, seconds: float) -> None:
        self._sender.flush(seconds)

    def _export(self, batch: list[Unexported]) -> Export:
        spans = [span for each in batch if isinstance(each, Ready) for span in each.spans]
        ended = [each for each in batch if isinstance(each, Ended)]
        while ended:  # a page at a time, since they may be large
            page = wait_for(self._store.page([each.id for each in ended]), self._loop)
            spans += self._spans_of(dict(zip(ended, page, strict=False)))
            ended = ended[len(page) :]
        return self._spans.send(spans)

    def _spans_of(self, stored: dict[Ended, StoredRun | None]) -> list[Span]:
        """An id that is no run's is a batch's. Whatever has been pruned since is left out."""
        states = [_as_it_ended(run.state(), each.entries) for each, run in stored.items() if run]
        others = {each.id for each, run in stored.items() if not run}
        found = wait_for(self._store.jobs.some(list({state.record.job for state in states} | others)), self._loop)
        specs = {job.spec.id: job.spec for job in found}
        spans = [_batch_span(job) for job in found if job.spec.id in others and job.spec.batch and is_sampled(job.spec)]
        known = [state for state in states if state.record.job in specs]
        return spans + [span for state in known for span in self._spans.of(state, specs[state.record.job])]

    async def _acknowledge(self, batch: list[Unexported]) -> None:
        await self._store.workers.exported([each.id for each in batch])


def _as_it_ended(state: State, entries: int | None) -> State:
    history = state.history[:entries]
    while history and not state.stop and not isinstance(history[-1], Stop):
        history.pop()
    if len(history) == len(state.history):
        return state
    earlier = State.of(state.record, history)
    earlier.spend = state.spend
    return earlier


def _batch_span(job: Progress) -> Span:
    ended = int((job.ended or job.now) * 1e6)
    return batch_span(job.spec, str(job.status), job.items, job.items_failed, total_of(job.usage.tallies()), ended)

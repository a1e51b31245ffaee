"""A run's side of economy mode: it leaves its turn with the store, parks, and wakes with the reply in its history.

`collector` is the other side. Runs that exist only in one process's memory cannot be parked, and models without a
batch API have nowhere to wait, so their turns stay live.
"""

from __future__ import annotations

import itertools

from fleet.core.history import Note, Reply, now
from fleet.core.records import JobSpec, digest, new_id
from fleet.core.state import State
from fleet.models import Model, ModelError, Request
from fleet.models.base import ErrorKind
from fleet.stores.base import Lease
from fleet.stores.redis.provider_batches import DeferredTurn, Pools, PoolSpec

NOTE = "batch"
"""WAITING while a turn is away. Then `[kind, message]` after an error, what `cache_lifetime` advised, or None."""
WAITING = "waiting"
MOST_ATTEMPTS = 5
TURNS_BEFORE_AN_HOUR = 3  # an hour's entry needs two more turns to pay, which only a run that is long already promises


def cache_lifetime(seconds: float, hits: int, misses: int) -> str | None:
    """For how long to cache a run's history, given how long a batch took and how often batches found their entries.

    A hit saves 0.9 of the input price. A miss costs 0.25 more than no caching, or 1.0 more with entries for an hour.
    """
    if seconds < 200 and hits * 2 >= misses:
        return "5m"
    return "1h" if seconds < 2700 and hits > 5 * misses else None


def _deadline(job: JobSpec) -> float | None:
    return None if job.economy_deadline is None else job.created / 1e6 + job.economy_deadline


class Economy:
    def __init__(self, pools: Pools) -> None:
        self._pools = pools

    def is_waiting(self, state: State) -> bool:
        return bool(state.notes.get(NOTE) == WAITING)

    def prepare(self, request: Request, model: Model, job: JobSpec) -> bool:
        """Whether this turn should go to a batch. One that a batch has refused goes live, where it can be mended."""
        advice, deadline = request.state.notes.get(NOTE), _deadline(job)
        if failures := _failures_in_a_row(request.state):
            kind, message = failures[0]
            if kind in (ErrorKind.INVALID, ErrorKind.TOO_LONG):
                return False
            if len(failures) >= MOST_ATTEMPTS:
                raise ModelError(message)
        if not model.batch_api or (deadline is not None and now() / 1e6 >= deadline):
            return False
        has_entry = request.turn > TURNS_BEFORE_AN_HOUR
        starts_one = request.turn == TURNS_BEFORE_AN_HOUR and not request.probably_last
        request.cache_for = advice if advice == "5m" or (advice == "1h" and (has_entry or starts_one)) else None
        return True

    async def defer(
        self, lease: Lease, job: JobSpec, model: Model, request: Request, shrunk: bool, patience: float
    ) -> None:
        """Leave the turn, for which the run holds money, with the store."""
        assert model.batch_api
        state, pool = request.state, digest(job.id, job.created, model.account, model.name, model.price)
        spec = PoolSpec(state.record.address, model.name, model.account or "", _deadline(job), patience)
        turn = DeferredTurn(state.id, new_id(), now(), shrunk, _could_hit(state))
        await self._pools.defer(lease, pool, spec, turn, model.batch_api.encode(request), Note(NOTE, WAITING, now()))


def _could_hit(state: State) -> bool:
    """A first turn may find what its siblings wrote, and a later one only what was cached for the turn before."""
    before = next((entry.tally for entry in reversed(state.recent) if isinstance(entry, Reply)), None)
    return before is None or before.prompt_tokens > before.input_tokens


def _failures_in_a_row(state: State) -> list[list[str]]:
    """The latest first."""
    notes = itertools.takewhile(lambda entry: isinstance(entry, Note), reversed(state.recent))
    return [
        note.value for note in notes if isinstance(note, Note) and note.key == NOTE and isinstance(note.value, list)
    ]

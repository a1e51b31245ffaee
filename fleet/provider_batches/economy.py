"""A run's side of economy mode: it leaves its turn with the store, parks, and wakes with the reply in its history.

`collector` is the other side. Runs that exist only in one process's memory cannot be parked, and models without a
batch API have nowhere to wait, so their turns stay live.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn, cast

from fleet.core.history import Note, Reply, now
from fleet.core.records import JobSpec, digest, new_id
from fleet.core.usage import Tally
from fleet.engine.run import Leave, Run
from fleet.limits import admission
from fleet.limits.bounds import Bound
from fleet.models import ModelError, Request
from fleet.models.base import BatchApi, ErrorKind, Model
from fleet.stores.base import Transition
from fleet.stores.redis.pools import Pools, Route, Turn

if TYPE_CHECKING:
    from fleet.stores.redis.store import RedisStore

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


async def take_turn(run: Run, request: Request) -> None:
    """Leave the worker until a batch has answered this turn. Return if the turn should be a live call instead."""
    model, deadline = run.agent.model, _deadline(run.job)
    match run.state.notes.get(NOTE):
        case "waiting":  # something else woke it
            raise Leave(Transition.PARK)
        case [kind, message] if (
            kind in (ErrorKind.INVALID, ErrorKind.TOO_LONG) or _failures_in_a_row(run) >= MOST_ATTEMPTS
        ):
            run.note(NOTE, None)
            raise ModelError(message)
    if (api := model.batch_api) and not run.resident and (deadline is None or now() / 1e6 < deadline):
        await _defer(run, model, api, request)


async def _defer(run: Run, model: Model, api: BatchApi, request: Request) -> NoReturn:
    most, ttl = request.max_tokens, run.state.notes.get(NOTE)
    has_entry = request.turn > TURNS_BEFORE_AN_HOUR
    starts_one = request.turn == TURNS_BEFORE_AN_HOUR and not request.probably_last
    pays = ttl == "5m" or (ttl == "1h" and (has_entry or starts_one))
    request.cache_for = ttl if pays else None
    bound = Bound(request, model, batch=True)
    granted = await admission.reserve(run, reserve := bound.reserve(most))
    run.check()
    request.max_tokens = bound.tokens_within(granted, reserve, most)
    job, record = run.job, run.state.record
    await Pools(cast("RedisStore", run.runner.store).link).defer(
        run.lease,
        digest(job.id, job.created, model.account, model.name, model.price),
        Route(record.address, model.name, model.account or "", _deadline(job), run.patience),
        Turn(record.id, new_id(), now(), request.max_tokens < most, _could_hit(run)),
        api.encode(request),
        Note(NOTE, WAITING, now()),
    )
    raise Leave(Transition.PARK)


def _could_hit(run: Run) -> bool:
    """A first turn may find what its siblings wrote, and a later one only what was cached for the turn before."""
    before = next((Tally(*entry.tally) for entry in reversed(run.state.history) if isinstance(entry, Reply)), None)
    return before is None or before.prompt_tokens > before.input_tokens


def _failures_in_a_row(run: Run) -> int:
    failures = 0
    for entry in reversed(run.state.history):
        if not isinstance(entry, Note):
            break
        failures += entry.key == NOTE and isinstance(entry.value, list | tuple)
    return failures

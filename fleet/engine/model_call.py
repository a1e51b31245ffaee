"""One attempt at a model call: wait for quota, reserve its worst case, send it, and settle."""

from __future__ import annotations

import os
from typing import NamedTuple

from fleet.core.history import now
from fleet.core.messages import Json
from fleet.core.quota import Quota
from fleet.core.usage import Tally
from fleet.engine.run import Run
from fleet.limits import admission
from fleet.limits.bounds import CUT_BY_BUDGET, Bound, budget_price
from fleet.limits.governor import Governor, Ticket
from fleet.limits.quota import OUTAGE_SECONDS
from fleet.models import Completion, Model, ModelError, Request
from fleet.models.base import ErrorKind, client_for
from fleet.stores.base import Reserve

EXPLAINED_SECONDS = 3600  # or until a call succeeds
_Need = tuple[int, int, bool]  # the prompt's likely tokens, max_tokens, and whether it is tried again


class Answer(NamedTuple):
    blocks: list[Json]
    stop_reason: str
    tally: Tally
    started: int


async def governor_for(run: Run) -> Governor | None:
    model = run.agent.model
    if (account := model.account) is None:
        return None
    key, tables = f"{account}/{model.source}", run.runner.tables

    def make() -> Governor:
        return Governor(tables, key, model.quota or Quota.parse(os.environ.get("FLEET_QUOTA", "")))

    return await client_for((Governor, key, model.quota), make, Governor.close)


async def attempt(run: Run, request: Request, bound: Bound, governor: Governor | None, again: bool = False) -> Answer:
    """The caller must record what was used before the run is next saved, since that save frees the reservation.

    A call that is tried `again` has had its wait, and goes before its job's others.
    """
    model, most = run.agent.model, request.max_tokens
    reserve = bound.reserve(most)
    run.leave_if_draining()
    ticket, granted = await _admit(run, governor, reserve, (bound.likely_tokens, most, again))
    request.max_tokens = bound.tokens_within(granted, reserve, most)
    if not run.verdict.watched and not (run.level.reporter and run.level.reporter.wants_text(run.state)):
        request.on_text = None  # streaming costs many times more than a plain request
    started, run.in_flight = now(), True
    try:
        completion = await model.complete(request)
    except ModelError as error:
        run.settle(presume=error.billed)
        if governor:
            _report(governor, ticket, error, run.job.id)
        raise
    except Exception:
        run.settle()
        raise
    run.settle()
    tally = priced(model, completion)
    if governor:
        governor.replied(ticket, completion.headers, tally.input_tokens + tally.cache_write_tokens, tally.output_tokens)
    return Answer(completion.blocks, stop_reason_of(completion, request.max_tokens < most), tally, started)


def priced(model: Model, completion: Completion, batch: bool = False) -> Tally:
    price, used = budget_price(model), completion.used
    if completion.cost is not None:
        return Tally(completion.cost, 0, 1, *used[3:])
    nanos = price.of(used, written_for_an_hour=completion.written_for_an_hour, batch=batch) if price else 0
    return Tally(nanos, int(model.price is None), 1, *used[3:])


def stop_reason_of(completion: Completion, shrunk: bool) -> str:
    return CUT_BY_BUDGET if shrunk and completion.stop_reason == "max_tokens" else completion.stop_reason


async def _admit(run: Run, governor: Governor | None, reserve: Reserve, need: _Need) -> tuple[Ticket | None, int]:
    """Quota comes before money, so that the calls in a long queue tie none of the budget up."""
    while True:
        ticket = await _wait_for_quota(run, governor, *need)
        try:
            if (granted := await admission.reserve_now(run, reserve)) is None:
                if governor:
                    governor.refund(ticket)  # it would be stale by the time there is money
                if governor and run.verdict.paused:
                    governor.dismiss(run.job.id)
                ticket, granted = None, await admission.reserve_later(run, reserve)
            if not ticket and (ticket := await _wait_for_quota(run, governor, *need)):
                await run.save()  # while it counts as stalled, its job is sent less work
            run.check()
        except BaseException:
            if governor:
                governor.refund(ticket)
            raise
        if ticket or governor is None or governor.open:
            return ticket, granted
        run.settle()


async def _wait_for_quota(
    run: Run, governor: Governor | None, tokens: int, max_tokens: int, again: bool
) -> Ticket | None:
    if governor is None or governor.open:
        return None
    await governor.refresh()  # with its slot kept, or the worker would take on runs that it then has no room for
    if governor.open or (await run.save(stalled=True)).paused:
        return None
    if governor.failing_for() >= OUTAGE_SECONDS and governor.last_error:
        await run.runner.store.explain(run.job.id, f"Waiting to try again. {governor.last_error}", EXPLAINED_SECONDS)
    ticket, job, first = None, run.job, again or run.state.turn > run.state.turns_before
    try:
        with run.movable():
            async with run.idle():
                ticket = await governor.ticket(job.id, job.priority, tokens, max_tokens, first)
    except BaseException:
        governor.refund(ticket)  # it was stopped while it waited for a slot again
        raise
    return ticket


def _report(governor: Governor, ticket: Ticket | None, error: ModelError, job_id: str) -> None:
    governor.has_answered |= not error.unreached
    governor.last_error = str(error)
    if error.billed and governor.failing_for() >= OUTAGE_SECONDS:
        governor.rest(job_id)
    if error.kind == ErrorKind.TRANSIENT and error.billed and governor.lost_too_many():
        error.kind = ErrorKind.QUOTA  # each try forfeits its worst case, so from now on they go one by one
    if error.kind == ErrorKind.QUOTA:
        governor.refused(ticket, error.headers, error.retry_after)
    elif error.kind == ErrorKind.TRANSIENT:
        governor.failed(ticket)
    else:
        governor.refund(ticket)

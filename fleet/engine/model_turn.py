"""One model turn, and the only place where a failed request is tried again."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import random

from fleet.core.history import Charge, Reply, now
from fleet.core.limits import SHORT_PATIENCE
from fleet.core.slips import with_unique_ids
from fleet.engine.model_call import EXPLAINED_SECONDS, attempt, governor_for
from fleet.engine.run import Run
from fleet.limits import admission, last_turns, warming
from fleet.limits.bounds import Bound
from fleet.limits.governor import Governor
from fleet.limits.quota import LONGEST_COOL_DOWN_SECONDS, OUTAGE_SECONDS
from fleet.models import ModelError, Request
from fleet.models.base import ErrorKind
from fleet.provider_batches import economy

DEFAULT_MAX_TOKENS = 8192
MOST_ATTEMPTS = 12  # at a request that fails while others succeed
REFUSALS_IN_LINE = 3  # after more, a 429 may be about this request, which then waits by itself as well
QUIET_SECONDS = 3  # of trouble, before anyone is told
LONGEST_BACK_OFF_SECONDS = 15


def max_tokens_for(run: Run, cut_offs: int) -> int:
    """An agent's own figure is kept. The default grows after each reply that it cut off."""
    agent = run.agent
    return agent.max_tokens or min(DEFAULT_MAX_TOKENS << 2 * cut_offs, agent.model.max_output_tokens)


async def think(run: Run) -> None:
    state = run.state
    assert state.setup
    most, asked = max_tokens_for(run, state.cut_offs), now()
    request = Request(state, state.setup, most, run.agent.request, None, run.runner.distributed)
    request.probably_last = last_turns.begin_turn(run)
    if run.job.economy:
        await economy.take_turn(run, request)
    bound, governor = Bound(request, run.agent.model), await governor_for(run)
    run.tell("on_think_start")
    if prefix := warming.cold_prefix(run, request):
        async with warming.in_turn(run, prefix) as first:
            if first and not run.agent.model.accepts_empty(request):
                return await _ask(run, request, bound, governor, asked)
            if first:
                await _warm(run, request, bound, governor)
        request.max_tokens = most
    await _ask(run, request, bound, governor, asked)


async def _warm(run: Run, request: Request, bound: Bound, governor: Governor | None) -> None:
    request.max_tokens = 0
    with contextlib.suppress(ModelError):  # the real request meets the same trouble, and deals with it
        answer = await attempt(run, request, bound, governor)
        run.record(Charge(run.agent.model.source, answer.tally, now()))


async def _ask(run: Run, request: Request, bound: Bound, governor: Governor | None, asked: int) -> None:
    most, failures, replies = request.max_tokens, 0, 0
    for retries in itertools.count():
        request.max_tokens, request.on_text = most, functools.partial(_pass_on, run)
        again = 0 < retries <= REFUSALS_IN_LINE
        try:
            blocks, reason, tally, started = await attempt(run, request, bound, governor, again)
        except ModelError as error:
            if governor is None:
                failures += error.kind == ErrorKind.TRANSIENT
            elif error.kind == ErrorKind.TRANSIENT:
                if not retries:
                    governor.count_first_try(failed=True)
                # A failure counts against the request only if others have succeeded since its last one.
                failures += governor.replies > replies and not governor.troubled
                replies = governor.replies
            await _recover(run, error, governor, failures, retries, (now() - asked) / 1e6)
            continue
        if governor and not retries:
            governor.count_first_try(failed=False)
        source, waited = run.agent.model.source, started - asked
        blocks = with_unique_ids(blocks, run.state.call_ids)
        return run.record(Reply(blocks, reason, source, tally, started, now(), run.runner.name, waited, retries))


def _pass_on(run: Run, text: str) -> None:
    if run.level.reporter and run.level.reporter.wants_text(run.state):
        run.tell("on_text", text)
    if run.verdict.watched:
        run.runner.store.stream(run.job.id, run.state.id, text, run.state.turn)


async def _recover(
    run: Run, error: ModelError, governor: Governor | None, failures: int, retries: int, waited: float
) -> None:
    """Return when the request should be tried again. If the job is paused, that try waits for it to be resumed."""
    every_item = error.kind == ErrorKind.UNKNOWN_MODEL and run.job.batch and not run.state.record.lineage
    if error.kind == ErrorKind.PERMANENT or every_item:
        return await admission.pause(run, str(error))
    if error.kind not in (ErrorKind.QUOTA, ErrorKind.TRANSIENT):
        raise error
    failing, patience = governor.failing_for() if governor else 0, run.patience
    if governor and not (governor.has_answered or run.state.turn):
        patience = run.limit("patience") or SHORT_PATIENCE
    if (error.retry_after or 0) > LONGEST_COOL_DOWN_SECONDS:
        return await admission.pause(run, f"{error} It asks to be left alone for {error.retry_after:,.0f} s.")
    if failing >= patience and (retries or waited >= patience):  # a job that was just resumed gets a second try
        return await admission.pause(run, f"No request has succeeded for {failing:.0f} s. The last error: {error}")
    if failures >= MOST_ATTEMPTS:
        raise ModelError(f"Gave up after {failures} attempts. {error}")
    if failing >= QUIET_SECONDS or (error.retry_after or 0) >= QUIET_SECONDS:
        await run.runner.store.explain(run.job.id, f"Waiting to try again. {error}", EXPLAINED_SECONDS)
    if governor and error.kind == ErrorKind.QUOTA and retries < REFUSALS_IN_LINE:
        return  # everyone waits out the one cool-down, and is let go in turn
    if (
        governor
        and failing >= OUTAGE_SECONDS
        and not governor.open
        and not error.retry_after
        and error.kind != ErrorKind.QUOTA
    ):
        return  # it waits in line to be the next probe
    await run.save(stalled=True)
    longest = min(0.25 * 2 ** min(retries, 10), LONGEST_BACK_OFF_SECONDS, patience / 4)
    with run.movable():
        async with run.idle():
            await asyncio.sleep(min(error.retry_after or 0, patience) + random.uniform(longest / 2, longest))

"""One model turn: build the prompt, admit the call, make it, settle its money, and record the reply."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from fleet.core.history import Charge, Reply, now
from fleet.core.limits import SHORT_PATIENCE
from fleet.core.slips import with_unique_ids
from fleet.engine import admission, placement
from fleet.engine.definition import Definition
from fleet.engine.exits import Suspended
from fleet.engine.run import Phase, Run
from fleet.limits import last_turns, warming
from fleet.limits.bounds import Bound, reply_of
from fleet.limits.governor import Governor, governor_for
from fleet.limits.retries import REFUSALS_IN_LINE, Attempts, Pause
from fleet.models import Model, ModelError, Request
from fleet.stores.base import Transition

DEFAULT_MAX_TOKENS = 8192


def max_tokens_for(agent: Definition, cut_offs: int) -> int:
    """An agent's own figure is kept. The default grows after each reply that it cut off."""
    return agent.max_tokens or min(DEFAULT_MAX_TOKENS << 2 * cut_offs, agent.model.max_output_tokens)


async def take_turn(run: Run) -> None:
    state, agent = run.state, run.agent
    assert state.setup
    request = Request(state, state.setup, max_tokens_for(agent, state.cut_offs), agent.request)
    request.distributed, request.probably_last = bool(run.host.cluster), last_turns.begin_turn(state)
    asked = now()
    if run.job.economy:
        await _leave_for_batch(run, request)
    run.report(lambda reporter: reporter.on_think_start(state))
    async with _with_shared_prefix_cached(run, request):
        reply = await _ask(run, request, asked)
    reply.blocks = with_unique_ids(reply.blocks, state.call_ids)
    run.record(reply)


async def _ask(run: Run, request: Request, asked: int) -> Reply:
    """The only place where a failed request is tried again."""
    model, attempts = run.agent.model, Attempts(is_item=run.job.batch and not run.state.record.lineage)
    governor, bound = await governor_for(model, run.host.tables), Bound(request, model)
    while True:
        try:
            reply = await _attempt(run, model, request, bound, governor, attempts.count)
        except ModelError as error:
            await _recover(run, error, governor, attempts, (now() - asked) / 1e6)
        else:
            reply.waited, reply.retries = reply.started - asked, attempts.count
            return reply


async def _attempt(run: Run, model: Model, request: Request, bound: Bound, governor: Governor, retries: int) -> Reply:
    """The caller must record the reply before the run is next saved, since that save frees the money held for it."""
    state, most = run.state, request.max_tokens
    wanted, under_way = bound.reserve(most), 0 < retries <= REFUSALS_IN_LINE or state.turn > state.turns_before
    ticket, granted = await admission.admit(
        run, governor, admission.Demand(bound.likely_tokens, most, under_way), wanted
    )

    request.max_tokens = allowed = bound.tokens_within(granted, wanted, most)
    # Streaming costs many times more than a plain request.
    streamed = most and (run.last_commit.watched or (run.scope.reporter and run.scope.reporter.wants_text(state)))
    request.on_text = functools.partial(_pass_on, run) if streamed else None
    started, run.phase = now(), Phase.CALLING
    try:
        completion = await model.complete(request)
    except Exception as error:
        run.settle(presume=isinstance(error, ModelError) and error.billed)
        if isinstance(error, ModelError):
            governor.met(error, ticket, run.job.id, first_try=not retries)
        raise
    finally:
        request.max_tokens = most

    run.settle()
    reply = reply_of(model, completion, started, run.host.name, shrunk=allowed < most)
    governor.replied(
        ticket, completion.headers, model.quota_tokens(reply.tally), reply.tally.output_tokens, not retries
    )
    return reply


def _pass_on(run: Run, text: str) -> None:
    run.report(lambda reporter: reporter.on_text(run.state, text) if reporter.wants_text(run.state) else None)
    if run.last_commit.watched:
        run.host.store.stream(run.job.id, run.state.id, text, run.state.turn)


async def _recover(run: Run, error: ModelError, governor: Governor, attempts: Attempts, waited: float) -> None:
    """Return when the request should be tried again. If the job is paused, that try waits for it to be resumed."""
    has_answered = governor.has_answered or run.state.turn
    patience = run.patience if has_answered else run.limit("patience") or SHORT_PATIENCE
    decision = attempts.after(error, governor.health, patience, waited)
    if isinstance(decision, Pause):
        return await run.host.store.pause(run.job.id, decision.cause)
    if decision.explain:
        await admission.explain(run, error)
    if decision.delay is not None:
        await run.save(throttled=True)
        async with placement.between_steps(run):
            await asyncio.sleep(decision.delay)


@contextlib.asynccontextmanager
async def _with_shared_prefix_cached(run: Run, request: Request) -> AsyncIterator[None]:
    """One of several siblings fills the provider's cache, with an empty request or its real one. The others wait."""

    @contextlib.asynccontextmanager
    async def waiting() -> AsyncIterator[None]:
        await run.save(throttled=True)
        async with run.idle():
            yield

    model, most = run.agent.model, request.max_tokens
    if prefix := warming.cold_prefix(request, model):
        async with warming.in_turn(prefix, run.host.tables, run.host.tasks, waiting) as first:
            if first and not model.accepts_empty(request):
                yield
                return
            if first:
                bound, governor = Bound(request, model), await governor_for(model, run.host.tables)
                request.max_tokens = 0
                with contextlib.suppress(ModelError):  # the real request meets the same trouble, and deals with it
                    reply = await _attempt(run, model, request, bound, governor, 0)
                    run.record(Charge(reply.source, reply.tally, now()))
                request.max_tokens = most
    yield


async def _leave_for_batch(run: Run, request: Request) -> None:
    """In economy mode, leave until a provider's batch has answered this turn. Return if it must be a live call."""
    economy, model = run.host.cluster and run.host.cluster.economy, run.agent.model
    if not (economy and placement.can_leave(run)):
        return
    if not economy.is_waiting(run.state):  # or else something other than its reply woke it
        if not economy.prepare(request, model, run.job):
            return
        bound, most = Bound(request, model, batch=True), request.max_tokens
        granted = await admission.reserve(run, wanted := bound.reserve(most))
        run.check()
        request.max_tokens = bound.tokens_within(granted, wanted, most)
        await economy.defer(run.lease, run.job, model, request, request.max_tokens < most, run.patience)
    raise Suspended(Transition.PARK)

"""One model turn: build the prompt, admit the call, make it, settle its money, and record the reply."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator

from fleet.core import compaction
from fleet.core.history import Charge, InputMessage, Reply, StopCause, now
from fleet.core.limits import SHORT_PATIENCE
from fleet.core.messages import Setup
from fleet.core.records import Record
from fleet.core.results import head
from fleet.core.slips import with_unique_ids
from fleet.core.state import State
from fleet.engine import admission, placement
from fleet.engine.context import can_read_results
from fleet.engine.definition import Definition
from fleet.engine.exits import Suspended
from fleet.engine.run import Phase, Run
from fleet.engine.text_stream import TextStream
from fleet.limits import last_turns, warming
from fleet.limits.bounds import LEAST_OUTPUT_TOKENS, PromptSize, prompt_size, reply_of
from fleet.limits.fallback import Route, Routes, routes_to
from fleet.limits.governor import governor_for
from fleet.limits.retries import REFUSALS_IN_LINE, Attempts, PauseJob
from fleet.limits.sizing import Sizing, shown_by
from fleet.models import Model, ModelError, Request
from fleet.models.base import ErrorKind
from fleet.stores.base import Transition

DEFAULT_MAX_TOKENS = 8192
CONTEXT_EXCEEDED = "model_context_window_exceeded"


def max_tokens_for(agent: Definition, cut_offs: int) -> int:
    """An agent's own figure is kept. The default grows after each reply that it cut off."""
    return agent.max_tokens or min(DEFAULT_MAX_TOKENS << 2 * cut_offs, agent.model.max_output_tokens)


async def take_turn(run: Run) -> None:
    state, agent, asked = run.state, run.agent, now()
    assert state.setup
    request = Request(state, state.setup, max_tokens_for(agent, state.cut_offs), agent.request, kept=run.kept_by_model)
    size, window = prompt_size(request), agent.model.context_window
    room = window - min(request.max_tokens, window // 4)
    overflowed = state.reply is not None and state.reply.stop_reason == CONTEXT_EXCEEDED
    if (overflowed or size.likely > compaction.COMPACT_AT * room) and await _compact(run, size, room, overflowed):
        return
    if overflowed:
        raise run.cut_off(StopCause.CONTEXT_WINDOW)
    request.max_tokens = min(request.max_tokens, max(window - size.likely, LEAST_OUTPUT_TOKENS))
    request.distributed, request.probably_last = bool(run.host.cluster), last_turns.begin_turn(state)

    if run.job.economy:
        await _leave_for_batch(run, request)
    run.report(lambda reporter: reporter.on_think_start(state))
    cold = warming.cold_prefix(request, agent.model.choices[0])
    try:
        async with _warmed(run, request, cold) if cold else contextlib.nullcontext():
            reply = await _ask(run, request, size, asked)
    except ModelError as error:
        if error.kind != ErrorKind.TOO_LONG:
            raise
        if not await _compact(run, size, room, forced=True):
            raise run.cut_off(StopCause.CONTEXT_WINDOW, str(error)) from None
        return
    reply.blocks = with_unique_ids(reply.blocks, state.call_ids)
    run.record(reply)


async def _compact(run: Run, size: PromptSize, room: int, forced: bool) -> bool:
    """False if the conversation cannot be made shorter."""
    state, summary, reply = run.state, "", None
    plan = run.agent.compaction and compaction.plan(state.transcript, size.likely, room, can_read_results(run), forced)
    if not plan:
        return False
    await run.save()  # a checkpoint has to begin its step
    if plan.earlier:
        text = compaction.as_text(plan.earlier, 2 * min(room, size.likely))
        asking = State.of(Record(state.id, created=state.record.created), [InputMessage("user", text, now())])
        request = Request(asking, Setup(compaction.SUMMARY_SYSTEM), plan.summary_tokens, {}, cache_for=None)
        with contextlib.suppress(ModelError):  # the model turned it down, which excerpts make up for
            reply = await _ask(run, request, prompt_size(request), now())
            summary = head(reply.text.strip(), 8 * plan.summary_tokens)
        summary = summary or compaction.as_text(plan.earlier, 2 * plan.summary_tokens)
    run.record(state.compacted(plan.transcript(summary)))
    if reply:
        run.record(Charge(reply.source, reply.tally, now()))
    placement.shed_history(run)
    return True


async def _ask(run: Run, request: Request, size: PromptSize, asked: int) -> Reply:
    """The only place where a failed request is tried again."""
    run.routes = run.routes or await routes_to(run.agent.model, run.host.tables)
    routes = Routes(run.routes)
    attempts = Attempts(is_item=run.job.batch and not run.state.record.lineage)
    text = TextStream(run)
    for retries in itertools.count():
        route = routes.pick()
        try:
            reply = await _attempt(run, route, request, size, retries, text)
            break
        except ModelError as error:
            if not routes.move_on(route, error):
                await _recover(run, error, routes, attempts, (now() - asked) / 1e6)
    reply.waited, reply.retries = reply.started - asked, retries
    text.complete(reply)
    return reply


async def _attempt(run: Run, route: Route, request: Request, size: PromptSize, retries: int, text: TextStream) -> Reply:
    """The caller must record the reply before the run is next saved, since that save frees the money held for it."""
    state, most, (model, governor) = run.state, request.max_tokens, route
    sizing = _sizing(run, request, model, size)
    if sizing.is_worth_counting(run.last_commit.allowance):
        await run.save()
        if counted := await model.count_tokens(request):
            sizing.counted(counted)
    under_way = 0 < retries <= REFUSALS_IN_LINE or state.turn > state.turns_before
    ticket, granted = await admission.admit(run, governor, admission.Demand(size.likely, most, under_way), sizing)

    _bound_request(run, request, sizing, granted)
    request.on_text = text.begin() if most and request.state is state else None
    started, run.phase = now(), Phase.CALLING
    governor.health.in_flight += 1
    try:
        completion = await model.complete(request)
    except Exception as error:
        run.settle(presume=isinstance(error, ModelError) and error.billed)
        if isinstance(error, ModelError):
            governor.met(error, ticket, run.job.id, first_try=not retries)
        raise
    finally:
        request.max_tokens = most
        governor.health.in_flight -= 1
        text.end()

    run.settle()
    reply = reply_of(model, completion, started, run.host.name, sizing.shrunk)
    if most:
        sizing.learn(reply)
    governor.replied(
        ticket, completion.headers, model.quota_tokens(reply.tally), reply.tally.output_tokens, not retries
    )
    return reply


def _sizing(run: Run, request: Request, model: Model, size: PromptSize, batch: bool = False) -> Sizing:
    declared = run.agent.setup if request.state is run.state else request.setup
    return Sizing(request, model, size, declared, shown_by(run.job.id, run.job.created, declared.digest), batch)


def _bound_request(run: Run, request: Request, sizing: Sizing, granted: int) -> None:
    sizing.apply(granted)
    if request.state is run.state:
        run.use_setup(request.setup)


async def _recover(run: Run, error: ModelError, routes: Routes, attempts: Attempts, waited: float) -> None:
    """Return when the request should be tried again. If the job is paused, that try waits for it to be resumed."""
    has_answered = routes.has_answered or run.state.turn
    patience = run.patience if has_answered else run.limit("patience") or SHORT_PATIENCE
    decision = attempts.after(error, routes.health, patience, waited)
    if isinstance(decision, PauseJob):
        return await run.host.store.pause(run.job.id, decision.cause)
    if decision.explain:
        await admission.explain(run, error)
    if decision.delay is not None:
        await run.save(throttled=True)
        async with placement.between_steps(run):
            await asyncio.sleep(decision.delay)


@contextlib.asynccontextmanager
async def _warmed(run: Run, request: Request, prefix: str) -> AsyncIterator[None]:
    """One of several siblings fills the provider's cache, with an empty request or its real one. The others wait."""

    @contextlib.asynccontextmanager
    async def waiting() -> AsyncIterator[None]:
        await run.save(throttled=True)
        async with run.idle():
            yield

    model, most = run.agent.model.choices[0], request.max_tokens
    async with warming.in_turn(prefix, run.host.tables, run.host.tasks, waiting) as first:
        if first and not model.accepts_empty(request):
            yield
            return
        if first:
            route = Route(model, await governor_for(model, run.host.tables))
            request.max_tokens = 0
            with contextlib.suppress(ModelError):  # the real request meets the same trouble, and deals with it
                reply = await _attempt(run, route, request, prompt_size(request), 0, TextStream(run))
                run.record(Charge(reply.source, reply.tally, now()))
            request.max_tokens = most
    yield


async def _leave_for_batch(run: Run, request: Request) -> None:
    """In economy mode, leave until a provider's batch has answered this turn. Return if it must be a live call."""
    economy, model = run.host.cluster and run.host.cluster.economy, run.agent.model.choices[0]
    if not (economy and placement.can_leave(run)):
        return
    if not economy.is_waiting(run.state):  # or else something other than its reply woke it
        if not economy.prepare(request, model, run.job):
            return
        sizing = _sizing(run, request, model, prompt_size(request), batch=True)
        granted = await admission.reserve(run, sizing.wanted(None))
        run.check()
        _bound_request(run, request, sizing, granted)
        if run.has_unsaved_entries:  # they must precede the reply, which is appended from outside
            await run.save()
        await economy.defer(run.lease, run.job, model, request, sizing.shrunk, run.patience)
    raise Suspended(Transition.PARK)

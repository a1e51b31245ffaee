"""The one path by which a run leaves this process, whichever way out it came to."""

from __future__ import annotations

import asyncio

from fleet.core.callbacks import ExitAttempt, Interruption, exits_contained
from fleet.core.errors import FatalToolError, describe
from fleet.core.history import BY_A_RUN_ABOVE, Ending, RunStatus, StopCause
from fleet.core.records import Via
from fleet.core.tools import INTERRUPTED, Result
from fleet.engine import approvals, children, placement
from fleet.engine.context import record_result
from fleet.engine.exits import Abandoned, Cancelled, Declined, Failed, Finished, Paused, Released, Suspended
from fleet.engine.run import Run, UnfinishedCall
from fleet.limits import last_turns
from fleet.stores.base import CancelRequest, Transition


def overdue(run_id: str) -> CancelRequest:
    return CancelRequest(run_id, "it passed its deadline", RunStatus.TIMEOUT)


async def leave(run: Run, way_out: Interruption) -> None:
    try:
        match way_out:
            case Finished(ending):
                return await _finish(run, ending)
            case Cancelled(request):
                return await _finish(run, _ending_for_request(run, request))
            case Failed(error):
                return await _finish(run, _ending_for_error(run, error))
            case Suspended(transition):
                await run.save(transition)
                return
            case Declined(reason):
                await run.host.store.decline(run.lease, reason)
            case Paused() | Abandoned():
                await run.save(Transition.RETURN if placement.can_leave(run) else Transition.STAY)
    except (Released, Abandoned):
        pass
    await run.host.store.release(run.lease)  # this does nothing if the run has left, or someone else holds it


def _ending_for_request(run: Run, request: CancelRequest) -> Ending:
    if request.target == run.state.id:
        return Ending(request.status, request.cause, None, request.detail)
    return ending_below(request)


def ending_below(request: CancelRequest) -> Ending:
    """Of the runs below the request's target."""
    above = {
        RunStatus.FAILED: f"{BY_A_RUN_ABOVE} failed: {request.detail}",
        RunStatus.TIMEOUT: f"{BY_A_RUN_ABOVE} passed its deadline",
    }
    return Ending(RunStatus.CANCELLED, StopCause.CANCEL, None, above.get(request.status, request.detail))


def _ending_for_error(run: Run, error: BaseException) -> Ending:
    """In a process, the caller gets the exception itself."""
    raised = error.__cause__ if isinstance(error, ExitAttempt) else error
    run.state.exception = None if isinstance(raised, asyncio.CancelledError) else raised
    cause = StopCause.FATAL if isinstance(error, FatalToolError) else StopCause.ERROR
    return Ending(RunStatus.FAILED, cause, None, describe(error))


async def _finish(run: Run, ending: Ending) -> None:
    state, record = run.state, run.state.record
    # A subagent that code started gives that code its exception instead.
    if (
        ending.cause == StopCause.FATAL
        and record.lineage
        and record.address[-1].via == Via.TOOL
        and not record.background
    ):
        await run.cancel(CancelRequest(record.lineage[-1], ending.detail, RunStatus.FAILED, StopCause.FATAL))
    if state.judges:
        await children.end_strays(run, list(state.judges), "the run that asked for it has ended")
    if state.calls:
        await _close_calls(run, ending)
    approvals.withdraw(run)
    last_turns.note_end(state)
    await run.finish(ending)


async def _close_calls(run: Run, ending: Ending) -> None:
    """Give every open call a result, so that the history is whole and the run could be continued."""
    state, summaries = run.state, {}
    ids = [id for call in state.pending for id in state.children_of(call.id)]
    if ids or run.has_open_chord:  # a crash during a wide fan-out leaves children that no entry lists yet
        await run.save()
        if not run.cancel_request:
            await run.cancel(CancelRequest(state.id, ending.detail, ending.status, ending.cause))
        summaries = await placement.wait_in_memory(run, [(ids, None)])
    if ending.cause == StopCause.FATAL and not state.exception:
        fatal = [each.exception for each in summaries.values() if each.stop and each.stop.cause == StopCause.FATAL]
        state.exception = next(filter(None, fatal), None)
    for call in state.pending:
        unfinished = run.unfinished_calls.get(call.id) or UnfinishedCall(INTERRUPTED)
        if call.id in state.delegated:
            try:
                with exits_contained():
                    children.record_delegated(run, call, summaries)
            except Exception as error:  # ending must not fail, and the children keep their own answers
                unfinished = UnfinishedCall(Result(describe(error), "error"))
            else:
                await run.save_if_large()
                continue
        if unfinished.after_save:
            run.after_save(unfinished.after_save)
        child_ids = [id for id in state.children_of(call.id) if id in summaries]
        record_result(run, call, unfinished.result, unfinished.started, child_ids)

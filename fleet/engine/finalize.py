"""The ways that a run leaves this process: finished, waiting, or handed back."""

from __future__ import annotations

import asyncio
import logging

from fleet.core.callbacks import Exit, exits_contained
from fleet.core.errors import FatalToolError, describe
from fleet.core.history import Stop, now
from fleet.core.reporting import narrate
from fleet.core.tools import Result
from fleet.engine import approvals, children
from fleet.engine.recording import record_result
from fleet.engine.run import Leave, Run
from fleet.engine.wait_children import join
from fleet.limits import last_turns
from fleet.stores.base import CancelRequest, Transition

log = logging.getLogger("fleet")


def overdue(run_id: str) -> CancelRequest:
    return CancelRequest(run_id, "it passed its deadline", "timeout")


def stop_for(run: Run, error: BaseException) -> Stop:
    if halt := run.halt:
        if halt.target == run.state.id:
            return run.stop(halt.status, halt.cause, None, halt.detail)
        above = {"failed": f"a run above it failed: {halt.detail}", "timeout": "a run above it passed its deadline"}
        return run.stop("cancelled", "cancel", None, above.get(halt.status, halt.detail))
    # An Exit stands in for the SystemExit or KeyboardInterrupt that the caller should get.
    stands_in = isinstance(error, Exit)
    run.state.exception = error.__cause__ if stands_in else None if isinstance(error, asyncio.CancelledError) else error
    return run.stop("failed", "fatal" if isinstance(error, FatalToolError) else "error", None, describe(error))


async def leave(run: Run, how: Leave) -> None:
    run.settle(presume=run.step.presume)
    await run.save(how.then)


async def hand_back(run: Run) -> None:
    """Save what there is, and let another worker go on from there."""
    run.settle(presume=run.in_flight or run.step.presume)
    await run.save(Transition.STAY if run.resident else Transition.RETURN)
    await run.runner.store.release(run.lease)


async def finish(run: Run, stop: Stop) -> None:
    state, record = run.state, run.state.record
    run.settle(presume=run.in_flight or run.step.presume)
    if stop.cause == "fatal" and record.lineage and record.address[-1][0] == "tool" and not record.background:
        await run.order(CancelRequest(record.lineage[-1], stop.detail, "failed", "fatal"))
    if state.judges:
        await children.end_strays(run, list(state.judges), "the run that asked for it has ended")
    if state.calls:
        await _close_calls(run, stop)
    approvals.withdraw(run)
    last_turns.note_end(run)
    stop.at, stop.worker = now(), run.runner.name
    run.record(stop)
    for observer in run.runner.observers:
        try:
            observer.finishing(run)
        except Exception:
            log.exception("%s failed as run %s ended.", type(observer).__name__, state.id)
    await run.save(Transition.FINISH)
    run.finished = True
    run.tell(narrate, stop)


async def _close_calls(run: Run, stop: Stop) -> None:
    """Give every open call a result, so that the history is whole and the run could be continued."""
    state = run.state
    standings = {}
    ids = [id for call in state.pending for id in state.children_of(call.id)]
    if ids or run.verdict.joining:  # a crash during a wide fan-out leaves children that no entry lists yet
        await run.save()
        if not run.halt:
            await run.order(CancelRequest(state.id, stop.detail, stop.status, stop.cause))
        standings = await join(run, [(ids, None)], background=False)
    if stop.cause == "fatal" and not state.exception:
        fatal = [each.exception for each in standings.values() if each.stop and each.stop.cause == "fatal"]
        state.exception = next(filter(None, fatal), None)
    for call in state.pending:
        if call.id in state.delegated:
            try:
                with exits_contained():
                    children.record_delegated(run, call, standings)
                await run.save_if_large()
                continue
            except Exception as error:  # its children keep their own answers
                run.failed_call, stop.detail = call.id, stop.detail or describe(error)
        result = Result(stop.detail, "error") if call.id == run.failed_call else Result("Interrupted.", "interrupted")
        started = None
        if context := run.cut_short.get(call.id):
            result, started = (
                result._replace(content=context.progress.partial or result.content),
                context.progress.started,
            )
            run.after_save.append(context.expect_late_results)
        record_result(run, call, result, started, [id for id in state.children_of(call.id) if id in standings])

"""Waiting until a call may go: for the provider's quota, and for the money that covers its worst case."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

from fleet.core.history import StopCause
from fleet.engine import inbox, placement
from fleet.engine.run import Run
from fleet.limits.governor import Governor, Ticket
from fleet.limits.lines import JOB
from fleet.limits.sizing import Sizing
from fleet.stores.base import CommitResult, Reserve

_EXPLAINED_SECONDS = 3600  # or until a call succeeds


class Demand(NamedTuple):
    """What a model call asks of the quota."""

    input_tokens: int
    max_tokens: int
    first: bool  # it goes before its job's other calls


async def admit(run: Run, governor: Governor, demand: Demand, sizing: Sizing) -> tuple[Ticket | None, int]:
    """Save the run, and give its ticket and the money that it holds.

    Quota comes before money, so that the calls in a long queue tie none of the budget up.
    """
    placement.leave_if_draining(run)
    probing, losing = False, functools.partial(governor.health.is_losing, run.job.id)

    def wanted() -> Reserve:
        return sizing.wanted(0 if losing() else run.last_commit.allowance)

    while True:
        if not probing and (probing := losing()) and not (await run.save(throttled=True)).paused:
            async with placement.between_steps(run):
                await governor.health.next_probe(run.job.id)
        ticket = await _wait_for_quota(run, governor, demand)
        try:
            if (granted := await _reserve_now(run, wanted())) is None:
                governor.refund(ticket)  # it would be stale by the time there is money
                if run.last_commit.paused:
                    governor.dismiss(run.job.id)
                ticket, granted = None, await _reserve_later(run, wanted)
            if not ticket and (ticket := await _wait_for_quota(run, governor, demand)):
                await run.save()  # while it counts as throttled, its job is sent less work
            may_go = await governor.may_go(ticket)
            run.check()
            if run.last_commit.unread:
                run.settle()
                raise inbox.MessageWaiting
        except BaseException:
            governor.refund(ticket)
            raise
        if may_go and (probing or not losing()):
            return ticket, granted
        governor.refund(ticket)
        run.settle()


async def reserve(run: Run, wanted: Reserve) -> int:
    """Save the run, and wait until it holds money for something that needs no quota."""
    granted = await _reserve_now(run, wanted)
    return await _reserve_later(run, lambda: wanted) if granted is None else granted


async def explain(run: Run, error: object) -> None:
    await run.host.store.explain(run.job.id, f"Waiting to try again. {error}", _EXPLAINED_SECONDS)


async def _wait_for_quota(run: Run, governor: Governor, demand: Demand) -> Ticket | None:
    if governor.open:
        return None
    await governor.refresh()  # with its slot kept, or the worker would take on runs that it then has no room for
    if governor.open or (await run.save(throttled=True)).paused:
        return None
    if governor.health.in_outage and governor.health.last_error:
        await explain(run, governor.health.last_error)
    ticket = None
    try:
        async with placement.between_steps(run):
            ticket = await governor.ticket(run.job.id, run.job.priority, *demand, tenant=run.job.tenant)
    except BaseException:
        governor.refund(ticket)  # it was stopped while it waited for a slot again
        raise
    return ticket


async def _reserve_now(run: Run, wanted: Reserve) -> int | None:
    if wanted.want and run.host.lines.has_line(run.job.id):
        await run.save(throttled=True)
        return None
    return (await run.save(reserve=wanted, throttled=True)).held


async def _reserve_later(run: Run, wanted: Callable[[], Reserve]) -> int:
    result = run.last_commit
    async with placement.between_steps(run):
        while result.held is None:
            run.check()
            if result.budget_exhausted and result.refused_by != JOB:
                raise run.cut_off(StopCause.BUDGET)
            if result.budget_exhausted or result.paused or result.shed:
                await placement.wait_for_resume(run, result.budget_exhausted)
            result = await _ask_in_line(run, wanted, result.refused_by or JOB)
    return result.held


async def _ask_in_line(run: Run, wanted: Callable[[], Reserve], account: str) -> CommitResult:
    async with run.host.lines.first(run.job.id, account, run.state.record.item) as line:
        pause = 0.02
        while True:
            line.freed.clear()
            result = await run.save(reserve=wanted(), throttled=True)
            if result.refused_by != account or result.budget_exhausted:
                return result
            with contextlib.suppress(TimeoutError):  # money that other workers free is found by asking again
                async with asyncio.timeout(pause):
                    await line.freed.wait()
            pause = min(pause * 1.5, 0.1)

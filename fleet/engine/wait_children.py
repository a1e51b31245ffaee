"""Waiting in memory for other runs: for a tool that must get its answer back, and for resident children."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence

from fleet.engine.definition import Definition
from fleet.engine.run import Run
from fleet.stores.base import RunSummary

_LOOK_AGAIN_SECONDS = 10  # a signal is not stored, so it could be lost

Group = tuple[Sequence[str], int | None]
"""Runs, and how many of them may work at once if they are resident."""


async def join(
    run: Run, groups: Sequence[Group], *, agent: Definition | None = None, background: bool = True
) -> dict[str, RunSummary]:
    """How these runs ended, in order. Ids that no run has are left out.

    Without `background`, runs in the background are started but not waited for.
    """
    runner, ids = run.runner, [id for group, _ in groups for id in group]
    found: dict[str, RunSummary] = {}
    going = ids
    while True:
        for id, standing in zip(going, await runner.store.standings(going), strict=True):
            if standing:
                found[id] = standing
        going = [id for id in going if id in found and not found[id].status.finished]
        if not background:
            detached = [id for id in going if found[id].background]
            going = [id for id in going if not found[id].background]
            if residents := [id for id in detached if found[id].resident]:
                for id in residents:
                    _start(run, id, None)
                await asyncio.sleep(0)  # they are claimed before the run can record that it started them
        if not going:
            return found
        here = {id for id in going if found[id].resident and (found[id].status == "queued" or id in runner.residents)}
        async with run.idle():
            if here:
                await _drive(run, [([id for id in group if id in here], size) for group, size in groups], agent)
            else:
                await _listen(run, going, 1 if any(found[id].resident for id in going) else _LOOK_AGAIN_SECONDS)


def _start(run: Run, id: str, agent: Definition | None) -> asyncio.Task[Run | None]:
    return run.runner.start_resident(id, run.level, agent)


async def _drive(run: Run, groups: Sequence[Group], agent: Definition | None) -> None:
    """Advance resident runs. If one raises, which only a pause does, the others still get as far as they can."""
    tasks: list[asyncio.Task[Run | None]] = []

    async def lane(waiting: Iterator[str]) -> None:
        for id in waiting:
            tasks.append(task := _start(run, id, agent))
            await asyncio.wait([task])

    lanes = []
    for ids, size in groups:
        if size and size < len(ids):
            waiting = iter(ids)
            lanes += [lane(waiting) for _ in range(size)]
        else:
            # A few a tick, from all parents together. Early ones finish meanwhile, so far fewer sockets live at once.
            async with run.runner.starting:
                for id in ids:
                    tasks.append(_start(run, id, agent))
                    if len(tasks) % 4 == 0:
                        await asyncio.sleep(0)
    await asyncio.gather(*lanes)
    await asyncio.wait(tasks)
    if errors := [error for task in tasks if (error := task.exception())]:
        raise errors[0]
    if run.abandoned:
        raise asyncio.CancelledError
    if not any(task.result() for task in tasks):  # someone else has them, or their message is on its way
        await asyncio.sleep(0.5)


async def _listen(run: Run, ids: Sequence[str], seconds: float) -> None:
    runner, loop = run.runner, asyncio.get_running_loop()
    signals = [runner.awaited.setdefault(id, loop.create_future()) for id in ids]
    for id, standing in zip(ids, await runner.store.standings(ids, watch=True), strict=True):
        if standing is None or standing.status.finished:
            runner.finished_elsewhere(id)
    try:
        await asyncio.wait(signals, timeout=seconds)
    finally:
        for id in ids:
            runner.finished_elsewhere(id)

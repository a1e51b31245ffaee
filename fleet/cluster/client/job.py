"""`Job`: a handle on stored work. Any number of processes can hold one, and none of them needs to stay."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fleet.cluster.batches import arrow
from fleet.cluster.batches.unordered import Unread
from fleet.cluster.client.base import Client
from fleet.cluster.client.waiting import until
from fleet.conversations.sending import send
from fleet.core import codec
from fleet.core.endings import shortfall
from fleet.core.errors import FleetError, NotFound
from fleet.core.history import RunStatus
from fleet.core.limits import cap
from fleet.core.messages import Json, Message
from fleet.core.pauses import PauseCause
from fleet.core.prompts import Prompt
from fleet.core.reporting import Reporter
from fleet.core.run_errors import JobPaused, RunCancelled, error_of
from fleet.core.state import State
from fleet.core.usage import total_of
from fleet.event_loop import anywhere, blocking, on_loop, shared_loop, wait_for
from fleet.events.cursors import Cursor
from fleet.events.reporters import watching
from fleet.events.stream import Event, events
from fleet.stores.files import FileStore
from fleet.stores.redis.reader import StoredRun
from fleet.stores.redis.snapshots import Damaged, JobStatus, Progress

if TYPE_CHECKING:
    from fleet.engine.approvals import Approval
    from fleet.repair.plan import RepairPlan

_PAGE = 200


@dataclass(frozen=True)
class Item:
    """One input of a batch and what became of it. It has no State if it never started."""

    index: int
    input: str
    ok: bool
    output: Any
    error: str | None
    state: State | None
    status: RunStatus


def item_json(item: Item) -> Json:
    state = item.state
    run = {"output": state and state.stop and state.stop.answer, "cost": state and total_of(state.spend).cost}
    own = {"index": item.index, "input": item.input, "ok": item.ok, "status": str(item.status), "error": item.error}
    return own | run | {"run_id": state and state.id}


class Job:
    def __init__(self, cluster: Client, id: str, output: Any = None, reporter: Reporter | None = None) -> None:
        self.cluster, self.id = cluster, id
        self._store, self._output, self._reporter = cluster.store, output, reporter

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    @anywhere
    async def aprogress(self) -> Progress:
        """Counts, usage and the cause of a pause."""
        return await self._store.jobs.get(self.id)

    async def astatus(self) -> JobStatus:
        return (await self.aprogress()).status

    async def acancel(self, reason: str = "the job was cancelled") -> None:
        """Stop every run for good. Usage and finished results are kept."""
        await self.cluster.acancel(self.id, reason)

    @anywhere
    async def apause(self, cause: str = "It was paused by hand.", *, kind: PauseCause = PauseCause.PERSON) -> None:
        """Let calls in flight finish, and start no more until `resume`."""
        await self._store.pause(self.id, cause, kind)

    @anywhere
    async def aresume(self, budget: float | None = None, *, detach: bool = False) -> None:
        """Go on after a pause. `budget` is the new cap for the whole job, not an addition to it."""
        if await self.astatus() == JobStatus.CANCELLED:
            raise FleetError(f"Job {self.id} was cancelled, which is final. Submit it again.")
        await self._store.jobs.mark(self.id, detached=detach)
        await self._store.jobs.resume(self.id, cap(budget), uncapped=budget == math.inf)

    @anywhere
    async def aretry(self, *, repeat_tools: bool = False, subagents: bool = False, dry_run: bool = False) -> RepairPlan:
        """Take each failed item on from the step that failed, with the workers' code as it is now.

        `subagents` adds failed subagents whose parents went on. `dry_run` only gives the plan. Raises WouldRepeatTools.
        """
        from fleet.repair.operations import retry

        return await retry(self._store, self.id, repeat_tools, subagents, dry_run)

    @anywhere
    async def aresult(self, timeout: float | None = None, *, reporter: Reporter | None = None) -> State:
        """Wait for the root run's State, or in a batch that of `then`.

        Raises RunFailed, RunCancelled, JobPaused or TimeoutError.
        Meanwhile `reporter`, or else the submitted agent's own, is told of the whole tree from its beginning.
        """

        async def look(progress: Progress, settled: bool) -> State | None:
            if progress.spec.batch:
                return await self._report(progress, settled)
            if not (progress.items_finished or settled):
                return None
            state = self._typed(await self._store.aload(self.id))
            if not (state.status.finished or settled):  # a message has just continued it
                return None
            if error := error_of(state):
                raise error
            if state.status.finished:
                return state
            if progress.status == JobStatus.PAUSED:
                raise self._paused(progress, state)
            raise RunCancelled(f"{state.name} was cancelled: {progress.message}", state)

        async with self._watched(reporter):
            return await until(self.cluster, self.id, look, timeout)

    async def _report(self, progress: Progress, settled: bool) -> State | None:
        if not progress.spec.then:
            raise FleetError(f"Job {self.id} is a batch. Read it with results(), or submit it with then=.")
        if progress.status == JobStatus.CANCELLED and (settled or progress.ended):
            raise RunCancelled(f"Job {self.id} was cancelled: {progress.message}")
        if settled:
            raise self._paused(progress)
        if not (progress.ended and progress.report_id):
            return None
        if error := error_of(state := await self.aload(progress.report_id)):
            raise error
        return state

    @anywhere
    async def await_end(self, timeout: float | None = None, *, reporter: Reporter | None = None) -> Progress:
        """Wait until every run has finished, those in the background too. Raises JobPaused or TimeoutError."""

        async def look(progress: Progress, settled: bool) -> Progress | None:
            if settled and progress.status == JobStatus.PAUSED:
                raise self._paused(progress)
            return progress if progress.ended or settled else None

        async with self._watched(reporter):
            return await until(self.cluster, self.id, look, timeout)

    @anywhere
    async def aarchive(self, folder: str | os.PathLike[str]) -> int:
        """Move a batch's finished items to files, even while it runs, and count their runs. `results` reads on."""
        from fleet.cluster.client.prune import Archiver

        return await Archiver(self._store, self.id, folder).move_finished()

    @anywhere
    async def aload(self, id: str) -> State:
        """The State of any of this job's runs, from the cluster or from the job's archive."""
        try:
            state = await self._store.aload(id)
        except NotFound:
            if not (archive := (await self.aprogress()).archive):
                raise
            return await FileStore(archive).aload(id)
        state.source = self
        return state

    async def aapprovals(self) -> list[Approval]:
        """This job's calls that wait for a person."""
        return await self.cluster.aapprovals(self.id)

    @anywhere
    async def aitems(self, first: int, count: int) -> list[Item]:
        """Up to `count` items from this index on, as they stand now."""
        found: list[Item] = []
        progress = await self.aprogress()
        while (at := first + len(found)) < min(first + count, progress.items):
            if not (page := await self._items(progress, at, True, min(count - len(found), _PAGE))):
                break
            found += page
        return found

    items = blocking(aitems)

    @anywhere
    async def asend(self, message: Prompt, *, key: str | None = None) -> bool:
        """Give the root a message, which it reads at its next turn. A job that has finished goes on with it.

        False means that the job has had a message with this `key`, so that nothing was sent.
        """
        from fleet.cluster.intake import root_of

        spec = (await self.aprogress()).spec
        return await send(self._store, spec, root_of(spec, []), message, key)

    def aevents(self, after: str | None = None, *, run_id: str | None = None) -> AsyncGenerator[Event]:
        """What has happened in the job, from its start or after an event's cursor, and then as it happens."""
        return events(self._store, self.id, Cursor.parse(after, self.id), run_id)

    def events(self, after: str | None = None, timeout: float | None = None) -> Iterator[Event]:
        """They wait through a pause, and end when the job has. `timeout` is for the whole iteration."""
        return _blocking(self.aevents(after), timeout, f"Job {self.id} has not ended in time. It goes on.")

    send = blocking(asend)
    approvals = blocking(aapprovals)
    archive = blocking(aarchive)
    load = blocking(aload)
    progress = blocking(aprogress)
    status = blocking(astatus)
    cancel = blocking(acancel)
    pause = blocking(apause)
    resume = blocking(aresume)
    retry = blocking(aretry)
    result = blocking(aresult)
    wait_end = blocking(await_end)

    def results(self, timeout: float | None = None, *, wait: bool = True, ordered: bool = True) -> Iterator[Item]:
        """Each item as soon as it has finished, in input order if `ordered`. `timeout` is for the whole iteration.

        Without `wait`, every item is given as it stands now.
        """
        next_page = self._pages(timeout, wait, ordered)
        while page := wait_for(next_page()):
            yield from page

    async def aresults(
        self, timeout: float | None = None, *, wait: bool = True, ordered: bool = True
    ) -> AsyncIterator[Item]:
        next_page = self._pages(timeout, wait, ordered)
        while page := await on_loop(next_page()):
            for item in page:
                yield item

    def to_arrow(self, timeout: float | None = None, *, wait: bool = True) -> Any:
        """`results` as a pyarrow Table, with a row for each item in input order."""
        return arrow.table_of(map(item_json, self.results(timeout, wait=wait)), arrow.ITEM_COLUMNS)

    async def ato_arrow(self, timeout: float | None = None, *, wait: bool = True) -> Any:
        return await asyncio.to_thread(self.to_arrow, timeout, wait=wait)

    def to_parquet(self, path: str | os.PathLike[str], timeout: float | None = None, *, wait: bool = True) -> None:
        arrow.write_parquet(self.to_arrow(timeout, wait=wait), path)

    async def ato_parquet(
        self, path: str | os.PathLike[str], timeout: float | None = None, *, wait: bool = True
    ) -> None:
        await asyncio.to_thread(self.to_parquet, path, timeout, wait=wait)

    def _pages(self, timeout: float | None, wait: bool, ordered: bool) -> Callable[[], Coroutine[Any, Any, list[Item]]]:
        unread, deadline = Unread(), timeout and time.monotonic() + timeout

        async def next_page() -> list[Item]:
            left = deadline and deadline - time.monotonic()
            if wait and not ordered and (page := await self._finished_page(unread, left)):
                return page
            page = await self._page(unread.first_unstarted, wait, left)
            unread.first_unstarted += len(page)
            return page

        return next_page

    async def _finished_page(self, unread: Unread, timeout: float | None) -> list[Item]:
        """Empty when no started item is left to give, and no other will start."""

        async def look(progress: Progress, settled: bool) -> list[Item] | None:
            over = progress.status == JobStatus.CANCELLED and (settled or bool(progress.ended))
            indexes = (
                await unread.finished(self._store, progress, _PAGE) or list(unread.started if over else ())[:_PAGE]
            )
            if indexes:
                ids = list(map(progress.root_id, indexes))
                loaded = zip(indexes, ids, await self._store.page(ids), strict=False)
                items = [await self._item(*each) for each in loaded]
                for item in items:
                    del unread.started[item.index]
                return items
            if over or (unread.given >= progress.items and not progress.loading):
                return []
            if settled:
                raise self._paused(progress)
            return None

        return await until(self.cluster, self.id, look, timeout)

    async def _page(self, first: int, wait: bool, timeout: float | None) -> list[Item]:
        async def look(progress: Progress, settled: bool) -> list[Item] | None:
            as_they_stand = not wait or (progress.status == JobStatus.CANCELLED and (settled or bool(progress.ended)))
            items = await self._items(progress, first, as_they_stand)
            if items or as_they_stand or (first == progress.items and not progress.loading):
                return items
            if settled:
                raise self._paused(progress)
            return None

        return await until(self.cluster, self.id, look, timeout)

    async def _items(self, progress: Progress, first: int, as_they_stand: bool, count: int = _PAGE) -> list[Item]:
        started = range(first, min(first + count, progress.items_started))
        if not started and as_they_stand:
            inputs = await self._store.jobs.inputs(self.id, first, count)
            if not inputs and first < progress.items:  # it has started since
                return await self._items(await self.aprogress(), first, as_they_stand, count)
            cancelled = progress.status == JobStatus.CANCELLED
            error, status = ("It was cancelled before it started.", "cancelled") if cancelled else (None, "queued")
            return [
                Item(first + i, codec.unpack(packed)[0], False, None, error, None, RunStatus(status))
                for i, packed in enumerate(inputs)
            ]
        ids = [progress.root_id(index) for index in started]
        loaded = await self._store.page(ids, while_finished=not as_they_stand)
        return [await self._item(*each) for each in zip(started, ids, loaded, strict=False)]

    async def _item(self, index: int, id: str, stored: StoredRun | None) -> Item:
        try:
            state = self._typed(stored.state() if stored else await self.aload(id))
        except Damaged as damage:
            return Item(index, "", False, None, str(damage), None, RunStatus.FAILED)
        error = (state.error or shortfall(state.name, state.stop)) if state.stop else None
        prompt = Message(**state.transcript[0]).text
        return Item(index, prompt, state.status == RunStatus.DONE, state.answer, error, state, state.status)

    def _watched(self, reporter: Reporter | None) -> contextlib.AbstractAsyncContextManager[None]:
        if (reporter := reporter or self._reporter) is None:
            return contextlib.nullcontext()
        return watching(self._store, self.id, reporter)

    def _typed(self, state: State) -> State:
        state.output = self._output
        state.source = state.source if isinstance(state.source, FileStore) else self
        return state

    def _paused(self, progress: Progress, state: State | None = None) -> JobPaused:
        if progress.pause and progress.pause.cause == PauseCause.TENANT:
            raising = f"cluster.set_tenant({progress.spec.tenant!r}, budget=DOLLARS, ...)"
            return JobPaused(f"{progress.message} It goes on with the next period, or with {raising}.", state)
        keyword, option = ("budget=DOLLARS", " --budget DOLLARS") if progress.at_budget else ("", "")
        fix = f"Go on with job.resume({keyword}), or `fleet resume {self.id}{option}`."
        return JobPaused(f"{progress.message} {fix}", state)


def _blocking(source: AsyncGenerator[Event], timeout: float | None, too_late: str) -> Iterator[Event]:
    async def following() -> Event | None:
        async with asyncio.timeout(None if deadline is None else deadline - time.monotonic()):
            return await anext(source, None)

    deadline = None if timeout is None else time.monotonic() + timeout
    try:
        while event := wait_for(following()):
            yield event
    except TimeoutError:
        raise TimeoutError(too_late) from None
    finally:  # not awaited, since the garbage collector may be what closes this, on any thread
        asyncio.run_coroutine_threadsafe(source.aclose(), shared_loop())

"""Telling a Reporter in this process of a job that runs on workers, by replaying its steps into States."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fleet.core.history import SILENT, Entry, InputMessage, Note, Reply, Rewind, RunStatus, Stop, ToolResult
from fleet.core.messages import text_of
from fleet.core.reporting import Reporter, narrate, narrate_text
from fleet.core.state import ENDING, State
from fleet.core.streaming import ShownText
from fleet.events.follower import Follower, Missed, News
from fleet.stores.base import Unreachable
from fleet.stores.redis.steps import Piece, StoredStep
from fleet.stores.redis.store import RedisStore

log = logging.getLogger("fleet")


@contextlib.asynccontextmanager
async def watching(store: RedisStore, job_id: str, reporter: Reporter) -> AsyncIterator[None]:
    """While this lasts, `reporter` gets the job's events from its beginning, one at a time, in a thread."""
    if not isinstance(reporter, Reporter):
        raise TypeError(f"reporter must be an instance of a Reporter subclass, such as Terminal(), not {reporter!r}.")
    follower = Follower(store, job_id)
    telling = asyncio.create_task(_Narrator(store, job_id, reporter).follow(follower))
    try:
        yield
        follower.close_when_current()
        await telling
    except Exception:
        follower.close_when_current()
        await telling
        raise
    finally:
        telling.cancel()


@dataclass
class _Followed:
    state: State
    thinking: bool = False
    text: ShownText = field(default_factory=ShownText)


class _Narrator:
    def __init__(self, store: RedisStore, job_id: str, reporter: Reporter) -> None:
        self._store, self._job_id, self._reporter = store, job_id, reporter
        self._runs: dict[str, _Followed] = {}  # those that may have more to tell
        self._silent: set[str | None] = set()

    async def follow(self, follower: Follower) -> None:
        with contextlib.suppress(Unreachable):
            async with contextlib.aclosing(follower.follow()) as following:
                async for batch in following:
                    await asyncio.to_thread(self._tell, batch, await self._current(batch))

    async def _current(self, batch: Sequence[News]) -> dict[str, State]:
        """A run's setup and its subtree's usage are not among its entries, so they are read as it starts and ends."""
        steps = [news for news in batch if isinstance(news, StoredStep)]
        ids = {step.run_id for step in steps if step.record or any(isinstance(e, Stop | Rewind) for e in step.entries)}
        while True:
            with contextlib.suppress(Unreachable):
                return {state.id: state for state in await self._store.states(list(ids)) if state}
            await asyncio.sleep(0.2)

    def _tell(self, batch: Sequence[News], current: dict[str, State]) -> None:
        for news in batch:
            if isinstance(news, StoredStep):
                self._step(news, current.get(news.run_id))
            elif isinstance(news, Piece) and (run := self._runs.get(news.run_id)):
                self._think(run)
                self._call(narrate_text, self._reporter, run.state, run.text.piece(news.offset, news.text))
            elif isinstance(news, Missed):
                for run in self._runs.values():
                    run.text.lose_track()

    def _step(self, step: StoredStep, current: State | None) -> None:
        silenced = any(isinstance(entry, Note) and entry.key == SILENT for entry in step.entries)
        if step.record and (silenced or step.record.parent_id in self._silent):
            self._silent.add(step.run_id)
        elif step.record:
            self._runs[step.run_id] = _Followed(State.of(step.record, step.given, self._store))
        elif current and step.entries and isinstance(step.entries[0], Rewind) and step.run_id not in self._silent:
            earlier = itertools.takewhile(lambda entry: entry != step.entries[0], current.history)
            self._runs[step.run_id] = _Followed(State.of(current.record, earlier, self._store))
        if not (run := self._runs.get(step.run_id)):
            return
        state = run.state
        if current:
            state.setup, state.spend, state.presumed = current.setup, current.spend, current.presumed
        if state.status != RunStatus.RUNNING and (step.record or not _is_late(step.entries)):
            state.status, state.stop = RunStatus.RUNNING, None
            self._call(self._reporter.on_run_start, state)
        for entry in step.entries:
            self._entry(run, entry)
        if state.status.finished:
            if state.id != self._job_id:  # only that one can be continued
                del self._runs[state.id]
        elif not (state.calls or ENDING in state.notes or (state.reply and state.reply.stop_reason == "end_turn")):
            self._think(run)

    def _entry(self, run: _Followed, entry: Entry) -> None:
        state = run.state
        if isinstance(entry, Reply) or _is_failed_request(entry, state):
            self._think(run)
        if isinstance(entry, Reply):
            self._call(narrate_text, self._reporter, state, run.text.whole(text_of(entry.blocks)))
        if isinstance(entry, Reply | Stop):
            run.thinking, run.text = False, ShownText()
        state.apply(entry)
        state.status = RunStatus.RUNNING if isinstance(entry, Rewind) else state.status
        self._call(narrate, self._reporter, state, entry)

    def _think(self, run: _Followed) -> None:
        if not run.thinking:
            run.thinking = True
            self._call(self._reporter.on_think_start, run.state)

    def _call(self, event: Any, *details: Any) -> None:
        try:
            event(*details)
        except Exception:
            log.exception("%s raised. The watching goes on.", type(self._reporter).__name__)


def _is_late(entries: Sequence[Entry]) -> bool:
    """Whether these may have been added to a run that has ended for good."""
    return not any(isinstance(entry, InputMessage | Rewind | Stop) for entry in entries)


def _is_failed_request(entry: Entry, state: State) -> bool:
    """A request that fails leaves no reply, only an error where nothing else could have raised one."""
    if not (isinstance(entry, Stop) and entry.cause == "error" and state.setup) or state.reply:
        return False
    latest = itertools.takewhile(lambda each: not isinstance(each, Reply | InputMessage), reversed(state.history))
    return not any(isinstance(each, ToolResult) and each.content == entry.detail for each in latest)

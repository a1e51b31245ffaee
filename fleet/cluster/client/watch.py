"""Telling a Reporter in this process of a job that runs on workers.

Events are read off the stored histories, so a watcher may come late, leave and come back. Signals only say
which runs to read again. Streamed text is the exception: it is never stored, and is sent only while someone watches.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fleet.core import codec
from fleet.core.history import SILENT, Delegation, Entry, InputMessage, Note, Reply, RunStatus, Stop, ToolResult
from fleet.core.records import new_id
from fleet.core.reporting import Reporter, narrate
from fleet.core.state import ENDING, State
from fleet.stores.base import Unreachable
from fleet.stores.redis.store import RedisStore

log = logging.getLogger("fleet")

WATCHED_SECONDS = 3  # how long workers go on signalling after a watcher's last word
_PAGE = 200
_ECHO_SECONDS = 5


@contextlib.asynccontextmanager
async def watching(store: RedisStore, job_id: str, reporter: Reporter) -> AsyncIterator[None]:
    """While this lasts, `reporter` gets the job's events from its beginning, one at a time, in a thread."""
    if not isinstance(reporter, Reporter):
        raise TypeError(f"reporter must be an instance of a Reporter subclass, such as Terminal(), not {reporter!r}.")
    watch = _Watch(store, job_id, reporter)
    async with store.jobs.on_event(job_id, watch.hear):
        following, renewing = asyncio.create_task(watch.follow()), asyncio.create_task(watch.renew())
        try:
            yield
            await watch.finish(following)
        except Exception:
            await watch.finish(following)
            raise
        finally:
            following.cancel()
            renewing.cancel()


@dataclass
class _Followed:
    """A run whose end has not been told yet. Until it has begun, it has no State."""

    state: State | None = None
    chunks: int = 0
    unread: deque[Entry] = field(default_factory=deque)
    cleared: ToolResult | None = None  # its children have been heard
    thinking: bool = False
    text: deque[tuple[int, str]] = field(default_factory=deque)  # with the turn that each piece belongs to


class _Watch:
    def __init__(self, store: RedisStore, job_id: str, reporter: Reporter) -> None:
        self._job_id, self._reporter, self._store = job_id, reporter, store
        self._open: dict[str, _Followed] = {}
        self._changed: dict[str, None] = {}
        self._early_text: dict[str, deque[tuple[int, str]]] = {}  # of runs whose parent has not been read yet
        self._roots = 0
        self._missed = True  # signals may have been missed
        self._closing = False
        self._news = asyncio.Event()
        self._echo, self._echoed = b"", asyncio.Event()

    def hear(self, signal: bytes | None) -> None:
        if signal in (None, self._echo):
            self._echoed.set()
        if signal == self._echo:
            return
        self._news.set()
        if signal is None:
            self._missed = True
            return
        id, *streamed = codec.unpack(signal)
        self._changed[id] = None
        if streamed:
            text, turn = streamed
            pieces = self._open[id].text if id in self._open else self._early_text.setdefault(id, deque())
            pieces.append((turn, text))

    async def renew(self) -> None:
        renewed = 0.0
        while True:
            with contextlib.suppress(Unreachable):
                await self._store.jobs.watch(self._job_id, WATCHED_SECONDS)
                self._missed |= time.monotonic() - renewed > WATCHED_SECONDS - 0.5
                renewed = time.monotonic()
                self._news.set()
            await asyncio.sleep(1)

    async def finish(self, following: asyncio.Task[None]) -> None:
        """Tell whatever is stored by now."""
        self._closing = True
        self._news.set()
        await following

    async def follow(self) -> None:
        last = False
        while not last:
            await self._news.wait()
            self._news.clear()
            last, missed, changed, early = self._closing, self._missed, self._changed, list(self._early_text)
            self._missed, self._changed = False, {}
            try:
                await self._catch_up(list(self._open) if missed or last else list(changed))
                if missed or last or any(id.startswith(f"{self._job_id}.") and id not in self._open for id in changed):
                    await self._find_roots()
            except Unreachable:
                self._missed = True
            for id in early:  # its run is silent, or has ended
                self._early_text.pop(id, None)

    async def _find_roots(self) -> None:
        progress = await self._store.jobs.get(self._job_id)
        while self._roots < progress.roots:
            page = range(self._roots, min(self._roots + _PAGE, progress.roots))
            ids = [progress.root_id(index) for index in page]
            self._roots = page.stop
            self._expect(ids)
            await self._catch_up(ids)

    def _expect(self, ids: Iterable[str]) -> None:
        for id in ids:
            self._open.setdefault(id, _Followed(text=self._early_text.pop(id, deque())))

    async def _catch_up(self, ids: Sequence[str]) -> None:
        for start in range(0, len(ids), _PAGE):
            page = [id for id in ids[start : start + _PAGE] if id in self._open]
            await asyncio.gather(*map(self._read, page))
            if any(map(self._has_text_coming, page)):
                await self._hear_earlier_signals()
            for id in page:
                await self._tell(id)

    def _has_text_coming(self, id: str) -> bool:
        if not ((run := self._open.get(id)) and run.state):
            return False
        return any(isinstance(entry, Reply) for entry in run.unread) and self._reporter.wants_text(run.state)

    async def _hear_earlier_signals(self) -> None:
        """Text comes by another connection than a stored reply, which may overtake it. A signal of our own cannot."""
        self._echo = codec.pack([new_id()])
        self._echoed.clear()
        await self._store.jobs.echo(self._job_id, self._echo)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ECHO_SECONDS):
                await self._echoed.wait()

    async def _read(self, id: str) -> None:
        run = self._open[id]
        if run.state:
            entries, chunks = await self._store.tail(id, run.chunks)
            if any(isinstance(entry, Stop) for entry in entries) and (final := (await self._store.states([id]))[0]):
                run.state.spend, run.state.presumed = final.spend, final.presumed
            run.chunks = chunks
            run.unread += entries
            return
        (contents,) = await self._store.page([id])
        stored = contents.state(self._store) if contents else None
        if not (contents and stored):
            del self._open[id]
        elif stored.status.finished or (stored.setup and stored.status != RunStatus.QUEUED) or len(contents.log) > 2:
            given = len(codec.unpack(contents.log[1]))  # the first chunk is what it was started with
            run.unread, run.chunks = deque(stored.history[given:]), len(contents.log) - 1
            if any(isinstance(entry, Note) and entry.key == SILENT for entry in run.unread):
                del self._open[id]
                return
            run.state = state = State.of(stored.record, stored.history[:given], stored.source)
            state.setup, state.spend, state.presumed = stored.setup, stored.spend, stored.presumed

    async def _tell(self, id: str) -> None:
        """Tell a run's unread entries. Its children's events come after their call's start and before its end."""
        while (run := self._open.get(id)) and (state := run.state):
            delegation = await asyncio.to_thread(self._narrate, run, state)
            if state.status.finished:
                del self._open[id]
            elif delegation:
                children = [slot for slots in delegation.slots.values() for slot in slots if isinstance(slot, str)]
                self._expect(children)
                await self._catch_up(children)
            elif run.unread and isinstance(result := run.unread[0], ToolResult):
                await self._catch_up(result.child_ids)
                run.cleared = result
            else:
                return

    def _narrate(self, run: _Followed, state: State) -> Delegation | None:
        """Go on until the entries run out, or until children must be heard first."""
        if state.status != RunStatus.RUNNING:
            state.status, state.stop = RunStatus.RUNNING, None
            self._call(self._reporter.on_run_start, state)
        while run.unread:
            entry = run.unread[0]
            if isinstance(entry, ToolResult) and entry.child_ids and entry is not run.cleared:
                return None
            if isinstance(entry, Reply) or _is_failed_request(entry, state):
                self._think(run, state)
                run.thinking = False
            state.apply(run.unread.popleft())
            self._call(narrate, self._reporter, state, entry)
            if isinstance(entry, Delegation):
                return entry
            if isinstance(entry, Stop):
                return None
        if (
            not state.calls
            and ENDING not in state.notes
            and not (state.reply and state.reply.stop_reason == "end_turn")
        ):
            self._think(run, state)
        return None

    def _think(self, run: _Followed, state: State) -> None:
        if not run.thinking:
            run.thinking = True
            self._call(self._reporter.on_think_start, state)
        while run.text and run.text[0][0] <= state.turn:
            turn, text = run.text.popleft()
            if turn == state.turn and self._reporter.wants_text(state):
                self._call(self._reporter.on_text, state, text)

    def _call(self, event: Any, *details: Any) -> None:
        try:
            event(*details)
        except Exception:
            log.exception("%s raised. The watching goes on.", type(self._reporter).__name__)


def _is_failed_request(entry: Entry, state: State) -> bool:
    """A request that fails leaves no reply, only an error where nothing else could have raised one."""
    if not (isinstance(entry, Stop) and entry.cause == "error" and state.setup) or state.reply:
        return False
    latest = itertools.takewhile(lambda each: not isinstance(each, Reply | InputMessage), reversed(state.history))
    return not any(isinstance(each, ToolResult) and each.content == entry.detail for each in latest)

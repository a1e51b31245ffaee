"""A job's events as plain data, each with the cursor to go on from."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from fleet.core.history import ASKED, DECIDED, Decision, Entry, InputMessage, Note, Reply, Rewind, Stop, ToolResult
from fleet.core.messages import Json, text_of
from fleet.core.streaming import ShownText
from fleet.core.usage import NANOS_PER_DOLLAR
from fleet.events.cursors import Cursor, tag
from fleet.events.follower import Follower, Missed, News
from fleet.stores.redis.snapshots import JobStatus, Progress
from fleet.stores.redis.steps import Piece, StoredStep
from fleet.stores.redis.store import RedisStore

MOST_STREAMS = 8  # each lengthens the cursor. Any other run's text comes in one piece, just before its reply.


class EventKind(StrEnum):
    RUN_STARTED = "run_started"
    MESSAGE = "message"
    TEXT = "text"
    TEXT_RESET = "text_reset"  # drop the run's text since its last reply: another attempt has said something else
    REPLY = "reply"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    APPROVAL_ASKED = "approval_asked"
    APPROVAL_DECIDED = "approval_decided"
    RUN_ENDED = "run_ended"
    RUN_REWOUND = "run_rewound"  # a retry or a rerun has reopened it, and dropped its turns after `turn`
    JOB_PAUSED = "job_paused"
    JOB_RESUMED = "job_resumed"
    JOB_ENDED = "job_ended"


@dataclass(frozen=True, slots=True)
class Event:
    cursor: str
    kind: EventKind
    run_id: str | None  # None for the events of the job itself
    data: Json


async def events(store: RedisStore, job_id: str, cursor: Cursor, run_id: str | None = None) -> AsyncGenerator[Event]:
    """With `run_id`, other runs are not read."""
    teller = _Teller(cursor)
    async with contextlib.aclosing(Follower(store, job_id, max(cursor.step - 1, 0), run_id).follow()) as following:
        async for batch in following:
            for news in batch:
                for event in teller.tell(news):
                    yield event


class _Teller:
    """Leaves out what the cursor covers, and moves it past each event before that is made."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    def tell(self, news: News) -> Iterator[Event]:
        texts = self._cursor.texts
        if isinstance(news, StoredStep):
            yield from self._step(news)
        elif isinstance(news, Piece):
            if tag(news.run_id) in texts or (news.offset == 0 and len(texts) < MOST_STREAMS):
                yield from self._text(news.run_id, self._shown(news.run_id).piece(news.offset, news.text))
        elif isinstance(news, Missed):
            for text in texts.values():
                text.lose_track()
        else:
            yield from self._status(news)

    def _step(self, step: StoredStep) -> Iterator[Event]:
        cursor, id = self._cursor, step.run_id
        if step.number != cursor.step:
            cursor.step, cursor.told, cursor.ended = step.number, 0, False
        for kind, data, entry in list(_events_in(step))[cursor.told :]:
            if kind is EventKind.REPLY and isinstance(entry, Reply):
                yield from self._text(id, self._shown(id).whole(text_of(entry.blocks)))
                if entry.kept:  # or else it may be asked for again, like an attempt that broke off
                    del cursor.texts[tag(id)]
            elif kind in (EventKind.RUN_ENDED, EventKind.MESSAGE):
                shown = cursor.texts.get(tag(id))
                if shown and kind is EventKind.MESSAGE:  # a crash or a retry came between, and now it answers this
                    yield from self._text(id, shown.whole(""))
                cursor.texts.pop(tag(id), None)
            cursor.told += 1
            yield Event(str(cursor), kind, id, data)

    def _shown(self, run_id: str) -> ShownText:
        return self._cursor.texts.setdefault(tag(run_id), ShownText())

    def _text(self, run_id: str, changes: Iterable[str | None]) -> Iterator[Event]:
        for text in changes:
            kind, data = (EventKind.TEXT_RESET, {}) if text is None else (EventKind.TEXT, {"text": text})
            yield Event(str(self._cursor), kind, run_id, data)

    def _status(self, job: Progress) -> Iterator[Event]:
        cursor, paused = self._cursor, job.status == JobStatus.PAUSED
        if job.ended and not cursor.ended:
            cursor.ended, cursor.paused = True, False
            yield Event(str(cursor), EventKind.JOB_ENDED, None, {"status": str(job.status), "message": job.message})
        elif paused and not cursor.paused:
            cursor.paused, cursor.ended = True, False
            yield Event(str(cursor), EventKind.JOB_PAUSED, None, {"message": job.message})
        elif cursor.paused and job.status == JobStatus.RUNNING:
            cursor.paused = False
            yield Event(str(cursor), EventKind.JOB_RESUMED, None, {})


def _events_in(step: StoredStep) -> Iterator[tuple[EventKind, Json, Entry | None]]:
    """It depends on the step alone, so a count of its events means the same to every watcher."""
    if record := step.record:
        yield EventKind.RUN_STARTED, {"agent": record.name, "parent_id": record.parent_id, "item": record.item}, None
    prompt = [entry for entry in step.given[-1:] if isinstance(entry, InputMessage)]
    for entry in (*prompt, *step.entries):
        for kind, data in _events_of(entry):
            yield kind, data, entry


def _events_of(entry: Entry) -> Iterator[tuple[EventKind, Json]]:
    if isinstance(entry, InputMessage):
        yield EventKind.MESSAGE, {"role": entry.role, "text": text_of(entry.content), "feedback": entry.feedback}
    elif isinstance(entry, Reply):
        cost = None if entry.tally.unpriced else entry.tally.nanos / NANOS_PER_DOLLAR
        yield EventKind.REPLY, {"text": entry.text, "stop_reason": entry.stop_reason, "kept": entry.kept, "cost": cost}
        for block in entry.blocks if entry.stop_reason == "tool_use" else ():
            if block["type"] == "tool_use":
                yield EventKind.TOOL_CALL, {"call_id": block["id"], "tool": block["name"], "args": block["input"]}
    elif isinstance(entry, ToolResult):
        content = text_of(entry.content)
        yield EventKind.TOOL_RESULT, {"call_id": entry.call_id, "outcome": entry.outcome, "content": content}
    elif isinstance(entry, Note) and entry.key.startswith(ASKED):
        yield EventKind.APPROVAL_ASKED, {"approval_id": entry.key.removeprefix(ASKED), "call_id": entry.value}
    elif isinstance(entry, Note) and entry.key.startswith(DECIDED):
        decision = Decision(*entry.value)
        data = decision._asdict() | {"reason": "" if decision.allowed else decision.reason}
        yield EventKind.APPROVAL_DECIDED, {"approval_id": entry.key.removeprefix(DECIDED), **data}
    elif isinstance(entry, Rewind):
        yield EventKind.RUN_REWOUND, {"reason": str(entry.reason), "turn": entry.turn}
    elif isinstance(entry, Stop):
        ending = {"status": str(entry.status), "cause": str(entry.cause)}
        yield EventKind.RUN_ENDED, {**ending, "answer": entry.answer, "detail": entry.detail}

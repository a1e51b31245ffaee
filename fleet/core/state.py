"""A run's history, and what follows from it.

Invariants:
- The history only grows, through `apply`. Every other attribute is derived from it, or is given by the store.
- `recent` is the part of the history that is in memory. That is all of it, unless a worker took the run up from a
  compaction. Then `history` fetches the rest when it is first read.
- `transcript` is valid for the Messages API whenever no call is pending: each tool_use has one result, in
  call order, first in the next message.
"""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from fleet.core import media
from fleet.core.attempts import in_force
from fleet.core.endings import Stopped, stopped_by
from fleet.core.errors import NotFound
from fleet.core.history import (
    BACKGROUND,
    EDITED,
    FOLLOW_UP,
    PAID,
    Compaction,
    Delegation,
    Entry,
    InputMessage,
    Note,
    Reply,
    Rewind,
    RunStatus,
    Stop,
    StopCause,
    ToolResult,
    ToolStart,
    now,
)
from fleet.core.messages import THINKING, Json, Message, Setup, ToolCall, without_thinking
from fleet.core.records import Record, checked_id, new_id
from fleet.core.text import whole_characters
from fleet.core.usage import Spend, Usage, add_to

ENDING = "ending"
"""The note that holds an `Ending` once a tool or a permission has decided to end the run."""
UNSIGNED = "unsigned"
"""The note after which earlier thinking is left out, since its signatures cover a prompt that has changed."""
NO_CALL = ""
"""In place of a call's id, for a subagent that `validate`, a rule or a Human has started."""
_WITHOUT_ANSWER = (StopCause.ERROR, StopCause.FATAL, StopCause.CANCEL)
_CARRIED: tuple[str, ...]
_CARRIED = ("turn", "turns_before", "revisions", "last_text", "notes", "judges", "call_ids", "children_started")
_CARRIED += ("rewinds", "branch", "began", "reusable")


class Measure(NamedTuple):
    """The provider's latest count of the conversation, and how many messages that covered."""

    tokens: int
    messages: int


class StateSource(Protocol):
    """Where a State's subagents are opened from."""

    def load(self, id: str) -> State: ...

    async def aload(self, id: str) -> State: ...


class State:
    """One run: its messages, its history and its answer. Pass one to `Agent.run` to start or continue it."""

    def __init__(self, *, id: str | None = None, messages: Iterable[Message] = ()) -> None:
        self._begin(Record(new_id() if id is None else checked_id(id), created=now()))
        for message in messages:
            self.add_message(message)

    @classmethod
    def of(cls, record: Record, entries: Iterable[Entry] = (), source: StateSource | None = None) -> State:
        state = cls.__new__(cls)
        state._begin(record)
        state.source = source
        for entry in entries:
            state.apply(entry)
        return state

    def _begin(self, record: Record) -> None:
        self.record = record
        self.recent: list[Entry] = []
        self.skipped = 0  # entries before those
        self.load_whole: Callable[[str], State] | None = None
        self._earlier: list[Entry] | None = None
        self.status = RunStatus.QUEUED
        self.setup: Setup | None = None
        self.source: StateSource | None = None
        self.spend: Spend = {}  # of the whole subtree
        self.presumed = 0
        self.output: Any = None  # the class of a typed answer, where it is known
        self.exception: BaseException | None = None  # only in the process where it was raised
        self._clear()

    def _clear(self) -> None:
        self.rewinds = 0
        self.branch = 0  # how many of those preceded the latest reply
        self.began = 0  # when the latest was
        self.reusable: dict[str, list[str]] = {}  # see Rewind

        self.transcript: list[Json] = []
        self._unread: list[Json] = []  # messages that a Rewind has left behind open calls
        self.turn = 0
        self.turns_before = 0  # turns that were taken before it last stopped
        self.revisions = 0  # how often `validate` has sent an answer back
        self.cut_offs = 0  # replies in a row that hit max_tokens
        self.discarded = 0  # replies in a row that were not kept, for any reason
        self.stop: Stop | None = None
        self.reply: Reply | None = None  # the latest, until the model is spoken to again
        self.last_text = ""
        self.measured = Measure(0, 0)
        self.notes: dict[str, Any] = {}

        self.calls: dict[str, ToolCall] = {}  # of the latest reply, while any of them lacks a result
        self.results: dict[str, ToolResult] = {}
        self.started: set[str] = set()
        self.delegated: dict[str, list[str | list[str]]] = {}
        self.linked: dict[str, dict[str, None]] = {}  # runs that were started inside tools, in order
        self.call_ids: dict[str, None] = {}
        self.children_started: dict[str, int] = {}  # by tool
        self.judges: dict[str, int] = {}  # runs that were started outside any call, with the turn of each

    @property
    def history(self) -> list[Entry]:
        if not self.skipped:
            return self.recent
        if self._earlier is None:
            assert self.load_whole
            self._earlier = self.load_whole(self.id).history[: self.skipped]
        return self._earlier + self.recent

    @property
    def attempt(self) -> list[Entry]:
        """The history without what `retry` and `rerun` have taken back."""
        if not self.rewinds:
            return self.history
        return [entry for entry in in_force(self.history).values() if not isinstance(entry, Rewind)]

    @property
    def follow_ups(self) -> int:
        """How often a message to its job has continued it after it had ended."""
        return int(self.notes.get(FOLLOW_UP, 0))

    @property
    def salt(self) -> int:
        """For ids that follow from a turn, which must differ from those of a turn that it has replaced."""
        return self.record.created + self.branch

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def parent_id(self) -> str | None:
        return self.record.parent_id

    @property
    def parent_call_id(self) -> str | None:
        return self.record.parent_call_id

    @property
    def messages(self) -> list[Message]:
        return [Message(message["role"], message["content"]) for message in self.transcript]

    @property
    def answer(self) -> Any:
        """The final answer; for a run that was stopped early, its latest text. None while it runs."""
        if self.stop is None:
            return None
        output = self.output or _class_named(self.stop.output)
        if hasattr(output, "model_validate") and self.stop.status == RunStatus.DONE:
            with contextlib.suppress(ValueError):  # `finish` and `validate` may answer with something else
                return output.model_validate(self.stop.answer, strict=False, by_name=True)
        return self.stop.answer

    @property
    def stopped(self) -> Stopped | None:
        return stopped_by(self.stop) if self.stop else None

    @property
    def error(self) -> str | None:
        return self.stop.detail if self.stop and self.stop.cause in _WITHOUT_ANSWER else None

    @property
    def usage(self) -> Usage:
        return Usage.of(self.spend, self.presumed)

    @property
    def own_spend(self) -> Spend:
        """Without its subagents'."""
        spend: Spend = {}
        for entry in self.history:
            if isinstance(entry, PAID):
                add_to(spend, entry.source, entry.tally)
        return spend

    @property
    def is_signed(self) -> bool:
        """Whether it has thinking in it, whose signatures also cover the system prompt and the tools."""
        contents = (message["content"] for message in self.transcript if isinstance(message["content"], list))
        return any(block["type"] in THINKING for content in contents for block in content)

    @property
    def pending(self) -> list[ToolCall]:
        return [call for call in self.calls.values() if call.id not in self.results]

    @property
    def child_ids(self) -> tuple[str, ...]:
        """Every direct subagent, running ones included."""
        found = [child for entry in self.attempt if isinstance(entry, ToolResult) for child in entry.child_ids]
        return (*found, *(child for call in self.pending for child in self.children_of(call.id)), *self.judges)

    @property
    def background_ids(self) -> list[str]:
        """The subagents that it has started in the background."""
        return [key.removeprefix(BACKGROUND) for key in self.notes if key.startswith(BACKGROUND)]

    def children_of(self, call_id: str) -> list[str]:
        """The subagents that a call of the latest reply has asked for."""
        delegated = [slot for slot in self.delegated.get(call_id, ()) if isinstance(slot, str)]
        return [*delegated, *self.linked.get(call_id, ())]

    def child(self, id: str) -> State:
        """The State of a direct subagent. Any other id raises KeyError."""
        return self._own(self._source(id).load(id))

    async def achild(self, id: str) -> State:
        return self._own(await self._source(id).aload(id))

    def _source(self, id: str) -> StateSource:
        if self.source is None:
            raise NotFound(f"Run {self.id} has no subagent {id!r}.")
        return self.source

    def _own(self, child: State) -> State:
        # A State that was continued under a new id still lists the children that it had under the old one.
        if child.parent_id != self.id and child.id not in self.child_ids:
            raise NotFound(f"{child.id!r} is not a direct subagent of run {self.id}.")
        return child

    def add_message(self, message: Message) -> None:
        if not isinstance(message, Message):
            raise TypeError(f"A State takes Messages, such as Message.user(text), not {type(message).__name__}.")
        if self.calls:
            raise ValueError(f"Run {self.id} has tool calls without results. Run it first, then add the message.")
        content = media.as_content(message.content) if media.has_media(message.content) else message.content
        content = whole_characters(content) if isinstance(content, str) else content
        self.apply(InputMessage(message.role, content, now()))

    def apply(self, entry: Entry) -> None:
        self.recent.append(entry)
        if not isinstance(entry, Rewind):
            return self._derive(entry)
        self._clear()
        for each in in_force(self.history).values():
            self._derive(each)

    def _derive(self, entry: Entry) -> None:
        if isinstance(entry, Reply):
            self._apply_reply(entry)
        elif isinstance(entry, ToolResult):
            self._apply_result(entry)
        elif isinstance(entry, InputMessage):
            (self._unread if self.calls else self.transcript).append({"role": entry.role, "content": entry.content})
            self.revisions = self.revisions + 1 if entry.feedback else 0
            self.reply = self.stop = None
            self.last_text = ""  # it answered an earlier question, or was sent back
            self.status = RunStatus.QUEUED if self.status.finished else self.status
        elif isinstance(entry, Stop):
            self.stop, self.status, self.turns_before = entry, entry.status, self.turn
            self.notes.pop(ENDING, None)
            if self.reply and not self.reply.kept:
                self.reply, self.cut_offs, self.discarded = None, 0, 0
        elif isinstance(entry, Rewind):
            self.rewinds, self.began, self.reusable = self.rewinds + 1, entry.at, dict(entry.reusable or {})
            self.status, self.stop, self.turns_before, self.revisions = RunStatus.QUEUED, None, self.turn, 0
        elif isinstance(entry, Delegation):
            if self.reusable:
                used = {slot for slots in entry.slots.values() for slot in slots if isinstance(slot, str)}
                self.reusable = {key: [id for id in ids if id not in used] for key, ids in self.reusable.items()}
            for call_id, slots in entry.slots.items():
                if call_id == NO_CALL:
                    self.judges.update(dict.fromkeys(map(str, slots), self.turn))
                elif entry.inside_tool:
                    self.linked.setdefault(call_id, {}).update(dict.fromkeys(map(str, slots)))
                else:
                    self.delegated[call_id] = slots
        elif isinstance(entry, Compaction):
            self._apply_compaction(entry)
        elif isinstance(entry, ToolStart):
            self.started.update(entry.call_ids)
        elif isinstance(entry, Note):
            self.notes[entry.key] = entry.value
            if entry.key.startswith(EDITED) and (call := self.calls.get(entry.key.removeprefix(EDITED))):
                self.calls[call.id] = ToolCall(call.name, entry.value, call.id)
            if entry.key == UNSIGNED:
                self.transcript = [without_thinking(message) for message in self.transcript]

    def compacted(self, transcript: list[Json]) -> Compaction:
        """The entry that puts `transcript` in place of the conversation. No call may be pending."""
        carried = {name: copy.copy(getattr(self, name)) for name in _CARRIED}
        return Compaction(transcript, carried | {"skipped": self.skipped + len(self.recent)}, now())

    def _apply_compaction(self, compaction: Compaction) -> None:
        self.transcript, self.measured, self.reply = list(compaction.transcript), Measure(0, 0), None
        if len(self.recent) == 1:
            vars(self).update({name: copy.copy(value) for name, value in compaction.carried.items()})

    def _apply_reply(self, reply: Reply) -> None:
        self.reply, self.stop = reply, None
        if not reply.kept:
            self.discarded += 1
            self.cut_offs += reply.stop_reason == "max_tokens"
            return
        self.turn, self.branch = self.turn + 1, self.rewinds
        self.cut_offs = self.discarded = 0
        self.last_text = reply.text or self.last_text
        blocks, used = reply.blocks, reply.tally
        if reply.stop_reason == "tool_use":
            self.calls = {b["id"]: ToolCall(b["name"], b["input"], b["id"]) for b in blocks if b["type"] == "tool_use"}
            self.call_ids.update(dict.fromkeys(self.calls))
        else:  # these calls will never run, and the API refuses a call without a result
            blocks = [block for block in blocks if block["type"] != "tool_use"]
        blocks = [block for block in blocks if block["type"] != "text" or block["text"]]
        last = self.transcript[-1] if self.transcript else {}
        if last.get("role") == "assistant" and isinstance(last["content"], list):  # a paused turn goes on
            self.transcript[-1] = {"role": "assistant", "content": last["content"] + blocks}
        elif any(block["type"] != "text" or not block["text"].isspace() for block in blocks):  # or the API refuses it
            self.transcript.append({"role": "assistant", "content": blocks})
        self.measured = Measure(reply.context_tokens or used.prompt_tokens + used.output_tokens, len(self.transcript))

    def _apply_result(self, result: ToolResult) -> None:
        result.call = self.calls[result.call_id]
        result.child_ids = tuple(result.child_ids)
        self.results[result.call_id] = result
        if result.child_ids:
            self.children_started[result.call.name] = self.children_started.get(result.call.name, 0) + len(
                result.child_ids
            )
        if len(self.results) == len(self.calls):
            self.transcript.append({"role": "user", "content": [_block(self.results[id]) for id in self.calls]})
            self.calls, self.results, self.started, self.delegated, self.linked = {}, {}, set(), {}, {}
            self.transcript += self._unread
            self.reply, self._unread = None, []

    def __repr__(self) -> str:
        return f"<State {self.id} {self.name!r}: {self.status}, {self.turn} turns>"


def _class_named(stored: str) -> Any:
    """A stored name is never imported. What a worker knows by its file's name may be the script that runs here."""
    if not stored:
        return None
    module, _, name = stored.partition(":")
    script = sys.modules["__main__"]
    is_script = Path(getattr(script, "__file__", "")).stem == module.rpartition(".")[2]
    found: Any = sys.modules.get(module, script if is_script else None)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _block(result: ToolResult) -> Json:
    text = result.content if result.shown is None else result.shown
    block: Json = {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": result.blocks or text or "(no output)",
    }
    if result.outcome != "done":
        block["is_error"] = True
    return block

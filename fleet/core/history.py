"""The entries of a run's append-only history.

An entry is stored as its kind followed by its fields in order, so a new field goes last and has a default.
Times are microseconds since the epoch, by the clock of the process that wrote the entry.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, Literal, NamedTuple

from fleet.core.messages import Json, ToolCall
from fleet.core.usage import Tally

ToolOutcome = Literal["done", "error", "denied", "interrupted", "unknown"]

ASKED, DECIDED, BACKGROUND = "asked:", "decided:", "background:"
"""Keys of notes, each followed by an id: an approval's for the first two, and a subagent's for the last."""
EDITED = "edited:"
"""The key, before a call's id, of the note that holds the arguments which a person gave it in place of the model's."""
FOLLOW_UP = "follow-up"
"""The note that counts how often a message has continued the run after it had ended."""
SILENT = "silent"
"""The note of a run that, with its subtree, is hidden from whoever watches the job."""

BY_A_RUN_ABOVE = "a run above it"
"""Part of the stored format: it begins the detail of a Stop that nobody meant, and which a retry may take back."""


def now() -> int:
    return time.time_ns() // 1000


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"  # for subagents, an approval, a batch or money
    DONE = "done"
    STOPPED = "stopped"  # by a limit or a permission, before it had finished
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self not in ("queued", "running", "waiting")


class StopCause(StrEnum):
    ANSWER = "answer"
    FINISH = "finish"  # a tool called `finish`
    TURNS = "turns"
    BUDGET = "budget"
    MAX_TOKENS = "max_tokens"
    CONTEXT_WINDOW = "context_window"
    PERMISSION = "permission"
    ERROR = "error"
    FATAL = "fatal"  # an error that ends the runs above it too
    CANCEL = "cancel"


class Decision(NamedTuple):
    """The value of a DECIDED note."""

    allowed: bool
    reason: str
    stop: bool  # the run ends with it
    by: str = ""
    args: Json | None = None  # in place of the call's own


class RewindReason(StrEnum):
    RETRY = "retry"  # it had failed
    RERUN = "rerun"  # it starts afresh
    SUBAGENT = "subagent"  # it had read the result of a subagent that is redone


class Ending(NamedTuple):
    """How a run is to end: the first fields of its Stop."""

    status: RunStatus
    cause: StopCause
    answer: Any = None
    detail: str = ""


@dataclass(slots=True)
class InputMessage:
    """A message that did not come from the model: the prompt, a follow-up, or feedback on an answer."""

    kind: ClassVar[str] = "message"
    role: str
    content: str | list[Json]
    at: int
    feedback: bool = False


@dataclass(slots=True)
class Reply:
    """A model's reply. One that was cut off or refused is paid for and stored, but never sent back."""

    kind: ClassVar[str] = "reply"
    blocks: list[Json]
    stop_reason: str
    source: str  # provider/model
    tally: Tally
    started: int
    at: int
    worker: str = ""
    waited: int = 0  # microseconds spent on money, quota and retries before `started`
    retries: int = 0
    context_tokens: int | None = None  # the conversation's size, where the tally sums several passes over it

    def __post_init__(self) -> None:
        self.tally = Tally(*self.tally)

    @property
    def text(self) -> str:
        """Without what it said before the provider's own tools had answered, which is only a preamble."""
        before = since = ""
        for block in self.blocks:
            if block["type"] == "text":
                since += block["text"]
            elif block["type"].endswith("_tool_result"):
                before, since = before + since, ""
        return since or before

    @property
    def kept(self) -> bool:
        return self.stop_reason in ("end_turn", "stop_sequence", "tool_use", "pause_turn")


@dataclass(slots=True)
class ToolStart:
    """Written before tools that must not run twice. A call that has this and no result has an unknown outcome."""

    kind: ClassVar[str] = "tool_start"
    call_ids: list[str]
    at: int


@dataclass(slots=True)
class Delegation:
    """The subagents that calls started. Each slot is a child's id, or `[reason]` where none could start."""

    kind: ClassVar[str] = "delegation"
    slots: dict[str, list[str | list[str]]]  # by call id
    at: int
    inside_tool: bool = False


@dataclass(slots=True)
class ToolResult:
    kind: ClassVar[str] = "tool_result"
    call_id: str
    outcome: ToolOutcome
    content: str
    started: int
    at: int
    child_ids: tuple[str, ...] = ()
    shown: str | None = None  # what the model got, if `content` was too long for it
    worker: str = ""
    blocks: list[Json] | None = None  # what the model got, if that has pictures or documents in it
    call: ToolCall = field(init=False, repr=False, compare=False)  # set by the State


@dataclass(slots=True)
class LateResult:
    """What a sync tool returned after its call had been interrupted. The model never sees it."""

    kind: ClassVar[str] = "late_result"
    call_id: str
    outcome: ToolOutcome
    content: str
    at: int


@dataclass(slots=True)
class Charge:
    """Usage that is no reply: a priced tool, a tool's own model calls, or warming a cache."""

    kind: ClassVar[str] = "usage"
    source: str
    tally: Tally
    at: int

    def __post_init__(self) -> None:
        self.tally = Tally(*self.tally)


@dataclass(slots=True)
class Note:
    """A fact that the run must remember across workers, such as an approval. The latest value of a key holds."""

    kind: ClassVar[str] = "note"
    key: str
    value: Any
    at: int


@dataclass(slots=True)
class Compaction:
    """From here on the model is sent `transcript` in place of the conversation so far.

    It is a checkpoint too: with `carried`, a worker can go on from here without loading the earlier entries.
    """

    kind: ClassVar[str] = "compaction"
    transcript: list[Json]
    carried: Json
    at: int


@dataclass(slots=True)
class Rewind:
    """A new attempt at a run that had finished. The entries at the `undone` positions stay, but no longer count."""

    kind: ClassVar[str] = "rewind"
    undone: list[int]
    reason: RewindReason
    turn: int  # how many of its turns still count
    at: int
    parent_span_id: str = ""  # of its parent's new attempt
    reusable: dict[str, list[str]] | None = None  # subagents of the undone turns that finished, by `request_key`


@dataclass(slots=True)
class Stop:
    """How the run ended. It is all that a parent learns of its child."""

    kind: ClassVar[str] = "stop"
    status: RunStatus
    cause: StopCause
    answer: Any = None
    detail: str = ""
    turns: int = 0
    at: int = 0
    worker: str = ""
    output: str = ""  # module:class of a typed answer

    def __post_init__(self) -> None:
        self.status, self.cause = RunStatus(self.status), StopCause(self.cause)


Entry = (
    InputMessage | Reply | ToolStart | Delegation | ToolResult | LateResult | Charge | Note | Compaction | Rewind | Stop
)
PAID = (Reply, Charge)
"""The entries that have a source and a tally."""

"""Where a run's time went when it was not working, read off its history."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from fleet.core.history import ASKED, DECIDED, Entry, Note, Reply, Stop, ToolResult
from fleet.core.state import State


class Wait(NamedTuple):
    reason: Literal["queue", "quota", "approval"]
    ended_by: int  # a position in the history
    start: int  # microseconds
    end: int
    call_id: str = ""  # of an approval

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0) / 1e6  # the two ends may come from different clocks


def waits_of(state: State, entries: Sequence[Entry]) -> Iterator[Wait]:
    """Whatever precedes asking for a model call is time in the queue: for a slot, a new worker, or a resume."""
    previous = state.record.created
    asked: dict[str, Note] = {}  # by approval id
    for position, entry in enumerate(entries):
        if isinstance(entry, Reply):
            ready = entry.started - entry.waited
            yield Wait("queue", position, previous, ready)
            yield Wait("quota", position, ready, entry.started)
        elif isinstance(entry, Note) and entry.key.startswith(ASKED):
            asked.setdefault(entry.key.removeprefix(ASKED), entry)
        elif isinstance(entry, Note) and (note := asked.pop(entry.key.removeprefix(DECIDED), None)):
            yield Wait("approval", position, note.at, entry.at, note.value)
        elif isinstance(entry, ToolResult) and asked:  # it may have been cancelled with its question open
            for id in [id for id, note in asked.items() if note.value == entry.call_id]:
                yield Wait("approval", position, asked.pop(id).at, entry.at, entry.call_id)
        elif isinstance(entry, Stop) and state.setup is None:  # it never began
            yield Wait("queue", position, previous, entry.at)
        previous = max(previous, entry.at)

"""One finished run, turn by turn, and which of its entries a repair takes back. Nothing here does I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet.core.attempts import in_force
from fleet.core.history import (
    ASKED,
    DECIDED,
    FOLLOW_UP,
    SILENT,
    Charge,
    Compaction,
    Delegation,
    Entry,
    InputMessage,
    Note,
    Reply,
    Rewind,
    Stop,
    ToolResult,
    ToolStart,
)
from fleet.core.messages import ToolCall
from fleet.core.state import ENDING, NO_CALL, UNSIGNED, State
from fleet.core.tools import ProviderTool
from fleet.provider_batches import economy


@dataclass(eq=False)
class Round:
    """A reply that was kept, and all that followed before the next. Round 0 is what preceded the first reply."""

    number: int
    entries: dict[int, Entry] = field(default_factory=dict)  # by position in the history
    calls: dict[str, ToolCall] = field(default_factory=dict)
    results: dict[str, ToolResult] = field(default_factory=dict)
    started: set[str] = field(default_factory=set)  # calls of tools that must not run twice
    children: dict[str, str] = field(default_factory=dict)  # the id of the call that asked for each
    delegated: set[str] = field(default_factory=set)  # calls that subagents answer, with no code of the user's

    def add(self, position: int, entry: Entry) -> None:
        self.entries[position] = entry
        if isinstance(entry, Reply) and entry.stop_reason == "tool_use":
            uses = (block for block in entry.blocks if block["type"] == "tool_use")
            self.calls = {block["id"]: ToolCall(block["name"], block["input"], block["id"]) for block in uses}
        elif isinstance(entry, ToolResult):
            self.results[entry.call_id] = entry
        elif isinstance(entry, ToolStart):
            self.started.update(entry.call_ids)
        elif isinstance(entry, Delegation):
            for call_id, slots in entry.slots.items():
                self.children |= {slot: call_id for slot in slots if isinstance(slot, str)}
                if not entry.inside_tool:
                    self.delegated.add(call_id)

    def calls_that_read(self, children: Collection[str]) -> set[str]:
        """A judge may have ruled on any of the calls. Other subagents' answers are read again, to keep their order."""
        asked_by = {self.children[id] for id in children}
        return asked_by and asked_by | (self.calls.keys() if NO_CALL in asked_by else self.delegated)

    def effects(self) -> Iterator[ToolCall]:
        """Its calls that may have changed something, those that the provider ran included."""
        yield from (call for call in self.calls.values() if call.id in self.started)
        blocks = (block for entry in self.entries.values() if isinstance(entry, Reply) for block in entry.blocks)
        for block in blocks:
            is_theirs = block["type"] in ("server_tool_use", "mcp_tool_use")
            if is_theirs and not ProviderTool({"type": block["name"], "name": "any"}).read_only:
                yield ToolCall(block["name"], block["input"], block["id"])


class Cut(NamedTuple):
    undone: list[int]  # positions in the history
    last: Round  # the latest one that stays
    dropped: list[Round]
    repeats: list[ToolCall]


class Attempt:
    """The entries that are in force."""

    def __init__(self, state: State) -> None:
        self.state, self.rounds = state, [Round(0)]
        self._began = self._ended = -1  # the positions of the Stop before its own, if it was continued, and of its own
        for position, entry in in_force(state.history).items():
            if isinstance(entry, Reply) and entry.kept:
                self.rounds.append(Round(len(self.rounds)))
            elif isinstance(entry, Stop):
                self._began, self._ended = self._ended, position
            self.rounds[-1].add(position, entry)

    @property
    def stop(self) -> Stop:
        assert self.state.stop
        return self.state.stop

    @property
    def since_continued(self) -> list[Round]:
        """The rounds since it was last continued: for most runs, all of them."""
        return [each for each in self.rounds if next(iter(each.entries), 0) > self._began]

    @property
    def latest(self) -> list[Round]:
        """Its last round of calls, and the answers that it has tried since."""
        rounds = self.since_continued
        return rounds[max((i for i, each in enumerate(rounds) if each.calls), default=0) :]

    def broken_calls(self, round: Round) -> set[str]:
        """Calls whose results were made up as the run ended, and that no model has read."""
        bad = [result for result in round.results.values() if result.outcome in ("error", "interrupted")]
        ended_it = any(result.outcome == "interrupted" or result.content == self.stop.detail for result in bad)
        is_last = round is self.rounds[-1] and round in self.since_continued
        return {result.call_id for result in bad} if ended_it and is_last else set()

    def afresh(self) -> Cut:
        """Back to its prompt, or to the message with which it was last continued."""
        first = next(each for each in self.rounds if max(each.entries, default=0) >= self._began)
        later = self.rounds[first.number + 1 :]
        undone = [position for position, entry in first.entries.items() if position > self._began and not _stays(entry)]
        return self._cut(Round(first.number), undone, later, [])

    def after(self, round: Round, calls: Collection[str]) -> Cut:
        """Back to where these calls of a round had no result yet. Without any, to just before the next step."""
        undone, waiting = [], set(round.calls) - round.results.keys() | set(calls)
        decided = {entry.key for entry in round.entries.values() if isinstance(entry, Note)}
        following: ToolResult | None = None  # the next result. A tool's wish to end the run comes just before its own.
        for position, entry in reversed(round.entries.items()):
            if isinstance(entry, ToolResult):
                following, goes = entry, entry.call_id in calls
            elif isinstance(entry, Note) and entry.key == ENDING:
                goes = following is not None and following.call_id in calls
            elif isinstance(entry, Note) and entry.key.startswith(ASKED):  # the question was withdrawn at the end
                goes = DECIDED + entry.key.removeprefix(ASKED) not in decided
            elif isinstance(entry, Reply):
                goes = not entry.kept
            elif isinstance(entry, Stop | Compaction):
                goes = bool(calls) or position == self._ended
            elif isinstance(entry, InputMessage):  # `validate` runs again, and may think better of the answer
                goes = entry.feedback
            else:
                goes = isinstance(entry, ToolStart)
            undone += [position] * goes
        repeats = [call for call in round.calls.values() if call.id in waiting and call.id in round.started]
        return self._cut(round, undone, self.rounds[round.number + 1 :], repeats)

    def _cut(self, last: Round, undone: list[int], dropped: list[Round], repeats: list[ToolCall]) -> Cut:
        undone += [position for each in dropped for position, entry in each.entries.items() if not _stays(entry)]
        # No turn of the new attempt waits in a provider's batch, or has failed in one.
        notes = ((at, entry) for each in self.rounds for at, entry in each.entries.items() if isinstance(entry, Note))
        undone += [position for position, note in notes if note.key == economy.NOTE]
        return Cut(sorted(set(undone)), last, dropped, repeats + [call for each in dropped for call in each.effects()])


def _stays(entry: Entry) -> bool:
    """What people have said is never taken back, nor is what holds for the run as a whole."""
    if isinstance(entry, InputMessage):
        return not entry.feedback
    permanent = (SILENT, UNSIGNED, FOLLOW_UP)
    return isinstance(entry, Rewind | Charge) or (isinstance(entry, Note) and entry.key in permanent)

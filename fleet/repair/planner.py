"""Which runs of one tree a repair concerns, and how far back each goes. It only reads."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fleet.core.attempts import request_key
from fleet.core.errors import FleetError
from fleet.core.history import (
    BACKGROUND,
    BY_A_RUN_ABOVE,
    InputMessage,
    Note,
    Rewind,
    RewindReason,
    RunStatus,
    StopCause,
    now,
)
from fleet.core.records import Via
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.repair.attempt import Attempt, Cut, Round
from fleet.repair.plan import Redo, Repeat
from fleet.stores.redis.reader import RunReader
from fleet.stores.redis.repair import Reopening
from fleet.stores.redis.snapshots import Node
from fleet.telemetry import tracing

_FAILED = (RunStatus.FAILED, RunStatus.TIMEOUT)
_PAGE = 50


class CannotRedo(FleetError):
    """The message says why, and reads on from "Run X"."""


@dataclass
class Change:
    """One run's part in a repair, with those of its subagents."""

    reopening: Reopening
    redo: Redo
    repeats: list[Repeat]
    below: list[Change] = field(default_factory=list)

    def walk(self) -> list[Change]:
        """Parents first."""
        return [self, *(change for each in self.below for change in each.walk())]


class Planner:
    def __init__(self, runs: RunReader) -> None:
        self._runs, self._at = runs, now()
        self._holes: set[str] = set()  # runs with a failure somewhere below them

    async def retry(self, root: Node, subagents: bool) -> Change | None:
        if subagents:
            await self._find_holes(root)
        if root.status == RunStatus.DONE and root.id not in self._holes:
            return None
        if root.status == RunStatus.CANCELLED:
            raise CannotRedo("was cancelled")
        attempt = await self._open(root)
        if attempt.stop.cause == StopCause.PERMISSION:
            raise CannotRedo("was stopped by a person or a rule")
        if rejected := attempt.state.record.rejected:
            raise CannotRedo(f"has a prompt that cannot be run: {rejected}")
        return await self._take_on(root, attempt)

    async def _take_on(self, node: Node, attempt: Attempt) -> Change | None:
        """From the first round that has a subagent to take on, or else from the step at which it failed."""
        failed, thorough = node.status != RunStatus.DONE, node.id in self._holes
        for round in attempt.since_continued if thorough else attempt.latest:
            broken = attempt.broken_calls(round) if failed else set()
            # A function that has dealt with its subagent's failure is not run again for that.
            handled = {id for id, result in round.results.items() if result.outcome == "done"} - round.delegated
            asked = [id for id, call_id in round.children.items() if thorough or call_id not in handled]
            below = await self._take_on_each([id for id in asked if BACKGROUND + id not in attempt.state.notes])
            if below or (failed and round is attempt.rounds[-1]):
                calls = broken | round.calls_that_read([each.redo.run_id for each in below])
                break
        else:
            if not failed:
                return None
            round, calls, below = attempt.rounds[-1], set(), []
        cut = attempt.after(round, calls)
        below += await self._take_on_each(_in_background(attempt.rounds[: round.number + 1]), in_background=True)
        return await self._change(node, attempt, cut, RewindReason.RETRY if failed else RewindReason.SUBAGENT, below)

    async def _take_on_each(self, ids: Sequence[str], in_background: bool = False) -> list[Change]:
        changes = []
        for node in await self._runs.nodes(ids):
            has_failed = not in_background and (node.status in _FAILED or node.id in self._holes)
            if not (has_failed or node.status == RunStatus.CANCELLED):
                continue
            attempt = await self._open(node)
            if node.status == RunStatus.CANCELLED and not attempt.stop.detail.startswith(BY_A_RUN_ABOVE):
                continue
            if attempt.stop.cause == StopCause.PERMISSION or (in_background and attempt.state.record.resident):
                continue
            if change := await self._take_on(node, attempt):
                changes.append(change)
        return changes

    async def _find_holes(self, root: Node) -> None:
        level, parents = [root], dict[str, str | None]()
        while level := await self._runs.nodes([id for node in level for id in node.children]):
            parents |= {node.id: node.parent_id for node in level}
            for id in (node.parent_id for node in level if node.status in _FAILED):
                while id and id not in self._holes:
                    self._holes.add(id)
                    id = parents.get(id)

    async def rerun(self, path: Sequence[Node]) -> Change:
        """`path` leads from the root to the run."""
        *above, node = path
        attempt = await self._open(node)
        change = await self._change(node, attempt, attempt.afresh(), RewindReason.RERUN, [])
        for node in reversed(above):
            child, attempt = attempt.state.record, await self._open(node)
            round = next((each for each in attempt.rounds if child.id in each.children), None)
            if round is None:
                raise CannotRedo("belongs to an earlier attempt, which nothing reads any more")
            calls = round.calls_that_read([child.id])
            if child.background and child.resident:
                raise CannotRedo("was made inside a tool, and ran in the background of a process that has gone")
            if child.background:
                if not (reader := _first_to_collect(child.id, attempt.rounds[round.number + 1 :])):
                    break
                round, calls = reader
            change = await self._change(node, attempt, attempt.after(round, calls), RewindReason.SUBAGENT, [change])
        return change

    async def _open(self, node: Node) -> Attempt:
        state = await self._runs.aload(node.id)
        if not (node.status.finished and state.stop):
            raise CannotRedo("is in a tree that is still running. Wait until that has finished")
        if not node.at_rest:
            raise CannotRedo("has a turn that the provider's batch has yet to bill. Ask again later")
        return Attempt(state)

    async def _change(
        self, node: Node, attempt: Attempt, cut: Cut, reason: RewindReason, below: list[Change]
    ) -> Change:
        state, turn, record = attempt.state, cut.last.number, attempt.state.record
        repeats = [Repeat(state.id, state.name, call.name, call.args) for call in cut.repeats]
        reusable = {} if reason == RewindReason.RERUN else {key: list(ids) for key, ids in state.reusable.items()}
        redone = {each.redo.run_id for each in below}
        level, dropped = [id for round in cut.dropped for id in round.children if id not in redone], 0
        while level:  # the model may ask for any of these again, in other words, and so repeat what they did
            ids, level = level, []
            for first in range(0, len(ids), _PAGE):
                for child in filter(None, await self._runs.states(ids[first : first + _PAGE])):
                    rounds, dropped = Attempt(child).rounds, dropped + 1
                    repeats += [Repeat(child.id, child.name, c.name, c.args) for each in rounds for c in each.effects()]
                    level += [id for each in rounds for id in each.children]
                    if reason != RewindReason.RERUN and child.parent_id == state.id and (key := self._key_of(child)):
                        reusable.setdefault(key, []).append(child.id)
        for each in below:
            call_id = cut.last.children.get(each.redo.run_id, "")
            each.reopening.rewind.parent_span_id = tracing.span_above(
                record, turn, call_id, state.rewinds + 1, state.follow_ups
            )
        rewind = Rewind(cut.undone, reason, turn, self._at, reusable=reusable or None)
        reads = [
            id for id in (*cut.last.children, *(id for ids in reusable.values() for id in ids)) if id not in redone
        ]
        redo = Redo(state.id, state.name, record.item, turn, len(cut.dropped))
        return Change(Reopening(node, record, rewind, reads, dropped), redo, repeats, below)

    def _key_of(self, child: State) -> str | None:
        """What it was asked, if its answer can stand for a subagent that is asked the same."""
        step, prompt = child.record.address[-1], child.history[0]
        if child.status != RunStatus.DONE or child.record.background or child.id in self._holes or step.via != Via.TOOL:
            return None
        assert isinstance(prompt, InputMessage)
        return request_key(step.name, child.name, step.arguments, prompt.content)


def _in_background(rounds: Collection[Round]) -> list[str]:
    notes = (entry for round in rounds for entry in round.entries.values() if isinstance(entry, Note))
    return [note.key.removeprefix(BACKGROUND) for note in notes if note.key.startswith(BACKGROUND)]


def _first_to_collect(id: str, rounds: Sequence[Round]) -> tuple[Round, set[str]] | None:
    """The result of a subagent in the background is read by calls that name it."""
    for round in rounds:
        if calls := {call.id for call in round.calls.values() if id in as_text(call.args)}:
            return round, calls
    return None

"""What a repair does, for whoever asks for one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from fleet.core.errors import FleetError
from fleet.core.messages import Json
from fleet.core.text import counted

_MOST_NAMED = 10


@dataclass(frozen=True)
class Redo:
    """A run that goes on again, after its first `turns_kept` turns. The model is asked anew for the dropped ones."""

    run_id: str
    agent: str
    item: int
    turns_kept: int
    turns_dropped: int


@dataclass(frozen=True)
class Repeat:
    """A call that has started once and may be made again, of a tool that is neither read_only nor idempotent."""

    run_id: str
    agent: str
    tool: str
    args: Json


@dataclass(frozen=True)
class Skipped:
    run_id: str
    reason: str


@dataclass(frozen=True)
class RepairPlan:
    """`runs` has each parent before its subagents, and is empty if there is nothing to do."""

    job_id: str
    items: list[int] = field(default_factory=list)
    runs: list[Redo] = field(default_factory=list)
    repeats: list[Repeat] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def __str__(self) -> str:
        said = [f"Nothing to redo in job {self.job_id}."]
        if self.runs:
            kept, dropped = sum(run.turns_kept for run in self.runs), sum(run.turns_dropped for run in self.runs)
            said = [
                f"To redo in job {self.job_id}: {counted(len(self.runs), 'run')} of {counted(len(self.items), 'item')} "
                f"({_tally(run.agent for run in self.runs)}).",
                f"Of their turns, {kept:,} kept and {dropped:,} dropped.",
            ]
        if self.repeats:
            said.append(f"May be repeated: {_tally(call.tool for call in self.repeats)}.")
        if self.skipped:
            said.append(f"Left alone: {counted(len(self.skipped), 'run')}.")
        return " ".join(said)


class WouldRepeatTools(FleetError):
    """A repair was refused, and changed nothing. `plan.repeats` lists the calls."""

    def __init__(self, plan: RepairPlan) -> None:
        super().__init__(
            f"Nothing was redone, since that could repeat calls of tools that are neither read_only nor idempotent: "
            f"{_tally(call.tool for call in plan.repeats)}. If that is safe, pass repeat_tools=True (--repeat-tools)."
        )
        self.plan = plan

    def __reduce__(self) -> tuple[type[WouldRepeatTools], tuple[RepairPlan]]:
        return type(self), (self.plan,)


def _tally(names: Iterable[str]) -> str:
    counts = Counter(names).most_common()
    named = [name if count == 1 else f"{name} x{count:,}" for name, count in counts[:_MOST_NAMED]]
    return ", ".join(named) + (f" and {len(counts) - _MOST_NAMED:,} more" if len(counts) > _MOST_NAMED else "")

"""What one asking of a row gave: its values, their checked citations, and the runs that produced them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field


class Status(StrEnum):
    """Of a cell or of a row."""

    ANSWERED = "answered"
    PARTIAL = "partial"
    NOT_FOUND = "not found"
    UNSUPPORTED = "unsupported"
    FAILED = "failed"
    NOT_ATTEMPTED = "not attempted"


class Citation(BaseModel):
    source: str
    quote: str
    """The source's own whole sentences if the citation holds, else the model's words."""
    place: str = ""
    before: str = ""
    after: str = ""
    columns: str = ""
    """The header of the table that the quote is a row of, or the lead-in of a long list that it is in."""
    problem: str = ""
    """Why the citation was rejected; empty when it holds."""


class Value(BaseModel):
    name: str
    status: Status
    value: Any = None
    reason: str = ""
    """How the value follows from its quotes, in the model's words."""
    citations: list[Citation] = Field(default_factory=list)  # A plain [] would be deep-copied for each value.
    problem: str = ""
    """Why the value is unsupported, partial or failed, when no citation is at fault."""

    @property
    def objections(self) -> list[str]:
        rejected = (f'"{c.quote[:80]}" in {c.source}: {c.problem}' for c in self.citations if c.problem)
        return [problem for problem in (self.problem, *rejected) if problem]

    def marked(self, status: Status, problem: str) -> "Value":
        return self.model_copy(update={"status": status, "problem": problem})


class Run(BaseModel):
    """One agent of the row's tree. Times are seconds since the row began, and costs are the run's own."""

    agent: str
    depth: int
    task: str = ""
    model: str = ""
    status: str = ""
    start: float = 0
    end: float = 0
    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    searches: int = 0
    cost: float | None = None


class Outcome(BaseModel):
    status: Status
    values: list[Value] = Field(default_factory=list)
    """Empty if the run as a whole failed."""
    reason: str = ""
    """Why it failed or was not attempted."""
    cost: float | None = None
    run_id: str = ""
    trace_id: str = ""
    began: float = 0
    """Seconds since the epoch."""
    runs: list[Run] = Field(default_factory=list)
    queries: list[str] = Field(default_factory=list)
    """What its agents searched the corpus for."""
    seen: list[str] = Field(default_factory=list)
    """The files of which they were shown anything."""
    model: str = ""
    unchecked: bool = False
    """The checker was turned off."""
    semantic: bool = False

    @property
    def span(self) -> tuple[float, float]:
        return self.began, self.began + max((run.end for run in self.runs), default=0)

    def value(self, name: str) -> Value:
        if not self.values:
            return Value(name=name, status=self.status, problem=self.reason)
        return next(value for value in self.values if value.name == name)


def row_status(values: Iterable[Value]) -> Status:
    statuses = {value.status for value in values}
    if len(statuses) == 1:
        return statuses.pop()
    if Status.UNSUPPORTED in statuses:
        return Status.UNSUPPORTED
    if statuses & {Status.ANSWERED, Status.PARTIAL}:
        return Status.PARTIAL
    return Status.FAILED if Status.FAILED in statuses else Status.NOT_ATTEMPTED

"""What became of one row: its values, their checked citations, and the runs that produced them."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel


class Status(StrEnum):
    ANSWERED = "answered"
    NOT_FOUND = "not found"
    UNSUPPORTED = "unsupported"
    FAILED = "failed"
    NOT_ATTEMPTED = "not attempted"


class Citation(BaseModel):
    source: str
    quote: str
    """The source's own words if the citation holds, else the model's."""
    place: str = ""
    before: str = ""
    after: str = ""
    problem: str = ""
    """Why the citation was rejected; empty when it holds."""


class Value(BaseModel):
    name: str
    status: Status
    value: Any = None
    citations: list[Citation] = []
    problem: str = ""
    """Why the value is unsupported, when no citation is at fault."""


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
    values: list[Value] = []
    reason: str = ""
    """Why the row failed or was not attempted."""
    cost: float | None = None
    run_id: str = ""
    trace_id: str = ""
    began: float = 0
    """Seconds since the epoch."""
    runs: list[Run] = []
    queries: list[str] = []
    """What its agents searched the corpus for."""

    @property
    def span(self) -> tuple[float, float]:
        return self.began, self.began + max((run.end for run in self.runs), default=0)


def row_status(values: list[Value]) -> Status:
    """A row is only as good as its worst value; a missing value beside found ones is a blank cell."""
    statuses = {value.status for value in values}
    return next((status for status in (Status.UNSUPPORTED, Status.ANSWERED) if status in statuses), Status.NOT_FOUND)

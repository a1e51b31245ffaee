"""The shapes that several routes share. Money is in dollars, and times are ISO 8601."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from fleet.core.history import RunStatus
from fleet.stores.redis.snapshots import JobStatus

LARGEST_PAGE = 1000

Offset = Annotated[int, Query(ge=0, le=2**31)]
Limit = Annotated[int, Query(ge=1, le=LARGEST_PAGE)]
Reason = Annotated[str, Field(min_length=1, max_length=2000)]


class Body(BaseModel):
    """A misspelt field is refused, since it might be the one that holds a budget."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    requests: int
    searches: int
    cost: float | None = Field(description="null if a model has no price")
    presumed_cost: float = Field(description="The most that lost or aborted calls may have cost")
    provider: str
    model: str
    breakdown: list[Usage]


class Job(BaseModel):
    """What `fleet status --json` prints. A single job has one item."""

    model_config = ConfigDict(extra="allow")

    id: str
    agent: str
    batch: bool
    tenant: str | None
    meta: dict[str, Any]
    status: JobStatus
    message: str | None = Field(description="Why it is paused, cancelled or held up")
    items: int
    items_started: int
    items_finished: int
    items_failed: int
    runs: int
    runs_open: int
    runs_working: int
    runs_throttled: int
    runs_queued: int
    runs_in_background: int
    runs_in_batches: int
    loading: bool
    report_id: str | None = Field(description="The last run of `then`, once it has been made")
    queue: str
    budget: float | None
    at_budget: bool = Field(description="It is paused, and goes on only with a larger budget")
    reserved: float = Field(description="Held for calls in flight")
    usage: Usage
    created: str
    began: str | None
    ended: str | None
    trace_id: str
    trace_url: str | None
    answer: Any = Field(default=None, description="Once its root has finished; left out of lists")
    error: str | None = None


class Run(BaseModel):
    id: str
    agent: str
    job_id: str
    parent_id: str | None
    status: RunStatus
    cost: float | None = Field(description="With its subagents")
    began: str | None
    ended: str | None
    children: int
    error: str | None = Field(description="Why it gave no whole answer")

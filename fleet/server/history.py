"""The routes on many jobs at once: finding them, adding them up and removing them."""

from __future__ import annotations

import asyncio
import time
from typing import Annotated, Any, cast

from fastapi import Depends, Query
from pydantic import BaseModel, Field

from fleet.cluster.client.as_json import job_json, timestamp
from fleet.core.messages import Json
from fleet.server import schemas
from fleet.server.access import Calling, api_router
from fleet.server.schemas import LARGEST_PAGE, Body, Limit
from fleet.stores.history.filters import Filters, seconds_at
from fleet.stores.history.stats import By
from fleet.stores.redis.snapshots import JobStatus

router = api_router("history")

_DAY_SECONDS, _MOST_DAYS, _MOST_KEYS = 86_400, 92, 20
_WHEN = "An age such as 7d, or an ISO date or time"


def _seconds(moment: str | None) -> float | None:
    return None if moment is None else seconds_at(moment)


async def _filters(
    caller: Calling,
    status: JobStatus | None = None,
    agent: str | None = None,
    tenant: str | None = None,
    since: Annotated[str | None, Query(description=_WHEN)] = None,
    until: Annotated[str | None, Query(description=_WHEN)] = None,
    where: Annotated[list[str] | None, Query(max_length=_MOST_KEYS, description="KEY=VALUE of meta")] = None,
) -> Filters:
    pairs = [pair.partition("=") for pair in where or ()]
    meta = {key: value for key, equals, value in pairs if key and equals}
    if len(meta) < len(set(pairs)):
        raise ValueError("Each `where` is KEY=VALUE, such as ticket=T-1, with a key of its own.")
    times = {"since": _seconds(since), "until": _seconds(until)}
    given = {"status": status, "agent": agent, "tenant": caller.as_tenant(tenant), "where": meta or None, **times}
    return cast(Filters, {name: value for name, value in given.items() if value is not None})


Chosen = Annotated[Any, Depends(_filters)]


class JobPage(BaseModel):
    jobs: list[schemas.Job]
    next: str | None = Field(description="Pass it as `before` for the next page")


@router.get("/jobs", response_model=JobPage, response_model_exclude_unset=True)
async def list_jobs(
    caller: Calling, filters: Chosen, open: bool = False, before: str | None = None, limit: Limit = 100
) -> Json:
    """The jobs that match, newest first."""
    if before is not None:
        await caller.progress(before)
    found = (await caller.cluster.ajobs(open, limit=limit + 1, before=before, **filters))[::-1]
    return {"jobs": list(map(job_json, found[:limit])), "next": found[limit - 1].spec.id if found[limit:] else None}


class Stat(BaseModel):
    name: str
    day: str | None = Field(description="With `daily`: the day in UTC on which the jobs were submitted")
    count: int = Field(description="Runs of an agent or a tenant; calls of a model or a tool")
    failures: int
    cost: float | None
    seconds: float


class Stats(BaseModel):
    stats: list[Stat]


@router.get("/stats")
async def get_stats(caller: Calling, filters: Chosen, by: By = "agent", daily: bool = False) -> Stats:
    """What the finished runs of the matching jobs did and cost, dearest first. `daily` covers 30 days by default."""
    periods: dict[str | None, Json] = {None: {}}
    if daily:
        until = min(filters.get("until", time.time() + 1), time.time() + 1)
        since = filters.get("since", until - until % _DAY_SECONDS - 29 * _DAY_SECONDS)
        if until - since > _MOST_DAYS * _DAY_SECONDS:
            raise ValueError(f"Daily figures cover {_MOST_DAYS} days at most. Narrow `since` and `until`.")
        periods = {
            str(timestamp(day))[:10]: {"since": max(day, since), "until": min(day + _DAY_SECONDS, until)}
            for day in range(max(int(since - since % _DAY_SECONDS), 10**9), int(until) + 1, _DAY_SECONDS)
        }
    found = await asyncio.gather(*(caller.cluster.astats(by, **filters | period) for period in periods.values()))
    stats = [
        Stat(name=name, day=day, count=stat.total, failures=stat.failures, cost=stat.cost, seconds=stat.seconds)
        for day, named in zip(periods, found, strict=True)
        for name, stat in named.items()
    ]
    return Stats(stats=stats)


class Pruning(Body):
    """The filters of `GET /v1/jobs`. With none, `all` must be true."""

    ids: Annotated[list[str], Field(min_length=1, max_length=LARGEST_PAGE)] | None = None
    status: Annotated[JobStatus | None, Field(strict=False)] = None
    agent: str | None = None
    tenant: str | None = None
    since: str | None = Field(default=None, description=_WHEN)
    until: str | None = Field(default=None, description=_WHEN)
    where: Annotated[dict[str, Any], Field(max_length=_MOST_KEYS)] | None = None
    older_than: float = Field(default=0, ge=0, description="Seconds since the job ended")
    all: bool = False


class Pruned(BaseModel):
    jobs: list[str]
    runs: int


@router.post("/prune")
async def prune(caller: Calling, body: Pruning) -> Pruned:
    """Remove the finished jobs that match, for good."""
    given = body.model_dump(exclude={"ids", "older_than", "all"}, exclude_unset=True)
    if not (given or body.ids or body.older_than or body.all):
        raise ValueError('Give a filter, or "all": true to remove every finished job.')
    given |= {name: _seconds(given[name]) for name in ("since", "until") if name in given}
    given |= {"tenant": caller.as_tenant(body.tenant)} if caller.tenant else {}
    ids = body.ids and [(await caller.job(id)).id for id in body.ids]
    return Pruned(**vars(await caller.cluster.aprune(ids, older_than=body.older_than, **given)))


@router.delete("/jobs/{id}")
async def delete_job(caller: Calling, id: str) -> Pruned:
    """Remove a job that has finished, for good."""
    return Pruned(**vars(await caller.cluster.aprune([(await caller.job(id)).id])))

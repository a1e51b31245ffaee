"""The routes that find jobs, read their results and steer them."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field

from fleet.cluster.client.as_json import answer_json, job_json
from fleet.cluster.client.job import Job, item_json
from fleet.core.history import RunStatus
from fleet.core.messages import Json
from fleet.server import schemas
from fleet.server.access import Caller, Calling, api_router
from fleet.server.schemas import Body, Limit, Offset, Reason
from fleet.server.submit import Budget, Prompt, decoded, dollars

router = api_router("jobs")

AS_JOB: dict[str, Any] = {"response_model": schemas.Job, "response_model_exclude_unset": True}


async def job_with_outcome(caller: Caller, id: str) -> Json:
    progress = await caller.progress(id)
    return job_json(progress) | await answer_json(caller.cluster.store, progress)


@router.get("/jobs/{id}", **AS_JOB)
async def get_job(
    caller: Calling,
    id: str,
    wait: Annotated[float, Query(ge=0, le=300, description="Seconds to wait for it to end or pause")] = 0,
) -> Json:
    if wait:
        await caller.site.first_of((await caller.job(id)).await_end(wait))  # its status says how that went
    return await job_with_outcome(caller, id)


class Item(BaseModel):
    index: int
    input: str
    ok: bool
    status: RunStatus
    output: Any
    error: str | None
    run_id: str | None = Field(description="null if it has not started")
    cost: float | None


class ItemPage(BaseModel):
    items: list[Item]
    total: int


@router.get("/jobs/{id}/items")
async def list_items(caller: Calling, id: str, offset: Offset = 0, limit: Limit = 100) -> ItemPage:
    """A batch's items in input order, as they stand."""
    total, items = (await caller.progress(id)).items, await Job(caller.cluster, id).aitems(offset, limit)
    return ItemPage.model_validate({"items": list(map(item_json, items)), "total": total})


class Why(Body):
    reason: Reason | None = None


class Resumption(Body):
    budget: Budget | None = Field(default=None, description="The new cap for the whole job, not an addition to it")
    detach: bool = False


@router.post("/jobs/{id}/pause", **AS_JOB)
async def pause_job(caller: Calling, id: str, body: Why | None = None) -> Json:
    """Let calls in flight finish, and start no more."""
    await (await caller.job(id)).apause((body and body.reason) or "It was paused by hand.")
    return await job_with_outcome(caller, id)


@router.post("/jobs/{id}/resume", **AS_JOB)
async def resume_job(caller: Calling, id: str, body: Resumption | None = None) -> Json:
    body = body or Resumption()
    await (await caller.job(id)).aresume(dollars(body.budget), detach=body.detach)
    return await job_with_outcome(caller, id)


@router.post("/jobs/{id}/cancel", **AS_JOB)
async def cancel_job(caller: Calling, id: str, body: Why | None = None) -> Json:
    """Stop every run for good. Usage and finished results are kept."""
    await (await caller.job(id)).acancel((body and body.reason) or "the job was cancelled")
    return await job_with_outcome(caller, id)


class FollowUp(Body):
    prompt: Prompt
    key: str | None = Field(default=None, description="A second message with the same key is not sent")


class Sent(BaseModel):
    sent: bool = Field(description="false if the job has had this key")


@router.post("/jobs/{id}/messages", status_code=202)
async def send_message(caller: Calling, id: str, body: FollowUp) -> Sent:
    """The root reads it at its next turn. A job that has finished goes on with it, under the same id and budget."""
    job = await caller.job(id)
    return Sent(sent=await job.asend(await decoded(body.prompt), key=body.key))

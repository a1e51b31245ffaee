"""The routes on calls that wait for a person."""

from __future__ import annotations

from typing import Any

from fastapi import HTTPException
from pydantic import BaseModel, Field

from fleet.cluster.client.as_json import timestamp
from fleet.core.errors import NotFound
from fleet.engine import approvals
from fleet.server.access import Caller, Calling, api_router
from fleet.server.schemas import Body, Limit, Offset, Reason

router = api_router("approvals")


class Approval(BaseModel):
    id: str
    job_id: str
    run_id: str
    agent: str
    tool: str
    args: dict[str, Any]
    asked_at: str


class ApprovalPage(BaseModel):
    approvals: list[Approval]
    total: int


def _shown(approval: approvals.Approval) -> Approval:
    return Approval.model_validate(vars(approval) | {"asked_at": timestamp(approval.asked_at)})


async def _waiting(caller: Caller, job_id: str | None = None) -> list[approvals.Approval]:
    found = await caller.cluster.aapprovals(job_id)
    if caller.tenant is None:
        return found
    jobs = await caller.cluster.store.jobs.some(list({approval.job_id for approval in found}))
    own = {job.spec.id for job in jobs if caller.owns(job)}
    return [approval for approval in found if approval.job_id in own]


async def _find(caller: Caller, id: str) -> approvals.Approval:
    for approval in await _waiting(caller):
        if approval.id == id:
            return approval
    raise NotFound(f"No call waits for the approval {id!r:.120}. It may have been decided.")


def _decided(first: list[approvals.Approval]) -> Approval:
    if not first:
        raise HTTPException(409, "Someone else has decided it first.")
    return _shown(first[0])


@router.get("/approvals")
async def list_approvals(
    caller: Calling, job: str | None = None, offset: Offset = 0, limit: Limit = 100
) -> ApprovalPage:
    """The calls that wait, oldest first."""
    found = await _waiting(caller, job)
    return ApprovalPage(approvals=list(map(_shown, found[offset : offset + limit])), total=len(found))


class Decision(Body):
    by: str = Field(default="", max_length=200, description="Who decided, for the record")


class Consent(Decision):
    args: dict[str, Any] | None = Field(default=None, description="In place of all the call's own")


class Denial(Decision):
    reason: Reason | None = Field(default=None, description="What the model is told")
    stop: bool = Field(default=False, description="Also end the run that asked")


@router.post("/approvals/{id}/approve")
async def approve(caller: Calling, id: str, body: Consent | None = None) -> Approval:
    """Changed arguments must fit the tool's schema, and the agent's rules judge them again."""
    return _decided(await caller.cluster.aapprove(await _find(caller, id), **dict(body or Consent())))


@router.post("/approvals/{id}/deny")
async def deny(caller: Calling, id: str, body: Denial | None = None) -> Approval:
    body = body or Denial()
    return _decided(
        await caller.cluster.adeny(await _find(caller, id), reason=body.reason or "", stop=body.stop, by=body.by)
    )

"""The routes that take failed or wrong work on again."""

from __future__ import annotations

from pydantic import Field

from fleet.repair.plan import RepairPlan
from fleet.server.access import Calling, api_router
from fleet.server.schemas import Body

router = api_router("repair")


class Rerun(Body):
    dry_run: bool = Field(default=False, description="Only give the plan")
    repeat_tools: bool = Field(default=False, description="Without it, a plan that has `repeats` is refused with 409")


class Retry(Rerun):
    subagents: bool = Field(default=False, description="Also failed subagents whose parents went on")


@router.post("/jobs/{id}/retry")
async def retry_job(caller: Calling, id: str, body: Retry | None = None) -> RepairPlan:
    """Take each failed item on from the step that failed, under the same id."""
    return await (await caller.job(id)).aretry(**dict(body or Retry()))


@router.post("/runs/{id}/rerun")
async def rerun(caller: Calling, id: str, body: Rerun | None = None) -> RepairPlan:
    """Run one subagent afresh, and then its ancestors from the turn that read its result."""
    return await caller.cluster.arerun((await caller.node(id)).id, **dict(body or Rerun()))

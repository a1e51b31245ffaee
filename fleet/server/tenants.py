"""The routes on tenants and their tokens."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from fleet.cluster.client.as_json import timestamp
from fleet.context.values import checked_tenant
from fleet.core.limits import LARGEST_BUDGET
from fleet.server.access import Calling, api_router
from fleet.server.schemas import Body
from fleet.server.submit import Count, Seconds
from fleet.stores.redis import tenants

router = api_router("tenants")


class TokenRequest(Body):
    expires_in: Seconds | None = Field(default=None, description="Seconds; by default it never expires")


class Token(BaseModel):
    token: str


@router.post("/tenants/{name}/tokens", status_code=201)
async def make_token(caller: Calling, name: str, body: TokenRequest | None = None) -> Token:
    """A token that can submit, see and steer only this tenant's jobs. Changing FLEET_API_TOKEN revokes them all."""
    caller.require_operator("make tokens")
    return Token(token=caller.site.tokens.for_tenant(checked_tenant(name), body.expires_in if body else None))


class Allowance(Body):
    """A field that is left out sets no limit."""

    budget: Annotated[float, Field(ge=0, le=LARGEST_BUDGET)] | None = Field(default=None, description="For each period")
    period: Literal["hour", "day", "week", "month"] | Annotated[float, Field(ge=1, le=10**9)] | None = None
    concurrency: Count | None = None


class Tenant(BaseModel):
    name: str
    budget: float | None
    period: str | float | None
    concurrency: int | None
    spent: float = Field(description="In this period")
    reserved: float
    period_ends: str | None
    running: int
    open_jobs: int
    paused_jobs: int = Field(description="By its budget")


class Tenants(BaseModel):
    tenants: list[Tenant]


def _shown(tenant: tenants.Tenant) -> Tenant:
    return Tenant.model_validate(dataclasses.asdict(tenant) | {"period_ends": timestamp(tenant.period_ends)})


@router.get("/tenants")
async def list_tenants(caller: Calling) -> Tenants:
    """Those that have limits or have had a job. A tenant's token sees only its own."""
    found = await caller.cluster.atenants()
    return Tenants(tenants=[_shown(each) for each in found if caller.tenant in (None, each.name)])


@router.get("/tenants/{name}")
async def get_tenant(caller: Calling, name: str) -> Tenant:
    return _shown(await caller.cluster.atenant(caller.as_tenant(name) or name))


@router.put("/tenants/{name}")
async def set_tenant(caller: Calling, name: str, body: Allowance) -> Tenant:
    """Replace all of a tenant's limits. Jobs that its budget has paused go on if they now can."""
    caller.require_operator("set a tenant's limits")
    return _shown(await caller.cluster.aset_tenant(name, **dict(body)))

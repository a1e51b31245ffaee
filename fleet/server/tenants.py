"""The routes on tenants and their tokens."""

from __future__ import annotations

from pydantic import BaseModel, Field

from fleet.context.values import checked_tenant
from fleet.server.access import Calling, api_router
from fleet.server.schemas import Body
from fleet.server.submit import Seconds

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

"""The routes on the cluster as a whole: who is calling, what can be run, and on which workers."""

from __future__ import annotations

import os
from importlib.metadata import version

from pydantic import BaseModel, Field

from fleet.cluster.client.as_json import timestamp
from fleet.server.access import Calling, api_router
from fleet.server.gate import LARGEST_BODY, LARGEST_UPLOAD
from fleet.server.submit import agent_names
from fleet.telemetry.trace_settings import jaeger_page

router = api_router("cluster")

VERSION = version("fleet-agents")


class About(BaseModel):
    version: str
    tenant: str | None = Field(description="The one that the token is bound to; null for the operator")
    expires: str | None = Field(description="When the token does")
    flower_url: str | None
    jaeger_url: str | None
    largest_body: int = Field(description="In bytes")
    largest_upload: int


@router.get("/about")
async def about(caller: Calling) -> About:
    """The server, and what the token is."""
    operator = caller.tenant is None
    return About(
        version=VERSION,
        tenant=caller.tenant,
        expires=timestamp(caller.grant.expires),
        flower_url=os.environ.get("FLEET_FLOWER_URL") if operator else None,
        jaeger_url=jaeger_page() if operator else None,
        largest_body=LARGEST_BODY,
        largest_upload=LARGEST_UPLOAD,
    )


class Agent(BaseModel):
    name: str
    description: str | None = Field(description="Known only to a server that was given the app")
    workers: int = Field(description="How many live workers have it")


class Agents(BaseModel):
    agents: list[Agent]


@router.get("/agents")
async def list_agents(caller: Calling) -> Agents:
    """The agents that a job may name."""
    workers, known = await caller.cluster.aworkers(), caller.site.app.agents if caller.site.app else {}
    agents = [
        Agent(
            name=name,
            description=known[name].description if name in known else None,
            workers=sum(name in worker.agents for worker in workers),
        )
        for name in await agent_names(caller)
    ]
    return Agents(agents=agents)


class Worker(BaseModel):
    id: str
    name: str
    version: str
    app: str
    agents: list[str]
    queues: list[str]
    concurrency: int
    runs: int


class Workers(BaseModel):
    workers: list[Worker]


@router.get("/workers")
async def list_workers(caller: Calling) -> Workers:
    caller.require_operator("list workers")
    found = [each._asdict() | {"agents": sorted(each.agents)} for each in await caller.cluster.aworkers()]
    return Workers.model_validate({"workers": found})

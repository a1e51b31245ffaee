"""What a route is given: the cluster, as far as the caller's token lets it be seen.

Routes find jobs and runs only through `Caller`. Another tenant's are answered as if they did not exist.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute

from fleet.cluster.client.cluster import Cluster
from fleet.cluster.client.job import Job
from fleet.core.errors import NotFound
from fleet.engine.addresses import App
from fleet.server import UPLOAD_QUOTA_MIB
from fleet.server.errors import DOCUMENTED
from fleet.server.projects import Projects
from fleet.server.tokens import Grant, Tokens
from fleet.stores.redis.snapshots import Node, Progress


@dataclass
class Site:
    """What a server was started with."""

    cluster: Cluster
    tokens: Tokens
    app: App | None = None  # without one, callers choose among the agents of the live workers
    directory: Path = Path(".fleet")
    upload_quota: int = UPLOAD_QUOTA_MIB * 2**20  # bytes, for each tenant
    closing: asyncio.Event = field(default_factory=asyncio.Event)  # streams end when it is set
    streams: Counter[str | None] = field(default_factory=Counter)  # open ones, by tenant

    def __post_init__(self) -> None:
        self.projects = Projects(self.cluster, self.directory)

    async def first_of(self, *work: Coroutine[Any, Any, object]) -> None:
        """Wait until any of these ends, or the server stops. What they raise is dropped."""
        tasks = [asyncio.create_task(each) for each in (*work, self.closing.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


@dataclass(frozen=True)
class Caller:
    site: Site
    grant: Grant

    @property
    def cluster(self) -> Cluster:
        return self.site.cluster

    @property
    def tenant(self) -> str | None:
        """None for the operator."""
        return self.grant.tenant

    def require_operator(self, what: str) -> None:
        if self.tenant is not None:
            raise HTTPException(403, f"A tenant's token cannot {what}.")

    def as_tenant(self, asked: str | None) -> str | None:
        """The tenant that a request is about: the token's own, or any that the operator names."""
        if asked not in (None, self.tenant):
            self.require_operator("act for another tenant")
        return self.tenant or asked

    def owns(self, job: Progress) -> bool:
        return self.tenant in (None, job.spec.tenant)

    async def progress(self, job_id: str) -> Progress:
        with contextlib.suppress(NotFound):
            if self.owns(progress := await self.cluster.store.jobs.get(job_id)):
                return progress
        raise NotFound(f"There is no job {job_id!r:.120}.")

    async def job(self, job_id: str) -> Job:
        return Job(self.cluster, (await self.progress(job_id)).spec.id)

    async def node(self, run_id: str) -> Node:
        for node in await self.cluster.anodes([run_id]):
            with contextlib.suppress(NotFound):
                await self.progress(node.job_id)
                return node
        raise NotFound(f"There is no run {run_id!r:.120}.")


async def _caller(request: Request) -> Caller:
    return Caller(request.app.state.site, request.auth)


Calling = Annotated[Caller, Depends(_caller)]


class _StrictRequest(Request):
    async def json(self) -> Any:
        """orjson refuses what could not be stored: NaN, half a surrogate pair and bottomless nesting."""
        return orjson.loads(await self.body())


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly


def api_router(tag: str) -> APIRouter:
    return APIRouter(prefix="/v1", tags=[tag], responses=DOCUMENTED, route_class=_Route)

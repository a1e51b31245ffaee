"""The ASGI application: the gate, the routes and their description."""

from __future__ import annotations

import asyncio
import functools

from fastapi import FastAPI, HTTPException
from fastapi.openapi.utils import get_openapi

from fleet.core.messages import Json
from fleet.server import approvals, console, downloads, events, history, jobs, overview, repair, runs, submit, tenants
from fleet.server.access import Site
from fleet.server.errors import DOCUMENTED, answer_errors_in_json
from fleet.server.gate import Gate
from fleet.server.research import answers
from fleet.server.research import routes as research

_ROUTERS = (
    submit,
    jobs,
    events,
    downloads,
    history,
    tenants,
    runs,
    repair,
    approvals,
    overview,
    research,
    answers,
    console,
)
_PROBE_SECONDS = 2


def make_app(site: Site) -> FastAPI:
    # FastAPI's own pages on the API load their scripts from elsewhere.
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, generate_unique_id_function=lambda r: r.name)
    app.state.site = site
    app.add_middleware(Gate, tokens=site.tokens)
    answer_errors_in_json(app)
    for module in _ROUTERS:
        app.include_router(module.router)

    @app.get("/healthz", tags=["probes"], openapi_extra={"security": []})
    async def alive() -> dict[str, bool]:
        """The server answers."""
        return {"ok": True}

    @app.get("/readyz", tags=["probes"], openapi_extra={"security": []}, responses={503: DOCUMENTED[503]})
    async def ready() -> dict[str, bool]:
        """Redis answers too."""
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await site.cluster.aworkers()
        except TimeoutError:
            raise HTTPException(503, "Redis does not answer.") from None
        return {"ok": True}

    app.openapi = functools.cache(lambda: _description(app))  # type: ignore[method-assign]
    return app


def _description(app: FastAPI) -> Json:
    summary = "Trees of LLM agents on a cluster. Money is in dollars, and times are ISO 8601."
    described = get_openapi(title="Fleet", version=overview.VERSION, summary=summary, routes=app.routes)
    described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return described | {"security": [{"token": []}]}

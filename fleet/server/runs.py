"""The routes on runs: a job's tree in pages, and each run's transcript."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Path, Response
from pydantic import BaseModel, Field

from fleet.cluster.client.as_json import node_json, outcome_json, usage_json
from fleet.cluster.client.jaeger_urls import trace_url
from fleet.core.endings import shortfall
from fleet.core.errors import NotFound
from fleet.core.history import RunStatus
from fleet.core.messages import Json
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.core.text import one_line
from fleet.server import schemas
from fleet.server.access import Caller, Calling, api_router
from fleet.server.jobs import Why
from fleet.server.schemas import Limit, Offset
from fleet.server.transcript import Part, Step, Transcript
from fleet.stores.redis.snapshots import Node

router = api_router("runs")

Index = Annotated[int, Path(ge=0, le=2**31)]
_GIST_CHARS = 120
_WIDEST_WITH_GIST = 1000  # subagents; the end of a wider run comes with megabytes of history
_MOST_TRACED = 200  # failed runs whose ancestors are looked up, to be listed early
_SHOWN_AS_THEY_ARE = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf", "text/plain")


class ListedRun(schemas.Run):
    gist: str | None = Field(description="How its answer begins")
    failure_below: bool = Field(default=False, description="Some run below it ended other than done")


class RunPage(BaseModel):
    runs: list[ListedRun]
    total: int
    failed: int = Field(description="How many of them, at the front, ended other than done")


async def _listed(caller: Caller, nodes: Sequence[Node]) -> list[Json]:
    ids = [node.id for node in nodes if node.status != RunStatus.DONE or len(node.children) <= _WIDEST_WITH_GIST]
    summaries, listed = dict(zip(ids, await caller.cluster.store.summaries(ids), strict=True)), []
    for node in nodes:
        summary = summaries.get(node.id)
        stop = summary.stop if summary and node.status.finished else None
        gist = one_line(as_text(stop.answer), _GIST_CHARS) if stop and stop.answer is not None else None
        error = shortfall(node.name, stop) if stop and node.status != RunStatus.DONE else None
        listed.append(node_json(node) | {"children": len(node.children), "error": error, "gist": gist})
    return listed


async def _failures_first(caller: Caller, job_id: str, ids: Sequence[str]) -> tuple[list[str], int, set[str]]:
    """Those that failed, those with a failure below them, then the others; how many failed; and the second kind."""
    failed = await caller.cluster.store.failed(job_id)
    ranks, level = dict.fromkeys(failed, 0), failed[:_MOST_TRACED]
    while level:
        level = list({node.parent_id for node in await caller.cluster.anodes(level) if node.parent_id} - ranks.keys())
        ranks |= dict.fromkeys(level, 1)
    front = sorted((id for id in ids if id in ranks), key=ranks.__getitem__)
    return (
        [*front, *(id for id in ids if id not in ranks)],
        sum(not ranks[id] for id in front),
        set(filter(ranks.get, front)),
    )


async def _page(caller: Caller, job_id: str, ids: Sequence[str], offset: int, limit: int) -> Json:
    ordered, failed, above_failures = await _failures_first(caller, job_id, ids)
    nodes = await caller.cluster.anodes(ordered[offset : offset + limit])
    runs = [run | {"failure_below": run["id"] in above_failures} for run in await _listed(caller, nodes)]
    return {"runs": runs, "total": len(ids), "failed": failed}


async def _roots(caller: Caller, job_id: str) -> list[str]:
    progress = await caller.progress(job_id)
    return list(map(progress.root_id, range(progress.roots)))


@router.get("/jobs/{id}/runs", response_model=RunPage)
async def list_roots(caller: Calling, id: str, offset: Offset = 0, limit: Limit = 100) -> Json:
    """The top of a job's tree: its root, or the roots of the items that have started. Failures come first."""
    return await _page(caller, id, await _roots(caller, id), offset, limit)


@router.get("/runs/{id}/children", response_model=RunPage)
async def list_children(caller: Calling, id: str, offset: Offset = 0, limit: Limit = 100) -> Json:
    """A run's subagents: failures first, and then in the order they were started."""
    node = await caller.node(id)
    return await _page(caller, node.job_id, node.children, offset, limit)


class Place(BaseModel):
    id: str
    index: int = Field(description="Its offset in the list of its parent's children, or of the job's roots")


@router.get("/runs/{id}/path")
async def get_path(caller: Calling, id: str) -> list[Place]:
    """The way down the tree to a run, from its root."""
    node, path = await caller.node(id), list[Place]()
    while True:
        parent = await caller.node(node.parent_id) if node.parent_id else None
        siblings = parent.children if parent else await _roots(caller, node.job_id)
        ordered, *_ = await _failures_first(caller, node.job_id, siblings)
        path.insert(0, Place(id=node.id, index=ordered.index(node.id) if node.id in ordered else 0))
        if parent is None:
            return path
        node = parent


class RunDetail(schemas.Run):
    lineage: list[str] = Field(description="The runs above it, root first")
    prompt: str
    system: str | None
    tools: list[str]
    turns: int
    usage: schemas.Usage
    answer: Any
    trace_id: str
    trace_url: str | None


async def _transcript(caller: Caller, id: str) -> tuple[Node, Transcript]:
    node = await caller.node(id)
    for stored in filter(None, await caller.cluster.store.page([id])):
        return node, await asyncio.to_thread(Transcript, stored)
    raise NotFound(f"There is no run {id!r:.120}.")


def _detail(caller: Caller, node: Node, run: Transcript) -> Json:
    record, setup = run.record, run.setup
    return {
        **node_json(node),
        **outcome_json(State.of(record, [run.stop] if run.stop else [])),
        "children": len(node.children),
        "lineage": record.lineage,
        "prompt": run.prompt,
        "system": setup.system if setup and caller.tenant is None else None,
        "tools": [tool["name"] for tool in setup.tools] if setup else [],
        "turns": run.turns,
        "usage": usage_json(run.usage),
        "trace_id": record.trace_id,
        "trace_url": trace_url(record.trace_id),
    }


@router.get("/runs/{id}", response_model=RunDetail)
async def get_run(caller: Calling, id: str) -> Json:
    return _detail(caller, *await _transcript(caller, id))


class StepPage(BaseModel):
    run: RunDetail
    steps: list[Step]
    total: int


@router.get("/runs/{id}/steps", response_model=StepPage, response_model_exclude_unset=True)
async def list_steps(caller: Calling, id: str, offset: Offset = 0, limit: Limit = 100) -> Json:
    """A run's transcript. Steps are only ever added, so `offset` also gives what is new."""
    node, run = await _transcript(caller, id)
    steps = [step.model_dump(exclude_none=True) for step in run.steps(offset, limit)]
    return {"run": _detail(caller, node, run), "steps": steps, "total": len(run)}


class PartPage(BaseModel):
    parts: list[Part]
    total: int


@router.get("/runs/{id}/steps/{step}/parts", response_model_exclude_none=True)
async def list_parts(caller: Calling, id: str, step: Index, offset: Offset = 0, limit: Limit = 100) -> PartPage:
    """For a step that has `more_parts`, such as a reply that makes thousands of calls."""
    parts, total = (await _transcript(caller, id))[1].parts(step, offset, limit)
    return PartPage(parts=parts, total=total)


@router.get(
    "/runs/{id}/steps/{step}/media/{number}", response_class=Response, responses={200: {"content": {"*/*": {}}}}
)
async def get_medium(caller: Calling, id: str, step: Index, number: Index) -> Response:
    """A picture or a document of a step."""
    for block in (await _transcript(caller, id))[1].media(step)[number : number + 1]:
        kind = block["source"]["media_type"]
        return Response(block["source"]["data"], media_type=kind if kind in _SHOWN_AS_THEY_ARE else None)
    raise NotFound(f"Step {step} of run {id} has no medium {number}.")


@router.post("/runs/{id}/cancel", response_model=schemas.Run)
async def cancel_run(caller: Calling, id: str, body: Why | None = None) -> Json:
    """Cancel a run and everything below it. Its parent is told, and goes on."""
    await caller.cluster.acancel((await caller.node(id)).id, (body and body.reason) or "someone cancelled it")
    return (await _listed(caller, [await caller.node(id)]))[0]

"""The help desk's web service. It trusts the headers X-Shop and X-User, so it belongs behind a login that sets them."""

import asyncio
import json
from contextlib import aclosing
from typing import Annotated

from agents import NOTIFY, editor, make_digest, read_review, reader, support
from celery import chord
from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse

from fleet import Cluster, Job, Limits, NotFound

app, cluster = FastAPI(), Cluster()

Shop = Annotated[str, Header(alias="X-Shop")]
User = Annotated[str, Header(alias="X-User")]
Text = Annotated[str, Body(embed=True, min_length=1)]


async def own_job(id: str, shop: Shop) -> Job:
    try:
        job = await cluster.ajob(id)
        if (await job.aprogress()).spec.tenant == shop:
            return job
    except NotFound:
        pass
    raise HTTPException(404)


OwnJob = Annotated[Job, Depends(own_job)]


@app.post("/shops")
async def sign_up(shop: Shop) -> None:
    await cluster.aset_tenant(shop, budget=50, period="month", concurrency=10)


@app.post("/chats")
async def start_chat(text: Text, shop: Shop, user: User) -> str:
    options = {"tenant": shop, "context": {"customer": user}, "meta": {"customer": user}, "notify": NOTIFY}
    return (await cluster.asubmit(support, text, Limits(budget=2), stream=True, **options)).id


@app.post("/chats/{id}")
async def follow_up(job: OwnJob, text: Text) -> None:
    await job.asend(text)


@app.get("/chats/{id}/text")
async def stream_text(job: OwnJob, last_event_id: Annotated[str | None, Header()] = None) -> StreamingResponse:
    async def lines():
        async with aclosing(job.aevents(after=last_event_id)) as events:
            async for event in events:
                if event.kind in ("text", "text_reset", "job_ended"):
                    yield f"id: {event.cursor}\nevent: {event.kind}\ndata: {json.dumps(event.data)}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


@app.post("/chats/{id}/vouchers")
async def grant_vouchers(job: OwnJob, at_most: Annotated[int, Body(embed=True)], user: User) -> int:
    """For the shop's staff: approve the vouchers that wait, for no more than this many dollars each."""
    waiting = await job.aapprovals()
    for approval in waiting:
        await cluster.aapprove(approval, args={"dollars": min(approval.args["dollars"], at_most)}, by=user)
    return len(waiting)


@app.post("/reports")
async def report_on(reviews: list[dict[str, str]], shop: Shop) -> str:
    batch = await cluster.amap(reader, reviews, prompt="A review of {product}: {text}", then=editor, tenant=shop)
    return batch.id


@app.get("/reports/{id}")
async def get_report(job: OwnJob) -> dict[str, object]:
    report, table = await job.aresult(), await job.ato_arrow()
    return {"report": report.answer, "reviews": table.select(["input", "output"]).to_pylist()}


@app.post("/digests")
async def digest_of(reviews: list[str], shop: Shop) -> str:
    """The same agent as a step of the project's own Celery workflow."""
    workflow = chord((read_review.s(review, tenant=shop) for review in reviews), make_digest.s())
    return await asyncio.to_thread(lambda: workflow.delay().get(timeout=300))

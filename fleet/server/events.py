"""A job's events, as server-sent events."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator
from typing import Annotated

import orjson
from fastapi import Header, HTTPException, Response
from starlette.types import Receive, Scope, Send

from fleet.core.errors import FleetError
from fleet.events.stream import Event
from fleet.server.access import Caller, Calling, api_router
from fleet.server.errors import response_for

log = logging.getLogger("fleet")
router = api_router("jobs")

MOST_STREAMS = 5000  # of one tenant, or of the operator, on one server
QUIET_SECONDS = 15.0  # proxies drop a connection that says nothing


class EventStream(Response):
    """It ends with the events, with the connection, when the token expires, or when the server stops."""

    media_type = "text/event-stream"

    def __init__(self, caller: Caller, events: AsyncGenerator[Event], status_code: int = 200) -> None:
        self._caller, self._events = caller, events
        self.status_code, self.background = status_code, None
        self.init_headers({"X-Accel-Buffering": "no"})  # or nginx would hold the events back

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(chunk: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": chunk, "more_body": more})

        async def tell() -> None:
            try:
                async with contextlib.aclosing(self._events):
                    async for event in self._events:
                        head = f"id: {event.cursor}\nevent: {event.kind}\ndata: ".encode()
                        await write(head + orjson.dumps(event, default=str) + b"\n\n")
            except Exception as error:
                if not isinstance(error, FleetError):
                    log.exception("An event stream failed.")
                await write(b"event: error\ndata: " + response_for(error).body + b"\n\n")

        async def keep_open() -> None:
            expires = self._caller.grant.expires or float("inf")
            while (left := expires - time.time()) > 0:
                await write(b":\n\n")
                await asyncio.sleep(min(QUIET_SECONDS, left))

        async def until_disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        site, tenant = self._caller.site, self._caller.tenant
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        site.streams[tenant] += 1
        try:
            await site.first_of(keep_open(), tell(), until_disconnected())
        finally:
            site.streams[tenant] -= 1
        await write(b"", more=False)


@router.get(
    "/jobs/{id}/events",
    response_class=Response,
    responses={200: {"description": "Server-sent events", "content": {EventStream.media_type: {}}}},
)
async def follow_job(
    caller: Calling,
    id: str,
    after: str | None = None,
    run: str | None = None,
    last_event_id: Annotated[str | None, Header()] = None,
) -> Response:
    """What has happened in the job, and then what happens, until `job_ended`.

    Each event's `id` is its cursor, and its `data` is `{cursor, kind, run_id, data}`. Pass a cursor as `Last-Event-ID`
    or `after` to go on without a gap or a repeat. With `run`, other runs' events are left out.
    """
    job = await caller.job(id)
    if run is not None and (await caller.node(run)).job_id != id:
        raise ValueError(f"The run {run} belongs to another job.")
    if caller.site.streams[caller.tenant] >= MOST_STREAMS:
        raise HTTPException(429, f"This server has {MOST_STREAMS:,} of your streams open. Close some.")
    return EventStream(caller, job.aevents(last_event_id or after, run_id=run))

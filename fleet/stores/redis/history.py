"""The way from a cluster's Redis to its history database. Redis holds the database's URL, so clients need only one."""

from __future__ import annotations

import asyncio
import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from fleet.core import codec
from fleet.event_loop import on_loop
from fleet.stores.history.blobs import Blobs
from fleet.stores.history.database import SQLITE, Database, HistoryUnavailable, Sql
from fleet.stores.redis.connection import Link

log = logging.getLogger("fleet")
T = TypeVar("T")

worker_link: Link | None = None
"""Set in a worker, for its tools."""


class HistoryStatus(NamedTuple):
    url: str | None = None
    trouble: str | None = None  # why the latest move failed
    waiting: int = 0  # finished runs and jobs that have yet to move


async def status_of(link: Link) -> HistoryStatus:
    return HistoryStatus(**dict(codec.unpack(await link.call("history"))))


async def announce(link: Link, url: str) -> None:
    """Name the database to the whole cluster, and look again for finished runs that were never offered to it."""
    await link.call("set_history", url)


async def database_of(link: Link) -> Database | None:
    """This process's FLEET_HISTORY_URL goes before the cluster's, since it may reach the server by another name."""
    if not (url := (await status_of(link)).url):
        return None
    if not url.startswith(SQLITE):
        url = os.environ.get("FLEET_HISTORY_URL") or url
    if link.database is None or link.database.url != url:
        if link.database:
            link.database.close()
        link.database = Database(url)
    return link.database


async def ask(link: Link, work: Callable[[Sql], T], otherwise: T, *, writes: bool = False, waits: bool = True) -> T:
    """Do `work` in the database, if there is one. Workers wait out its outages, as they do those of Redis."""
    warned = False
    while database := await database_of(link):
        try:
            return await (database.write if writes else database.read)(work)
        except HistoryUnavailable as error:
            if link.patience < math.inf or not waits:
                raise
            if not warned:
                log.warning("%s Waiting.", error)
            warned = True
            await asyncio.sleep(1)
    return otherwise


async def fill(link: Link, ids: Sequence[str], replies: list[Any], query: Callable[..., dict[str, Any]]) -> list[Any]:
    """Redis's replies, with the database's where it had none. In that order, a move can hide nothing."""
    missing = [id for id, reply in zip(ids, replies, strict=False) if not reply]
    found = await ask(link, lambda sql: query(sql, missing), dict[str, Any]()) if missing else {}
    return [reply or found.get(id) for id, reply in zip(ids, replies, strict=False)]


async def blobs_of(link: Link) -> Blobs | None:
    """From any event loop. None if the cluster has no history database."""
    database = await on_loop(database_of(link), link.loop)
    return Blobs(database) if database else None


async def worker_blobs() -> Blobs | None:
    return await blobs_of(worker_link) if worker_link else None

"""Statistics of finished runs, wherever they lie."""

from __future__ import annotations

import contextlib

from fleet.core.errors import FleetError
from fleet.stores.history import stats, tables
from fleet.stores.history.database import Sql
from fleet.stores.history.filters import JobFilter
from fleet.stores.redis import history
from fleet.stores.redis.connection import Link
from fleet.stores.redis.jobs import Jobs
from fleet.stores.redis.reader import StoredRun


async def gather(link: Link, by: stats.By, chosen: JobFilter) -> dict[str, stats.Stat]:
    """Redis is read first, so a run that moves meanwhile is seen twice and counted once."""
    jobs = {job.spec.id: job.facts for job in await Jobs(link).in_redis(chosen)}
    unmoved: dict[str, list[tuple[str, stats.Stat]]] = {}
    cursor = None
    while jobs and cursor != b"0":
        cursor, ids = await link.call("scan_finished", cursor or 0)
        for id, reply in zip(ids, await link.each("load", ids), strict=True):
            with contextlib.suppress(FleetError):  # what cannot be read is not counted when it moves either
                if reply and (job := jobs.get((state := StoredRun(*reply).state()).record.job)):
                    counted = stats.stats_of(state).items()
                    wanted = [(name, stat) for (kind, name), stat in counted if kind == by.replace("tenant", "agent")]
                    unmoved[id.decode()] = [(job.tenant if by == "tenant" else name, stat) for name, stat in wanted]

    def read(sql: Sql) -> tuple[dict[str, stats.Stat], set[str]]:
        return stats.query(sql, by, chosen, list(jobs)), set(tables.nodes(sql, list(unmoved)))

    found, moved = await history.ask(link, read, (dict[str, stats.Stat](), set[str]()))
    for id in unmoved.keys() - moved:
        for name, stat in unmoved[id]:
            stats.add(found, name, stat)
    return found

"""Messages to a job's root, and the way back from the history database. See `lua/conversations.lua`."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any

from fleet.core import codec
from fleet.core.errors import NotFound
from fleet.core.history import Entry
from fleet.core.records import digest, new_id
from fleet.stores.base import Child
from fleet.stores.history import tables
from fleet.stores.history.database import Sql
from fleet.stores.redis import history
from fleet.stores.redis.store import RedisStore

MOST_UNREAD = 100


class Delivery(Enum):
    SENT = b"sent"
    REPEATED = b"repeated"  # its key has been used
    CANCELLED = b"cancelled"
    CROWDED = b"crowded"  # too many messages are unread
    FULL = b"full"  # Redis is short of memory


async def send(store: RedisStore, root: Child, entry: Entry, key: str) -> Delivery:
    """`root` needs only its record, from which its Celery message is made."""
    id, message = root.state.id, store.new_run(root)["log"][0]
    sent = {"key": digest("message", key), "attempt": new_id()[:8], "entry": codec.pack_entries([entry])}
    while (reply := await store.link.call("send", id, sent | {"most_unread": MOST_UNREAD}, message)) == b"absent":
        await bring_back(store, id, [id])
    return Delivery(reply)


async def bring_back(store: RedisStore, job_id: str, run_ids: Sequence[str]) -> None:
    """Put a job and these finished runs of it in Redis again. Unless they are reopened soon, they move out again."""
    link = store.link
    while True:
        as_of, job_is_absent, absent = await link.call("absent", job_id, run_ids)
        ids = [id.decode() for id in absent]

        def read(sql: Sql, ids: list[str] = ids) -> tuple[Any, Any, Any]:
            return tables.jobs(sql, [job_id]).get(job_id), tables.nodes(sql, ids), tables.logs(sql, ids)

        job, nodes, logs = await history.ask(link, read, (None, dict[str, bytes](), dict[str, Any]()))
        if (job_is_absent and not job) or len(nodes) < len(ids):
            raise NotFound(f"Job {job_id} is no longer on this cluster. It may have been pruned.")
        runs = [{"node": nodes[id], "log": logs[id][0], "setup": logs[id][1]} for id in ids]
        if await link.call("restore", job_id, as_of, job_is_absent and job, runs):
            return

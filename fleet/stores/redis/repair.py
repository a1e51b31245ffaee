"""Reopening finished runs, wherever they lie. `lua/repair.lua` has the rules."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from fleet.core import codec
from fleet.core.errors import NotFound
from fleet.core.history import Rewind
from fleet.core.messages import Json
from fleet.core.records import Record, digest, new_id
from fleet.core.state import State
from fleet.stores.base import Child
from fleet.stores.redis.conversations import bring_back
from fleet.stores.redis.snapshots import MEMORY_NOTICE, Node
from fleet.stores.redis.store import RedisStore

log = logging.getLogger("fleet")

_PAGE = 200


class Reopening(NamedTuple):
    node: Node  # as it was when the Rewind was worked out
    record: Record
    rewind: Rewind
    reads: Sequence[str]  # finished children whose answers it may need again
    dropped: int  # runs below it that no longer count towards `max_runs`


class Reopened(Enum):
    STORED = b"stored"
    CHANGED = b"changed"  # one of the runs has been reopened since it was read
    CANCELLED = b"cancelled"
    ABSENT = b"absent"  # part of it is in the history database


async def reopen(store: RedisStore, job_id: str, trees: Sequence[Sequence[Reopening]]) -> list[Reopened]:
    """Each tree lists parents first, and changes as a whole or not at all."""
    warned = False
    while await store.link.call("is_full_for_repairs"):
        if not warned:
            log.warning("%s Waiting.", MEMORY_NOTICE)
        warned = True
        await asyncio.sleep(0.25)
    changes = [[await _change(store, each) for each in tree] for tree in trees]
    token, outcomes = new_id(), dict.fromkeys(range(len(trees)), Reopened.ABSENT)
    while left := [number for number, outcome in outcomes.items() if outcome == Reopened.ABSENT]:
        records = [each.record for number in left for each in trees[number]]
        ids = list(dict.fromkeys(id for record in records for id in (*record.lineage, record.id)))
        if len(await store.nodes(ids)) < len(ids):
            raise NotFound(f"Part of job {job_id} has just been pruned or archived.")
        await bring_back(store, job_id, ids)
        replies = await asyncio.gather(*(store.link.call("reopen", job_id, token, changes[number]) for number in left))
        outcomes |= dict(zip(left, map(Reopened, replies), strict=True))
    return list(outcomes.values())


async def _change(store: RedisStore, reopening: Reopening) -> Json:
    node, record, rewind, reads, dropped = reopening
    remnants = []
    for first in range(0, len(reads), _PAGE):
        ids = reads[first : first + _PAGE]
        for id, child in zip(ids, await store.summaries(ids), strict=True):
            if child and child.stop:
                cell = {
                    "id": id,
                    "status": str(child.status),
                    "resident": child.resident,
                    "background": child.background,
                }
                remnants.append(cell | {"stop": codec.pack_entries([child.stop])})
    message, *_ = store.new_run(Child(State.of(record), bool(node.group), node.group or "", record.index))["log"]
    return {
        "id": node.id,
        "ended": round((node.ended or 0) * 1000),
        "chunk": codec.pack_entries([rewind]),
        "message": message,
        "window": digest(node.group, record.parent_call_id),
        "remnants": remnants,
        "dropped": dropped,
    }

"""Ending a cancelled job's runs when no worker is left to. None of them does any more work, so it takes no app."""

from __future__ import annotations

import asyncio
from types import ModuleType

from fleet.cluster.celery.messages import message_for
from fleet.core.records import new_id
from fleet.engine.addresses import App
from fleet.engine.host import Membership
from fleet.engine.runner import Runner
from fleet.engine.slots import Slots
from fleet.stores.redis.connection import Link
from fleet.stores.redis.store import RedisStore

_SLOTS = 1000


async def finalize_cancelled(url: str, job_id: str) -> None:
    """Runs that a live worker holds are left to it."""
    name = new_id()
    store = RedisStore(Link(url, name), message_for)
    runner = Runner(store, Slots(_SLOTS), store, Membership(App(ModuleType("none"))))
    try:
        # A run may wait in memory for children whose messages come later, so rounds overlap.
        await store.workers.recall(job_id)  # what this takes from dead workers is sent only as it returns
        while (ids := await store.workers.recall(job_id)) or runner.tasks:
            for id in ids:
                runner.tasks.spawn(runner.advance(id))
            done, _ = await asyncio.wait(runner.tasks, timeout=0.1)
            await asyncio.gather(*done)
            runner.finished_elsewhere(None)
        await store.workers.retire(name)
    finally:
        await store.link.close()

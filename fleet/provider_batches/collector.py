"""The workers' side of economy mode: send waiting turns as batches, follow them, and hand each run its reply.

One worker tends each pool, and another takes over if it dies. All that matters is in the store, so the fields here
only space out the requests to the provider.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet.core.errors import FleetError, describe
from fleet.core.history import Note, now
from fleet.core.records import Address, JobSpec, new_id
from fleet.limits.bounds import reply_of
from fleet.models import Completion, ModelError, model_named
from fleet.models.base import BatchApi, ErrorKind, Model
from fleet.provider_batches.economy import NOTE, cache_lifetime
from fleet.stores.redis.provider_batches import DeferredTurn, Pool, Pools, ProviderBatch
from fleet.stores.redis.store import RedisStore

log = logging.getLogger("fleet")

BUSY_TICK_SECONDS, IDLE_TICK_SECONDS = 0.2, 1.0
SLOWEST_POLL_SECONDS = 30.0
LISTING_LAG_SECONDS = 3.0  # given to a batch whose maker died, to show in the provider's list
CLOCK_SKEW_SECONDS = 300.0
DELIVERIES_AT_ONCE = 200


class Collecting(NamedTuple):
    """What a worker gives `collect`."""

    store: RedisStore
    worker: str
    queues: Collection[str]
    model_at: Callable[[Address, JobSpec], Model]  # the model of the agent at an address, for a job
    draining: Callable[[], bool]


async def collect(host: Collecting) -> None:
    """Run for as long as the worker does."""
    pools = Pools(host.store.link)
    tenders: dict[str, _Tender] = {}
    while not host.draining():
        try:
            # A tender that is busy now may change its pool while the store's answer is on its way.
            busy = {name for name, tender in tenders.items() if tender.task and not tender.task.done()}
            mine = await pools.tended(host.queues)
            tenders = {pool.name: tenders.get(pool.name) or _Tender(host, pools) for pool in mine}
            for pool in mine:
                if pool.name not in busy:
                    tenders[pool.name].task = asyncio.create_task(tenders[pool.name].tend(pool))
        except Exception:
            log.exception("Economy batches could not be looked at. Trying again.")
        await asyncio.sleep(BUSY_TICK_SECONDS if tenders else IDLE_TICK_SECONDS)


async def cancel_batches(store: RedisStore, job_id: str) -> None:
    """For whoever cancels a job, since no worker may be running. It needs the job's key in this process."""
    pools = Pools(store.link)
    for pool in await pools.of_job(job_id):
        model = model_named(f"anthropic/{pool.spec.model}")
        for batch in pool.batches if model.account == pool.spec.account else ():
            if model.batch_api and batch.provider_id and not await pools.is_wanted(pool, batch.name):
                with contextlib.suppress(ModelError):  # the workers try too
                    await model.batch_api.cancel(batch.provider_id)


@dataclass
class _Watch:
    """What this worker knows of one batch."""

    since: float
    poll_at: float = 0.0
    cancels: int = 0
    dropped_at: float | None = None  # when it stopped being waited for
    cancelled: bool = False
    strangers: set[str] = field(default_factory=set)  # batches that turned out to be someone else's


class _Tender:
    def __init__(self, host: Collecting, pools: Pools) -> None:
        self.task: asyncio.Task[None] | None = None
        self._host, self._pools = host, pools
        self._model: Model
        self._watches: dict[str, _Watch] = {}
        self._failing_since: float | None = None

    async def tend(self, pool: Pool) -> None:
        try:
            api = await self._find_api(pool)
            for batch in pool.batches:
                await self._follow(api, pool, batch)
            if pool.due or (pool.waiting and (pool.overdue or pool.cancels < 0)):
                await self._send(api, pool)
        except Exception as error:
            self._failing_since = self._failing_since or pool.now
            failing = pool.now - self._failing_since
            transient = isinstance(error, ModelError) and error.kind in (ErrorKind.QUOTA, ErrorKind.TRANSIENT)
            cause = str(error) if isinstance(error, FleetError) else describe(error)
            log.warning("An economy batch of job %s met an error. %s", pool.job_id, cause)
            if not transient or failing >= pool.spec.patience:
                await self._host.store.pause(pool.job_id, cause)
            asked = error.retry_after if isinstance(error, ModelError) else None
            await asyncio.sleep(min(asked or 0.5 + failing / 2, SLOWEST_POLL_SECONDS))

    async def _find_api(self, pool: Pool) -> BatchApi:
        jobs = await self._host.store.jobs.some([pool.job_id])  # a pool may outlast a job that was pruned
        self._model = model = self._host.model_at(pool.spec.address, jobs[0].spec if jobs else JobSpec(pool.job_id, ""))
        if not model.batch_api:
            raise FleetError(f"The job has batches for {pool.spec.model}, but its agent now uses {model.source}.")
        return model.batch_api

    async def _send(self, api: BatchApi, pool: Pool) -> None:
        name = new_id()
        if not (bodies := await self._pools.open_batch(pool, name)):
            return
        if pool.overdue:
            return await self._give_back(pool, name)
        try:
            provider_id = await api.create(bodies)
        except ModelError as error:
            if error.kind != ErrorKind.TRANSIENT:  # after a 5xx or a cut connection it may exist, and is looked for
                await self._give_back(pool, name)
            raise
        self._failing_since = None
        if not await self._pools.name_batch(pool, name, provider_id):
            await api.cancel(provider_id)  # this worker was taken for dead, and the turns may have been sent again

    async def _follow(self, api: BatchApi, pool: Pool, batch: ProviderBatch) -> None:
        watch = self._watches.setdefault(batch.name, _Watch(pool.now))
        if not watch.dropped_at and (
            pool.overdue or (pool.cancels != watch.cancels and not await self._pools.is_wanted(pool, batch.name))
        ):
            watch.dropped_at, watch.poll_at = pool.now, 0
        watch.cancels = pool.cancels
        if pool.now < watch.poll_at:
            return
        watch.poll_at = pool.now + min((pool.now - (watch.dropped_at or batch.opened)) / 10, SLOWEST_POLL_SECONDS)
        if batch.provider_id is None:
            return await self._look_for(api, pool, batch, watch)
        try:
            if watch.dropped_at and not watch.cancelled:
                await api.cancel(batch.provider_id)
                watch.cancelled = True
            if (took := await api.duration(batch.provider_id)) is not None:
                await self._hand_out(api, pool, batch.name, batch.provider_id, took)
        except ModelError as error:
            if error.kind != ErrorKind.UNKNOWN_MODEL:
                raise
            await self._give_back(pool, batch.name, presume=True)  # a 404: it was deleted, or the account has changed
        self._failing_since = None

    async def _look_for(self, api: BatchApi, pool: Pool, batch: ProviderBatch, watch: _Watch) -> None:
        """The provider's answer was lost, and it has no way to make a batch only once.

        A batch of the same size may be this one. Only its results can tell, so until then it is never cancelled.
        """
        if pool.now < watch.since + LISTING_LAG_SECONDS:
            return
        size = len(await self._pools.turns(pool, batch.name))
        known = watch.strangers | {other.provider_id for other in pool.batches}
        candidates = [id for id in await api.made_since(batch.opened - CLOCK_SKEW_SECONDS, size) if id not in known]
        for id in candidates:
            if (took := await api.duration(id)) is not None:
                if await self._hand_out(api, pool, batch.name, id, took):
                    return
                watch.strangers.add(id)
        if watch.strangers.issuperset(candidates):
            await self._give_back(pool, batch.name)
        elif watch.dropped_at:
            await self._give_back(pool, batch.name, presume=True)

    async def _hand_out(self, api: BatchApi, pool: Pool, name: str, provider_id: str, took: float) -> bool:
        """False if these are the results of some other batch."""
        turns = await self._pools.turns(pool, name)
        arrived: list[tuple[DeferredTurn, Completion | ModelError]] = []
        async for key, outcome in api.results(provider_id):
            if key not in turns:
                return False
            arrived.append((turns[key], outcome))
            if len(arrived) == DELIVERIES_AT_ONCE:
                await self._deliver_all(self._model, pool, took, arrived)
                arrived.clear()
        await self._deliver_all(self._model, pool, took, arrived)
        await self._give_back(pool, name, presume=True)  # any that the results left out
        return True

    async def _deliver_all(
        self, model: Model, pool: Pool, took: float, arrived: list[tuple[DeferredTurn, Completion | ModelError]]
    ) -> None:
        lookups = [outcome.used for turn, outcome in arrived if turn.could_hit and isinstance(outcome, Completion)]
        hits = sum(used.cache_read_tokens > 0 for used in lookups)
        misses = sum(used.cache_write_tokens > 0 and not used.cache_read_tokens for used in lookups)
        ttl = cache_lifetime(took, *await self._pools.count_lookups(pool, hits, misses))
        await asyncio.gather(*(self._deliver(model, pool, ttl, *each) for each in arrived))

    async def _deliver(
        self, model: Model, pool: Pool, ttl: str | None, turn: DeferredTurn, outcome: Completion | ModelError
    ) -> None:
        if isinstance(outcome, Completion):
            reply = reply_of(model, outcome, turn.asked, self._host.worker, turn.shrunk, batch=True)
            return await self._pools.deliver(turn, Note(NOTE, ttl, now()), reply)
        if outcome.kind == ErrorKind.PERMANENT:
            await self._host.store.pause(pool.job_id, str(outcome))
        its_own = outcome.kind in (ErrorKind.INVALID, ErrorKind.TOO_LONG) or (
            outcome.kind == ErrorKind.TRANSIENT and not pool.overdue
        )
        note = Note(NOTE, [outcome.kind, str(outcome)] if its_own else None, now())
        await self._pools.deliver(turn, note, presume=outcome.billed)

    async def _give_back(self, pool: Pool, name: str, presume: bool = False) -> None:
        """Close a batch. Its runs that have had no reply ask again."""
        turns, note = await self._pools.turns(pool, name), Note(NOTE, None, now())
        await asyncio.gather(*(self._pools.deliver(turn, note, presume=presume) for turn in turns.values()))
        await self._pools.close_batch(pool, name)
        self._watches.pop(name, None)

"""`Client`: a connection to a cluster, and what can be asked of it by id. `Cluster` adds submitting."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack, get_args

from fleet.core.errors import FleetError
from fleet.core.history import Decision
from fleet.core.messages import Json
from fleet.core.state import State
from fleet.event_loop import anywhere, blocking
from fleet.stores.base import CancelRequest, Child
from fleet.stores.history.filters import Filters, JobFilter
from fleet.stores.history.stats import By, Stat
from fleet.stores.redis import tenants as stored_tenants
from fleet.stores.redis.connection import Link
from fleet.stores.redis.snapshots import Node, Progress
from fleet.stores.redis.stats import gather
from fleet.stores.redis.store import RedisStore
from fleet.stores.redis.tenants import Tenant
from fleet.stores.redis.workers import WorkerInfo
from fleet.tenants.settings import get_tenant, set_tenant

if TYPE_CHECKING:
    from fleet.engine.approvals import Approval
    from fleet.repair.plan import RepairPlan

_PATIENCE_SECONDS = 60  # with an outage, for one request; waiting for a job outlasts any


def _message_for(child: Child) -> bytes:
    from fleet.cluster.celery.messages import message_for  # it brings OpenTelemetry, which only submitting needs

    return message_for(child)


class Client:
    def __init__(self, url: str | None = None, *, worker_wait: float = 10) -> None:
        if not (url := url or os.environ.get("FLEET_URL")):
            raise FleetError("Name the cluster's Redis with a URL or FLEET_URL, or start one with Cluster.local(app).")
        self.url, self.worker_wait = url, worker_wait
        self.store = RedisStore(Link(url, patience=_PATIENCE_SECONDS), _message_for)

    @anywhere
    async def ajobs(
        self,
        only_open: bool = False,
        *,
        limit: int | None = None,
        before: str | None = None,
        **filters: Unpack[Filters],
    ) -> list[Progress]:
        """The jobs that match, oldest first. With `limit`, the latest so many. `before` is a job to page from."""
        chosen = JobFilter.of(**filters)
        if limit is not None and not (isinstance(limit, int) and limit > 0):
            raise ValueError(f"limit is a whole number above zero, not {limit!r}.")
        if before is not None:
            job = (await self.store.jobs.get(as_id(before))).facts
            chosen = dataclasses.replace(chosen, before=(job.created, job.id))
        return await self.store.jobs.find(chosen, only_open=only_open, limit=limit)

    @anywhere
    async def astats(self, by: By = "agent", **filters: Unpack[Filters]) -> dict[str, Stat]:
        """Count, failures, cost and time of the finished runs of the jobs that match, dearest first."""
        if by not in get_args(By):
            raise ValueError(f"by is one of {', '.join(get_args(By))}, not {by!r}.")
        found = await gather(self.store.link, by, JobFilter.of(**filters))
        return dict(sorted(found.items(), key=lambda each: (-each[1].nanos, -each[1].total, each[0])))

    @anywhere
    async def aworkers(self) -> list[WorkerInfo]:
        """The workers whose lease is running."""
        return await self.store.workers.live()

    @anywhere
    async def aload(self, id: str) -> State:
        """The State of any run, as it stands now."""
        return await self.store.aload(as_id(id))

    @anywhere
    async def anodes(self, ids: Sequence[str]) -> list[Node]:
        """These runs without their histories. Unknown ids are left out."""
        return await self.store.nodes(ids)

    @anywhere
    async def acancel(self, run_id: str, reason: str = "someone cancelled it") -> None:
        """Cancel a job, or one run and everything below it. That run's parent is told, and goes on."""
        await self.store.request_cancel(CancelRequest(as_id(run_id), reason))
        from fleet.provider_batches.collector import cancel_batches

        await cancel_batches(self.store, run_id)  # from here, since no worker may be running

    @anywhere
    async def arerun(self, run_id: str, *, repeat_tools: bool = False, dry_run: bool = False) -> RepairPlan:
        """Run one subagent afresh, and then its ancestors from the turn that read its result.

        `dry_run` only gives the plan. Raises WouldRepeatTools.
        """
        from fleet.repair.operations import rerun

        return await rerun(self.store, as_id(run_id), repeat_tools, dry_run)

    @anywhere
    async def aapprovals(self, job_id: str | None = None) -> list[Approval]:
        """The calls that wait for a person, oldest first."""
        from fleet.engine import approvals

        return await approvals.pending(self.store, job_id)

    @anywhere
    async def aapprove(self, *which: Approval | str, args: Json | None = None, by: str = "") -> list[Approval]:
        """Let these calls run. Gives those that nobody had decided before.

        `args` replaces all the arguments of one call, which the rules then judge again. `by` is kept on record.
        """
        from fleet.engine import approvals

        return await approvals.answer_all(self.store, which, Decision(True, "", False, by, args))

    @anywhere
    async def adeny(self, *which: Approval | str, reason: str = "", stop: bool = False, by: str = "") -> list[Approval]:
        """Refuse these calls, and tell their models the reason. With `stop`, their runs end there."""
        from fleet.engine import approvals

        return await approvals.answer_all(self.store, which, Decision(False, reason, stop, by))

    @anywhere
    async def aset_tenant(
        self,
        name: str,
        *,
        budget: float | None = None,
        period: str | float | None = None,
        concurrency: int | None = None,
    ) -> Tenant:
        """Replace all of a tenant's limits; None is no limit. Jobs that its budget has paused go on if they now can."""
        return await set_tenant(self.store.link, name, budget, period, concurrency)

    @anywhere
    async def atenant(self, name: str) -> Tenant:
        """Its limits, and what it has spent in this period."""
        return await get_tenant(self.store.link, name)

    @anywhere
    async def atenants(self) -> list[Tenant]:
        """Every tenant that has limits or has had a job, by name."""
        return await stored_tenants.load(self.store.link)

    set_tenant = blocking(aset_tenant)
    tenant = blocking(atenant)
    tenants = blocking(atenants)
    approvals = blocking(aapprovals)
    approve = blocking(aapprove)
    deny = blocking(adeny)
    jobs = blocking(ajobs)
    stats = blocking(astats)
    workers = blocking(aworkers)
    load = blocking(aload)
    nodes = blocking(anodes)
    cancel = blocking(acancel)
    rerun = blocking(arerun)


def as_id(id: object) -> str:
    if not isinstance(id, str):
        raise TypeError(f"An id is text, such as job.id or state.id, not {id!r}.")
    return id

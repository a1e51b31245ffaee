"""The operations on workers and their leases, as the link's own worker. `lua/recovery.lua` has the rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fleet.core import codec
from fleet.stores.base import CancelRequest, Lease
from fleet.stores.redis.connection import Link


class WorkerInfo(NamedTuple):
    id: str
    name: str
    pid: int
    version: str
    app: str
    agents: dict[str, str]  # name -> fingerprint, which a factory does not have
    queues: list[str]
    concurrency: int
    runs: int = 0
    channels: list[str] | None = None  # the targets that its app has registered. Fleet 0.1.0 does not say.


class Sweep(NamedTuple):
    """What a heartbeat found, if it was the one to sweep."""

    recovered: int  # runs taken back from lost workers
    resent: int  # messages
    overdue: list[str]  # runs
    wanting_items: list[str]  # jobs
    unexported: list[str]  # runs and batches whose spans this worker now has to export
    errors: list[str]
    info_denied: bool


class Workers:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def live(self) -> list[WorkerInfo]:
        found = [codec.unpack(info) | {"runs": runs} for info, runs in await self._link.call("workers")]
        return [WorkerInfo(*map(info.get, WorkerInfo._fields)) for info in found]  # a newer worker may say more

    async def beat(self, info: WorkerInfo, lease_ms: int) -> Sweep:
        sweep = Sweep(**codec.unpack(await self._link.call("beat", codec.pack(info._asdict()), lease_ms)))
        if sweep.info_denied and await self._link.is_out_of_memory():
            await self._link.call("out_of_memory", lease_ms // 2)  # until well after the next beat
        return sweep

    async def renew(self, lease_ms: int) -> None:
        await self._link.call("renew", lease_ms)

    async def held(self) -> set[Lease]:
        flat = [each.decode() for each in await self._link.call("held")]
        return set(map(Lease, flat[::2], flat[1::2]))

    async def retire(self, worker_id: str, crashed: bool = False) -> None:
        """Take back the runs of a worker that is known to be gone."""
        await self._link.call("retire", worker_id, crashed)

    async def recall(self, job_id: str) -> list[str]:
        """Take a cancelled job's runs from expired workers and from the queues, for the caller to end them."""
        return [id.decode() for id in await self._link.call("recall", job_id)]

    async def exported(self, ids: Sequence[str]) -> None:
        await self._link.call("spans_sent", ids)

    async def listen(
        self, on_cancel: Callable[[CancelRequest | None], None], on_finished: Callable[[str | None], None]
    ) -> None:
        """Hear of cancel requests, and of the end of runs that this worker watches. None means some may be missed."""
        await self._link.subscribe(
            "halts", lambda data: on_cancel(CancelRequest(*codec.unpack(data)) if data else None)
        )
        await self._link.subscribe(f"worker:{self._link.worker}", lambda id: on_finished(id.decode() if id else None))

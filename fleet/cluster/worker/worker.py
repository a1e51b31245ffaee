"""A worker process: Celery's consumer on the main thread, runs on one event loop, and the heartbeat on another."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import functools
import gc
import importlib.metadata
import logging
import math
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NoReturn

from fleet.cluster.celery import consumer
from fleet.cluster.celery.messages import message_for
from fleet.cluster.celery.transport import leave_old_master
from fleet.cluster.intake import feed
from fleet.cluster.worker import vital
from fleet.cluster.worker.heartbeat import Heartbeat
from fleet.cluster.worker.sharing import hand_over_stranded
from fleet.cluster.worker.span_queue import SpanQueue
from fleet.cluster.worker.unstarted import close_unstarted
from fleet.context import values
from fleet.context.lifespans import Lifespans
from fleet.core.callbacks import exits_contained
from fleet.core.errors import FleetError
from fleet.core.records import DEFAULT_QUEUE, Address, JobSpec, new_id
from fleet.engine.addresses import AgentScope, App, resolve
from fleet.engine.caller import worker_process
from fleet.engine.finalize import overdue
from fleet.engine.gc_tuning import collect_seldom
from fleet.engine.host import Membership
from fleet.engine.run import Phase
from fleet.engine.runner import Runner
from fleet.engine.slots import Slots
from fleet.environment import positive_number
from fleet.event_loop import Tasks, on_loop, share_celery_app, wait_for
from fleet.forks import handle_signal
from fleet.models import Model
from fleet.notifications.job_endings import describe_ending
from fleet.notifications.outbox import Outbox
from fleet.notifications.registry import registered_targets
from fleet.observers import Observer
from fleet.provider_batches.collector import Collecting, collect
from fleet.provider_batches.economy import Economy
from fleet.stores.base import CancelRequest
from fleet.stores.history.database import checked_url
from fleet.stores.redis import history
from fleet.stores.redis.connection import Link
from fleet.stores.redis.mover import Mover
from fleet.stores.redis.provider_batches import Pools
from fleet.stores.redis.reader import RunReader
from fleet.stores.redis.store import LEASE_SECONDS, RedisStore
from fleet.stores.redis.workers import Sweep, WorkerInfo
from fleet.telemetry.span_export import Spans

log = logging.getLogger("fleet")

CONCURRENCY = 500
MEMORY_MIB = 1024
# For each stored byte of history: text with one emoji in it takes four, its encodings three, and gaps in the heap more.
_BYTES_IN_MEMORY = 15
GRACE_SECONDS = 600.0  # long enough for a slow reply, since one that is cut off counts at its worst case
_CLOSING_SECONDS = 15


class Worker:
    def __init__(
        self,
        app: App,
        url: str,
        *,
        concurrency: int = CONCURRENCY,
        queues: Sequence[str] = (DEFAULT_QUEUE,),
        grace: float = GRACE_SECONDS,
        id: str | None = None,
        history_url: str | None = None,
    ) -> None:
        if concurrency < 1 or not queues:
            raise FleetError(f"A worker needs a concurrency of at least 1 and a queue, not {concurrency} and {queues}.")
        self.app, self.url, self.queues, self.grace = app, url, list(queues), grace
        self.id = id or new_id()
        self.name = f"fleet-{self.id[-6:]}@{socket.gethostname()}"
        self.lease = positive_number("FLEET_LEASE_SECONDS", LEASE_SECONDS)
        self.ready = False
        self.loop = vital.start_loop("fleet-runs")
        self.store = RedisStore(Link(url, self.id), message_for, self.lease)
        self.store.holdings.most_bytes = (
            positive_number("FLEET_WORKER_MEMORY_MIB", MEMORY_MIB) * 2**20 / _BYTES_IN_MEMORY
        )
        history.worker_link = self.store.link
        self.mover = Mover(Link(url, self.id), history_url and checked_url(history_url), self.lease)
        self._mover_loop = vital.start_loop("fleet-mover")
        # Whatever must go on while a tool blocks the runs' loop uses these two.
        self.heartbeat_loop = vital.start_loop("fleet-heartbeat")
        self.heartbeat_store = store = RedisStore(Link(url, self.id), message_for, self.lease)
        store.link.on_master = leave_old_master
        self.spans = SpanQueue(spans, store, self.heartbeat_loop) if (spans := Spans.if_wanted()) else None
        self.outbox = Outbox(
            self.store, tasks := Tasks(), self.queues, self.lease, functools.partial(describe_ending, self.store)
        )
        membership = Membership(
            app,
            self.name,
            self.queues,
            self.lease / 2,
            self.feed,
            Economy(Pools(self.store.link)),
            RunReader(Link(url)).load,
        )
        observers: list[Observer] = [self.outbox, *filter(None, [self.spans])]
        self.runner = Runner(self.store, Slots(concurrency), self.store, membership, observers, tasks)
        self._lifespans = Lifespans()
        self._feeding: set[str] = set()
        self._told_to_stop = asyncio.Event()
        self._drained = vital.start_task("the drain", self._drain(), self.loop)
        agents = dict.fromkeys(app.factories, "") | {name: agent.fingerprint for name, agent in app.agents.items()}
        version = importlib.metadata.version("fleet-agents")
        self._info = WorkerInfo(
            self.id, self.name, os.getpid(), version, app.module.__name__, agents, self.queues, concurrency
        )._replace(channels=list(map(str, registered_targets())))
        self.heartbeat = Heartbeat(url, store, self._info, self._on_sweep)

    def run(self, before_exit: Callable[[], None] = lambda: None) -> NoReturn:
        """Work until SIGTERM or SIGINT, then drain and end the process. Call it on the main thread."""
        self._before_exit = before_exit
        worker_process.set()
        wait_for(self.audit(), self.loop)  # an unreachable Redis is an error now, and only an outage later
        wait_for(self.mover.propose(), self._mover_loop)
        _raise_open_file_limit()
        _return_large_blocks()
        gc.disable()  # a provider's SDK makes thousands of classes, and no garbage
        for agent in self.app.paths:
            agent.model.prepare()
        gc.freeze()  # or the first collection would walk them all
        gc.enable()
        share_celery_app()
        self.runner.resources = wait_for(self._lifespans.open(), self.loop)
        for number in (signal.SIGTERM, signal.SIGINT):
            handle_signal(number, self._on_stop_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            handle_signal(signal.SIGHUP, self.stop)
        code = consumer.consume(self.url, self.runner, self.store.holdings, self.loop, self._revoke, self._on_ready)
        self.stop()  # Celery may have stopped by itself, as it does for `control shutdown`
        self._drained.result()
        self._exit(code)

    def stop(self) -> None:
        """Drain and exit. From any thread."""
        self.loop.call_soon_threadsafe(self._told_to_stop.set)

    def _on_stop_signal(self) -> None:
        if self.runner.draining:  # a second signal means now
            self.grace = 0
        self.stop()

    def _on_ready(self) -> None:
        wait_for(self.heartbeat_store.workers.listen(self._on_cancel, self._on_finished), self.heartbeat_loop)
        wait_for(self.heartbeat.beat(), self.heartbeat_loop)
        vital.start_task(
            "the heartbeat", self.heartbeat.keep_beating(lambda: self.soon(self.audit)), self.heartbeat_loop
        )
        collecting = Collecting(self.store, self.name, self.queues, self._model_at, lambda: self.runner.draining)
        vital.start_task("the collection of provider batches", collect(collecting), self.loop)
        vital.start_task("the delivery of notifications", self.outbox.serve(), self.loop)
        vital.start_task("the move to the history", self.mover.serve(), self._mover_loop)
        gc.freeze()  # what is loaded by now stays, so collections need not walk it again
        collect_seldom(self)
        self.ready = True
        log.info("%s serves %s on %s.", self.name, ", ".join(self.app.names), ", ".join(self.queues))

    def _revoke(self, run_id: str) -> None:
        """Nobody waits for the result, so an id that is unknown does nothing."""
        request = CancelRequest(run_id, "it was revoked")
        asyncio.run_coroutine_threadsafe(self.heartbeat_store.request_cancel(request), self.heartbeat_loop)

    def _on_cancel(self, request: CancelRequest | None) -> None:
        if request is None:
            return self.soon(self.recheck_cancels)
        self.runner.forewarn(request)  # seen before each request, however far behind the runs' loop is
        self.loop.call_soon_threadsafe(self.runner.interrupt, request)
        if not self.runner.draining:
            self.soon(lambda: close_unstarted(self.runner, self.store, request, traced=bool(self.spans)))

    def _on_finished(self, run_id: str | None) -> None:
        self.loop.call_soon_threadsafe(self.runner.finished_elsewhere, run_id)

    async def _on_sweep(self, sweep: Sweep) -> None:
        if self.runner.slots.free < 0:
            self.soon(lambda: hand_over_stranded(self.runner, self.store.workers, self._info))
        for job_id in sweep.wanting_items:
            self.loop.call_soon_threadsafe(self.feed, job_id)
        if sweep.unexported and self.spans:
            self.spans.adopt(sweep.unexported)
        elif sweep.unexported:
            await self.heartbeat_store.workers.exported(sweep.unexported)
        await asyncio.gather(*(self.heartbeat_store.time_out(overdue(run_id)) for run_id in sweep.overdue))

    def soon(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Do this on the runs' loop, from any thread."""
        self.loop.call_soon_threadsafe(lambda: self.runner.tasks.spawn(work()))

    def _model_at(self, address: Address, job: JobSpec) -> Model:
        values.current.set(values.JobContext(job.context, job.tenant, self.runner.resources))
        with exits_contained():
            model: Model = resolve(address, AgentScope(), self.app, job.id).agent.model.choices[0]
        return model

    def feed(self, job_id: str) -> None:
        if job_id not in self._feeding:
            self._feeding.add(job_id)
            self.runner.tasks.spawn(feed(self.store, job_id, self.app, self.runner.queues)).add_done_callback(
                lambda _: self._feeding.remove(job_id)
            )

    async def audit(self) -> None:
        """Make what Redis says this worker holds agree with what it does hold. They differ if Redis loses writes."""
        mine = list(self.runner.held.values())
        stored = await self.store.workers.held()
        self.store.holdings.keep_only(self.runner.leases)
        for run in mine:
            if run.lease not in stored:
                run.abandon()
        await asyncio.gather(*(self.store.release(lease) for lease in stored if lease.token not in self.runner.leases))

    async def recheck_cancels(self) -> None:
        """After signals may have been missed."""
        runs = list(self.runner.held.values())
        for run, request in zip(runs, await self.store.cancel_requests([run.state.id for run in runs]), strict=True):
            if request:
                run.interrupt(request)

    async def _drain(self) -> None:
        await self._told_to_stop.wait()
        runner = self.runner
        runner.draining, self.outbox.closing, began = True, True, time.monotonic()
        log.info("Draining: %d runs have %g s to finish their steps.", len(runner.held), self.grace)
        consumer.announce_shutdown(self.name)
        deadline = math.inf  # for the runs that were cut off to be handed back
        while (runner.leases or self.outbox.busy) and time.monotonic() < deadline:
            if time.monotonic() - began >= self.grace:
                deadline = min(deadline, time.monotonic() + 3)
            for run in list(runner.held.values()):
                if run.phase is Phase.WAITING or deadline < math.inf:
                    run.abandon()
            await asyncio.sleep(0.02)
        if self.spans:
            await asyncio.to_thread(self.spans.close, 3)
        self.heartbeat.stopped = True
        with contextlib.suppress(TimeoutError):  # if Redis is away, the lease runs out instead
            async with asyncio.timeout(3):
                await on_loop(self.heartbeat_store.workers.retire(self.id), self.heartbeat_loop)
        try:
            async with asyncio.timeout(_CLOSING_SECONDS):
                await self._lifespans.close()
        except TimeoutError:
            log.error("The lifespans did not close within %g s.", _CLOSING_SECONDS)
        await asyncio.sleep(0.25)  # one more tick of the hub, for the last task events
        consumer.stop()
        threading.Timer(3, self._exit, [0]).start()  # Celery cannot say goodbye to a Redis that is away

    def _exit(self, code: int) -> NoReturn:
        """Python's own exit would wait for every tool's thread, however long that takes."""
        try:
            self._before_exit()
            logging.shutdown()
            sys.stdout.flush()
        finally:
            os._exit(code)


def _return_large_blocks() -> None:
    """glibc learns to keep ever larger blocks in its heap, where the gaps that histories leave are never given back."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(-3, 600_000)  # M_MMAP_THRESHOLD, above the buffers that most requests allocate
        mallopt(-1, 2**24)  # M_TRIM_THRESHOLD, which would otherwise stay at 128 kB


def _raise_open_file_limit() -> None:
    """Each request in flight is a socket."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (2**20, 65_536, 10_240):  # macOS reports no hard limit, yet refuses the larger ones
        with contextlib.suppress(ValueError, OSError):
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            return resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))

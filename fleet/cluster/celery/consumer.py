"""Celery's worker, set up to take Fleet's messages and give them to the asyncio pool."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from celery import bootsteps, signals
from celery.worker import state
from celery.worker.control import control_command, ok

from fleet.cluster.celery.app import celery_app
from fleet.cluster.celery.pool import AsyncioPool
from fleet.engine.runner import Runner
from fleet.stores.redis.holdings import Holdings


class _AttachPool(bootsteps.StartStopStep):  # type: ignore[misc]
    """Runs each time the consumer has connected."""

    requires = ("celery.worker.consumer.tasks:Tasks", "celery.worker.consumer.events:Events")

    def start(self, consumer: Any) -> None:
        consumer.pool.attach(consumer)


def consume(
    url: str,
    runner: Runner,
    holdings: Holdings,
    loop: asyncio.AbstractEventLoop,
    cancel: Callable[[str], None],
    ready: Callable[[], None],
) -> int:
    """Block the main thread until `stop`, and return an exit code. `ready` is called once, when first connected."""
    app = celery_app(url)
    broker = app.conf.broker_url
    if broker.startswith("redis+socket"):  # kombu takes the transport from such a URL, whatever the setting says
        app.conf.broker_url = "fleet" + broker.removeprefix("redis")
    app.conf.update(
        broker_transport=f"fleet.cluster.celery.transport:{'Sentinel' * broker.startswith('sentinel')}Transport",
        worker_send_task_events=True,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_detect_quorum_queues=False,
    )
    app.fleet_runner, app.fleet_loop = runner, loop  # for the pool, which Celery constructs
    app.fleet_holdings = holdings
    app.steps["consumer"].add(_AttachPool)

    @control_command(name="revoke", variadic="task_id", signature="[id1 [id2 [... [idN]]]]")  # type: ignore[untyped-decorator]
    @control_command(name="terminate", variadic="task_id", args=[("signal", str)], signature="<signal> [id ...]")  # type: ignore[untyped-decorator]
    def revoke(_: Any, task_id: Any = None, **options: Any) -> Any:
        """In place of Celery's list of revoked ids, which lives in memory and misses absent workers and children."""
        for id in (ids := task_id if isinstance(task_id, list) else [task_id]):
            cancel(str(id))
        return ok(f"tasks {ids} and their subtrees are being cancelled")

    def on_ready(consumer: Any) -> None:
        ready()
        signals.worker_ready.send(sender=consumer)

    signals.celeryd_init.send(sender=runner.name, instance=None, conf=app.conf, options={})
    controller = app.WorkController(
        hostname=runner.name,
        pool_cls=AsyncioPool,
        concurrency=runner.slots.size,
        queues=runner.queues,
        without_mingle=True,  # both only share the revoked ids and clocks, which Redis holds here
        without_gossip=True,
        ready_callback=on_ready,
    )
    signals.celeryd_after_setup.send(sender=runner.name, instance=controller, conf=app.conf)
    signals.worker_process_init.send(sender=None)  # as the solo pool does, whose tasks also run in this process
    controller.start()
    return int(controller.exitcode or 0)


def announce_shutdown(name: str) -> None:
    signals.worker_shutting_down.send(sender=name, sig="SIGTERM", how="Warm", exitcode=0)


def stop() -> None:
    """From any thread."""
    state.should_stop = 0

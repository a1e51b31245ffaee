"""The Celery application: its settings, its one task, and what a revoke means."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery import Celery
from celery.app.defaults import DEFAULTS
from celery.app.utils import Settings
from celery.worker.control import control_command, ok
from celery.worker.request import Request
from kombu.transport import TRANSPORT_ALIASES

from fleet.cluster.celery.messages import TASK
from fleet.core.records import DEFAULT_QUEUE
from fleet.stores.redis.url import RedisUrl

TRANSPORT_ALIASES["fleet"] = "fleet.cluster.celery.transport:Transport"

# Before every key and channel of Celery's: queues, remote control and events. So Fleet and the user's own Celery can
# share a database, and even the name of a queue. The store's script puts it before the lists that it pushes to.
KEY_PREFIX = "fleet:celery:"


class _OwnSettings(Settings):  # type: ignore[misc]
    """Celery lets CELERY_* variables override these, but those are meant for the user's own application."""

    broker_url = broker_read_url = broker_write_url = property(lambda self: self.changes["broker_url"])
    result_backend = "fleet.cluster.celery.backend:StoredRuns"


def celery_app(url: str, *, answers: bool = True) -> Celery:
    """An ordinary Celery application on a cluster's Redis, for results, `inspect`, `revoke` and events.

    Without `answers`, a run's result is only the word for how it ended.
    """
    app = Celery("fleet", set_as_current=False, fixups=[], loader="app")
    app.conf = _OwnSettings({}, [DEFAULTS])  # which also passes over CELERY_CONFIG_MODULE
    app.fleet_url, app.fleet_answers = url, answers  # not settings, which Flower displays
    app.conf.update(
        RedisUrl(url).celery_settings(),
        task_default_queue=DEFAULT_QUEUE,
        task_serializer="msgpack",
        accept_content=["msgpack", "json"],  # remote control and events are JSON
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
    )
    app.conf.broker_transport_options["global_keyprefix"] = KEY_PREFIX

    @app.task(name=TASK, shared=False, ignore_result=True, Strategy=f"{__name__}:strategy")  # type: ignore[untyped-decorator]
    def run() -> None:
        raise RuntimeError("Fleet's tasks need its asyncio pool. Start workers with `fleet worker APP`.")

    return app


def worker_app(url: str) -> Celery:
    app = celery_app(url)
    broker = app.conf.broker_url
    if broker.startswith("redis+socket"):  # kombu takes the transport from such a URL, whatever the setting says
        app.conf.broker_url = "fleet" + broker.removeprefix("redis")
    sentinel = broker.startswith("sentinel")
    app.conf.update(
        broker_transport=f"fleet.cluster.celery.transport:{'Sentinel' if sentinel else ''}Transport",
        worker_send_task_events=True,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_detect_quorum_queues=False,
    )
    control_command(name="revoke", variadic="task_id", signature="[id1 [id2 [... [idN]]]]")(_revoke)
    control_command(name="terminate", variadic="task_id", args=[("signal", str)], signature="<signal> [id ...]")(
        _revoke
    )
    return app


def strategy(task: Any, app: Celery, consumer: Any, **options: Any) -> Callable[..., None]:
    """Straight to the pool. Fleet's messages have no ETA, rate limit or acknowledgement to look after."""
    hostname, pool = consumer.hostname, consumer.pool

    def handle(message: Any, *unused: Any) -> None:
        pool.on_apply(Request(message, app=app, task=task, hostname=hostname))

    return handle


def _revoke(state: Any, task_id: Any = None, **options: Any) -> Any:
    """In place of Celery's list of revoked ids, which lives in memory and misses both absent workers and children."""
    ids = task_id if isinstance(task_id, list) else [task_id]
    for id in ids:
        state.app.fleet_worker.heartbeat.revoke(str(id))
    return ok(f"tasks {ids} and their subtrees are being cancelled")

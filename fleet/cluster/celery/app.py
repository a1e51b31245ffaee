"""The Celery application: its settings and its one task."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery import Celery, signals
from celery.app.defaults import DEFAULTS
from celery.app.utils import Settings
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


def strategy(task: Any, app: Celery, consumer: Any, **options: Any) -> Callable[..., None]:
    """Straight to the pool. Fleet's messages have no ETA, rate limit or acknowledgement to look after."""
    hostname, pool = consumer.hostname, consumer.pool

    def handle(message: Any, *unused: Any) -> None:
        request = Request(message, app=app, task=task, hostname=hostname)
        if signals.task_received.receivers:
            signals.task_received.send(sender=consumer, request=request)
        pool.on_apply(request)

    return handle

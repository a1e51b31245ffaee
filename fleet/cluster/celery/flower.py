"""The real Flower, on a cluster's Redis. Whoever reaches it can cancel jobs and stop workers, so it is guarded."""

from __future__ import annotations

import ipaddress
import os
import signal
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from fleet.core.errors import FleetError

PORT = 5555
_DEFAULTS = {
    "max_tasks": 50_000,  # each takes up to 10 KB
    "purge_offline_workers": 300,  # a worker that is replaced comes back under a new name
    "tasks_columns": "name,uuid,state,received,runtime,worker",
    "task_runtime_metric_buckets": [1.0, 5.0, 15.0, 60.0, 300.0, 1800.0, float("inf")],
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def serve(url: str, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Until SIGTERM or SIGINT. Flower's own FLOWER_* variables apply."""
    from flower.command import apply_env_options, extract_settings
    from flower.urls import settings
    from tornado.options import options

    from fleet.cluster.celery.app import celery_app

    for name, value in _DEFAULTS.items():
        setattr(options, name, value)
    os.environ.pop("FLOWER_PORT", None)  # Kubernetes sets it to a URL, for a Service named flower
    apply_env_options()
    options.address, options.port = host, port
    logins = options.basic_auth or []
    if not all(all(login.partition(":")) for login in logins):
        raise FleetError("FLOWER_BASIC_AUTH must be USER:PASSWORD, with neither part empty.")
    if not (logins or options.auth):
        if not is_loopback(host):
            raise FleetError(
                f"Flower needs a login to listen on {host!r}, since it can cancel jobs and stop workers. "
                "Set FLOWER_BASIC_AUTH=USER:PASSWORD, or listen on 127.0.0.1."
            )
        os.environ["FLOWER_UNAUTHENTICATED_API"] = "true"  # its own Revoke button uses the API
    extract_settings()
    app = celery_app(url, answers=False)
    app.set_default()  # some of Flower's handlers use whichever application is current
    flower = _guarded_flower()(capp=app, options=options, **settings)
    try:
        port = flower.start_http_server()
    except OSError as error:
        raise FleetError(f"Flower cannot listen on {host}:{port}: {error.strerror}. Choose another address.") from None
    signal.signal(signal.SIGTERM, _stop)
    on_ready(f"http://{f'[{host}]' if ':' in host else host}:{port}")
    try:
        flower.start()
    finally:
        flower.stop()


def _stop(*unused: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one would interrupt the shutdown
    sys.exit(0)


def _guarded_flower() -> Any:
    from flower.app import Flower
    from tornado.web import ErrorHandler

    class Guarded(Flower):  # type: ignore[misc]
        def find_handler(self, request: Any, **options: Any) -> Any:
            if self.options.basic_auth or self.options.auth or _is_from_this_machine(request):
                return super().find_handler(request, **options)
            return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})

    return Guarded


def _is_from_this_machine(request: Any) -> bool:
    """Any page in the user's browser can reach loopback. Its requests name another origin, or another host."""
    origin = request.headers.get("Origin")
    return is_loopback(request.host_name.strip("[]")) and (origin is None or urlsplit(origin).netloc == request.host)

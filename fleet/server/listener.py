"""Serving the application on a port. It runs on Fleet's own loop, so that no request changes threads."""

from __future__ import annotations

import asyncio
import contextlib
import resource
import socket
from collections.abc import Iterator

import uvicorn

from fleet.core.errors import FleetError
from fleet.event_loop import shared_loop
from fleet.server.access import Site
from fleet.server.app import make_app
from fleet.server.research.runner import sweeping

_GRACE_SECONDS = 10  # for requests that are under way at a shutdown
_IDLE_SECONDS = 75  # longer than proxies keep an idle connection, or they would send on one that is being closed
_MOST_FILES = 65_536


def bind(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise FleetError(f"Cannot listen on {host}:{port}: {error.strerror}. Give --http another address.") from None


@contextlib.contextmanager
def serving(site: Site, listener: socket.socket) -> Iterator[str]:
    """Serve while the block lasts, and give the server's URL."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # each stream takes one, and the default may be 256
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard % 2**64, _MOST_FILES)), hard))
    config = uvicorn.Config(
        make_app(site),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    host, port, *_ = listener.getsockname()
    server, loop = uvicorn.Server(config), shared_loop()
    served = asyncio.run_coroutine_threadsafe(server.serve([listener]), loop)
    try:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        with sweeping(site):
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        loop.call_soon_threadsafe(site.closing.set)
        server.should_exit = True
        served.result()
        site.projects.close()

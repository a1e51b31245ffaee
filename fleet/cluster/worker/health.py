"""A worker's HTTP port: /healthz, /readyz and /metrics. It has its own threads, so it can report a stuck loop."""

from __future__ import annotations

import asyncio
import logging
import socket
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from fleet.cluster.worker import vital
from fleet.cluster.worker.metrics import Metrics
from fleet.cluster.worker.worker import Worker
from fleet.core.errors import FleetError
from fleet.forks import close_in_forks

_TICK_SECONDS = 0.25
_STUCK_AFTER = 5  # leases


class _LoopLag:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._due = loop, time.monotonic()
        loop.call_soon_threadsafe(self._tick)

    def _tick(self) -> None:
        self._due = time.monotonic() + _TICK_SECONDS
        self._loop.call_later(_TICK_SECONDS, self._tick)

    def lag(self) -> float:
        return max(time.monotonic() - self._due, 0)


def serve(worker: Worker, host: str, port: int) -> None:
    runs, heartbeat = _LoopLag(worker.loop), _LoopLag(worker.heartbeat_loop)
    metrics = Metrics(worker, runs.lag)
    worker.runner.observers.append(metrics)

    def blocked(seconds: float) -> str | None:
        lag = max(runs.lag(), heartbeat.lag())
        return f"An event loop has been blocked for {lag:.0f} s." if lag > seconds else None

    def unready() -> str | None:
        if worker.runner.draining or not worker.ready:
            return "It is draining." if worker.runner.draining else "It is starting."
        silence = time.monotonic() - worker.heartbeat.last_beat
        return f"Redis has not answered for {silence:.0f} s." if silence > worker.lease else blocked(worker.lease)

    # Liveness fails only if a restart would help. A stuck worker renews its lease, so nothing else frees its runs.
    problems = {"/healthz": lambda: blocked(_STUCK_AFTER * worker.lease), "/readyz": unready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(HTTPStatus.OK, metrics.text())
            elif path not in problems:
                self._answer(HTTPStatus.NOT_FOUND, b"There are /healthz, /readyz and /metrics.\n")
            elif problem := problems[path]():
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{problem}\n".encode())
            else:
                self._answer(HTTPStatus.OK, b"ok\n")

        def _answer(self, status: HTTPStatus, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, request: Any, client_address: Any) -> None:
            logging.getLogger("fleet").warning("A probe or scrape was not answered.", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise FleetError(f"Cannot listen on {host}:{port}: {error.strerror}. Give --http another address.") from None
    close_in_forks(server.socket)
    vital.start_thread("fleet-http", server.serve_forever)

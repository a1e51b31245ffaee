"""The server itself: its routes, and the thread that it runs in."""

import asyncio
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Self, TypeVar

import orjson
import uvloop
from aiohttp import web
from aiohttp.typedefs import Handler

from fleet.testing.server import wire
from fleet.testing.server.batches import Batch, BatchApi
from fleet.testing.server.options import Options
from fleet.testing.server.provider import Provider
from fleet.testing.server.reply import Failure, Script
from fleet.testing.server.request import Json, Request

T = TypeVar("T")
MAX_BODY_BYTES, MAX_MESSAGE_BYTES = 256 * 2**20, 32 * 2**20
BACKLOG = 16384
_recent_ports: deque[int] = deque(maxlen=2000)


def _listen() -> socket.socket:
    """A client remembers an address's quota and cache, so no server follows another on its port."""
    while (listener := socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)).getsockname()[1] in _recent_ports:
        listener.close()
    _recent_ports.append(listener.getsockname()[1])
    return listener


def echo(request: Request) -> str:
    return f"echo: {request.prompt}"


class ScriptedServer(Provider):
    """A Messages API on a free loopback port. Keyword arguments are the fields of `Options`.

    `script` may be replaced while it runs. An exception in a script is raised again when the `with` block ends.
    """

    def __init__(self, script: Script = echo, **options: Any) -> None:
        super().__init__(script, Options(**options))
        self.batches: dict[str, Batch] = {}
        self.trace_exports: list[bytes] = []  # OTLP/HTTP bodies, as received

    def __enter__(self) -> Self:
        # The socket listens from here on, so a client may connect before the thread is ready for it.
        listener = _listen()
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._loop = uvloop.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[listener], name="scripted-server", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        if self._script_errors:
            raise self._script_errors[0]

    @property
    def env(self) -> dict[str, str]:
        """The variables that send an Anthropic client here."""
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": self.options.api_key}

    @property
    def trace_env(self) -> dict[str, str]:
        """The variables that send OpenTelemetry traces here."""
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}

    def release(self, hold: bool | str = True) -> None:
        """Let the replies with this `hold` go, now and from now on."""
        self._loop.call_soon_threadsafe(lambda: self._gates[hold].set())

    def wait_for(self, condition: Callable[[], T], timeout: float = 30.0) -> T:
        """Block until `condition()` is true, and return its value."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"The condition was still false after {timeout:g} s, with {self.answered} requests answered, "
                    f"{self.in_flight} in flight and these refused: {dict(self.refused)}."
                )
            time.sleep(0.005)
        return value

    def spans(self) -> list[Json]:
        """The exported spans: name, trace_id, span_id, parent_id, links, attributes, error, start and end."""
        from fleet.testing.server.traces import read_spans  # protobuf is slow to import

        return [span for export in list(self.trace_exports) for span in read_spans(export)]

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_failures])
        app.add_routes([web.post("/v1/messages", self._messages), web.post("/v1/traces", self._traces)])
        app.add_routes([web.post("/v1/messages/count_tokens", self._count_tokens)])
        app.add_routes(BatchApi(self, self.batches).routes())
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        await self._stop.wait()
        await runner.cleanup()

    async def _messages(self, http: web.Request) -> web.StreamResponse:
        if len(body := await http.read()) > MAX_MESSAGE_BYTES:
            raise Failure(413, "Request exceeds the maximum size")
        request = Request(orjson.loads(body), http.headers, time.monotonic())
        answered = await self.answer(request)
        return await wire.send(http, answered, stream=bool(request.body.get("stream")))

    async def _count_tokens(self, http: web.Request) -> web.Response:
        request = Request(orjson.loads(await http.read()), http.headers, time.monotonic())
        return web.json_response({"input_tokens": request.positions[-1].prefix.tokens})

    async def _traces(self, http: web.Request) -> web.Response:
        self.trace_exports.append(await http.read())
        return web.Response(content_type="application/x-protobuf")


@web.middleware
async def _failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except orjson.JSONDecodeError as error:
        return wire.json_response(Failure(400, f"The request body is not valid JSON: {error}").body(), 400)
    except Failure as failure:
        return wire.json_response(failure.body(), failure.status, failure.headers)

"""One pool of connections for each event loop, under every provider's SDK. Importing this is slow.

An SDK's client holds a key and nothing that needs closing, so keys can change as often as they like.
"""

from __future__ import annotations

import functools
import resource
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import aiohttp
import httpx2
import yarl

from fleet.models.base import ErrorKind, Login, ModelError, client_for

T = TypeVar("T")
CONNECT_SECONDS = 30
BROKEN = (aiohttp.ClientError, httpx2.RequestError)
"""What reading from a connection raises. An SDK wraps these only until the reply's headers have come."""

_IDLE_SECONDS = 30
_CLIENTS_KEPT = 64
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
    aiohttp.NonHttpUrlClientError,
)
# Routers drop a connection that is silent while a model thinks. Not every system has all of these options.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 30, "TCP_KEEPCNT": 5}


@functools.cache
def tls_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


class Pool:
    def __init__(self) -> None:
        files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**63, 2**20)
        connector = aiohttp.TCPConnector(
            limit=files - min(files // 2, 500),
            keepalive_timeout=_IDLE_SECONDS,
            ssl=tls_context(),
            socket_factory=_socket,
        )
        self.session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        self.client = functools.lru_cache(_CLIENTS_KEPT)(lambda make, login: make(login, Transport(self, login)))

    async def close(self) -> None:
        await self.session.close()


async def sdk_client(make: Callable[[Login, Transport], T], login: Login) -> T:
    """What `make` gave for this login on this event loop, if it was used lately."""
    client: T = (await client_for(Pool, Pool, Pool.close)).client(make, login)
    return client


class Transport(httpx2.AsyncBaseTransport):
    """The SDKs' own aiohttp transport cannot set socket options or share its connections."""

    def __init__(self, pool: Pool, login: Login) -> None:
        self._session = pool.session
        self._timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=login.read_seconds)
        self._proxies: dict[str | None, str | None] = {}

    def http_client(self) -> httpx2.AsyncClient:
        """It follows no redirect, which could take a key elsewhere."""
        return httpx2.AsyncClient(transport=self, trust_env=False)

    def send(self, method: str, url: yarl.URL, headers: Any, body: object, **options: Any) -> Any:
        """aiohttp's request, to be awaited or entered."""
        if url.host not in self._proxies:
            self._proxies[url.host] = _proxy_for(url)
        return self._session.request(
            method,
            url,
            data=body or None,
            headers=headers,
            allow_redirects=False,
            proxy=self._proxies[url.host],
            timeout=self._timeout,
            **options,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = yarl.URL(str(request.url), encoded=True)
        url = url.with_user(None) if url.absolute else url  # httpx has made a header of it
        headers, body = request.headers.multi_items(), await request.aread()
        reply = await self.send(request.method, url, headers, body, auto_decompress=False)
        return httpx2.Response(reply.status, headers=reply.raw_headers, stream=_Body(reply), request=request)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._reply.content.iter_any():
            yield chunk

    async def aclose(self) -> None:
        self._reply.release()


def _proxy_for(url: yarl.URL) -> str | None:
    """aiohttp's own `trust_env` would also send the passwords in ~/.netrc."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def connection_failed(model: str, url: object, error: BaseException) -> ModelError:
    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    cause = causes[:2][-1]
    why = str(cause).rstrip(".") or type(cause).__name__
    if any(isinstance(cause, _NEVER_SENT) for cause in causes):
        host = httpx2.URL(str(url)).netloc.decode()
        return ModelError(f"Cannot reach {model} at {host}: {why}.", ErrorKind.TRANSIENT, unreached=True)
    return ModelError(f"The connection to {model} broke: {why}.", ErrorKind.TRANSIENT, billed=True)

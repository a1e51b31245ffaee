"""The SDK's client, set up for thousands of requests at once. Importing this is slow."""

from __future__ import annotations

import functools
import resource
import ssl
import urllib.request
from collections.abc import Mapping
from typing import Any

import aiohttp
import anthropic
import httpx2
import yarl

from fleet.models.base import ErrorKind, ModelError
from fleet.models.hosted import CONNECT_SECONDS, READ_SECONDS

_KEEP_ALIVE_SECONDS = 30


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


class _OneShot(httpx2.AsyncClient):
    """An `http_client` for the SDK that sends bodies to one URL, and reads the reply whole.

    Cookies, redirects, URL merging and chunked decoding cost as much as all the rest of a turn, and are not needed.
    """

    def __init__(self, url: httpx2.URL, connections: int) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._url = yarl.URL(str(url), encoded=True)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=connections, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=_tls()),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    def build_request(self, method: str, url: Any, **parts: Any) -> httpx2.Request:
        return httpx2.Request(method, url, headers=parts["headers"], stream=httpx2.ByteStream(parts["content"]))

    async def send(self, request: httpx2.Request, **unused: Any) -> httpx2.Response:
        body, headers = request.read(), request.headers.multi_items()
        async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as reply:
            content = await reply.read()
        # The SDK reads the headers of an error only.
        for_sdk = [] if reply.status == 200 else [p for p in reply.raw_headers if p[0].lower() != b"content-encoding"]
        kept = {"headers": reply.headers}
        return httpx2.Response(reply.status, headers=for_sdk, content=content, request=request, extensions=kept)

    async def aclose(self) -> None:
        await self._session.close()


class _Client(anthropic.AsyncAnthropic):
    def platform_headers(self) -> dict[str, str]:
        return {}  # six headers about this machine, which the API does not need and which take time to merge


class Connection:
    """`sdk` is the client for anything. `post_message` is its quickest way to an unstreamed reply."""

    def __init__(self, api_key: str | None, base_url: str | None) -> None:
        files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**63, 2**20)
        connections = files - min(files // 2, 500)
        limits = httpx2.Limits(max_connections=connections, keepalive_expiry=_KEEP_ALIVE_SECONDS)
        timeout = httpx2.Timeout(READ_SECONDS, connect=CONNECT_SECONDS, pool=None)
        self.sdk = self._quick = sdk = _Client(
            api_key=api_key,
            base_url=base_url,
            max_retries=0,  # the runner retries, knowing what every other worker has seen
            open_telemetry=False,  # its span would count the tokens a second time
            timeout=timeout,
            http_client=anthropic.DefaultAioHttpClient(limits=limits, verify=_tls()),
        )
        if not (sdk.api_key or sdk.auth_token or sdk.credentials):
            raise ModelError("There is no API key. Set ANTHROPIC_API_KEY where the agents run.", ErrorKind.PERMANENT)
        # Spelled out, the URL and the options are not worked out again for every request.
        self._url: Any = sdk.base_url.join("v1/messages")
        self._options: Any = {"max_retries": 0, "timeout": timeout, "headers": {}, "params": {}}
        proxied = urllib.request.getproxies().keys() & {"all", self._url.scheme}
        if not (proxied or sdk.custom_auth or sdk.credentials or self._url.userinfo or self._url.query):
            self._quick = sdk.copy(http_client=_OneShot(self._url, connections))

    async def post_message(self, body: bytes) -> tuple[bytes, Mapping[str, str]]:
        # The typed layer would only rebuild the same JSON, at several times the cost.
        response = await self._quick.post(self._url, content=body, cast_to=httpx2.Response, options=self._options)
        return response.content, response.extensions.get("headers", response.headers)

    async def close(self) -> None:
        await self.sdk.close()
        await self._quick.close()


def was_sent(error: BaseException | None) -> bool:
    """Whether a request that got no answer may have reached the provider."""
    while error:
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.InvalidURL):
            return False
        error = error.__cause__
    return True

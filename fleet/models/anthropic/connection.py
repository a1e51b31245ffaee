"""The SDK's client, set up for thousands of requests at once. Importing this is slow."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import anthropic
import httpx2
import yarl

from fleet.core.messages import Json
from fleet.core.records import new_id
from fleet.models.anthropic.replies import read_stream
from fleet.models.base import ErrorKind, Login, ModelError
from fleet.models.connections import BROKEN, Transport
from fleet.models.wire import parse

ERRORS = (anthropic.AnthropicError, *BROKEN)
EVENTS = anthropic.AsyncStream[object]  # plain dicts: typed events cost ten times as much
PATH = "/v1/messages"
_COUNTING_SECONDS = 10
_LONG_BODY = 2**15  # bytes


class _OneShot(httpx2.AsyncClient):
    """An `http_client` for the SDK that sends bodies, which are lists of pieces, to one URL, and reads the reply whole.

    Cookies, redirects, URL merging and chunked decoding cost as much as all the rest of a turn, and are not needed.
    `usual_headers` go under those of each request.
    """

    def __init__(self, url: httpx2.URL, usual_headers: Mapping[str, Any], transport: Transport) -> None:
        super().__init__(transport=transport, trust_env=False)
        self._url, self._pooled = yarl.URL(str(url), encoded=True), transport
        self._usual_headers = {name.lower(): value for name, value in usual_headers.items()}

    def build_request(self, method: str, url: Any, **parts: Any) -> httpx2.Request:
        return httpx2.Request(method, url, headers=parts["headers"], stream=_Pieces(parts["content"]))

    async def send(self, request: httpx2.Request, **unused: Any) -> httpx2.Response:
        body = request.stream
        assert isinstance(body, _Pieces)
        headers = self._usual_headers | dict(request.headers.multi_items())
        headers["content-length"] = str(body.size)
        async with self._pooled.send("POST", self._url, headers, body.for_aiohttp()) as reply:
            content = await reply.read()
        if reply.status == 200:
            return _Success(content, reply.headers, request)
        plain = [pair for pair in reply.raw_headers if pair[0].lower() != b"content-encoding"]
        return httpx2.Response(reply.status, headers=plain, content=content, request=request)


class _Success(httpx2.Response):
    """The SDK looks into errors only, so this passes through it without being decoded again."""

    def __init__(self, body: bytes, received_headers: Mapping[str, str], request: httpx2.Request) -> None:
        super().__init__(200, stream=httpx2.ByteStream(body), request=request)
        self.body, self.received_headers = body, received_headers

    async def aread(self) -> bytes:
        return self.body


class _Pieces(httpx2.AsyncByteStream):
    """They are joined only to be written, so that no copy of a long history waits with each call for its reply."""

    def __init__(self, pieces: list[bytes]) -> None:
        self._pieces, self.size = pieces, sum(map(len, pieces))

    def for_aiohttp(self) -> bytes | _Pieces:
        return b"".join(self._pieces) if self.size < _LONG_BODY else self

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield b"".join(self._pieces)


class _Client(anthropic.AsyncAnthropic):
    def platform_headers(self) -> dict[str, str]:
        return {}  # six headers about this machine, which the API does not need and which take time to merge


class _Quick(_Client):
    """For `_OneShot`. The SDK would work the same options and headers out again for each request."""

    options: Any = None  # what `post` has made of its arguments, without the body

    @property
    def default_headers(self) -> Any:
        return self.auth_headers

    def request(self, cast_to: Any, options: Any, **more: Any) -> Any:
        self.options = self.options or options.model_copy(update={"content": None})
        return super().request(cast_to, options, **more)

    def post_pieces(self, url: Any, pieces: Any) -> Awaitable[httpx2.Response]:
        if self.options:
            options = self.options.model_copy(update={"content": pieces, "idempotency_key": new_id()})
            return self.request(httpx2.Response, options)  # type: ignore[no-any-return]
        return self.post(url, content=pieces, cast_to=httpx2.Response, options={"timeout": self.timeout})


def make_client(kind: Any, login: Login, http_client: httpx2.AsyncClient, **options: Any) -> Any:
    client = kind(
        base_url=login.url,
        default_headers=dict(login.headers),
        max_retries=0,  # the runner retries, knowing what every other worker has seen
        open_telemetry=False,  # its span would count the tokens a second time
        timeout=login.read_seconds,
        http_client=http_client,
        **options,
    )
    if not login.trusts_environment:  # the SDK has read ANTHROPIC_CUSTOM_HEADERS, and has no option not to
        client._custom_headers = dict(login.headers)
    return client


class Connection:
    """`sdk` is the client for anything. `post` is its quickest way to a message."""

    def __init__(self, login: Login, transport: Transport) -> None:
        self.sdk: anthropic.AsyncAnthropic = make_client(_Client, login, transport.http_client(), api_key=login.key)
        if not (self.sdk.api_key or self.sdk.auth_token):
            raise ModelError("There is no API key. Set ANTHROPIC_API_KEY where the agents run.", ErrorKind.PERMANENT)
        self._url = url = self.sdk.base_url.join(PATH[1:])
        self._quick: _Quick | None = None
        if not (url.userinfo or url.query):
            one_shot = _OneShot(url, self.sdk.default_headers, transport)
            self._quick = make_client(_Quick, login, one_shot, api_key=login.key)

    async def post(
        self, pieces: list[bytes], streamed: bool, on_text: Callable[[str], None] | None
    ) -> tuple[Json, Mapping[str, str]]:
        if streamed:
            events = await self.sdk.post(PATH, content=b"".join(pieces), cast_to=object, stream=True, stream_cls=EVENTS)
            return await read_stream(events, on_text), events.response.headers
        # The typed layer would only rebuild the same JSON, at several times the cost.
        if not self._quick:
            response = await self.sdk.post(str(self._url), content=b"".join(pieces), cast_to=httpx2.Response)
            return parse(response.content), response.headers
        response = await self._quick.post_pieces(self._url, pieces)
        if isinstance(response, _Success):
            return parse(response.body), response.received_headers
        return parse(response.content), response.headers

    async def count_tokens(self, body: bytes) -> int:
        options: Any = {"timeout": _COUNTING_SECONDS}
        response = await self.sdk.post(f"{PATH}/count_tokens", content=body, cast_to=httpx2.Response, options=options)
        return int(parse(response.content)["input_tokens"])

"""OpenAI, and any server that speaks its Chat Completions API, such as vLLM, Ollama and llama.cpp."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from fleet.core.messages import Json
from fleet.core.records import digest
from fleet.core.usage import Price
from fleet.models.base import Completion, ErrorKind, ModelError, Request, client_for
from fleet.models.hosted import (
    CONNECT_SECONDS,
    READ_SECONDS,
    UNREADABLE,
    Hosted,
    error_for,
    parse,
    storable,
    unreadable,
    whole_characters,
)
from fleet.models.openai.chat import StreamedReply, body_of, read_reply, tally_of
from fleet.models.prices import listing

if TYPE_CHECKING:
    import openai

_OPENAI_URL = "https://api.openai.com/v1"
_PATH = "/chat/completions"


class _Login(NamedTuple):
    key: str | None
    url: str
    from_openai_variables: bool = False


class OpenAI(Hosted):
    """Without `base_url`, it uses OPENAI_BASE_URL and OPENAI_API_KEY where the request is made.

    With one, that server gets `api_key` or no key at all: what is in the environment is meant for another address.
    """

    provider = "openai"
    unlisted_window = 32_768
    max_output_tokens = 16_384
    _key_variable = "OPENAI_API_KEY"

    @property
    def account(self) -> str:
        return digest(self._login, size=6)

    @property
    def _login(self) -> _Login:
        if self._base_url:
            return _Login(self._api_key, self._base_url)
        login = self._login_from(os.environ)
        return login._replace(key=self._api_key or login.key)

    def _login_from(self, env: Mapping[str, str]) -> _Login:
        return _Login(env.get(self._key_variable), env.get("OPENAI_BASE_URL") or _OPENAI_URL, True)

    def prepare(self) -> None:
        try:
            import openai  # noqa: F401
        except ImportError:
            raise ModelError(
                f"{self.source} needs the openai package. Install 'fleet-agents[openai]' where the agents run.",
                ErrorKind.PERMANENT,
            ) from None
        listing(self.provider, self.name)

    async def complete(self, request: Request) -> Completion:
        self.prepare()
        import httpx2
        import openai

        login = self._login
        client = await client_for((OpenAI, login), lambda: _connect(login), openai.AsyncOpenAI.close)
        body = body_of(self.name, request, login.url == _OPENAI_URL or bool(listing(self.provider, self.name).price))
        if request.on_text:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        sent = orjson.dumps(body)
        try:
            if request.on_text:
                reply, headers = await _stream(client, sent, request.on_text)
            else:
                response = await client.post(_PATH, content=sent, cast_to=httpx2.Response)
                reply, headers = parse(response.content), response.headers
            blocks, stop_reason = read_reply(reply["choices"][0], request)
            return Completion(blocks, stop_reason, tally_of(reply.get("usage"), sent, blocks), headers)
        except openai.APIError as error:
            raise self._classify(error, login) from error
        except UNREADABLE as error:
            raise unreadable(self.name, error) from error

    def _classify(self, error: openai.APIError, login: _Login) -> ModelError:
        import httpx2
        import openai

        if isinstance(error, openai.APIConnectionError):
            cause, host = error.__cause__ or error, urlsplit(login.url).netloc.rpartition("@")[2]
            unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.UnsupportedProtocol)
            return ModelError(
                f"Cannot reach {self.name} at {host}: {cause!r}",
                ErrorKind.TRANSIENT,
                billed=not unsent,
                unreached=unsent,
            )
        said = str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.message)
        said = whole_characters(said.replace(login.key, "[key]") if login.key else said)[:500].rstrip(".")
        if not isinstance(error, openai.APIStatusError):
            return ModelError(f"{self.name} broke off its reply: {said}.", ErrorKind.TRANSIENT, billed=True)
        status = error.status_code
        key = "its api_key" if self._base_url or self._api_key else f"{self._key_variable} where the agents run"
        spent = "insufficient_quota" in (error.code, error.type)
        return error_for(
            status, f"{self.name} answered {status}: {said}.", error.response.headers, key=key, spent=spent
        )


class Ollama(OpenAI):
    """A model of the Ollama at OLLAMA_HOST, with OLLAMA_API_KEY if that is set. It is free unless given a price."""

    provider = "ollama"
    _key_variable = "OLLAMA_API_KEY"

    @property
    def price(self) -> Price:
        return self._price or Price(0, 0)

    def _login_from(self, env: Mapping[str, str]) -> _Login:
        host = (env.get("OLLAMA_HOST") or "127.0.0.1").rstrip("/").removesuffix("/v1")
        if "://" not in host:  # as Ollama's own client reads it
            host = f"http://{host}" if urlsplit(f"//{host}").port else f"http://{host}:11434"
        return _Login(env.get(self._key_variable), f"{host}/v1")


def _connect(login: _Login) -> openai.AsyncOpenAI:
    import httpx2
    import openai

    if not login.key and login.url == _OPENAI_URL:
        raise ModelError("There is no API key. Set OPENAI_API_KEY where the agents run.", ErrorKind.PERMANENT)
    client = openai.AsyncOpenAI(
        api_key=login.key or "none",  # left empty, the SDK would take the one in the environment
        admin_api_key="",
        base_url=login.url,
        max_retries=0,  # the runner retries, knowing what every other worker has seen
        timeout=httpx2.Timeout(READ_SECONDS, connect=CONNECT_SECONDS, pool=None),
        http_client=openai.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=100_000), follow_redirects=False),
    )
    if not login.from_openai_variables:  # the SDK has read these from the environment, and has no option not to
        client.organization, client.project, client._custom_headers = None, None, {}
    return client


async def _stream(client: openai.AsyncOpenAI, body: bytes, on_text: Callable[[str], None]) -> tuple[Json, Any]:
    import openai

    chunks = await client.post(_PATH, content=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object])
    reply = StreamedReply()
    chunk: Any
    async with chunks:
        async for chunk in chunks:
            if text := reply.add(chunk):
                on_text(whole_characters(text))
    return storable(reply.whole()), chunks.response.headers

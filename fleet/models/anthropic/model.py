"""Claude, and any server that speaks the Messages API, through the official SDK."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING

import orjson

from fleet.core.records import digest
from fleet.models.anthropic.batches import Batches
from fleet.models.anthropic.body import body_of
from fleet.models.anthropic.replies import classify, completion_of, read_stream
from fleet.models.base import Completion, Request, client_for
from fleet.models.hosted import UNREADABLE, Hosted, parse, unreadable
from fleet.models.prices import listing

if TYPE_CHECKING:
    import anthropic

    from fleet.models.anthropic.connection import Connection

LONGEST_UNSTREAMED = 21_333  # tokens; a longer reply could outlast an idle connection


class Anthropic(Hosted):
    """The key and the address default to ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL, where the request is made.

    Any other `base_url` gets only the `api_key` that is given with it.
    """

    provider = "anthropic"

    @property
    def account(self) -> str:
        return _account(*self._login)

    @property
    def _login(self) -> tuple[str | None, str | None]:
        usual = os.environ.get("ANTHROPIC_BASE_URL")
        if self._base_url and self._base_url.rstrip("/") != (usual or "https://api.anthropic.com").rstrip("/"):
            return self._api_key or "none", self._base_url  # the environment's key is not meant for this address
        return self._api_key or os.environ.get("ANTHROPIC_API_KEY"), self._base_url or usual

    @property
    def batch_api(self) -> Batches | None:
        return Batches(self.name, lambda request: orjson.dumps(body_of(self.name, request, self.cache)), self.client)

    def warms_cache(self, request: Request) -> bool:
        return self.cache and "cache_control" not in request.options

    def accepts_empty(self, request: Request) -> bool:
        options = request.options
        has_format = request.setup.output_schema or "format" in options.get("output_config", {})
        return not has_format and options.get("thinking", {}).get("type") != "enabled"

    def prepare(self) -> None:
        import fleet.models.anthropic.connection  # noqa: F401

        listing(self.provider, self.name)

    async def client(self) -> anthropic.AsyncAnthropic:
        return (await self._connection()).sdk

    async def _connection(self) -> Connection:
        from fleet.models.anthropic.connection import Connection

        login = self._login
        return await client_for((Anthropic, login), lambda: Connection(*login), Connection.close)

    async def complete(self, request: Request) -> Completion:
        import anthropic
        import httpx2

        connection = await self._connection()
        body = body_of(self.name, request, self.cache)
        if streamed := request.on_text or request.max_tokens > LONGEST_UNSTREAMED:
            body["stream"] = True
        sent = orjson.dumps(body)
        try:
            if streamed:
                return await read_stream(connection.sdk, sent, request.on_text)
            content, headers = await connection.post_message(sent)
            return completion_of(parse(content), headers)
        except (anthropic.AnthropicError, httpx2.TransportError) as error:
            raise classify(error, self.name) from error
        except UNREADABLE as error:
            raise unreadable(self.name, error) from error


@functools.lru_cache(maxsize=64)
def _account(api_key: str | None, base_url: str | None) -> str:
    return digest(api_key, base_url, size=6)

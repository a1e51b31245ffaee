"""Claude, and any server that speaks the Messages API, through the official SDK."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Set

from fleet.core.media import describe, media_in
from fleet.core.messages import Json
from fleet.core.usage import Price
from fleet.models.anthropic.batches import Batches
from fleet.models.anthropic.body import body_of, pieces_of
from fleet.models.anthropic.replies import completion_of, failure_of
from fleet.models.anthropic.usage import Tariff, surcharge
from fleet.models.base import BatchApi, Completion, Login, ModelError, Request
from fleet.models.failures import UNREADABLE, unreadable
from fleet.models.hosted import Hosted, Remedy
from fleet.models.prices import Listing, listing, scaled
from fleet.models.wire import encode

LONGEST_UNSTREAMED = 21_333  # tokens; a longer reply could outlast an idle connection
_CLAUDE = re.compile("claude|opus|sonnet|haiku|fable|mythos|^arn:", re.IGNORECASE)
_ANTHROPIC_URL = "https://api.anthropic.com"
_COUNTED = ("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config")


class Anthropic(Hosted):
    """The key and the address default to ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL, where the request is made.

    Any other `base_url` gets only the `api_key` and the `headers` that are given with it.
    """

    provider = "anthropic"
    _marks_last_block, _counts_tokens = False, True

    @property
    def _login(self) -> Login:
        key, url, headers, seconds = self._given[:4]
        usual, source = os.environ.get("ANTHROPIC_BASE_URL") or None, "its api_key"
        if url and url.rstrip("/") != (usual or _ANTHROPIC_URL).rstrip("/"):
            return Login(key or "none", url, headers, seconds)
        if not key:
            key, source = os.environ.get("ANTHROPIC_API_KEY") or None, "ANTHROPIC_API_KEY where the agents run"
        return Login(key, url or usual, headers, seconds, source, trusts_environment=True)

    @property
    def _listing(self) -> Listing:
        return listing(self.provider, self.name) if self.name.startswith("claude-") else super()._listing

    def highest_price(self, request: Request) -> Price | None:
        if self._price or not (price := self.price):
            return self._price
        # A workspace may default to inference in the US, which shows only in the reply.
        return scaled(price, surcharge(request.options.get("inference_geo", "us"), request.options.get("speed")))

    @property
    def batch_api(self) -> BatchApi | None:
        tariff = Tariff(self.price, not self._price, batch=True)
        return Batches(self.name, tariff, self._encode, self._current_login)

    def warms_cache(self, request: Request) -> bool:
        return self.cache and "cache_control" not in request.options

    def accepts_empty(self, request: Request) -> bool:
        options = request.options
        has_format = request.setup.output_schema or "format" in options.get("output_config", {})
        return not has_format and options.get("thinking", {}).get("type") != "enabled"

    def prepare(self) -> None:
        import fleet.models.anthropic.connection  # noqa: F401

        super().prepare()

    async def count_tokens(self, request: Request) -> int | None:
        from fleet.models.anthropic.connection import ERRORS, Connection
        from fleet.models.connections import sdk_client

        if not self._counts_tokens or any("input_schema" not in tool for tool in request.setup.tools):
            return None
        with contextlib.suppress(ModelError, *ERRORS, *UNREADABLE):  # the bound by bytes still holds
            body = self._body(request, self._learned(request, self._login))
            counted = encode({name: body[name] for name in _COUNTED if name in body})
            connection = await sdk_client(Connection, await self._current_login())
            return int(await connection.count_tokens(counted) * 1.02) + 50  # the API calls its count an estimate
        return None

    def _encode(self, request: Request) -> bytes:
        return encode(self._body(request, self._learned(request, self._login)))

    def _body(self, request: Request, remedies: Set[Remedy]) -> Json:
        if not _CLAUDE.search(self.name):  # llama.cpp, for one, answers as if the document were not there
            sent = (block for message in request.state.transcript for block in media_in(message["content"]))
            if document := next((block for block in sent if block["type"] == "document" and "tokens" in block), None):
                raise ModelError(f"{self.name} cannot take {describe([document])}. Use Claude, or send its text.")
        return body_of(self.name, request, self.cache, remedies, self._marks_last_block)

    async def _send(self, request: Request, login: Login, remedies: Set[Remedy]) -> Completion:
        from fleet.models.anthropic.connection import ERRORS

        body = self._body(request, remedies)
        if streamed := bool(request.on_text or request.max_tokens > LONGEST_UNSTREAMED):
            body["stream"] = True
        sent = pieces_of(body, request)
        try:
            message, headers = await self._post(sent, login, streamed, request)
            return completion_of(message, headers, Tariff(self.price, not self._price))
        except ERRORS as error:
            raise failure_of(error, self.name, login) from error
        except UNREADABLE as error:
            raise unreadable(self.name, error) from error

    async def _post(
        self, body: list[bytes], login: Login, streamed: bool, request: Request
    ) -> tuple[Json, Mapping[str, str]]:
        from fleet.models.anthropic.connection import Connection
        from fleet.models.connections import sdk_client

        connection = await sdk_client(Connection, login)
        return await connection.post(body, streamed, request.on_text)

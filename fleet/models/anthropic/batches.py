"""The Message Batches API. Every failure is a ModelError."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import orjson

from fleet.core.messages import Json
from fleet.models.anthropic.replies import classify, completion_of
from fleet.models.base import Completion, ErrorKind, ModelError, Request
from fleet.models.hosted import UNREADABLE, storable, unreadable

if TYPE_CHECKING:
    import anthropic

_LASTING = ("authentication_error", "permission_error", "billing_error", "not_found_error")


class Batches:
    def __init__(
        self, name: str, encode: Callable[[Request], bytes], client: Callable[[], Awaitable[anthropic.AsyncAnthropic]]
    ) -> None:
        self._name, self._encode, self._connect = name, encode, client

    def encode(self, request: Request) -> bytes:
        return self._encode(request)

    async def create(self, bodies: Mapping[str, bytes]) -> str:
        import httpx2

        requests = [{"custom_id": key, "params": orjson.Fragment(body)} for key, body in bodies.items()]
        try:
            async with self._client() as client:
                content = orjson.dumps({"requests": requests})
                response = await client.post("/v1/messages/batches", content=content, cast_to=httpx2.Response)
        except ModelError as error:
            if (
                error.kind != ErrorKind.UNKNOWN_MODEL
            ):  # a wrong model shows only in the results, so this 404 is the path's
                raise
            message = f"The server of {self._name} has no batch API. Cancel the job, and run it without economy."
            raise ModelError(message, ErrorKind.PERMANENT) from error
        return str(response.json()["id"])

    async def duration(self, id: str) -> float | None:
        """How many seconds the batch took, or None until it has ended."""
        async with self._client() as client:
            batch = await client.messages.batches.retrieve(id)
        if batch.processing_status != "ended":
            return None
        return ((batch.ended_at or batch.created_at) - batch.created_at).total_seconds()

    async def cancel(self, id: str) -> None:
        try:
            async with self._client() as client:
                await client.messages.batches.cancel(id)
        except ModelError as error:
            if error.kind != ErrorKind.INVALID:  # it has ended already
                raise

    async def made_since(self, moment: float, size: int) -> list[str]:
        """The account's batches of this many requests, whoever made them."""
        found = []
        async with self._client() as client:
            async for batch in client.messages.batches.list(limit=100):
                if batch.created_at.timestamp() < moment:
                    break
                if sum(batch.request_counts.model_dump().values()) == size:
                    found.append(batch.id)
        return found

    async def results(self, id: str) -> AsyncIterator[tuple[str, Completion | ModelError]]:
        """Each request's key and outcome, in any order."""
        async with self._client() as client:
            async for line in await client.messages.batches.results(id):
                try:
                    outcome = self._outcome(storable(line.result.to_dict(warnings=False)))
                except UNREADABLE as error:
                    outcome = unreadable(self._name, error)
                yield line.custom_id, outcome

    def _outcome(self, result: Json) -> Completion | ModelError:
        if result["type"] == "succeeded":
            return completion_of(result["message"], {})
        if result["type"] != "errored":
            return ModelError(f"The request to {self._name} was {result['type']} in its batch.", ErrorKind.TRANSIENT)
        error = result["error"]["error"]
        text = f"{self._name} answered in a batch: {error['message'].rstrip('.')}."
        if error["type"] in ("invalid_request_error", "request_too_large"):
            return ModelError(text)
        return ModelError(text, ErrorKind.PERMANENT if error["type"] in _LASTING else ErrorKind.TRANSIENT)

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[anthropic.AsyncAnthropic]:
        import anthropic
        import httpx2

        try:
            yield await self._connect()
        except (anthropic.AnthropicError, httpx2.TransportError) as error:
            raise classify(error, f"The batch API of {self._name}") from error

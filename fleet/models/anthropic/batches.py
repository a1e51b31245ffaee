"""The Message Batches API. Every failure is a ModelError."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import orjson

from fleet.core.messages import Json
from fleet.models.anthropic.replies import STATUSES, completion_of, failure_of
from fleet.models.anthropic.usage import Tariff
from fleet.models.base import Completion, ErrorKind, Login, ModelError, Request
from fleet.models.blocks import checked
from fleet.models.failures import UNREADABLE, Refused, unreadable
from fleet.models.wire import storable

if TYPE_CHECKING:
    import anthropic

LONGEST_CALL_SECONDS = 1800  # a batch may be 256 MB


class Batches:
    def __init__(
        self, name: str, tariff: Tariff, encode: Callable[[Request], bytes], login: Callable[[], Awaitable[Login]]
    ) -> None:
        self._name, self._tariff, self._encode, self._login = name, tariff, encode, login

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
        async with self._client() as client:
            lines = aiter(await client.messages.batches.results(id))
        while True:
            async with self._limited():  # never around the yield, or it would time the caller
                line = await anext(lines, None)
            if line is None:
                return
            try:
                outcome = self._outcome(storable(line.result.to_dict(warnings=False)))
            except UNREADABLE as error:
                outcome = unreadable(self._name, error)
            yield line.custom_id, outcome

    def _outcome(self, result: Json) -> Completion | ModelError:
        if result["type"] == "succeeded":
            return checked(completion_of(result["message"], {}, self._tariff))
        if result["type"] != "errored":
            return ModelError(f"The request to {self._name} was {result['type']} in its batch.", ErrorKind.TRANSIENT)
        error = result["error"]["error"]
        status, code = STATUSES.get(error["type"], 500), (error.get("details") or {}).get("error_code") or ""
        refusal = Refused(f"In a batch, {self._name}", status, error["message"], {}, code=code)
        # A batch has no pace to slow, and its other requests share its model.
        in_a_batch = {ErrorKind.QUOTA: ErrorKind.TRANSIENT, ErrorKind.UNKNOWN_MODEL: ErrorKind.PERMANENT}
        return ModelError(str(refusal), in_a_batch.get(refusal.kind, refusal.kind))

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[anthropic.AsyncAnthropic]:
        from fleet.models.anthropic.connection import Connection
        from fleet.models.connections import sdk_client

        async with self._limited():
            yield (await sdk_client(Connection, await self._login())).sdk

    @contextlib.asynccontextmanager
    async def _limited(self) -> AsyncIterator[None]:
        from fleet.models.anthropic.connection import ERRORS

        api = f"The batch API of {self._name}"
        try:
            async with asyncio.timeout(LONGEST_CALL_SECONDS):
                yield
        except ERRORS as error:
            raise failure_of(error, api, await self._login()) from error
        except TimeoutError:
            raise ModelError(f"{api} took too long to answer.", ErrorKind.TRANSIENT, billed=True) from None

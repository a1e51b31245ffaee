"""Sending a body through OpenAI's SDK, and reading its failures. Importing this is slow."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import httpx2
import openai

from fleet.core.messages import Json
from fleet.models.base import Login, ModelError
from fleet.models.connections import BROKEN, Transport, connection_failed, sdk_client
from fleet.models.failures import Refused, ended_early
from fleet.models.openai import chat_replies, responses
from fleet.models.wire import parse, storable

_STATUSES = {"rate_limit_exceeded": 429, "insufficient_quota": 429, "context_length_exceeded": 400}
_STATUSES |= {"invalid_prompt": 400, "401": 401, "402": 402, "413": 413, "429": 429}


def _connect(login: Login, transport: Transport) -> openai.AsyncOpenAI:
    client = openai.AsyncOpenAI(
        api_key=login.key or "none",  # left empty, the SDK would take the one in the environment
        admin_api_key="",
        base_url=login.url,
        default_headers=dict(login.headers),
        max_retries=0,  # the runner retries, knowing what every other worker has seen
        timeout=login.read_seconds,
        http_client=transport.http_client(),
    )
    if not login.trusts_environment:  # the SDK has read these from the environment, and has no option not to
        client.organization, client.project, client._custom_headers = None, None, dict(login.headers)
    return client


async def post(
    model: str, login: Login, path: str, body: bytes, on_text: Callable[[str], None] | None
) -> tuple[Json, Mapping[str, str]]:
    client = await sdk_client(_connect, login)
    try:
        if not on_text:
            response = await client.post(path, content=body, cast_to=httpx2.Response)
            return parse(response.content), response.headers
        events = await client.post(
            path, content=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
        )
        async with events:
            return storable(await _read_stream(events, on_text)), events.response.headers
    except (openai.APIConnectionError, *BROKEN) as error:
        raise connection_failed(model, login.url, error) from error
    except openai.APIStatusError as error:
        said, code = _message_and_code(error.body or error.message, login)
        headers = error.response.headers
        raise Refused(model, error.status_code, said, headers, code=code, key=login.key_source) from error
    except openai.APIError as error:
        raise broke_off(model, error.body or error.message, login) from error


async def get(login: Login, url: str) -> Any:
    try:
        return await (await sdk_client(_connect, login)).get(url, cast_to=object)
    except openai.APIError as error:
        raise ModelError(login.redact(error.message)) from error


async def _read_stream(events: openai.AsyncStream[Any], on_text: Callable[[str], None]) -> Json:
    stream: responses.Stream | chat_replies.Stream | None = None
    async for event in events:
        stream = stream or (responses.Stream() if "type" in event and "choices" not in event else chat_replies.Stream())
        if text := stream.add(event):
            on_text(text)
    if not stream:
        raise ended_early()
    return stream.whole()


def broke_off(model: str, error: object, login: Login) -> ModelError:
    """For an error that came after HTTP 200. Unless its code says otherwise, another try may succeed."""
    said, code = _message_and_code(error, login)
    return Refused(model, _STATUSES.get(code, 500), said, {}, code=code, key=login.key_source, billed=True)


def _message_and_code(error: Any, login: Login) -> tuple[str, str]:
    error = error[0] if isinstance(error, list) else error  # Gemini sends a list
    error = error.get("error") or error if isinstance(error, dict) else error
    if not isinstance(error, dict):
        return login.redact(str(error)), ""
    upstream = (error.get("metadata") or {}).get("raw") or ""  # OpenRouter's own message says only that there was one
    said = f"{error.get('message') or error} {upstream}".strip()
    return login.redact(said), str(error.get("code") or error.get("type") or "")

"""OpenAI through its Responses API, and any server that speaks Chat Completions, such as vLLM and llama.cpp."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import urlsplit

from fleet.core import media
from fleet.core.messages import Json
from fleet.core.records import digest
from fleet.core.usage import Price, Tally
from fleet.models.base import Completion, ErrorKind, Login, ModelError, Request
from fleet.models.failures import UNREADABLE, Refused, missing_extra, unreadable
from fleet.models.hosted import Hosted, Remedy
from fleet.models.openai import chat, chat_replies, responses
from fleet.models.openai.common import Target, cost_of, tally_of
from fleet.models.prices import listing, vendor_at
from fleet.models.wire import encode

_OPENAI_URL = "https://api.openai.com/v1"
_MINI_IMAGE_FACTOR = 20  # gpt-4o-mini counts 5,667 tokens for each tile of a picture, far past the usual bound
_CURRENT_MODEL = re.compile(r"gpt-([5-9]|[1-2]\d)(?!\d)")  # some of these take tools only through the Responses API


class OpenAI(Hosted):
    """Without `base_url`, it uses OPENAI_BASE_URL and OPENAI_API_KEY where the request is made.

    With one, that server gets `api_key` or no key at all: what is in the environment is meant for another address.
    `api` defaults to "responses" at OpenAI and for GPT-5 and later behind a gateway, and to "chat" elsewhere.
    """

    provider = "openai"
    unlisted_window = 32_768
    max_output_tokens = 16_384
    _key_variable = "OPENAI_API_KEY"

    def __init__(self, name: str, *, api: Literal["responses", "chat"] | None = None, **options: Any) -> None:
        if api not in (None, "responses", "chat"):
            raise ValueError(f"api is 'responses' or 'chat', not {api!r}.")
        super().__init__(name, **options)
        self._api = api

    @property
    def _login(self) -> Login:
        login = self._given
        if login.url:
            return login
        if not login.key:
            source = f"{self._key_variable} where the agents run"
            login = login._replace(key=os.environ.get(self._key_variable), key_source=source)
        return self._at_usual_address(login)

    def _at_usual_address(self, login: Login) -> Login:
        return login._replace(url=os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL, trusts_environment=True)

    def highest_price(self, request: Request) -> Price | None:
        media_sent = (block for message in request.state.transcript for block in media.media_in(message["content"]))
        if (price := self.price) and "gpt-4o-mini" in self.name and any(media_sent):
            return replace(price, input=price.input * _MINI_IMAGE_FACTOR)
        return price

    def quota_tokens(self, used: Tally) -> int:
        return used.prompt_tokens

    def prepare(self) -> None:
        try:
            import fleet.models.openai.connection  # noqa: F401
        except ImportError:
            raise missing_extra(self.source, "openai") from None
        super().prepare()

    async def _send(self, request: Request, login: Login, remedies: Set[Remedy]) -> Completion:
        self.prepare()
        from fleet.models.openai.connection import post

        if not login.key and login.url == _OPENAI_URL:
            raise ModelError("There is no API key. Set OPENAI_API_KEY where the agents run.", ErrorKind.PERMANENT)
        target = self._target(login, remedies)
        if self._prefers_responses(request) != (Remedy.OTHER_API in remedies):
            path, body = responses.PATH, responses.body_of(request, target)
        else:
            path, body = (
                chat.PATH,
                chat.body_of(request, target, target.by_openai or Remedy.NEWER_LIMIT_NAME in remedies),
            )
        sent = encode(body)
        try:
            reply, headers = await post(self.name, login, path, sent, request.on_text)
            return self._read(reply, headers, request, target, login)
        except UNREADABLE as error:
            raise unreadable(self.name, error) from error

    def _read(
        self, reply: Json, headers: Mapping[str, str], request: Request, target: Target, login: Login
    ) -> Completion:
        from fleet.models.openai.connection import broke_off

        reader = chat_replies if "choices" in reply else responses
        if error := reply.get("error") or reader.error_in(reply):
            raise broke_off(self.name, error, login)
        blocks, stop_reason = reader.read(reply, request.setup, target)
        if not (usage := reply.get("usage")):  # an estimate, since a budget could not hold against free replies
            used = Tally(input_tokens=likely_tokens(request) * 4 // 3, output_tokens=len(encode(blocks)) // 3)
            return Completion(blocks, stop_reason, used, headers)
        return Completion(blocks, stop_reason, tally_of(usage), headers, cost=None if self._price else cost_of(usage))

    def _target(self, login: Login, remedies: Set[Remedy]) -> Target:
        vendor = vendor_at(login.url)
        is_listed = vendor is None and listing(self.provider, self.name).price and "oss" not in self.name
        by_openai = bool(is_listed or vendor == "azure" or _is_openai(login.url))
        origin = f"{self.source}@{digest(login.url, size=4)}"
        return Target(
            self.name, origin, vendor, by_openai, Remedy.SHOW_SCHEMA in remedies, Remedy.DROP_THINKING in remedies
        )

    def _prefers_responses(self, request: Request) -> bool:
        url = self._login.url
        if self._api or not responses.can_take(request):
            return self._api == "responses"
        return _is_openai(url) or bool(_CURRENT_MODEL.match(self.name) and vendor_at(url) in (None, "azure"))

    def _remedies_for(self, refusal: Refused, request: Request) -> set[Remedy]:
        remedies, invalid = super()._remedies_for(refusal, request), refusal.kind == ErrorKind.INVALID
        if invalid and "max_completion_tokens" in refusal.said:
            remedies.add(Remedy.NEWER_LIMIT_NAME)
        if self._prefers_responses(request):
            wrong_api = refusal.status in (404, 405, 501) and "model_not_found" not in refusal.said
            wrong_api |= "not supported with the Responses API" in refusal.said
        else:
            wrong_api = "v1/responses" in refusal.said or "Responses API" in refusal.said
        return remedies | {Remedy.OTHER_API} if wrong_api and not self._api else remedies


def _is_openai(url: str | None) -> bool:
    return f".{urlsplit(url or '').hostname}".endswith(".api.openai.com")


def likely_tokens(request: Request) -> int:
    return len(request.setup.packed) // 4 + sum(media.likely_size_of(m["content"]) for m in request.state.transcript)

"""Ollama, which speaks Chat Completions but cuts a long prompt without saying so."""

from __future__ import annotations

import asyncio
import contextlib
import os
from urllib.parse import urlsplit

from fleet.core.usage import Price
from fleet.models.base import Completion, ErrorKind, Login, ModelError, Request
from fleet.models.failures import UNREADABLE
from fleet.models.openai.model import OpenAI, likely_tokens

SMALLEST_DEFAULT_WINDOW = 4096
_ASKING_SECONDS = 5


class Ollama(OpenAI):
    """A model of the Ollama at OLLAMA_HOST, with OLLAMA_API_KEY if that is set. It is free unless given a price.

    Its window depends on the server's memory, and can be asked for only once a reply has loaded the model.
    """

    provider = "ollama"
    _key_variable = "OLLAMA_API_KEY"
    _reported_window: int | None = None

    @property
    def price(self) -> Price:
        return self._price or Price(0, 0)

    @property
    def context_window(self) -> int:
        assumed = self.unlisted_window if self._is_in_the_cloud else SMALLEST_DEFAULT_WINDOW
        return self._context_window or self._reported_window or assumed

    @property
    def _is_in_the_cloud(self) -> bool:
        return self.name.endswith("cloud") or urlsplit(self._login.url or "").hostname == "ollama.com"

    def _at_usual_address(self, login: Login) -> Login:
        host = (os.environ.get("OLLAMA_HOST") or "127.0.0.1").rstrip("/").removesuffix("/v1")
        if "://" not in host:  # as Ollama's own client reads it
            host = f"http://{host}" if urlsplit(f"//{host}").port else f"http://{host}:11434"
        return login._replace(url=f"{host}/v1")

    async def complete(self, request: Request) -> Completion:
        completion = await super().complete(request)
        if self._is_in_the_cloud:
            return completion
        self._reported_window = self._reported_window or await self._ask_for_window()
        window = self._reported_window or self.context_window
        if (tokens := likely_tokens(request)) > window >= completion.used.prompt_tokens:
            raise ModelError(
                f"The prompt has about {tokens:,} tokens, and Ollama cuts it to the {window:,} that it gives "
                f"{self.name}. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH.",
                ErrorKind.TOO_LONG,
            )
        return completion

    async def _ask_for_window(self) -> int | None:
        from fleet.models.openai.connection import get

        login = await self._current_login()
        with contextlib.suppress(ModelError, TimeoutError, *UNREADABLE):
            async with asyncio.timeout(_ASKING_SECONDS):
                running = await get(login, f"{(login.url or '').rstrip('/').removesuffix('/v1')}/api/ps")
            for model in running["models"]:
                if model["name"] in (self.name, f"{self.name}:latest"):
                    return int(model["context_length"])
        return None

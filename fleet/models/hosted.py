"""What the models behind an HTTP API have in common: keys, prices, a time limit, and mending a refused request."""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Set
from enum import IntEnum, auto

from fleet.core import media
from fleet.core.errors import describe
from fleet.core.quota import Quota
from fleet.core.records import digest
from fleet.core.usage import Price
from fleet.models.base import READ_SECONDS, Completion, ErrorKind, Login, Model, ModelError, Request
from fleet.models.blocks import THINKING_DROPPED, checked, unfenced
from fleet.models.failures import Refused
from fleet.models.prices import Listing, listing, vendor_at

log = logging.getLogger("fleet.models")

SLOWEST_TOKENS_A_SECOND = 10
_STALE_THINKING = re.compile(r"signature|thinking.? block|different conversation|encrypted.content|reasoning", re.I)
_ABOUT_THE_SCHEMA = re.compile(r"schema|grammar|(response_|output_|output_config\.|text\.)format|structured out", re.I)
_ABOUT_MEDIA = re.compile(r"image|pdf|multi-?modal|file input", re.I)


class Remedy(IntEnum):
    """A change to a request that the provider has refused. A refusal costs nothing, so it is sent again at once."""

    DROP_THINKING = auto()  # it is bound to another account, or to a prompt that has since changed
    SHOW_SCHEMA = auto()  # the provider cannot hold the model to it
    OTHER_API = auto()  # of OpenAI's two
    NEWER_LIMIT_NAME = auto()  # max_completion_tokens


class Hosted(Model):
    """Its price and its context window are the listed ones, unless they are given.

    `api_key` may be a function, sync or async, which is called for each request. `headers` go with each request.
    `timeout` is the most seconds for one reply. `cache` is whether requests carry cache breakpoints.
    """

    unlisted_window = 200_000

    def __init__(
        self,
        name: str,
        *,
        api_key: str | Callable[[], str | Awaitable[str]] | None = None,
        base_url: str | None = None,
        headers: Mapping[str, str] | None = None,
        price: Price | None = None,
        context_window: int | None = None,
        max_output_tokens: int | None = None,
        quota: Quota | None = None,
        timeout: float | None = None,
        cache: bool = True,
    ) -> None:
        self.name, self.quota, self.cache = name, quota, cache
        self.max_output_tokens = max_output_tokens or self.max_output_tokens
        self._get_key = api_key if callable(api_key) else None
        if callable(api_key):  # its name stands for the key, so that the account outlasts a rotation
            api_key = f"function {getattr(api_key, '__qualname__', type(api_key).__qualname__)}"
        self._given = Login(api_key, base_url, _checked(headers or {}), max(timeout or 0, READ_SECONDS))
        self._price, self._context_window, self._timeout = price, context_window, timeout

    @property
    @abstractmethod
    def _login(self) -> Login:
        """What was given, completed from the environment of this process."""

    @abstractmethod
    async def _send(self, request: Request, login: Login, remedies: Set[Remedy]) -> Completion:
        """Send the request once."""

    @property
    def account(self) -> str:
        login = self._login
        return _account(login.key, login.url, *login.place)

    @property
    def _listing(self) -> Listing:
        return listing(vendor_at(self._login.url) or self.provider, self.name)

    @property
    def price(self) -> Price | None:
        return self._price or self._listing.price

    @property
    def context_window(self) -> int:
        return self._context_window or self._listing.context_window or self.unlisted_window

    def prepare(self) -> None:
        from fleet.models.connections import tls_context

        _ = self._listing, tls_context()

    async def complete(self, request: Request) -> Completion:
        seconds = self._timeout or READ_SECONDS + request.max_tokens / SLOWEST_TOKENS_A_SECOND
        try:
            async with asyncio.timeout(seconds):
                completion = checked(await self._send_until_accepted(request))
        except TimeoutError:
            message = f"{self.name} did not finish its reply in {seconds:,g} s. If it is that slow, raise its timeout=."
            raise ModelError(message, ErrorKind.TRANSIENT, billed=True) from None
        return unfenced(completion) if request.setup.output_schema else completion

    async def _send_until_accepted(self, request: Request) -> Completion:
        login = await self._current_login()
        learned = self._learned(request, login)
        remedies, may_renew = set(learned), True
        while True:
            try:
                completion = await self._send(request, login, remedies)
                break
            except Refused as refusal:
                if refusal.status == 401 and may_renew and (renewed := await self._current_login()) != login:
                    login, may_renew = renewed, False  # the key was rotated while the request was on its way
                elif not refusal.billed and (untried := self._remedies_for(refusal, request) - remedies):
                    remedies.add(remedy := min(untried))
                    log.info("%s Sending it again with the remedy %s.", refusal, remedy.name.lower())
                else:
                    raise self._explained(refusal, request) from refusal.__cause__
        learned |= remedies - {Remedy.DROP_THINKING}
        if Remedy.DROP_THINKING in remedies:
            return completion._replace(blocks=[THINKING_DROPPED, *completion.blocks])
        return completion

    def _learned(self, request: Request, login: Login) -> set[Remedy]:
        return _learned(login.url, login.place, self.name, request.setup.digest)

    async def _current_login(self) -> Login:
        if not self._get_key:
            return self._login
        try:
            key = await asyncio.to_thread(self._get_key)  # it may ask a secret store
            key = await key if inspect.isawaitable(key) else key
        except Exception as error:
            message = f"The api_key function of {self.name} failed. {describe(error)}"
            raise ModelError(message, ErrorKind.TRANSIENT, unreached=True) from error
        if not isinstance(key, str) or not key.strip():
            raise ModelError(f"The api_key function of {self.name} must return a key, as text.", ErrorKind.PERMANENT)
        return self._login._replace(key=key.strip())

    def _remedies_for(self, refusal: Refused, request: Request) -> set[Remedy]:
        remedies = set()
        if refusal.kind == ErrorKind.INVALID and _STALE_THINKING.search(refusal.said) and request.state.is_signed:
            remedies.add(Remedy.DROP_THINKING)
        if refusal.kind == ErrorKind.INVALID and request.setup.output_schema and _ABOUT_THE_SCHEMA.search(refusal.said):
            remedies.add(Remedy.SHOW_SCHEMA)
        return remedies

    def _explained(self, refusal: Refused, request: Request) -> ModelError:
        """Servers refuse media in many ways, some of which look like an outage or a wrong name."""
        likely = refusal.kind == ErrorKind.INVALID or (
            refusal.status in (404, 500) and _ABOUT_MEDIA.search(refusal.said)
        )
        sent = [block for message in request.state.transcript for block in media.media_in(message["content"])]
        if not (likely and sent):
            return refusal
        return ModelError(
            f"{self.name} refused a request that holds {media.describe(sent[-1:])}: {refusal.message}. "
            f"If it cannot take {sent[-1]['type']}s, use a model that can, or send text."
        )


def _checked(headers: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and isinstance(value, str)):
            raise ValueError(f"The header {name!r} needs a plain name, and text as its value.")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"The value of the header {name!r} must be one line of ASCII.")
    return tuple(headers.items())


@functools.lru_cache(maxsize=64)
def _account(*parts: str | None) -> str:
    return digest(*parts, size=6)


@functools.lru_cache(maxsize=1024)
def _learned(url: str | None, place: object, model: str, setup: str) -> set[Remedy]:
    """The remedies that such requests have needed in this process. The caller adds to the set."""
    return set()

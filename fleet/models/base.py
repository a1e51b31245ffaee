"""What the runner needs of a model. Retries, money and quota are the runner's business, not a model's."""

from __future__ import annotations

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, TypeVar

from fleet.core.errors import FleetError
from fleet.core.messages import Json, Message, Setup
from fleet.core.quota import Quota
from fleet.core.state import State
from fleet.core.usage import Price, Tally
from fleet.models.wire import parse

T = TypeVar("T")
READ_SECONDS = 600.0  # of silence, after which a connection is given up
NO_ANSWER = "no_answer"
"""The stop reason of a reply that the provider calls finished, but that holds only thinking."""
INVALID_JSON = "INVALID_JSON"
"""The only argument of a call whose arguments were no JSON object. Tools refuse it, and the model tries again."""


def arguments_of(given: Any) -> Json:
    """A call's arguments, from an object or from its JSON, which some models encode twice."""
    arguments = given or {}
    try:
        while isinstance(arguments, str):
            arguments = parse(arguments)
    except ValueError:
        return {INVALID_JSON: given}
    return arguments if isinstance(arguments, dict) else {INVALID_JSON: given}


class Login(NamedTuple):
    """Where a request goes, and as whom."""

    key: str | None
    url: str | None
    headers: tuple[tuple[str, str], ...] = ()
    read_seconds: float = READ_SECONDS
    key_source: str = "its api_key"  # for messages
    trusts_environment: bool = False  # the address is the one that the SDK's own variables are meant for
    place: tuple[str | None, ...] = ()  # a cloud's region and project

    def redact(self, text: str) -> str:
        """Some servers repeat a key that they refuse."""
        for secret in (self.key, *(value for _, value in self.headers)):
            text = text.replace(secret, "[secret]") if secret and len(secret) >= 8 else text
        return text

    def __repr__(self) -> str:
        return "<login>"


@dataclass(slots=True)
class Request:
    state: State
    setup: Setup
    max_tokens: int
    options: Json  # merged into the provider's request
    on_text: Callable[[str], None] | None = None  # set while someone wants the text as it comes
    distributed: bool = False  # other processes may be serving the same agent
    cache_for: str | None = "5m"  # how long the provider should keep the history, or None for not at all
    probably_last: bool = False  # so it should read the provider's cache, but add nothing to it
    kept: dict[object, Any] = field(default_factory=dict)  # for the model, from one of a run's requests to the next

    @property
    def messages(self) -> list[Message]:
        return self.state.messages

    @property
    def prompt(self) -> str:
        return self.messages[0].text

    @property
    def turn(self) -> int:
        """How many replies the run has had."""
        return self.state.turn


class Completion(NamedTuple):
    blocks: list[Json]
    stop_reason: str  # in the Messages API's words
    used: Tally = Tally()  # the runner fills in the cost and the count of requests
    headers: Mapping[str, str] = {}
    written_for_an_hour: int = 0  # of the cache writes
    cost: int | None = None  # nano-dollars, where the reply itself settles what it cost
    context_tokens: int | None = None  # the conversation's size with this reply, where `used` sums several passes


class ErrorKind(StrEnum):
    """What a failed request calls for. The values are stored with turns that failed in a provider's batch."""

    QUOTA = "quota"  # try again, more slowly
    TRANSIENT = "passing"  # try again
    PERMANENT = "lasting"  # pause the job, since every request would fail alike
    UNKNOWN_MODEL = "unknown_model"  # pause a batch, or fail a single run
    INVALID = "invalid"  # fail this run only
    TOO_LONG = "too_long"  # the prompt does not fit the context window: shorten it, or stop this run


class ModelError(FleetError):
    """A request failed. `billed` says that it may have been charged for, and `unreached` that nothing connected."""

    def __init__(
        self,
        message: str,
        kind: ErrorKind = ErrorKind.INVALID,
        *,
        billed: bool = False,
        unreached: bool = False,
        retry_after: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.billed, self.retry_after, self.headers = kind, billed, retry_after, headers or {}
        self.unreached = unreached


class BatchApi(Protocol):
    """A provider's way to answer many requests later, for less. Every failure is a ModelError."""

    def encode(self, request: Request) -> bytes:
        """The request as `create` takes it."""

    async def create(self, bodies: Mapping[str, bytes]) -> str:
        """Send encoded requests, each under a key, and return the batch's id."""

    async def duration(self, id: str) -> float | None:
        """How many seconds the batch took, or None until it has ended."""

    async def cancel(self, id: str) -> None:
        """Cancel the batch, unless it has ended."""

    async def made_since(self, moment: float, size: int) -> list[str]:
        """The account's batches of this many requests, whoever made them."""

    def results(self, id: str) -> AsyncIterator[tuple[str, Completion | ModelError]]:
        """Each request's key and outcome, in any order."""


class Model(ABC):
    name: str
    provider = "custom"
    max_output_tokens = 64_000
    quota: Quota | None = None  # a lower ceiling than the provider's

    @property
    def price(self) -> Price | None:
        return None

    @property
    def context_window(self) -> int:
        return 200_000

    @property
    def account(self) -> str | None:
        """Requests with the same account share a quota. None means that there is no provider to pace."""
        return None

    @property
    def source(self) -> str:
        return f"{self.provider}/{self.name}"

    @property
    def choices(self) -> tuple[Model, ...]:
        """The models that may answer a request to this one, best first."""
        return (self,)

    @property
    def batch_api(self) -> BatchApi | None:
        return None

    def highest_price(self, request: Request) -> Price | None:
        """The price with every surcharge that the provider may add to this request. Budgets reserve by it."""
        return self.price

    def quota_tokens(self, used: Tally) -> int:
        """How many of a reply's prompt tokens count against the provider's quota."""
        return used.input_tokens + used.cache_write_tokens

    def warms_cache(self, request: Request) -> bool:
        """Whether one sibling should put the shared prefix into the provider's cache before the others ask."""
        return False

    def accepts_empty(self, request: Request) -> bool:
        """Whether the provider takes this request with a `max_tokens` of 0, which only fills its cache."""
        return False

    async def count_tokens(self, request: Request) -> int | None:
        """No fewer tokens than the prompt has, where the provider will count them. It never raises ModelError."""
        return None

    def prepare(self) -> None:  # noqa: B027
        """Load whatever is slow to load. Workers call it before they take any work."""

    @abstractmethod
    async def complete(self, request: Request) -> Completion:
        """Make one attempt. Raise ModelError if the provider fails."""

    def __repr__(self) -> str:
        return f"<model {self.source}>"


_clients: dict[tuple[int, asyncio.AbstractEventLoop, Any], tuple[Any, AsyncIterator[None]]] = {}


async def client_for(key: Any, make: Callable[[], T], close: Callable[[T], Awaitable[None]]) -> T:
    """One client for each process, event loop and key, closed when that loop shuts down."""
    slot = (os.getpid(), asyncio.get_running_loop(), key)
    if slot not in _clients:
        client = make()

        async def lifetime() -> AsyncIterator[None]:  # a loop finalises its async generators before it closes
            try:
                yield
            finally:
                del _clients[slot]
                if slot[0] == os.getpid():  # after a fork, its connections are still the parent's
                    await close(client)

        _clients[slot] = (client, lifetime())
        await anext(_clients[slot][1])
    found: T = _clients[slot][0]
    return found

"""What the models behind an HTTP API have in common."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import orjson

from fleet.core.quota import Quota
from fleet.core.usage import Price
from fleet.models.base import ErrorKind, Model, ModelError
from fleet.models.prices import listing

CONNECT_SECONDS, READ_SECONDS = 30, 600
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)
"""What reading a reply of the wrong shape raises."""
_TOO_LONG = re.compile(
    r"(prompt|input) (is )?too (long|large)|context[ _](length|window|size|limit)|maximum (prompt|model) length"
    r"|input token count.*exceeds|reduce the length of the messages|too many (input|total text) (tokens|bytes)",
    re.IGNORECASE,
)
"""Few providers give this refusal a code of its own, so their wording has to tell."""


class Hosted(Model):
    """Its price and its context window are the listed ones, unless they are given.

    `cache` is whether requests carry cache breakpoints, in an API that has them.
    """

    unlisted_window = 200_000

    def __init__(
        self,
        name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        price: Price | None = None,
        context_window: int | None = None,
        max_output_tokens: int | None = None,
        quota: Quota | None = None,
        cache: bool = True,
    ) -> None:
        self.name, self.quota, self.cache = name, quota, cache
        self.max_output_tokens = max_output_tokens or self.max_output_tokens
        self._api_key, self._base_url = api_key, base_url
        self._price, self._context_window = price, context_window

    @property
    def price(self) -> Price | None:
        return self._price or listing(self.provider, self.name).price

    @property
    def context_window(self) -> int:
        return self._context_window or listing(self.provider, self.name).context_window or self.unlisted_window


def error_for(
    status: int, text: str, headers: Mapping[str, str], *, key: str, spent: bool, billed: bool = False
) -> ModelError:
    """`key` says where the API key comes from, and `spent` that the account is out of money."""
    if status in (401, 403):
        return ModelError(f"{text} Check {key}.", ErrorKind.PERMANENT)
    if status == 402 or spent:
        return ModelError(f"{text} Raise the account's spend limit, or add credit.", ErrorKind.PERMANENT)
    if status == 413 or (status in (400, 422) and _TOO_LONG.search(text)):
        return ModelError(text, ErrorKind.TOO_LONG)
    if status == 404:
        return ModelError(f"{text} Check the model's name, and the server's address.", ErrorKind.UNKNOWN_MODEL)
    if (status < 500 and status not in (408, 409, 429)) or headers.get("x-should-retry") == "false":
        return ModelError(text, ErrorKind.PERMANENT if status == 429 else ErrorKind.INVALID, billed=billed)
    wait = retry_after(headers)
    return ModelError(
        text,
        ErrorKind.QUOTA if status == 429 else ErrorKind.TRANSIENT,
        billed=billed,
        retry_after=wait,
        headers=headers,
    )


def retry_after(headers: Mapping[str, str]) -> float | None:
    seconds = headers.get("retry-after", "")
    return float(seconds) if seconds.replace(".", "", 1).isdecimal() else None


def unreadable(model: str, error: Exception) -> ModelError:
    return ModelError(f"{model} sent a reply that cannot be read ({error!r:.200}).", ErrorKind.TRANSIENT, billed=True)


def whole_characters(text: str) -> str:
    """JSON can carry half of a surrogate pair, which can be neither stored nor sent back. It becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def storable(value: Any) -> Any:
    """For JSON that an SDK has parsed."""
    return orjson.loads(whole_characters(json.dumps(value, ensure_ascii=False)))


def parse(content: str | bytes) -> Any:
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        return storable(json.loads(content))

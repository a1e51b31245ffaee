"""From the ways in which a request can fail to the ModelError that says what to do about it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from fleet.core.text import whole_characters
from fleet.models.base import ErrorKind, ModelError

UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)
"""What reading a reply of the wrong shape raises."""

# Many refusals have no code of their own, so the provider's wording has to tell them apart.
_OUT_OF_MONEY = re.compile(r"usage limits|spend limit|credit balance|insufficient balance", re.I)
_OUT_OF_MONEY_CODES = ("spend_limit_reached", "insufficient_quota")
_BAD_KEY = re.compile(r"api key (not valid|expired)|(a valid|incorrect) api key", re.I)
_SWITCHED_OFF = re.compile(r"web.(search|fetch).*(not enabled|disabled|not available|turned off)", re.I)
_NO_SUCH_MODEL = re.compile(r"model_not_found|model identifier is invalid|on-demand throughput|invalid model", re.I)
_TOO_LONG = re.compile(
    r"(prompt|input) (is )?too (long|large)|context[ _](length|window|size|limit)|maximum (prompt|model) length"
    r"|input token count.*exceeds|reduce the length of the messages|too many (input|total text) (tokens|bytes)"
    r"|too (much media|many images)|many-image request|maximum of \d+ (pdf pages|images)",
    re.I,
)


class Refused(ModelError):
    """The provider answered with an error. `said` is its message and its code."""

    def __init__(
        self,
        model: str,
        status: int,
        message: str,
        headers: Mapping[str, str],
        *,
        code: str = "",
        key: str = "the API key",  # where the key comes from
        billed: bool = False,
    ) -> None:
        message = whole_characters(message[:500]).rstrip(".")
        self.status, self.message, self.said = status, message, f"{message} {code}"
        kind, advice = _judge(status, self.said, key)
        if kind in (ErrorKind.QUOTA, ErrorKind.TRANSIENT) and headers.get("x-should-retry") == "false":
            kind = ErrorKind.PERMANENT if kind == ErrorKind.QUOTA else ErrorKind.INVALID
        text = f"{model} answered {status}: {message}. {advice}".rstrip()
        super().__init__(text, kind, billed=billed, retry_after=retry_after(headers), headers=headers)

    def __reduce__(self) -> tuple[object, ...]:
        return ModelError, (str(self), self.kind)  # an exception is otherwise copied by calling its class with its text


def _judge(status: int, said: str, key: str) -> tuple[ErrorKind, str]:
    invalid = status in (400, 422)
    if status == 402 or said.endswith(_OUT_OF_MONEY_CODES) or (invalid and _OUT_OF_MONEY.search(said)):
        return ErrorKind.PERMANENT, "Raise the account's spend limit, or add credit."
    if status in (400, 403) and _SWITCHED_OFF.search(said):
        return ErrorKind.PERMANENT, "Ask the organisation's administrator to switch it on."
    if status in (401, 403) or (invalid and _BAD_KEY.search(said)):
        return ErrorKind.PERMANENT, f"Check {key}."
    if status == 404 or (invalid and _NO_SUCH_MODEL.search(said)):
        return ErrorKind.UNKNOWN_MODEL, "Check the model's name, and the server's address."
    if status == 413 or (invalid and _TOO_LONG.search(said)):
        return ErrorKind.TOO_LONG, ""
    if status == 429:
        return ErrorKind.QUOTA, ""
    # Groq answers 400 when the model writes a call or JSON badly, which another try may well mend.
    if status >= 500 or status in (408, 409, 424) or said.endswith(("tool_use_failed", "json_validate_failed")):
        return ErrorKind.TRANSIENT, ""
    return ErrorKind.INVALID, ""


def retry_after(headers: Mapping[str, str]) -> float | None:
    seconds = headers.get("retry-after", "")
    return float(seconds) if seconds.replace(".", "", 1).isdecimal() else None


def unreadable(model: str, error: Exception) -> ModelError:
    return ModelError(f"{model} sent a reply that cannot be read ({error!r:.200}).", ErrorKind.TRANSIENT, billed=True)


def ended_early() -> ModelError:
    return ModelError("The reply's stream ended early.", ErrorKind.TRANSIENT, billed=True)


def missing_extra(source: str, extra: str) -> ModelError:
    return ModelError(f"{source} needs 'fleet-agents[{extra}]'. Install it where the agents run.", ErrorKind.PERMANENT)

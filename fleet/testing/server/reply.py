"""What a script can answer, and the message that an answer becomes."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fleet.testing.server.request import BYTES_PER_TOKEN, Json, Request, count_tokens
from fleet.testing.server.web import Cited, WebFetch, WebSearch, server_tool_blocks

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class Call:
    """A call of one of the client's tools."""

    name: str
    input: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Thinking:
    text: str = ""


Part = str | Call | Thinking | Cited | WebSearch | WebFetch | Json  # a dict is sent as the block that it is


@dataclass(frozen=True)
class Reply:
    content: Part | Sequence[Part] = ()
    stop_reason: str | None = None  # None: "tool_use" if there is a call, else "end_turn"
    delay: float = 0.0  # seconds
    hold: bool | str = False  # wait for `server.release()`, or for `server.release(hold)`
    output_tokens: int | None = None  # bill this many, whatever the content's length
    compaction_tokens: int = 0  # bill a compaction pass that read this many, which shows only in `usage.iterations`
    headers: Mapping[str, str] = field(default_factory=dict)
    # "error": an error event in mid-stream. "early": the body ends cleanly, too soon. "drop": the connection is cut.
    broken: Literal["error", "early", "drop"] | None = None


@dataclass
class Failure(Exception):
    """An HTTP error, returned or raised. `code` is the finer `error_code`, such as "enforced_spend_limit_reached"."""

    status: int
    message: str = "Scripted failure"
    headers: Mapping[str, str] = field(default_factory=dict)
    code: str | None = None

    def body(self) -> Json:
        error: Json = {"type": ERROR_TYPES.get(self.status, "api_error"), "message": self.message}
        if self.code:
            error |= {"error_code": self.code, "details": {"error_code": self.code}}
        return {"type": "error", "error": error}


Answer = Part | Sequence[Part] | Reply | Failure
Script = Callable[[Request], Answer | Awaitable[Answer]]


class Output(NamedTuple):
    content: list[Json]
    stop_reason: str
    tokens: int
    server_tool_use: Counter[str]
    results_read: list[int]  # after each server tool, the model reads the prompt again and this many tokens more


def render(request: Request, reply: Reply, thinking: bool) -> Output:
    """Turn a reply into blocks, cut off where `max_tokens` runs out."""
    room = request.body["max_tokens"]
    parts = list(reply.content) if isinstance(reply.content, list | tuple) else [reply.content]
    if thinking and parts and not isinstance(parts[0], Thinking):
        parts.insert(0, Thinking())
    content: list[Json] = []
    uses: Counter[str] = Counter()
    results_read: list[int] = []
    prefix, written = request.whole, 0
    for block in _blocks(request, parts, uses):
        if block["type"] == "thinking":
            block.setdefault("signature", prefix.digest)
        prefix = prefix.then("assistant", block)
        if block["type"].endswith("_tool_result"):
            results_read.append(prefix.tokens - request.whole.tokens)
        elif written + count_tokens(block) > room:
            return Output(content + _cut(block, room - written), "max_tokens", room, uses, results_read)
        else:
            written += count_tokens(block)
        content.append(block)
    if reply.output_tokens is not None:
        written = reply.output_tokens
    if written > room or not room:
        return Output(content, "max_tokens", room, uses, results_read)
    calls = any(block["type"] == "tool_use" for block in content)
    return Output(content, reply.stop_reason or ("tool_use" if calls else "end_turn"), written, uses, results_read)


def _blocks(request: Request, parts: Sequence[object], uses: Counter[str]) -> Iterator[Json]:
    for index, part in enumerate(parts):
        # The real API never gives the same id twice, not even for the same prompt.
        suffix = f"{request.whole.digest[:16]}_{request.attempt}_{index}"
        match part:
            case str():
                yield {"type": "text", "text": part}
            case Call():
                yield {"type": "tool_use", "id": f"toolu_{suffix}", "name": part.name, "input": part.input}
            case Thinking():
                yield {"type": "thinking", "thinking": part.text}
            case Cited():
                yield part.block()
            case WebSearch() | WebFetch():
                if part.tool not in request.tools:
                    raise ValueError(f"The script used {part.tool}, but the request offers only {request.tools}.")
                most = request.body["tools"][request.tools.index(part.tool)].get("max_uses")
                error = "max_uses_exceeded" if uses[part.tool] == most else part.error
                uses[part.tool] += not error
                yield from server_tool_blocks(part, f"srvtoolu_{suffix}", error)
            case dict():
                yield dict(part)
            case _:
                raise TypeError(f"The script answered {part!r}. Return text, a Call, a list, a Reply or a Failure.")


def _cut(block: Json, tokens: int) -> list[Json]:
    if tokens and block["type"] == "text":
        return [{**block, "text": block["text"].encode()[: tokens * BYTES_PER_TOKEN].decode(errors="ignore")}]
    if tokens and block["type"] == "tool_use":
        return [{**block, "input": {}}]  # a call that was cut off still parses
    return []

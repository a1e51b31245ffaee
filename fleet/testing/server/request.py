"""One request as a script sees it, and the prompt inside it as the cache and the signatures see it."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import orjson

from fleet.testing.server import media

Json = dict[str, Any]
BYTES_PER_TOKEN = 4


def blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(content: str | list[Json]) -> str:
    return "\n".join(block["text"] for block in blocks(content) if block["type"] == "text")


def count_tokens(block: Json) -> int:
    """A stand-in for the real tokeniser, which is not public."""
    if media.is_encoded(block):
        return media.tokens_of(block)
    match block.get("type"):
        case "text" | "thinking" as kind:
            size = len(block[kind].encode())
        case "tool_result":
            return 1 + sum(map(count_tokens, blocks(block.get("content", ""))))
        case _:
            size = len(_canonical(block))
    return -(-size // BYTES_PER_TOKEN)


def _canonical(block: Json) -> bytes:
    kept = {name: value for name, value in block.items() if value is not None and name != "cache_control"}
    return orjson.dumps(kept, option=orjson.OPT_SORT_KEYS)


class Prefix(NamedTuple):
    """The prompt up to and including one block."""

    digest: str = ""
    tokens: int = 0

    def then(self, role: str, block: Json) -> "Prefix":
        digest = hashlib.sha256(f"{self.digest}{role}".encode() + _canonical(block)).hexdigest()[:32]
        return Prefix(digest, self.tokens + count_tokens(block))


class Position(NamedTuple):
    role: str  # "tools", "system", "user" or "assistant"
    block: Json
    prefix: Prefix


@dataclass(eq=False)
class Request:
    """Times are `time.monotonic()`. The fields from `status` on are filled in when the request ends."""

    body: Json = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    at: float
    batch_id: str | None = None
    attempt: int = 0  # how many requests with this very prompt reached the script before
    status: int | None = None  # stays None when the client hangs up first
    ended_at: float | None = None
    usage: Json | None = None

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def messages(self) -> list[Json]:
        return list(self.body["messages"])

    @property
    def system(self) -> str:
        return text_of(self.body.get("system", ""))

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        return [tool["name"] for tool in self.body.get("tools", ())]

    @property
    def schema(self) -> Json | None:
        """The JSON schema that the answer must follow, if one was given."""
        schema: Json | None = self.body.get("output_config", {}).get("format", {}).get("schema")
        return schema

    @property
    def prompt(self) -> str:
        """The text of the first user message."""
        return text_of(self.messages[0]["content"])

    @property
    def text(self) -> str:
        """The text of the last message, without its tool results."""
        return text_of(self.messages[-1]["content"])

    @property
    def turn(self) -> int:
        """How many replies the conversation already holds."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def results(self) -> list[str]:
        """The text of each tool result in the last message."""
        return [text_of(block.get("content", "")) for block in self._results()]

    @property
    def errors(self) -> list[str]:
        """Those of `results` that are marked as errors."""
        return [text_of(block.get("content", "")) for block in self._results() if block.get("is_error")]

    @cached_property
    def positions(self) -> list[Position]:
        """Every block in the order that the API reads them: tools, system, messages."""
        prefix, found = Prefix(), []
        for role, block in self._blocks():
            prefix = prefix.then(role, block)
            found.append(Position(role, block, prefix))
        return found

    @property
    def whole(self) -> Prefix:
        return self.positions[-1].prefix

    def _results(self) -> list[Json]:
        return [block for block in blocks(self.messages[-1]["content"]) if block["type"] == "tool_result"]

    def _blocks(self) -> Iterator[tuple[str, Json]]:
        yield from (("tools", tool) for tool in self.body.get("tools", ()))
        yield from (("system", block) for block in blocks(self.body.get("system") or []))
        for message in self.messages:
            yield from ((message["role"], block) for block in blocks(message["content"]))

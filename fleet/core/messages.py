"""What a model sees. Blocks are in the Messages API's shape for every provider, and are never rewritten."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgpack

Json = dict[str, Any]
THINKING = ("thinking", "redacted_thinking")


def without_thinking(message: Json) -> Json:
    if isinstance(message["content"], str):
        return message
    return {
        **message,
        "content": [block for block in message["content"] if block["type"] not in THINKING] or "(no text)",
    }


def text_of(content: str | Iterable[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join([block["text"] for block in content if block["type"] == "text"])


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    args: Json
    id: str


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str | list[Json]

    @classmethod
    def user(cls, text: Any) -> Message:
        """Text, an Image or Document, or a list of those."""
        return cls("user", text)

    @classmethod
    def assistant(cls, text: str) -> Message:
        return cls("assistant", text)

    @property
    def text(self) -> str:
        return text_of(self.content)


@dataclass(frozen=True, eq=False)
class Setup:
    """The part of every request that precedes the messages. A run keeps the one it began with."""

    system: str | None
    tools: list[Json] = field(default_factory=list)
    output_schema: Json | None = None

    @functools.cached_property
    def packed(self) -> bytes:
        return bytes(msgpack.packb([self.system, self.tools, self.output_schema]))

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.blake2b(self.packed, digest_size=10).hexdigest()

    def with_tools(self, tools: list[Json]) -> Setup:
        return Setup.unpack(Setup(self.system, tools, self.output_schema).packed)

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def unpack(packed: bytes) -> Setup:
        return Setup(*msgpack.unpackb(packed))

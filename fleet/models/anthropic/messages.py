"""A history as the Messages API accepts it.

Signatures cover everything before a thinking block. So whatever the API takes goes back as it came, and a message is
changed in the same way in every request.
"""

from __future__ import annotations

from collections.abc import Mapping

from fleet.core.media import describe
from fleet.core.messages import THINKING, Json, text_of
from fleet.models.blocks import THINKING_DROPPED, base64_of, with_thinking_of
from fleet.models.wire import encode

Aliases = Mapping[str, Mapping[str, str]]
"""The renamed parameters of each tool."""


class Conversation:
    """One run's messages through its requests, so that each is converted and encoded once."""

    def __init__(self) -> None:
        self._has_server_calls = False
        self._start(None)

    def _start(self, rules: object) -> None:
        self._rules = rules
        self._transcript: list[Json] = []  # as far as it has been converted
        self._messages: list[Json] = []
        self._encoded: dict[int, bytes] = {}  # by position

    def messages(self, transcript: list[Json], aliases: Aliases, drop_thinking: bool) -> list[Json]:
        if transcript[: len(self._transcript)] != self._transcript:
            self._start(None)
        new = transcript[len(self._transcript) :]
        said = [block for each in new if each["role"] != "user" for block in blocks_of(each)]
        self._has_server_calls |= any(block["type"].endswith(("_tool_use", "_tool_result")) for block in said)
        unpaired = _unpaired_server_calls(transcript) if self._has_server_calls else set()
        if (rules := (aliases, unpaired, drop_thinking)) != self._rules or THINKING_DROPPED in said:
            self._start(rules)
            new = transcript
        self._transcript += new
        for message in with_thinking_of(None, new, drop_thinking):
            role, content = message["role"], message["content"]
            if isinstance(content, str):
                content = content if role == "user" or content.strip() else []
            elif role == "user":
                content = [_user_block(block) for block in content]
            else:
                content = _assistant_blocks(content, unpaired, aliases)
            if content or role == "user":
                self._messages.append({"role": role, "content": content})
        return self._messages[:]

    def encoded(self, messages: list[Json]) -> list[bytes]:
        """`messages` are the latest that it gave, with some replaced, such as those that carry a breakpoint."""
        pieces = []
        for position, (message, own) in enumerate(zip(messages, self._messages, strict=False)):
            if message is not own:
                pieces.append(encode(message))
            else:
                if position not in self._encoded:  # a copy, since orjson leaves its result in a far larger buffer
                    self._encoded[position] = bytes(memoryview(encode(message)))
                pieces.append(self._encoded[position])
        return pieces


def blocks_of(message: Json) -> list[Json]:
    content: str | list[Json] = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unpaired_server_calls(transcript: list[Json]) -> set[str]:
    """The provider's own calls that the user spoke after before they had a result, and results without a call."""
    waiting, unpaired = set[str](), set[str]()
    for message in transcript:
        content = message["content"]
        if message["role"] == "user":
            if waiting and (isinstance(content, str) or any(block["type"] != "tool_result" for block in content)):
                unpaired |= waiting
                waiting = set()
        elif not isinstance(content, str):
            for block in content:
                if block["type"].endswith("_tool_use"):
                    waiting.add(block["id"])
                elif (id := block.get("tool_use_id")) in waiting:
                    waiting.remove(id)
                elif id:
                    unpaired.add(id)
    return unpaired


def _assistant_blocks(blocks: list[Json], unpaired: set[str], aliases: Aliases) -> list[Json]:
    if unpaired:
        blocks = [block for block in blocks if block.get("id", block.get("tool_use_id")) not in unpaired]
    has_words = bool(text_of(blocks).strip())
    blocks = [block for block in blocks if block["type"] != "text" or (has_words and block["text"])]
    while blocks and blocks[-1]["type"] in THINKING:
        blocks.pop()
    for index, block in enumerate(blocks) if aliases else ():
        if block["type"] == "tool_use" and (names := aliases.get(block["name"])):
            blocks[index] = {**block, "input": {names.get(key, key): value for key, value in block["input"].items()}}
    return blocks


def _user_block(block: Json) -> Json:
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        if block.get("is_error"):  # the API takes only text in an error
            return {**block, "content": describe(block["content"])}
        return {**block, "content": [_user_block(inner) for inner in block["content"]]}
    if "tokens" not in block:
        return block
    source = block["source"]
    if source["media_type"] == "text/plain":
        source = {**source, "type": "text", "data": source["data"].decode("utf-8-sig")}
    else:
        source = {**source, "type": "base64", "data": base64_of(source)}
    return {name: value for name, value in block.items() if name != "tokens"} | {"source": source}

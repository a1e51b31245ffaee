"""What every provider needs in order to read a history that any of them may have written.

Reasoning is always stored as a thinking block. Claude's is kept as it came. Any other has an `origin`, and goes back
only to the model that wrote it.
"""

from __future__ import annotations

import base64
import re

from fleet.core.messages import THINKING, Json, text_of
from fleet.models.base import NO_ANSWER, Completion

THINKING_DROPPED: Json = {"type": "thinking", "thinking": "", "origin": "thinking_dropped"}
"""Opens a reply that was given without the thinking before it, which must then stay out of every later request."""

_FENCED = re.compile(r"\s*```(?:json)?[ \t]*\n(.*)```\s*", re.DOTALL)


def with_thinking_of(origin: str | None, transcript: list[Json], none: bool = False) -> list[Json]:
    """The messages with only the thinking that can go back to this origin. Claude's origin is None."""
    kept = []
    for message in reversed(transcript):
        if message["role"] == "assistant" and not isinstance(message["content"], str):
            blocks = []
            for block in reversed(message["content"]):
                if block["type"] not in THINKING or (not none and block.get("origin") == origin):
                    blocks.append(block)
                elif block == THINKING_DROPPED:
                    none = True
            message = {"role": "assistant", "content": blocks[::-1]}
        kept.append(message)
    return kept[::-1]


def base64_of(source: Json) -> str:
    return base64.b64encode(source["data"]).decode() if source["type"] == "bytes" else str(source["data"])


def plain_text_of(block: Json) -> str | None:
    """The text of a text block or of a text document. None for any other block."""
    if block["type"] == "text":
        return str(block["text"])
    if block["type"] != "document" or (source := block["source"]).get("media_type") != "text/plain":
        return None
    text: str = source["data"].decode("utf-8-sig") if source["type"] == "bytes" else source["data"]
    return f"{block['title']}:\n{text}" if block.get("title") else text


def checked(completion: Completion) -> Completion:
    """A reply of thinking alone is no answer, though the provider calls it finished."""
    blocks = completion.blocks
    if (
        completion.stop_reason == "end_turn"
        and not text_of(blocks).strip()
        and any(b["type"] in THINKING for b in blocks)
    ):
        return completion._replace(stop_reason=NO_ANSWER)
    return completion


def unfenced(completion: Completion) -> Completion:
    """A model that is only asked for JSON, and not held to it, often wraps it in Markdown."""
    last = completion.blocks[-1] if completion.blocks else {}
    if last.get("type") == "text" and (fenced := _FENCED.fullmatch(last["text"])):
        return completion._replace(blocks=[*completion.blocks[:-1], {**last, "text": fenced[1].strip()}])
    return completion

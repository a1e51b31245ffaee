"""Reading a Chat Completions reply, whole or streamed, in the many forms that servers give it."""

from __future__ import annotations

from typing import Any

from fleet.core.messages import Json, Setup, text_of
from fleet.models.failures import ended_early
from fleet.models.openai.chat import IN_CHUNKS, IN_TAGS
from fleet.models.openai.common import Target, tool_use

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal", "model_length": "model_context_window_exceeded"}
_FAILURES = ("error", "network_error", "abort", "insufficient_system_resource", "malformed_function_call")
_REASONING_FIELDS, _SIGNATURE_FIELDS = ("reasoning_content", "reasoning"), ("reasoning_details", "extra_content")
_OPENING, _CLOSING = "<think>", "</think>"


def error_in(reply: Json) -> Json | None:
    """A failure that came under HTTP 200."""
    choice = reply["choices"][0]
    reason = (choice.get("finish_reason") or "").lower()
    return choice.get("error") or ({"message": f"it ended with {reason!r}"} if reason.endswith(_FAILURES) else None)


def read(reply: Json, setup: Setup, target: Target) -> tuple[list[Json], str]:
    """The blocks and the stop reason."""
    choice = reply["choices"][0]
    message = choice["message"]
    calls = message.get("tool_calls") or ()
    text, thinking = _split(message.get("content") or "")
    if field := next((name for name in _REASONING_FIELDS if message.get(name)), None):
        thinking = {"thinking": message[field], "field": field}
    if extra := {name: message[name] for name in _SIGNATURE_FIELDS if message.get(name)}:
        thinking["extra"] = extra
    if any(call_extra := [call.get("extra_content") for call in calls]):
        thinking["call_extra"] = call_extra
    blocks = [{"type": "thinking", "thinking": "", **thinking, "origin": target.origin}] if thinking else []
    blocks += [{"type": "text", "text": text}] if text else []
    blocks += [tool_use(c.get("id"), c["function"]["name"], c["function"].get("arguments"), setup) for c in calls]
    # Servers say "stop" after tool calls as often as "tool_calls".
    reason = _STOP_REASONS.get(choice.get("finish_reason") or "", "tool_use" if calls else "end_turn")
    return blocks, "refusal" if message.get("refusal") else reason


def _split(content: str | list[Json]) -> tuple[str, Json]:
    """The answer, and any reasoning that was sent as part of it."""
    if isinstance(content, list):
        thought = "".join(text_of(chunk["thinking"]) for chunk in content if chunk["type"] == "thinking")
        return text_of(content), {"thinking": thought, "field": IN_CHUNKS} if thought else {}
    if not content.lstrip().startswith(_OPENING):
        return content, {}
    thought, _, text = content.lstrip().removeprefix(_OPENING).partition(_CLOSING)
    return text.lstrip(), {"thinking": thought, "field": IN_TAGS}


class Stream:
    """Puts a stream's chunks together into what an unstreamed request would have given."""

    def __init__(self) -> None:
        self._message: Json = {}
        self._content: list[Any] = []  # strings, or Mistral's lists of chunks
        self._reasoning: dict[str, list[str]] = {}
        self._calls: list[Json] = []
        self._by_index: dict[int | None, Json] = {}
        self._choice: Json = {}
        self._usage: Json | None = None
        self._held: str | None = ""  # text that may be reasoning in tags; None once the answer has begun

    def add(self, chunk: Json) -> str:
        """Returns the part of the answer that the chunk brings."""
        self._usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        delta = choice.get("delta") or {}
        self._choice |= {name: choice[name] for name in ("finish_reason", "error") if choice.get(name)}
        self._message |= {name: delta[name] for name in ("refusal", "extra_content") if delta.get(name)}
        for name in _REASONING_FIELDS:
            self._reasoning.setdefault(name, []).append(delta.get(name) or "")
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        self._content.append(delta.get("content") or "")
        return self._answer_in(text_of(self._content[-1]))

    def _add_detail(self, detail: Json) -> None:
        details = self._message.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        if "data" in detail or not last or any(last.get(name) != detail.get(name) for name in ("type", "index")):
            details.append(detail)
            return
        for name, value in detail.items():
            if value:
                last[name] = (last.get(name) or "") + value if name in ("text", "summary") else value

    def _add_call(self, piece: Json) -> None:
        call, function = self._by_index.get(piece.get("index")), piece.get("function") or {}
        if call is None or (function.get("name") and piece.get("id") not in (None, call["id"])):
            call = self._by_index[piece.get("index")] = {"id": piece.get("id"), "name": "", "pieces": []}
            self._calls.append(call)
        call["name"] = call["name"] or function.get("name") or ""
        call["extra_content"] = piece.get("extra_content") or call.get("extra_content")
        call["pieces"].append(function.get("arguments") or "")

    def _answer_in(self, text: str) -> str:
        if self._held is None:
            return text
        self._held += text
        start = self._held.lstrip()
        if start.startswith(_OPENING):
            _, closed, text = start.partition(_CLOSING)
            self._held = None if closed else _OPENING + start[len(_OPENING) :][-len(_CLOSING) :]
            return text
        if _OPENING.startswith(start):
            return ""
        text, self._held = self._held, None
        return text

    def whole(self) -> Json:
        if not self._choice:
            raise ended_early()
        content: Any
        if all(isinstance(piece, str) for piece in self._content):
            content = "".join(self._content)
        else:
            lists = ([{"type": "text", "text": piece}] if isinstance(piece, str) else piece for piece in self._content)
            content = [chunk for chunks in lists for chunk in chunks]
        calls = [{**c, "function": {"name": c["name"], "arguments": "".join(c["pieces"])}} for c in self._calls]
        reasoning = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        message = {**self._message, **reasoning, "content": content, "tool_calls": calls}
        return {"choices": [{**self._choice, "message": message}], "usage": self._usage}

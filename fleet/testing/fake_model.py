"""A model that plays a script, in one process or across workers."""

from __future__ import annotations

import asyncio
import inspect
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import orjson

from fleet.core.errors import FleetError
from fleet.core.media import media_in
from fleet.core.messages import Json, ToolCall
from fleet.core.results import as_plain, as_text
from fleet.core.state import State
from fleet.core.usage import Price, Tally
from fleet.models import Completion, Model, ModelError, Request
from fleet.models.base import ErrorKind


def tool_call(name: str, /, **args: Any) -> ToolCall:
    """A scripted call. Put several in a list to make them in one reply."""
    return ToolCall(name, args, "")


class FakeModel(Model):
    """Give it a list of replies, or one function from the `Request` to a reply.

    A reply is text, a `tool_call`, a list of those, an exception to raise, a pydantic model or dict to answer
    with as JSON, a `Completion`, or a function that gives one of these.

    Each answer in a list ends one conversation. Runs take the conversations in turn, and start over when they
    run out. On a cluster, where workers share no memory, a run's turn is its place among its siblings or in its batch.
    """

    provider = "fake"

    def __init__(
        self,
        replies: Iterable[Any] | Callable[[Request], Any],
        *,
        name: str = "fake",
        price: Price | None = None,
        context_window: int = 200_000,
        delay: float = 0.0,
    ) -> None:
        if isinstance(replies, str | dict | ToolCall):
            raise TypeError(f"FakeModel takes a list of replies, or a function. Write FakeModel([{replies!r}]).")
        self.name, self._price, self._context_window, self._delay = name, price, context_window, delay
        self._script = replies if callable(replies) else list(replies)
        listed = [] if callable(self._script) else self._script
        self._starts = [0] + [i + 1 for i, reply in enumerate(listed[:-1]) if _is_answer(reply)]
        self._unused = set(range(len(listed)))
        self._positions: weakref.WeakKeyDictionary[State, int] = weakref.WeakKeyDictionary()
        self._next_start = 0
        self._lock = threading.Lock()

    @property
    def price(self) -> Price | None:
        return self._price

    @property
    def context_window(self) -> int:
        return self._context_window

    @property
    def remaining(self) -> int:
        """How many of the listed replies this process has not used."""
        return len(self._unused)

    async def complete(self, request: Request) -> Completion:
        await asyncio.sleep(self._delay)
        transcript = request.state.transcript
        prompt_tokens = (len(orjson.dumps(transcript, default=lambda data: None)) + len(request.setup.packed)) // 4
        prompt_tokens += sum(block.get("tokens", 0) // 2 for each in transcript for block in media_in(each["content"]))
        if prompt_tokens > self._context_window:
            message = f"The prompt is too long: {prompt_tokens} tokens > {self._context_window} maximum."
            raise ModelError(message, ErrorKind.TOO_LONG)
        reply = self._script if callable(self._script) else self._next(self._script, request)
        while callable(reply) and not isinstance(reply, type):
            reply = reply(request)
            reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, BaseException | type):
            raise reply
        if isinstance(reply, Completion):
            return reply
        parts = reply if isinstance(reply, list | tuple) else [reply]
        blocks = [_block(part, f"call_{request.turn}_{i}") for i, part in enumerate(parts)]
        for block in blocks:
            if request.on_text and block["type"] == "text":
                request.on_text(block["text"])
        used = Tally(input_tokens=prompt_tokens, output_tokens=min(len(orjson.dumps(blocks)) // 4, request.max_tokens))
        return Completion(blocks, "end_turn" if _is_answer(reply) else "tool_use", used)

    def _next(self, script: list[Any], request: Request) -> Any:
        state = request.state
        with self._lock:
            if request.distributed:
                position = self._starts[state.record.index % len(self._starts)] + request.turn
            elif state in self._positions:
                position = self._positions[state] + 1
            else:
                unused = [start for start in self._starts if start in self._unused]
                position = unused[0] if unused else self._starts[self._next_start % len(self._starts)]
                self._next_start += not unused
            if position >= len(script):
                raise FleetError(f"FakeModel has no reply left for turn {request.turn + 1} of {state.name}. Add one.")
            self._positions[state] = position
            self._unused.discard(position)
        return script[position]


def _is_answer(reply: Any) -> bool:
    if isinstance(reply, Completion):
        return reply.stop_reason in ("end_turn", "stop_sequence", "refusal")
    if isinstance(reply, ModelError):
        return reply.kind == ErrorKind.INVALID
    parts = reply if isinstance(reply, list | tuple) else [reply]
    return not any(isinstance(part, ToolCall) for part in parts)


def _block(part: Any, call_id: str) -> Json:
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": part.id or call_id, "name": part.name, "input": as_plain(part.args)}
    return {"type": "text", "text": as_text(part)}

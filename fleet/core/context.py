"""What a tool can know and do during its call."""

from __future__ import annotations

import copy
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from fleet.core.errors import FleetError
from fleet.core.messages import Json, ToolCall
from fleet.core.records import digest
from fleet.core.state import State
from fleet.core.usage import Usage


class ToolContext(ABC):
    """A tool gets it by declaring a parameter of this type, which the model does not see."""

    state: State
    call: ToolCall
    turn: int
    item: int | None = None  # which input of a batch this is
    data: Json  # the job's `context=`
    tenant: str | None
    resources: Mapping[str, Any]  # what the lifespans have yielded

    @property
    def cancelled(self) -> threading.Event:
        """Set when the result is no longer wanted. A long sync tool should check it, or wait on it."""
        signal: threading.Event = vars(self).setdefault("_signal", threading.Event())  # atomic between threads
        return signal

    @property
    @abstractmethod
    def room(self) -> int:
        """How many bytes of the result the model will be shown."""

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this call, on any worker."""
        return digest(self.state.id, self.state.salt, self.turn, self.call.id, self.item, size=16)

    @abstractmethod
    def report_usage(self, usage: Usage) -> None:
        """Add what the tool spent by itself to the tree's usage and to every budget."""

    @abstractmethod
    def finish(self, answer: Any) -> None:
        """End the run with this answer once the reply's calls are done."""

    @abstractmethod
    def keep(self, partial: str) -> None:
        """Store this as the call's result if it goes on to fail or be interrupted."""

    def for_item(self, index: int) -> ToolContext:
        """The context of one input of a batch, which has its own idempotency key and its own signal."""
        context = copy.copy(self)
        vars(context).update(item=index, _signal=threading.Event())
        return context

    @abstractmethod
    async def invoke(self, tool: Any, args: Any) -> Any:
        """Call a tool in this context, once there is a thread for it and within its time limit."""

    @abstractmethod
    async def in_thread(self, function: Callable[[], Any]) -> Any:
        """Run blocking code. If the call is interrupted meanwhile, its result is recorded as late."""


current_call: ContextVar[ToolContext | None] = ContextVar("fleet_current_call", default=None)


def _inside_a_tool(name: str) -> ToolContext:
    if (context := current_call.get()) is None:
        raise FleetError(f"{name}() works only inside a tool call, and not in a thread that the tool started itself.")
    return context


def finish(answer: Any) -> None:
    """Inside a tool: end the run with this answer once the reply's calls are done."""
    _inside_a_tool("finish").finish(answer)


def report_usage(usage: Usage) -> None:
    """Inside a tool: add what it spent by itself to the tree's usage and to every budget."""
    _inside_a_tool("report_usage").report_usage(usage)

"""The two ways that people take part in a run: watching it, and being asked."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from fleet.core.history import ASKED, Entry, Note, Reply, Stop, ToolOutcome, ToolResult
from fleet.core.messages import ToolCall
from fleet.core.run_errors import error_of
from fleet.core.state import State


class Reporter:
    """Override the events you want. Each comes with the State of the run it belongs to, parents before children."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(Reporter):
            if inspect.iscoroutinefunction(getattr(cls, name, None)):
                raise TypeError(f"{cls.__name__}.{name} would never run: events are not awaited. Define it with `def`.")

    def on_run_start(self, state: State) -> None:
        pass

    def on_think_start(self, state: State) -> None:
        pass

    def on_text(self, state: State, chunk: str) -> None:
        """A piece of the model's text. Replies are streamed only for a reporter that overrides this."""

    def on_text_reset(self, state: State) -> None:
        """A reply broke off and its next attempt says something else. Drop its text so far: all of it comes again."""

    def on_think_end(self, state: State, reply: Reply) -> None:
        pass

    def on_tool_start(self, state: State, call: ToolCall) -> None:
        pass

    def on_ask(self, state: State, call: ToolCall, approval_id: str | None) -> None:
        """A call waits for a person: for a Human, or with an id for whoever answers the stored request."""

    def on_tool_end(self, state: State, call: ToolCall, result: str, outcome: ToolOutcome) -> None:
        pass

    def on_run_end(self, state: State, error: BaseException | None) -> None:
        pass

    def wants_text(self, state: State) -> bool:
        return type(self).on_text is not Reporter.on_text


class Human(ABC):
    @abstractmethod
    def ask(self, state: State, prompt: str, returns: Any = str) -> Any:
        """Put the question to a person. It may block, or be async. For an approval, return True or "yes"."""


def narrate_text(reporter: Reporter, state: State, changes: Iterable[str | None]) -> None:
    """`changes` come from a ShownText."""
    for text in changes if reporter.wants_text(state) else ():
        reporter.on_text_reset(state) if text is None else reporter.on_text(state, text)


def narrate(reporter: Reporter, state: State, entry: Entry) -> None:
    """Tell a reporter of an entry that has just been applied to `state`."""
    if isinstance(entry, Reply):
        reporter.on_think_end(state, entry)
        for call in state.pending:
            reporter.on_tool_start(state, call)
    elif isinstance(entry, ToolResult):
        reporter.on_tool_end(state, entry.call, entry.content, entry.outcome)
    elif isinstance(entry, Note) and entry.key.startswith(ASKED):
        id = entry.key.removeprefix(ASKED)
        reporter.on_ask(state, state.calls[entry.value], None if ":" in id else id)
    elif isinstance(entry, Stop):
        reporter.on_run_end(state, error_of(state))

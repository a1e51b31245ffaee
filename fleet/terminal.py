"""The default Reporter and Human of a run in this process. Both use standard error, and leave the output to you."""

from __future__ import annotations

import asyncio
import json
import os
import select
import sys
import threading
from typing import Any, TextIO

from fleet.core.history import Reply, ToolOutcome
from fleet.core.messages import ToolCall
from fleet.core.records import Via
from fleet.core.reporting import Human, Reporter
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.core.text import counted, one_line, plain

_ARGUMENT_WIDTH, _LINE_WIDTH = 80, 240
_writing = threading.Lock()
_asking = threading.Lock()  # one question at a time, whichever loop it comes from
_held_back: list[tuple[TextIO, str]] = []  # lines that would scroll an open question away


class Terminal(Reporter):
    """One line an event, indented by the depth of its run."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file
        self._line_is_open = False
        self._latest: tuple[str, ...] = ()  # the run of the latest line, and those above it

    @property
    def file(self) -> TextIO:
        return self._file or sys.stderr

    def on_run_start(self, state: State) -> None:
        if name := _label(state):
            self._line(state, f"{name} started")

    def on_think_start(self, state: State) -> None:
        self._line(state, f"[{_label(state)} turn {state.turn + 1}] thinking".replace("[ ", "[", 1))

    def wants_text(self, state: State) -> bool:
        return not _label(state) and self.file.isatty()

    def on_text(self, state: State, chunk: str) -> None:
        self._write(plain(chunk))

    def on_text_reset(self, state: State) -> None:
        self._line(state, "(that reply broke off, and starts again)")

    def on_think_end(self, state: State, reply: Reply) -> None:
        if not (_label(state) or self.wants_text(state)):
            self._write(plain(reply.text), new_line=True)

    def on_tool_start(self, state: State, call: ToolCall) -> None:
        shown = (f"{name}={_argument(value)}" for name, value in call.args.items())
        self._line(state, f"tool {call.name}({', '.join(shown)})", inset=True)

    def on_ask(self, state: State, call: ToolCall, approval_id: str | None) -> None:
        if approval_id:
            self._line(state, f"{call.name} waits for: fleet approvals approve {approval_id}", inset=True)

    def on_tool_end(self, state: State, call: ToolCall, result: str, outcome: ToolOutcome) -> None:
        calls = len(state.calls or state.transcript[-1]["content"])
        which = f" ({call.name})" if calls > 1 else ""
        self._line(state, f"done {_size(result)}{which}" if outcome == "done" else f"{outcome}{which}: {result}", True)

    def on_run_end(self, state: State, error: BaseException | None) -> None:
        turns = counted(state.turn, "turn")
        self._line(state, f"{_label(state)} {'' if error else 'done: '}{state.stopped} ({turns})")

    def _line(self, state: State, text: str, inset: bool = False) -> None:
        if inset and state.id not in self._latest and (name := _label(state)):  # it would read as another run's
            text = f"[{name}] {text}"
        self._latest = (*state.record.lineage, state.id)
        self._write(f"{'  ' * (2 * state.record.depth + inset)}{one_line(text, _LINE_WIDTH)}\n", new_line=True)

    def _write(self, text: str, new_line: bool = False) -> None:
        with _writing:
            if text:
                text, self._line_is_open = "\n" * (new_line and self._line_is_open) + text, not text.endswith("\n")
            if _asking.locked():
                _held_back.append((self.file, text))
            else:
                print(text, end="", file=self.file, flush=True)


def _label(state: State) -> str:
    """Nothing for the one run that was asked for. Runs that share a name are numbered from the second."""
    record = state.record
    if not record.depth and record.id == record.job and not record.background:
        return ""
    in_company = record.siblings > 1 or record.address[-1].via != Via.TOOL
    return f"{record.name}#{record.index + 1}" if record.index and in_company else record.name


def _argument(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(one_line(value, _ARGUMENT_WIDTH), ensure_ascii=False)
    return one_line(as_text(value) or "null", _ARGUMENT_WIDTH)


def _size(text: str) -> str:
    size = len(text.encode())
    return f"{size}B" if size < 1000 else f"{size / 1e3:.1f}kB" if size < 1e6 else f"{size / 1e6:.1f}MB"


class TerminalHuman(Human):
    """Asks on the terminal. A question is shown whole, since it is what the answer approves."""

    async def ask(self, state: State, prompt: str, returns: Any = str) -> Any:
        import termios

        while not _asking.acquire(blocking=False):
            await asyncio.sleep(0.05)
        try:
            keyboard = sys.stdin.fileno()
            if os.isatty(keyboard):  # what was typed before the question cannot be its answer
                termios.tcflush(keyboard, termios.TCIFLUSH)
            print(f"{plain(prompt)} {'[y/N] ' if returns is bool else ''}", end="", file=sys.stderr, flush=True)
            while not select.select([keyboard], [], [], 0)[0]:  # a thread in input() could not be cancelled
                await asyncio.sleep(0.05)
            answer = sys.stdin.readline().strip()
            return answer.lower() in ("y", "yes") if returns is bool else answer
        finally:
            with _writing:
                for file, text in _held_back:
                    print(text, end="", file=file, flush=True)
                _held_back.clear()
                _asking.release()

"""Everything that commands print goes through here, so that no stored text can control the terminal.

Results go to stdout, and what is said about them to stderr.
"""

from __future__ import annotations

import contextlib
import json
import logging
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from fleet.core.text import one_line, plain
from fleet.core.usage import dollars, to_nanos

_LOG_SECONDS = 10


def say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(plain(text), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None), flush=True)


def show_table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> None:
    """Columns as wide as their cells. `right` holds the numbers of those that are aligned to the right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([c.rjust(widths[i]) if i in right else c.ljust(widths[i]) for i, c in enumerate(row)] for row in cells)
    show("\n".join("  ".join(line).rstrip() for line in lines))


class Warnings(logging.Handler):
    """Shows what the library logs while a command waits, such as a lost Redis."""

    def emit(self, record: logging.LogRecord) -> None:
        say(f"fleet: {self.format(record)}")


def money(amount: float | None) -> str:
    return "no price" if amount is None else dollars(to_nanos(amount))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 0):.{(seconds < 9.95) + (seconds < 0.995)}f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"


@contextlib.contextmanager
def status_line() -> Iterator[Callable[[int, int, str], None]]:
    """Gives `update(done, total, text)`: a bar that redraws itself on a terminal, or else a line now and then."""
    if not sys.stderr.isatty():
        logged = time.monotonic()

        def log(done: int, total: int, text: str) -> None:
            nonlocal logged
            if time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                say(text)

        yield log
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    # Rich prints other output above the bar, which it must not do with a stdout that goes to a file.
    console = Console(stderr=True, soft_wrap=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()) as live:

        def draw(done: int, total: int, text: str) -> None:
            width = min(max(console.width - len(text) - 2, 0), 20) if total > 1 else 0
            full = width * done // max(total, 1)
            line = Text.assemble(("━" * full, "green"), ("─" * (width - full), "dim"), " " * bool(width))
            line.append(one_line(text)).truncate(console.width - 1, overflow="ellipsis")
            live.update(line, refresh=True)

        yield draw

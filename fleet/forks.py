"""What a forked child must not inherit: this process's signal handlers, and the files that stand for its presence.

Users fork without telling Fleet: with `multiprocessing` in a tool, under gunicorn, or in Celery's prefork pool.
"""

from __future__ import annotations

import os
import signal
import socket
import threading
import weakref
from collections.abc import Callable
from typing import IO, Any

_files: weakref.WeakSet[IO[Any] | socket.socket] = weakref.WeakSet()
_replaced_handlers: dict[int, Any] = {}


def close_in_forks(file: IO[Any] | socket.socket) -> None:
    """For a lock, a listening port or a pipe, which would otherwise stay open for as long as any child lives."""
    _files.add(file)


def handle_signal(number: int, handler: Callable[[], None]) -> None:
    """In this process only. A child gets the default action back, so `Process.terminate()` ends it."""
    signal.signal(number, lambda *_: handler())
    _replaced_handlers[number] = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL


def when_parent_leaves(action: Callable[[], object]) -> None:
    """For a child whose stdin is a pipe from its parent. That ends when it is closed, and however the parent dies."""
    threading.Thread(target=lambda: (os.read(0, 1), action()), daemon=True).start()


def _mask_signals(how: int) -> None:
    """They are blocked across the fork, or one sent to a newborn child would reach the old handler and be lost."""
    signal.pthread_sigmask(how, _replaced_handlers)


def _reset_child() -> None:
    for number, default in _replaced_handlers.items():
        signal.signal(number, default)
    _mask_signals(signal.SIG_UNBLOCK)
    _replaced_handlers.clear()
    with open(os.devnull, "r+b") as nothing:  # noqa: PTH123
        for file in _files:
            if not getattr(file, "closed", False) and file.fileno() >= 0:
                os.dup2(nothing.fileno(), file.fileno(), inheritable=False)  # the object still owns that number
    _files.clear()


os.register_at_fork(
    before=lambda: _mask_signals(signal.SIG_BLOCK),
    after_in_parent=lambda: _mask_signals(signal.SIG_UNBLOCK),
    after_in_child=_reset_child,
)

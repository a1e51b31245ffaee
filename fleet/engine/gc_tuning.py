"""Fewer rounds of Python's cycle collector, which otherwise takes half of a large job's time and finds little."""

from __future__ import annotations

import gc
import threading

_THRESHOLDS = (200_000, 5, 20)
_lock = threading.Lock()
_askers: set[object] = set()
_before = gc.get_threshold()


def collect_seldom(asker: object) -> None:
    """The setting belongs to the whole process, so it lasts only until every asker has called `collect_as_before`."""
    global _before
    with _lock:
        if not _askers:
            _before = gc.get_threshold()
            if 0 < _before[0] < _THRESHOLDS[0]:  # 0 means that the program has turned collection off
                gc.set_threshold(*_THRESHOLDS)
        _askers.add(asker)


def collect_as_before(asker: object) -> None:
    with _lock:
        if _askers == {asker}:
            gc.set_threshold(*_before)
        _askers.discard(asker)

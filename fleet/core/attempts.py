"""Which entries of a history still count, after the Rewinds that `retry` and `rerun` add."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgpack

from fleet.core.history import Entry, Rewind
from fleet.core.records import digest


def in_force(history: Sequence[Entry]) -> dict[int, Entry]:
    """By position. The Rewinds themselves are among them."""
    undone = {position for entry in history if isinstance(entry, Rewind) for position in entry.undone}
    return {position: entry for position, entry in enumerate(history) if position not in undone}


def request_key(tool: str, agent: str, arguments: Any, prompt: Any) -> str:
    """Equal for two subagents that were asked for in the same way, whether or not either has been stored since."""
    return digest(msgpack.packb([tool, agent, arguments, prompt]))

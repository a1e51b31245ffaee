"""The app of unruly.py as a later release has it, on a later Fleet. Importing it changes this process's format.

It has one more agent. Some replies are stored as a new kind of entry, and some results and endings with a new field.
A result that starts with "novel" always is.
"""

import dataclasses

from fleet.core import codec
from fleet.core.history import Reply, Stop, ToolResult
from tests.faults.app import level
from tests.faults.unruly import guardian, made, root  # noqa: F401

newcomer = level(3, "newcomer")

_ONE_IN = 50


def _store_differently(cls, kind, *extra):
    names, as_before = [field.name for field in dataclasses.fields(cls) if field.init], codec._ENTRY_VALUES[cls]

    def values(entry):
        if entry.at % _ONE_IN and not getattr(entry, "content", "").startswith("novel"):
            return as_before(entry)
        return (kind, *(getattr(entry, name) for name in names), *extra)

    codec._ENTRY_VALUES[cls] = values
    codec._ENTRY_TYPES[kind] = lambda *stored: cls(*stored[: len(names)])


_store_differently(Reply, "novel_reply")
_store_differently(ToolResult, ToolResult.kind, "a new field")
_store_differently(Stop, Stop.kind, "a new field")

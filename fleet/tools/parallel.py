"""`parallelize`: one call that runs a tool over many inputs."""

from __future__ import annotations

from typing import Any

from fleet.core.batches import batch_of
from fleet.core.tools import Tool
from fleet.engine.definition import as_tool


def parallelize(tool: Any, max_items: int = 50, max_concurrency: int = 8, max_result_bytes: int = 20 * 2**20) -> Tool:
    """A tool `NAME_batch(items=[...])` for any tool or agent. Results keep their order, and fail one by one."""
    return batch_of(as_tool(tool), max_items, max_concurrency, max_result_bytes)

"""Putting what siblings share into the provider's cache once, before they all ask.

An entry can be read only after the response that wrote it has begun, so siblings that start together would each pay
to write it. Instead the first, on any worker, sends a request that generates nothing, and the others wait for that.
Where the API forbids such a request, its real first turn does the job.
"""

from __future__ import annotations

import asyncio
import contextlib
import os.path
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from fleet.core import codec
from fleet.core.records import digest
from fleet.event_loop import Tasks
from fleet.models import Model, Request
from fleet.stores.base import Tables

TABLE = "warm"
FEWEST_SIBLINGS = 3  # two would save almost nothing for the wait
SHORTEST_CACHED = 2048  # bytes; no model caches fewer than 512 tokens
WARM_SECONDS = 240.0  # an entry lives for 300
LONGEST_WAIT_SECONDS = 15.0
POLL_SECONDS = 0.05
_REMEMBERED = 4096

_warm_until: dict[str, float] = {}  # by prefix, on this process's monotonic clock
_asking: dict[tuple[asyncio.AbstractEventLoop, str], asyncio.Event] = {}


def shared_prefix(prompts: Sequence[Any]) -> int:
    """How many leading characters, in whole lines, are worth caching for all of these prompts."""
    if not all(isinstance(prompt, str) for prompt in prompts):
        return 0
    shared = os.path.commonprefix(list(prompts)).rfind("\n") + 1 if len(prompts) > 1 else 0  # noqa: RUF071
    # The API refuses a block of nothing but white space.
    is_useful = shared >= SHORTEST_CACHED and prompts[0][:shared].strip() and all(p[shared:].strip() for p in prompts)
    return shared if is_useful else 0


def cold_prefix(request: Request, model: Model) -> str | None:
    """A name for what this run's first request shares with its siblings', if it pays to warm that."""
    record = request.state.record
    if record.siblings < FEWEST_SIBLINGS or len(request.setup.packed) + record.shared_prefix < SHORTEST_CACHED:
        return None
    if request.turn or not model.warms_cache(request):
        return None
    shared = request.prompt[: record.shared_prefix]
    prefix = digest(model.account, model.name, request.setup.digest, request.options, shared)
    return None if _is_warm(prefix) else prefix


@contextlib.asynccontextmanager
async def in_turn(
    prefix: str, tables: Tables, tasks: Tasks, waiting: Callable[[], AbstractAsyncContextManager[None]]
) -> AsyncIterator[bool]:
    """Give True to the one run that should warm the prefix now, and False to the others once it has."""
    here = asyncio.get_running_loop(), prefix
    if done := _asking.get(here):
        async with waiting():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_WAIT_SECONDS):
                    await done.wait()
        yield False
        return
    _asking[here] = done = asyncio.Event()
    try:
        if (first := await _claim(tables, prefix)) is None:
            async with waiting():
                while (first := await _claim(tables, prefix)) is None:
                    await asyncio.sleep(POLL_SECONDS)
        try:
            yield first
        finally:
            _remember(prefix)  # even after a failure, which would only be met again
            if first:
                tasks.spawn(_claim(tables, prefix, warmed=True))
    finally:
        del _asking[here]
        done.set()


async def _claim(tables: Tables, prefix: str, warmed: bool = False) -> bool | None:
    """True if the prefix is ours to warm, False if it is warm, None while another process is at it."""
    row = prefix[:2]  # a fixed number of rows, each cleared of what has expired whenever it is written
    _, stored, now = await tables.swap(TABLE, row, None, None)
    while True:
        ready_at = {
            name: at for name, at in (codec.unpack(stored) if stored else {}).items() if now < at + WARM_SECONDS
        }
        if prefix in ready_at and not warmed:
            return False if now >= ready_at[prefix] else None
        ready_at[prefix] = now if warmed else now + LONGEST_WAIT_SECONDS
        done, stored, now = await tables.swap(TABLE, row, stored, codec.pack(ready_at))
        if done:
            return True


def _is_warm(prefix: str) -> bool:
    if warm := time.monotonic() < _warm_until.get(prefix, 0):
        _remember(prefix)  # each read starts the entry's life again
    return warm


def _remember(prefix: str) -> None:
    if len(_warm_until) >= _REMEMBERED:
        _warm_until.clear()
    _warm_until[prefix] = time.monotonic() + WARM_SECONDS

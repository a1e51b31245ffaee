"""Messages that were sent to a root while it was running, or after it had finished."""

from __future__ import annotations

import dataclasses

from fleet.core import codec
from fleet.core.history import FOLLOW_UP, InputMessage, Note, Rewind, Stop, now
from fleet.engine.run import Run


class MessageWaiting(Exception):
    """The request that was about to go lacks a message, and must be built again."""


async def read(run: Run) -> None:
    """One commit both adds the messages to the history and takes them out of the inbox."""
    table = f"inbox:{run.state.id}"
    turns = (entry for entry in reversed(run.state.recent) if isinstance(entry, InputMessage | Rewind | Stop))
    has_ended = isinstance(next(turns, None), Stop)
    for number, (key, packed) in enumerate(sorted((await run.host.store.rows(table)).items())):
        if has_ended and not number:
            run.record(Note(FOLLOW_UP, run.state.follow_ups + 1, now()))
        run.record(dataclasses.replace(codec.unpack_entries(packed)[0], at=now()))
        run.put_row((table, key, None))
        await run.save_if_large()
    await run.save()

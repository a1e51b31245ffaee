"""A batch's inputs on their way into Redis, in chunks, so that nobody holds them all and work starts at once."""

from __future__ import annotations

import hashlib
import io
import os
import time
from collections.abc import AsyncIterable, Iterable, Mapping

from fleet.cluster.client.intake import admit_items, pack_item
from fleet.cluster.client.submission import when_there_is_room
from fleet.core import codec
from fleet.core.errors import FleetError
from fleet.stores.redis.store import RedisStore

_CHUNK_ITEMS, _CHUNK_BYTES, _CHUNK_SECONDS = 1000, 2**18, 0.2
_BROKE_OFF = "Reading its inputs stopped"


def check_prompts(prompts: object) -> None:
    """Refuse what can be iterated over, but would give something other than the prompts that were meant, in order."""
    kind = type(prompts).__name__
    if isinstance(prompts, os.PathLike):
        raise TypeError("map takes prompts, not a path. For one a line, pass path.read_text().splitlines().")
    if hasattr(prompts, "columns") or hasattr(prompts, "column_names") or getattr(prompts, "ndim", 1) > 1:
        raise TypeError(f"map takes prompts, not a whole table ({kind}). Pass one column, such as table['question'].")
    if isinstance(prompts, Mapping):
        raise TypeError(f"Iterating over a {kind} gives only its keys. Pass its .values(), or its .keys().")
    if isinstance(prompts, io.RawIOBase | io.BufferedIOBase):
        raise TypeError("Prompts are text, and this file is open in binary mode. Open it without 'b'.")
    if isinstance(prompts, str | bytes | bytearray) or not isinstance(prompts, Iterable | AsyncIterable):
        raise TypeError("map takes an iterable of prompts. For a single prompt, use submit.")


class InputUpload:
    """For a job that has inputs already, it checks that these begin with the same ones, and adds the rest."""

    def __init__(self, store: RedisStore, job_id: str) -> None:
        self.closed = False  # the job was cancelled, so the rest need not be read
        self._store, self._job_id = store, job_id
        self._chunk: list[bytes] = []
        self._sent = self._bytes = 0
        self._sent_at = time.monotonic()
        self._digest = hashlib.blake2b(digest_size=12)

    async def open(self) -> None:
        ((packed, _, _),) = await self._store.link.call("jobs", [self._job_id])
        job = codec.unpack(packed)
        self._known, self._known_digest = job.get("inputs", (0, ""))
        self._final = job["total"] if job.get("sealed") else None
        self._broke_off = job.get("cause", "").startswith(_BROKE_OFF)

    def add(self, prompt: object) -> bool:
        """Whether it is time to `send`."""
        self._digest.update(packed := pack_item(prompt))
        if self._sent < self._known:
            self._sent += 1
            if self._sent == self._known and self._digest.hexdigest() != self._known_digest:
                raise self._other_inputs()
            return False
        self._chunk.append(packed)
        self._bytes += len(packed)
        full = len(self._chunk) >= _CHUNK_ITEMS or self._bytes >= _CHUNK_BYTES
        return full or time.monotonic() - self._sent_at > _CHUNK_SECONDS

    async def send(self, last: bool = False) -> None:
        store, count = self._store, self._sent + len(self._chunk)
        if count < self._known or (self._final is not None and (count > self._final or (last and count < self._final))):
            raise self._other_inputs()
        reply = await when_there_is_room(store, "add_items", self._job_id, self._sent, self._chunk, last)
        if reply in (b"gone", b"gap"):
            raise FleetError(f"Redis has lost inputs of the job. Submit them again with id={self._job_id!r}.")
        await store.link.call("mark_job", self._job_id, {"inputs": (count, self._digest.hexdigest())})
        if self._broke_off:
            self._broke_off = False
            await store.link.call("resume", self._job_id, None)
        if self._sent == self._known or last:
            await admit_items(store, self._job_id)
        self.closed = reply == b"closed" and self._final is None
        self._sent, self._sent_at, self._chunk, self._bytes = count, time.monotonic(), [], 0

    def _other_inputs(self) -> FleetError:
        self.closed = True
        return FleetError(f"The id {self._job_id!r} belongs to a batch with other inputs. Choose another id.")

    async def break_off(self, error: BaseException) -> None:
        """The job keeps what it has, but must neither look complete nor go on spending unseen."""
        if not self.closed and self._final is None:
            cause = f"{_BROKE_OFF} after {self._sent:,}. Submit them again with id={self._job_id!r}."
            error.add_note(f"Job {self._job_id} is paused. {cause}")
            await self._store.pause(self._job_id, cause)

"""A batch's inputs on their way into Redis, in chunks, so that nobody holds them all and work starts at once."""

from __future__ import annotations

import hashlib
import io
import os
import time
from collections.abc import AsyncIterable, Iterable, Mapping

from fleet.cluster.batches.rows import Template
from fleet.cluster.client.submission import when_there_is_room
from fleet.cluster.intake import admit_items, pack_item
from fleet.core.errors import FleetError
from fleet.core.pauses import PauseCause
from fleet.stores.redis.jobs import Intake
from fleet.stores.redis.snapshots import Inputs, Progress
from fleet.stores.redis.store import RedisStore

_CHUNK_ITEMS, _CHUNK_BYTES, _CHUNK_SECONDS = 1000, 2**18, 0.2


def check_prompts(prompts: object) -> None:
    """Refuse what can be iterated over, but would give something other than the prompts that were meant, in order."""
    kind = type(prompts).__name__
    if isinstance(prompts, os.PathLike):
        raise TypeError("map takes prompts, not a path. For one a line, pass path.read_text().splitlines().")
    if hasattr(prompts, "columns") or hasattr(prompts, "column_names") or getattr(prompts, "ndim", 1) > 1:
        raise TypeError(
            f"map takes prompts, not a whole table ({kind}). Pass one column, such as table['question'], "
            f"or add prompt='Who founded {{company}}?'."
        )
    if isinstance(prompts, Mapping):
        raise TypeError(f"Iterating over a {kind} gives only its keys. Pass its .values(), or its .keys().")
    if isinstance(prompts, io.RawIOBase | io.BufferedIOBase):
        raise TypeError("Prompts are text, and this file is open in binary mode. Open it without 'b'.")
    if isinstance(prompts, str | bytes | bytearray) or not isinstance(prompts, Iterable | AsyncIterable):
        raise TypeError("map takes an iterable of prompts. For a single prompt, use submit.")


class InputUpload:
    """For a job that has inputs already, it checks that these begin with the same ones, and adds the rest."""

    def __init__(self, store: RedisStore, job: Progress, template: Template | None = None) -> None:
        self._template = template
        self._closed = False  # the job was cancelled, so the rest need not be read
        self._store, self._job_id = store, job.spec.id
        self._chunk: list[bytes] = []
        self._sent = self._bytes = 0
        self._sent_at = time.monotonic()
        self._digest = hashlib.blake2b(digest_size=12)
        self._known, self._known_digest = job.inputs
        self._final = job.items if job.inputs_complete else None
        self._broke_off = job.pause is not None and job.pause.cause == PauseCause.INPUT

    def add(self, prompt: object) -> bool:
        """Whether it is time to `send`."""
        self._digest.update(packed := pack_item(self._template.fill(prompt) if self._template else prompt))
        if self._sent < self._known:
            self._sent += 1
            if self._sent == self._known and self._digest.hexdigest() != self._known_digest:
                raise self._other_inputs()
            return False
        self._chunk.append(packed)
        self._bytes += len(packed)
        full = len(self._chunk) >= _CHUNK_ITEMS or self._bytes >= _CHUNK_BYTES
        return full or time.monotonic() - self._sent_at > _CHUNK_SECONDS

    async def send(self, last: bool = False) -> bool:
        """False once the job has been cancelled."""
        jobs, count = self._store.jobs, self._sent + len(self._chunk)
        if count < self._known or (self._final is not None and (count > self._final or (last and count < self._final))):
            raise self._other_inputs()
        so_far = Inputs(count, self._digest.hexdigest())
        reply = await when_there_is_room(lambda: jobs.add_inputs(self._job_id, self._chunk, so_far, last))
        if reply == Intake.LOST:
            raise FleetError(f"Redis has lost inputs of the job. Submit them again with id={self._job_id!r}.")
        if self._broke_off:
            self._broke_off = False
            await jobs.resume(self._job_id)
        if self._sent == self._known or last:
            await admit_items(self._store, self._job_id)
        self._closed = reply == Intake.CLOSED and self._final is None
        self._sent, self._sent_at, self._chunk, self._bytes = count, time.monotonic(), [], 0
        return not self._closed

    def _other_inputs(self) -> FleetError:
        self._closed = True
        return FleetError(f"The id {self._job_id!r} belongs to a batch with other inputs. Choose another id.")

    async def break_off(self, error: BaseException) -> None:
        """The job keeps what it has, but must neither look complete nor go on spending unseen."""
        if not self._closed and self._final is None:
            cause = f"Reading its inputs stopped after {self._sent:,}. Submit them again with id={self._job_id!r}."
            error.add_note(f"Job {self._job_id} is paused. {cause}")
            await self._store.pause(self._job_id, cause, PauseCause.INPUT)

"""States as files: one append-only file for each run.

A file is a sequence of msgpack frames, each `[record, setup, entries, spend, presumed]`. The record and the
setup are there only when they are new. A frame that a crash cut short is ignored, and overwritten by the next.
"""

from __future__ import annotations

import asyncio
import builtins
import itertools
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import msgpack

from fleet.core import codec
from fleet.core.errors import FleetError, NotFound
from fleet.core.history import RunStatus
from fleet.core.messages import Json, Setup
from fleet.core.records import JobSpec, Record
from fleet.core.state import State

SUFFIX, _JOB_SUFFIX = ".fleet", ".job"


@dataclass(frozen=True)
class StateInfo:
    id: str
    name: str
    parent_id: str | None
    status: RunStatus
    turn: int
    created: float


class _Written(NamedTuple):
    size: int = 0
    entries: int = 0
    record: Record | None = None
    setup: Setup | None = None


def _is_copy_of(stored: Record, record: Record) -> bool:
    """On a cluster Redis holds the truth. A file that a lost step took elsewhere is written again."""
    return bool(record.address) and record.address[0][0] == "app" and stored.created == record.created


class FileStore:
    """Saves runs, and their subagents, in a folder that only its owner can read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._written: weakref.WeakKeyDictionary[State, _Written] = weakref.WeakKeyDictionary()

    def save(self, state: State, *, sync: bool = False) -> None:
        """Write what is new in `state`. With `sync`, it is on the disk when this returns."""
        written = self._written.get(state) or self._find(state)
        frame = (
            None if written.record is state.record else codec.pack_record(state.record),
            None if state.setup is None or written.setup is state.setup else state.setup.packed,
            codec.pack_entries(state.history[written.entries :]),
            state.spend,
            state.presumed,
        )
        if not written.size:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self._file(state.id), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if file.tell() != written.size:
                del self._written[state]  # someone else wrote here, or a crash left half a frame
                written = self._find(state)
                file.truncate(written.size)
                return self.save(state, sync=sync)
            size = written.size + file.write(codec.pack(frame))
            if sync:
                file.flush()
                os.fsync(file.fileno())
        self._written[state] = _Written(size, len(state.history), state.record, state.setup)

    def save_job(self, job: JobSpec) -> None:
        """Keep what was submitted beside a job's archived runs. It is on the disk when this returns."""
        path = self._file(job.id).with_suffix(_JOB_SUFFIX)
        if not path.exists():
            with tempfile.NamedTemporaryFile(dir=self.path, delete=False) as draft:
                draft.write(codec.pack_job(job))
                draft.flush()
                os.fsync(draft.fileno())
            Path(draft.name).replace(path)

    def meta(self, job_id: str) -> Json:
        """The `meta` of an archived job. Archives of Fleet 0.1.0 have none."""
        path = self._file(job_id).with_suffix(_JOB_SUFFIX)
        if not path.exists():
            raise NotFound(f"There is no job {job_id!r} in {self.path}.")
        return codec.unpack_job(path.read_bytes()).meta

    def check(self, state: State) -> None:
        """Raise now, before anything is paid for, if another run has its id."""
        if state not in self._written:
            self._find(state)

    def _find(self, state: State) -> _Written:
        """How much of `state` its file holds. The file of some other run is never written over."""
        written = _Written()
        if self._file(state.id).exists():
            frames = builtins.list(self._frames(state.id))
            stored = codec.unpack_chunks(frame[2] for frame, _ in frames)
            if codec.pack_entries(stored) == codec.pack_entries(state.history[: len(stored)]):
                written = _Written(frames[-1][1] if frames else 0, len(stored))
            elif not _is_copy_of(codec.unpack_record(frames[0][0][0]), state.record):
                raise FleetError(
                    f"{self.path} holds another run with the id {state.id!r}. "
                    "Continue it with store.load(id), or choose a new id."
                )
        self._written[state] = written
        return written

    def load(self, id: str) -> State:
        frames = builtins.list(self._frames(id))
        if not frames:
            raise NotFound(f"There is no run {id!r} in {self.path}.")
        record = codec.unpack_record(next(frame[0] for frame, _ in reversed(frames) if frame[0]))
        state = State.of(record, source=self)
        for (_, setup, entries, state.spend, state.presumed), _ in frames:
            state.setup = Setup.unpack(setup) if setup else state.setup
            for entry in codec.unpack_entries(entries):
                state.apply(entry)
        self._written[state] = _Written(frames[-1][1], len(state.history), record, state.setup)
        return state

    async def aload(self, id: str) -> State:
        return await asyncio.to_thread(self.load, id)

    def list(self) -> builtins.list[StateInfo]:
        """Every saved run, subagents included, oldest first."""
        found = []
        for id in [unquote(file.stem) for file in self.path.glob(f"*{SUFFIX}")]:
            for frame, _ in itertools.islice(self._frames(id), 1):  # a later record is that of a continuation
                state, created = self.load(id), codec.unpack_record(frame[0]).created / 1e6
                found.append(StateInfo(id, state.name, state.parent_id, state.status, state.turn, created))
        return sorted(found, key=lambda info: info.created)

    def _file(self, id: str) -> Path:
        return self.path / f"{quote(id, safe='')}{SUFFIX}"

    def _frames(self, id: str) -> Iterator[tuple[Any, int]]:
        """Each whole frame, with the position of its end."""
        try:
            with self._file(id).open("rb") as file:
                frames = msgpack.Unpacker(file, max_buffer_size=0)
                for frame in frames:
                    if not isinstance(frame, builtins.list) or len(frame) != 5:
                        raise ValueError("not a frame")
                    yield frame, frames.tell()
        except FileNotFoundError:
            return
        except ValueError as error:
            raise FleetError(f"{self._file(id)} is damaged, or was not written by Fleet ({error}).") from None

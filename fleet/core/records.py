"""What is fixed when a job or a run is made. Both are stored field by field, so a new field goes last."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from fleet.core.limits import Limits
from fleet.core.messages import Json

DEFAULT_QUEUE = "fleet"


class Via(StrEnum):
    """How the agent of one level is found."""

    APP = "app"  # a module-level agent or factory, by a path: its name, then those of the tools that lead down from it
    TOOL = "tool"  # the tool of this name, of the level above, builds it
    SHARED = "shared"  # a module-level tool that code has called builds it
    HERE = "here"  # it is an object that exists only in the process that holds the parent


class AddressStep(NamedTuple):
    """A root that was submitted while no worker was alive has `[modules, fingerprint]` as its arguments, so that the
    worker can check that it has the same agent."""

    via: Via
    name: Any
    arguments: Any = None


Address = Sequence[AddressStep]
"""How a worker finds a run's agent: one step for each level from the root down."""


def as_address(stored: Sequence[Sequence[Any]]) -> Address:
    return [AddressStep(*step) for step in stored]


def new_id() -> str:
    return os.urandom(8).hex()


def checked_id(chosen: str) -> str:
    """An id that a user chose. It names keys and files, and a dot is kept for a batch's items."""
    if not isinstance(chosen, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", chosen):
        raise ValueError(
            f"An id is 1 to 100 letters, digits, '-' or '_', and starts with neither sign, not {chosen!r}."
        )
    return chosen


def item_id(job_id: str, index: int) -> str:
    return f"{job_id}.{index}"


def digest(*parts: object, size: int = 10) -> str:
    """An id that depends only on its parts, so that whatever is repeated after a crash arrives at the same one."""
    return hashlib.blake2b(repr(parts).encode(errors="backslashreplace"), digest_size=size).hexdigest()


@dataclass(slots=True)
class Record:
    id: str
    job: str = ""
    name: str = ""
    address: Address = ()
    lineage: Sequence[str] = ()  # ids of the runs above it in this job, root first
    parent_id: str | None = None
    parent_call_id: str | None = None
    created: int = 0
    queue: str = DEFAULT_QUEUE
    max_depth: int = 3  # the deepest level that may exist below the root, as narrowed by the runs above
    item: int = 0  # which item of a batch its tree answers
    index: int = 0  # its place among the runs that its parent started by the same name, or in the batch
    siblings: int = 1  # how many runs of the same name started with it
    shared_prefix: int = 0  # how many leading characters of its prompt those siblings share
    background: bool = False
    resident: bool = False  # it runs inline, where its parent is held, and never travels as a message
    rejected: str | None = None  # why its prompt cannot be run
    trace_id: str = ""
    parent_span_id: str = ""
    sampled: bool = True
    limits: Json | None = None  # given to `run` inside a tool
    deliver: str = ""  # where a background run's result is sent
    origin: Json | None = None  # in place of the job's
    tier: int = 0  # from 1 in a root that reduces a batch's results

    @property
    def depth(self) -> int:
        return len(self.lineage)


@dataclass(slots=True)
class JobSpec:
    id: str
    name: str  # of the root agent
    address: Address = ()
    limits: Limits = field(default_factory=Limits)
    batch: bool = False
    created: int = 0
    home: str = DEFAULT_QUEUE  # the queue of agents that name none
    queue: str = DEFAULT_QUEUE  # the root agent's
    priority: int = 0
    window: int = 10_000  # items of a batch that may be open at once
    economy: bool = False
    economy_deadline: float | None = None  # seconds after `created` from which turns go to live calls
    origin: Json | None = None  # where results marked "origin" are delivered
    detached: bool = False  # it keeps an embedded cluster alive
    app: str = ""  # what an embedded cluster's workers load in order to resume it
    trace_id: str = ""
    parent_span_id: str = ""
    sampled: bool = True
    request: str = ""  # a digest of what was asked, to tell a repeated submission from another one
    meta: Json = field(default_factory=dict)  # the submitter's own small facts; every claim carries them
    by_name: bool = False  # its agent's own limits are unknown until a worker has added them
    tenant: str = ""
    context: Json | None = field(default=None, repr=False)  # for its tools, rules and factories, and nobody else
    notify: str = ""  # the registered channel that is told when it ends
    stream: bool = False  # its replies are streamed even before anyone watches
    then: Address = ()  # the agent that reduces a batch's results to one

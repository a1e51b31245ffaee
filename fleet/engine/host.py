"""What the runs in one process share. `Runner` adds the loop that advances them."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fleet.context.values import NO_RESOURCES
from fleet.core.callbacks import Interruption
from fleet.core.state import State
from fleet.engine.addresses import AgentScope, App
from fleet.engine.definition import Definition
from fleet.engine.quarantine import Quarantine
from fleet.engine.slots import Slots
from fleet.event_loop import Tasks
from fleet.limits.lines import Lines
from fleet.observers import Observer
from fleet.stores.base import CancelRequest, RunStore, Tables

if TYPE_CHECKING:  # it brings Redis, which a run in one process does without
    from fleet.provider_batches.economy import Economy


@dataclass(frozen=True)
class Membership:
    """A process's place in a cluster."""

    app: App  # where addresses are resolved
    name: str = ""
    queues: Collection[str] = ()
    stale_after: float = float("inf")  # seconds after which a commit's answer no longer shows that the lease holds
    on_wants_items: Callable[[str], None] = lambda job_id: None
    economy: Economy | None = None
    load_whole: Callable[[str], State] | None = None  # it blocks, and works from the runs' own loop too


@dataclass(eq=False)
class Host(ABC):
    store: RunStore
    slots: Slots
    tables: Tables  # for facts that outlive a job
    cluster: Membership | None = None
    observers: list[Observer] = field(default_factory=list)
    tasks: Tasks = field(default_factory=Tasks)

    def __post_init__(self) -> None:
        self.name, self.queues = (self.cluster.name, self.cluster.queues) if self.cluster else ("", ())
        self.quarantine, self.lines = Quarantine(self.slots), Lines()
        self.draining = False
        self.resources = NO_RESOURCES
        self.recent_cancels: dict[str, tuple[CancelRequest, float]] = {}  # by target, with when each was heard
        self.inline: dict[str, asyncio.Task[Any]] = {}  # by run id
        self.starting = asyncio.Lock()  # held by the parent whose inline children are being started
        self.awaited: dict[str, asyncio.Future[None]] = {}  # runs elsewhere that someone here waits for

    @abstractmethod
    def start_inline(self, id: str, above: AgentScope, agent: Definition | None) -> asyncio.Task[Interruption | None]:
        """Advance a run here, beside its parent, and give its way out. It is not cancelled with its waiter."""

    def finished_elsewhere(self, run_id: str | None) -> None:
        """None means that any of the awaited runs may have."""
        for id in [run_id] if run_id else list(self.awaited):
            if future := self.awaited.pop(id, None):
                future.set_result(None)

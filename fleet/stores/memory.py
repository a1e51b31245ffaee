"""The store of a job that runs in one process. It holds the live States, and every run in it is resident."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fleet.core.errors import NotFound
from fleet.core.history import Entry, RunStatus, StopCause
from fleet.core.limits import most_in_flight
from fleet.core.pauses import Pause, PauseCause
from fleet.core.records import JobSpec
from fleet.core.state import State
from fleet.core.text import one_line
from fleet.core.usage import add_to
from fleet.stores.base import (
    CancelRequest,
    Claim,
    CommitResult,
    Lease,
    LeaseLost,
    Reserve,
    Row,
    RunSummary,
    Step,
    Swap,
    Transition,
)

_LARGE_JOB = 200  # runs


class MemoryTables:
    """Shared by every job of the process, since they share the provider's quota."""

    _tables: dict[str, dict[str, bytes]] = {}  # noqa: RUF012
    _lock = threading.Lock()

    async def swap(self, table: str, key: str, old: bytes | None, new: bytes | None) -> Swap:
        with self._lock:
            if (value := self._tables.get(table, {}).get(key)) != old:
                return Swap(False, value, time.time())
            self._put([(table, key, new)])
        return Swap(True, new, time.time())

    async def rows(self, table: str) -> dict[str, bytes]:
        return dict(self._tables.get(table, {}))

    def _put(self, rows: Sequence[Row]) -> None:
        for table, key, value in rows:
            if value is None:
                self._tables.get(table, {}).pop(key, None)
            else:
                self._tables.setdefault(table, {})[key] = value


@dataclass(slots=True)
class _Account:
    id: str
    cap: int | None = None
    spent: int = 0  # presumed spend included
    presumed: int = 0
    held: int = 0
    runs: int = 0
    max_runs: float = math.inf


@dataclass(slots=True)
class _Cell:
    state: State
    accounts: list[_Account]  # the job's first and the run's own last
    states: list[State]  # the root's first and the run's own last
    deadline: float | None = None  # by time.monotonic
    token: str | None = None
    step: int = 0
    hold: int | None = None
    safe: bool = False  # as in Reserve
    keys: set[str] = field(default_factory=set)


class _Ready:
    """A result that can be awaited, or ignored without a warning."""

    def __init__(self, value: CommitResult) -> None:
        self._value = value

    def __await__(self) -> Generator[Any, None, CommitResult]:
        yield from ()
        return self._value


class MemoryStore(MemoryTables):
    def __init__(self, job: JobSpec) -> None:
        self.job = job
        self.paused: Pause | None = None
        self.on_cancel: Callable[[CancelRequest], None] = lambda request: None
        self.on_large: Callable[[], None] = lambda: None
        self._account = _Account("", job.limits.job_cap)
        self._cells: dict[str, _Cell] = {}
        self._cancels: dict[str, CancelRequest] = {}
        self._trouble_until = 0.0
        self._open = 0  # runs
        self.needed = 0  # by the call that the budget could not cover
        self._respecified = False

    @property
    def spent(self) -> tuple[int, int]:
        """All that counts against the budget, and the part of it that is only presumed."""
        return self._account.spent, self._account.presumed

    def add(self, state: State) -> None:
        """Take in a run whose parent, if it has one in this job, is here already."""
        parent = self._cells[state.record.lineage[-1]] if state.record.lineage else None
        accounts, states = (parent.accounts, parent.states) if parent else ([self._account], [])
        self._cells[state.id] = _Cell(state, [*accounts, _Account(state.id)], [*states, state])
        for account in self._cells[state.id].accounts:
            account.runs += 1
        state.source = state.source or self
        self._open += 1
        if len(self._cells) == _LARGE_JOB:
            self.on_large()

    def load(self, id: str) -> State:
        if id not in self._cells:
            raise NotFound(f"There is no run {id!r} in job {self.job.id}.")
        return self._cells[id].state

    async def aload(self, id: str) -> State:
        return self.load(id)

    async def claim(self, lease: Lease) -> Claim | None:
        cell = self._cells.get(lease.run_id)
        if cell is None or cell.state.status != RunStatus.QUEUED:
            return None
        cell.token, cell.step, cell.state.status = lease.token, 0, RunStatus.RUNNING
        return Claim(cell.state, self.job, self._result(cell))

    def commit(self, lease: Lease, number: int, step: Step) -> Awaitable[CommitResult]:
        cell = self._cells[lease.run_id]
        if cell.token != lease.token or number > cell.step + 1:
            raise LeaseLost(lease.run_id)
        if number <= cell.step:
            return _Ready(self._result(cell))
        cell.step = number
        if step.cap is not None:
            cell.accounts[-1].cap = step.cap
        if step.max_runs is not None:
            cell.accounts[-1].max_runs = step.max_runs
        if step.job and not self._respecified:
            self.job, self._account.cap, self._respecified = step.job, step.job.limits.job_cap, True
        if step.timeout and cell.deadline is None:
            cell.deadline = time.monotonic() + step.timeout
        if step.settle:
            self._settle(cell, step.presume)
        for source, tally in step.spend.items():
            for account in cell.accounts:
                account.spent += tally[0]
            for state in cell.states:
                add_to(state.spend, source, tally)
        for child in step.children:
            if child.state.id not in self._cells and self._may_grow(cell):
                self.add(child.state)
        self._put(step.rows)
        if step.then == Transition.FINISH:
            self._open -= 1
            cell.token = None
        result = self._result(cell)
        if step.reserve and not result.cancel_request and not result.paused:
            result = self._reserve(cell, step.reserve)
        return _Ready(result)

    def _may_grow(self, cell: _Cell) -> bool:
        tree = cell.accounts[1]
        return tree.runs < self.job.limits.job_max_runs and all(each.runs < each.max_runs for each in cell.accounts)

    def _reserve(self, cell: _Cell, reserve: Reserve) -> CommitResult:
        grant, busy = reserve.want, None
        for account in cell.accounts:
            if account.cap is None or not reserve.want:
                continue
            left = account.cap - account.spent
            at_risk = account is self._account and not reserve.safe
            most = most_in_flight(account.cap, account.presumed) if at_risk else math.inf
            if reserve.least > left:
                self.needed = reserve.least if account is self._account else self.needed
                return CommitResult(refused_by=account.id, budget_exhausted=True)
            if not account.held:
                grant = min(grant, left)
            elif account.held + max(reserve.want, reserve.least) > left or account.held + reserve.want > most:
                busy = account.id
        if busy is not None:
            return CommitResult(refused_by=busy, allowance=self._allowance)
        cell.hold, cell.safe = grant, reserve.safe
        for account in cell.accounts:
            account.held += grant
        return CommitResult(held=grant, allowance=self._allowance)

    @property
    def _allowance(self) -> int | None:
        account = self._account
        return account.cap and max((account.cap - account.spent) // 4 // max(self._open, 1), 1)

    def _settle(self, cell: _Cell, presume: bool) -> None:
        hold, cell.hold, presume = cell.hold or 0, None, presume and not cell.safe
        for account in cell.accounts:
            account.held -= hold
            account.spent += hold * presume
            account.presumed += hold * presume
        for state in cell.states:
            state.presumed += hold * presume

    def _result(self, cell: _Cell) -> CommitResult:
        requests = (self._cancels.get(state.id) for state in reversed(cell.states)) if self._cancels else ()
        return CommitResult(
            next(filter(None, requests), None), self.paused is not None, cell.hold, allowance=self._allowance
        )

    async def release(self, lease: Lease) -> None:
        cell = self._cells[lease.run_id]
        if cell.token == lease.token:
            self._settle(cell, presume=True)
            cell.token, cell.state.status = None, RunStatus.QUEUED

    async def decline(self, lease: Lease, reason: str, if_untried: bool = False) -> bool:
        """There is no other worker to wait for."""
        if if_untried:
            return False
        await self.request_cancel(CancelRequest(lease.run_id, reason, RunStatus.FAILED, StopCause.ERROR), lease)
        await self.release(lease)
        return True

    async def time_out(self, request: CancelRequest) -> float | None:
        """A pause is the end of this store's job, so its deadlines never go on."""
        deadline = self._cells[request.target].deadline
        if deadline is None or self.paused:
            return None
        if (left := deadline - time.monotonic()) > 0:
            return left
        await self.request_cancel(request)
        return None

    async def summaries(self, ids: Sequence[str], watch: bool = False) -> list[RunSummary | None]:
        states = [cell.state if (cell := self._cells.get(id)) else None for id in ids]
        return [RunSummary(s.status, s.stop, True, s.record.background, s.exception) if s else None for s in states]

    async def request_cancel(self, request: CancelRequest, by: Lease | None = None) -> bool:
        if request.target not in self._cells or (by and self._cells[by.run_id].token != by.token):
            return False
        state = self.load(request.target)
        if request.target in self._cancels or (state.status.finished and state.record.lineage):
            return False
        self._cancels[request.target] = request
        self.on_cancel(request)
        return True

    async def acquire(self, name: str, limit: int, token: str) -> bool:
        return True  # there is no other process, and this one counts its own calls

    async def relinquish(self, name: str, token: str) -> None:
        pass

    async def pause(self, job_id: str, detail: str, cause: PauseCause = PauseCause.TROUBLE) -> None:
        self.paused = self.paused or Pause(cause, detail)

    async def explain(self, job_id: str, trouble: str, seconds: float) -> None:
        if time.monotonic() > self._trouble_until:
            logging.getLogger("fleet").warning("%s", one_line(trouble))
        self._trouble_until = time.monotonic() + seconds

    async def append(self, run_id: str, key: str, entry: Entry, rows: Sequence[Row] = ()) -> bool:
        cell = self._cells.get(run_id)
        if cell is None or key in cell.keys:
            return False
        cell.keys.add(key)
        cell.state.apply(entry)
        self._put(rows)
        return True

    def stream(self, lease: Lease, offset: int, text: str, on_sent: Callable[[int], None]) -> None:
        pass  # reporters in this process are called directly

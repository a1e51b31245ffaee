"""Whose call goes next when a quota is short, across all workers. No I/O.

Each job has a tag, which the jobs of one tenant share: the seconds of quota that it has used while others waited.
The highest priority goes first, and within it the lowest tag. Workers cannot see each other's queues, so each leaves a
claim with the rank of its best waiting job. A job that outranks every claim may book further ahead than the rest, which
puts it first in line. A dead worker's claim therefore wastes no quota.
"""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from fleet.core.quota import Quota
from fleet.limits.quota import Amounts, QuotaState

HORIZON_SECONDS, LEADER_HORIZON_SECONDS = 0.1, 0.25
CLAIM_SECONDS = 1.0
JOBS_REMEMBERED = 64  # keeps the shared state small; beyond it, each worker's own rotation keeps jobs level


class WaitingCall(Protocol):
    job_id: str
    tenant: str
    priority: int
    input_tokens: int
    max_output_tokens: int


C = TypeVar("C", bound=WaitingCall)


class Grant(NamedTuple):
    start: float
    charged: Amounts


def _owner(call: WaitingCall) -> str:
    return f"/{call.tenant}" if call.tenant else call.job_id


def _by_tenant(queues: list[Iterator[C]]) -> list[Iterator[C]]:
    """Merge the queues of a tenant's jobs of one priority, which take turns within it."""

    def in_turn(waiting: deque[tuple[C, Iterator[C]]]) -> Iterator[C]:
        while waiting:
            call, rest = waiting.popleft()
            yield call
            if following := next(rest, None):
                waiting.append((following, rest))

    groups: dict[tuple[str, int], deque[tuple[C, Iterator[C]]]] = {}
    for queue in queues:
        if call := next(queue, None):
            groups.setdefault((_owner(call), call.priority), deque()).append((call, queue))
    return [in_turn(group) for group in groups.values()]


@dataclass(slots=True)
class Turns:
    tags: dict[str, float] = field(default_factory=dict)
    floor: float = 0.0  # a job that was not waiting starts here, so it saves up no credit
    claims: dict[str, tuple[int, float, float]] = field(default_factory=dict)  # by worker: -priority, tag, time

    def forget_old_claims(self, now: float) -> None:
        self.claims = {worker: claim for worker, claim in self.claims.items() if now < claim[2] + CLAIM_SECONDS}

    def grant(
        self, quota: QuotaState, ceiling: Quota | None, worker: str, queues: list[Iterator[C]], now: float
    ) -> dict[C, Grant]:
        """Book start times for as many of one worker's calls as fit. There is one queue for each job."""
        self.claims.pop(worker, None)
        rival = min((claim[:2] for claim in self.claims.values()), default=None)
        queues = _by_tenant(queues)
        heap = [(self._rank(call), place, call) for place, queue in enumerate(queues) if (call := next(queue, None))]
        heapq.heapify(heap)
        granted: dict[C, Grant] = {}
        while heap:
            rank, place, call = heap[0]
            paces = quota.paces(ceiling)
            horizon = LEADER_HORIZON_SECONDS if rival is None or rank <= rival else HORIZON_SECONDS
            if quota.free_at(paces) > now + horizon:
                self.claims[worker] = (*rank, now)
                break
            need = quota.estimate(call.input_tokens, call.max_output_tokens)
            granted[call] = Grant(max(quota.free_at(paces, need), now), need)
            quota.charge(paces, need, granted[call].start)
            self.tags.pop(_owner(call), None)
            self.tags[_owner(call)] = rank[1] + max((need[p.dimension] / p.rate for p in paces), default=0)
            if following := next(queues[place], None):
                heapq.heapreplace(heap, (self._rank(following), place, following))
            else:
                heapq.heappop(heap)
        self._raise_floor()
        return granted

    def _rank(self, call: WaitingCall) -> tuple[int, float]:
        return -call.priority, self.tags.get(_owner(call), self.floor)

    def _raise_floor(self) -> None:
        if not self.claims:
            self.tags, self.floor = {}, 0.0
            return
        self.floor = max(self.floor, min(claim[:2] for claim in self.claims.values())[1])
        ahead = [(job, tag) for job, tag in self.tags.items() if tag > self.floor]
        self.tags = dict(ahead[-JOBS_REMEMBERED:])

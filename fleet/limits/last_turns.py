"""Telling from a job's earlier runs that a turn is probably a run's last, so that no one would read its cache entry.

Writing to the cache costs a quarter more than plain input, and a read saves nine tenths. So a write pays if about one
run in four goes on. Each process learns by itself, and only from histories that are long enough to be cached.
"""

from __future__ import annotations

import functools
from collections import Counter

from fleet.core.state import State

FEWEST_TOKENS = 512
FEWEST_RUNS = 10
ENDINGS_FOR_EACH_THAT_GOES_ON = 4


@functools.lru_cache(maxsize=1024)
def _seen(job_id: str, setup: str) -> tuple[Counter[int], Counter[int]]:
    """How many runs ended, and how many went on, after each number of turns."""
    return Counter(), Counter()


def note_end(state: State) -> None:
    if state.measured.tokens >= FEWEST_TOKENS and state.setup:
        _seen(state.record.job, state.setup.digest)[0][state.turn] += 1


def begin_turn(state: State) -> bool:
    """Note that the run goes on, and say whether the turn that it now takes is probably its last."""
    if state.measured.tokens < FEWEST_TOKENS or not state.setup:
        return False
    ended, went_on = _seen(state.record.job, state.setup.digest)
    went_on[state.turn] += 1
    return ended[state.turn + 1] >= max(FEWEST_RUNS, ENDINGS_FOR_EACH_THAT_GOES_ON * went_on[state.turn + 1])

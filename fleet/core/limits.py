"""How far a job, or one agent's runs, may go."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass

from fleet.core.usage import to_nanos

DEFAULT_BUDGET = 5.0
DEFAULT_TURNS, DEFAULT_DEPTH, DEFAULT_RUNS = 50, 3, 1000
SHORT_PATIENCE = 60.0  # seconds; where a caller is blocked, and for an address that has never answered
LONG_PATIENCE = 12 * 3600.0  # on a cluster
# Redis scripts count in doubles, which hold nano-dollars exactly up to about nine million dollars.
LARGEST_BUDGET = 9_000_000


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Given to `run`, `submit` or `map`, they bind the job. Given to an `Agent`, they bind each of its runs.

    A field that is left out binds nothing. The defaults are the job's, and apply only where nobody has set a value.
    """

    budget: float | None = None  # dollars; a job's default is $5, and math.inf lifts the cap
    item_budget: float | None = None  # dollars for each item of a batch
    max_depth: int | None = None  # levels of subagents below it; the default is 3
    max_runs: int | None = None  # runs in one tree, its root included; the default is 1,000
    max_turns: int | None = None  # model replies in one run; the default is 50
    timeout: float | None = None  # seconds for a run and its subtree, from its start
    tool_timeout: float | None = None  # seconds for one tool call
    patience: float | None = None  # seconds of provider errors without one success before the job pauses

    def __post_init__(self) -> None:
        for name, least in (("max_depth", 0), ("max_runs", 1), ("max_turns", 1)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and value >= least):
                raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        for name in ("budget", "item_budget", "timeout", "tool_timeout", "patience"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise ValueError(f"{name} must be a number above zero, not {value!r}.")
        for budget in (self.budget, self.item_budget):
            cap(budget)

    def over(self, defaults: Limits) -> Limits:
        """These limits, with `defaults` for the fields that were left out."""
        return Limits(**asdict(defaults) | {name: value for name, value in asdict(self).items() if value is not None})

    @property
    def job_max_depth(self) -> int:
        return DEFAULT_DEPTH if self.max_depth is None else self.max_depth

    @property
    def job_max_runs(self) -> int:
        return self.max_runs or DEFAULT_RUNS

    @property
    def job_cap(self) -> int | None:
        return cap(self.budget or DEFAULT_BUDGET)

    @property
    def needs_prices(self) -> bool:
        """Whether someone chose a cap, which cannot hold unless every model has a price."""
        return (self.budget or math.inf) < math.inf or (self.item_budget or math.inf) < math.inf


def cap(budget: float | None) -> int | None:
    """A budget in nano-dollars, or None for no cap."""
    if budget is None or budget == math.inf:
        return None
    if not 0 < budget <= LARGEST_BUDGET:
        raise ValueError(f"A budget must be above $0 and at most ${LARGEST_BUDGET:,} (or math.inf), not {budget}.")
    return to_nanos(budget)


def most_in_flight(cap: int, presumed: int) -> float:
    """What a job's calls in flight may hold together. `lua/money.lua` has the same rule.

    So a job that needs half of its budget can lose them all and still finish. The amount halves for each eighth of
    the budget that has been forfeited, so that losses that keep coming eat less of the rest. It does so three times at
    most, or what is left of the job would crawl.
    """
    return float(0.4 * cap * 0.5 ** min(8 * presumed / cap, 3))


def tightest(*values: float | None) -> float | None:
    bounds = [value for value in values if value is not None and value < math.inf]
    return min(bounds) if bounds else None

"""Forecasts a whole job from a random pilot."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.research.answers.outcome import Status
from fleet.research.cells import Result
from fleet.research.ledger.sheet import Sheet

Range = tuple[float, float]
# Even identical rows cost a little more or less in a pilot, which meets a cold cache and another load.
_DRIFT = 0.04
_MOST_ROWS = 1000


@dataclass(frozen=True)
class Forecast:
    rows: int
    """How many rows are still to do."""
    cost: Range | None
    """Dollars for those rows, or None when the model has no price."""
    seconds: Range


@dataclass(frozen=True)
class Pilot:
    rows: int
    answered: Counter[str]
    """How many of those rows have a supported value, by field."""
    remaining: int
    """How many different questions are still to be asked."""
    rest: Forecast | None
    """None if there is nothing to go by, or nothing left."""


def pilot_of(sheet: Sheet, slots: int) -> Pilot:
    """What the sheet's finished rows say of the others. ``slots`` is how many rows can run at once."""
    last_key, remaining = sheet.last_key(), set()
    done: dict[str, Result] = {}
    for result in sheet.results():
        if result.key and any(cell.status is Status.NOT_ATTEMPTED for cell in result.cells):
            remaining.add(result.key)
        elif result.key and result.key <= last_key and result.outcomes and len(done) < _MOST_ROWS:
            done.setdefault(result.key, result)
    answered = Counter(cell.name for row in done.values() for cell in row.cells if cell.status is Status.ANSWERED)
    # The latest asking of a row is the one that is like those to come: for a new column, that column's.
    runs = [row.outcomes[-1] for row in done.values() if row.outcomes[-1].values]
    costs, spans = [run.cost for run in runs], [run.span for run in runs]
    rest = forecast(costs, spans, len(remaining), slots) if runs and remaining else None
    return Pilot(len(done), answered, len(remaining), rest)


def forecast(costs: Sequence[float | None], spans: Sequence[Range], rows: int, slots: int) -> Forecast:
    """What ``rows`` more rows will take, given each pilot row's cost, start and end, and how many can run at once."""
    priced = [cost for cost in costs if cost is not None]
    seconds = [end - start for start, end in spans]
    low, high = total_range(seconds, rows)
    # A pilot shows the pace that the quota and the budget allowed it. Whether they allow more, it cannot show.
    fastest = max(low / min(slots, rows), max(seconds))
    slowest = max(_busy_seconds(spans) * max(rows / len(spans), 1), high / min(len(spans), slots), fastest)
    return Forecast(rows, total_range(priced, rows) if len(priced) == len(costs) else None, (fastest, slowest))


def _busy_seconds(spans: Sequence[Range]) -> float:
    """For how long some row was running. A pilot may have been made in several sittings."""
    busy, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        busy += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return busy


def total_range(sample: Sequence[float], count: int) -> Range:
    """A range for the sum of ``count`` more values like those of ``sample``."""
    size, mean = len(sample), statistics.fmean(sample)
    if mean == 0:
        return 0, 0
    # A few rows can agree by chance, so a small pilot is never trusted to be more even than this.
    spread = max(statistics.stdev(sample) / mean if size > 1 else 0, 1 / size)
    error = math.hypot(spread * math.sqrt(1 / size + 1 / count), _DRIFT)
    # Costs have a long tail that a pilot tends to miss, so the range reaches further up than down.
    return mean * count * math.exp(-2.2 * error), mean * count * math.exp(2.8 * error)

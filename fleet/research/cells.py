"""A job's answers as people see them: rows of cells, each with its value, its sources and its review."""

import datetime
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

import pydantic

from fleet.research.answers.outcome import Outcome, Status, Value, row_status
from fleet.research.spec import Spec
from fleet.research.tables.row import Row

_MOST_LISTED = 20


class Heading(pydantic.BaseModel):
    """All that is needed, beside the rows, to write a sheet out."""

    spec: Spec
    identity: str
    """A digest of every setting that can change an answer, apart from the fields."""
    scope: str = ""
    """A digest of the settings under which a person's review holds, whatever the model."""
    cluster: str = ""
    columns: list[str] = []
    from_spreadsheet: bool = False
    corpus: str = ""
    unread: dict[str, str] = {}
    sample: int | None = None

    @property
    def field_names(self) -> list[str]:
        """In a form, columns of one name are different fields if their drop-down lists differ."""
        return list(dict.fromkeys(each.name for each in self.spec.fields))


class Review(StrEnum):
    UNREVIEWED = "unreviewed"
    APPROVED = "approved"
    CORRECTED = "corrected"


class Cell(Value):
    date: str = ""
    """When it was answered or reviewed, as YYYY-MM-DD."""
    model: str = ""
    reused: bool = False
    review: Review = Review.UNREVIEWED
    by: str = ""
    sources_changed: bool = False
    """Since a person reviewed it."""
    outcome: int | None = None
    """The ledger's id of the asking that gave it."""

    @classmethod
    def of(cls, outcome: Outcome, name: str, outcome_id: int | None = None, reused: bool = False) -> "Cell":
        date = datetime.date.fromtimestamp(outcome.began).isoformat() if outcome.began else ""
        return cls(**vars(outcome.value(name)), date=date, model=outcome.model, reused=reused, outcome=outcome_id)


@dataclass(slots=True)
class Result:
    """One row."""

    position: int
    row: Row
    question: str
    cells: list[Cell]
    outcomes: list[Outcome]
    """The askings that its cells come from, oldest first."""
    repeat: bool = False
    """An earlier row asks the same question, and carries its cost."""
    name: str = ""
    key: str | None = None

    @property
    def status(self) -> Status:
        return row_status(self.cells)

    @property
    def reused(self) -> bool:
        return all(cell.reused for cell in self.cells)

    @property
    def cost(self) -> float | None:
        costs = [outcome.cost for outcome in self.outcomes if outcome.cost is not None]
        return 0 if self.repeat else sum(costs) if costs else None

    @property
    def run_id(self) -> str:
        return self.outcomes[-1].run_id if self.outcomes else ""

    def why(self, *statuses: Status) -> str:
        """What is the matter with its cells of these statuses."""
        return "; ".join(dict.fromkeys(c.problem for c in self.cells if c.status in statuses and c.problem))


@dataclass
class Trouble:
    """Rows that failed, or could not be asked, for one reason."""

    status: Status
    reason: str
    first_line: int
    rows: int = 0


@dataclass
class Summary:
    statuses: Counter[Status] = field(default_factory=Counter)
    cost: float = 0
    usable: bool = False
    """Some row has a result, and the latest asking of it did not fail."""
    reviewed: int = 0
    flagged: int = 0
    """Reviewed cells whose sources have changed."""
    troubles: dict[str, Trouble] = field(default_factory=dict)
    open_cells: int = 0
    """Those that need a person, since they have no supported value."""
    examples: list[tuple[Row, Cell]] = field(default_factory=list)
    """The first few open or flagged cells."""

    @classmethod
    def of(cls, results: Iterable[Result]) -> "Summary":
        summary = cls()
        for result in results:
            summary.add(result)
        return summary

    def add(self, result: Result) -> None:
        status, broken = result.status, (Status.FAILED, Status.NOT_ATTEMPTED)
        self.statuses[status] += 1
        self.cost += result.cost or 0
        self.usable |= status not in broken and not (result.outcomes and result.outcomes[-1].status in broken)
        reason = result.why(Status.FAILED, Status.PARTIAL) if result.key else result.why(Status.NOT_ATTEMPTED)
        if reason and (reason in self.troubles or len(self.troubles) < 1000):
            kind = Status.FAILED if result.key else Status.NOT_ATTEMPTED
            self.troubles.setdefault(reason, Trouble(kind, reason, result.row.line)).rows += 1
        for cell in result.cells:
            is_open = cell.status is not Status.ANSWERED and cell.review is Review.UNREVIEWED
            self.reviewed += cell.review is not Review.UNREVIEWED
            self.flagged += cell.sources_changed
            self.open_cells += is_open
            if (is_open or cell.sources_changed) and len(self.examples) < _MOST_LISTED:
                self.examples.append((result.row, cell))

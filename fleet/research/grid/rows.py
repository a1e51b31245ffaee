"""The rows of a grid, and the marks that they are filtered and counted by."""

from collections import Counter
from typing import Self

from pydantic import BaseModel, Field

from fleet.research.answer_table import value_text
from fleet.research.answers.outcome import Run, Status
from fleet.research.cells import Cell, Result, Review
from fleet.research.ledger.sheet import cost_and_seconds
from fleet.research.tables.row import cell_text

ATTENTION = "attention"
UNREVIEWED = "unreviewed"
REVIEWED = "reviewed"
MARKS = (*Status, ATTENTION, UNREVIEWED, REVIEWED)


class GridCell(Cell):
    text: str = Field(description="The value as a table shows it")
    attention: bool = Field(description="It needs a person")
    queries: list[str] = Field(description="What was searched for, if that gave no supported value")
    seen: list[str] = Field(description="The files that were looked at, in that case")


class GridRow(BaseModel):
    position: int = Field(description="From 0")
    question: str
    own: list[str] = Field(description="Its cells in the table's own columns")
    cells: list[GridCell]
    status: Status
    marks: list[str]
    cost: float | None
    repeat: bool = Field(description="An earlier row asks the same, and carries the cost")
    seconds: float
    run_id: str
    trace_id: str
    runs: list[Run]

    @classmethod
    def of(cls, result: Result) -> Self:
        runs: list[Run] = []
        for outcome in result.outcomes:  # on one timeline, each after the other
            offset = max((run.end for run in runs), default=0)
            runs += [
                run.model_copy(update={"start": run.start + offset, "end": run.end + offset}) for run in outcome.runs
            ]
        return cls(
            position=result.position,
            question=result.question,
            own=[cell_text(cell) for cell in result.row.cells],
            cells=[_cell(result, cell) for cell in result.cells],
            status=result.status,
            marks=marks_of(result),
            cost=result.cost,
            repeat=result.repeat,
            seconds=cost_and_seconds(result.outcomes)[1],
            run_id=result.run_id,
            trace_id=result.outcomes[-1].trace_id if result.outcomes else "",
            runs=runs,
        )


def _cell(result: Result, cell: Cell) -> GridCell:
    askings = [each for each in result.outcomes if any(value.name == cell.name for value in each.values)]
    looked = askings[-1] if askings and cell.status is not Status.ANSWERED else None
    return GridCell(
        **vars(cell),
        text=value_text(cell.value),
        attention=_needs_attention(result, cell),
        queries=looked.queries if looked else [],
        seen=looked.seen if looked else [],
    )


def _needs_attention(result: Result, cell: Cell) -> bool:
    if cell.review is not Review.UNREVIEWED:
        return cell.sources_changed
    if cell.status is Status.NOT_ATTEMPTED:  # A row with a key only waits for its turn.
        return bool(result.name) and result.key is None
    return cell.status is not Status.ANSWERED


def marks_of(result: Result) -> list[str]:
    unreviewed = [cell for cell in result.cells if cell.review is Review.UNREVIEWED]
    held = {
        ATTENTION: any(_needs_attention(result, cell) for cell in result.cells),
        UNREVIEWED: any(cell.status is not Status.NOT_ATTEMPTED for cell in unreviewed),
        REVIEWED: not unreviewed,
    }
    return [result.status, *(mark for mark, holds in held.items() if holds)]


class Totals(BaseModel):
    rows: int = 0
    marks: dict[str, int] = Field(default_factory=Counter[str], description="How many rows have each mark")
    cost: float | None = Field(default=None, description="Of the answers that it shows, reused ones too")

    def add(self, marks: list[str], cost: float | None, rows: int = 1) -> None:
        self.rows += rows
        for mark in marks:
            self.marks[mark] += rows
        if cost is not None:
            self.cost = (self.cost or 0) + cost

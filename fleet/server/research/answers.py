"""The routes that read, review and download a research job's answers."""

from __future__ import annotations

import contextlib
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import Path, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from fleet.core.errors import FleetError, NotFound
from fleet.research.answers.outcome import Citation
from fleet.research.grid import sources
from fleet.research.grid.index import GridIndex, Order, results_at
from fleet.research.grid.rows import MARKS, GridRow, Totals
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.sheet import Sheet
from fleet.research.outputs import write_outputs
from fleet.server.access import Caller, Calling, api_router
from fleet.server.downloads import AS_FILE, attachment
from fleet.server.projects import Project
from fleet.server.research import uploads
from fleet.server.research.routes import Named
from fleet.server.research.runner import Runner
from fleet.server.research.settings import Name, Settings, in_callers_terms, spec_for
from fleet.server.research.summary import latest_job, summary_of
from fleet.server.schemas import LARGEST_PAGE, Body, Limit, Offset
from fleet.stores.base import Unreachable
from fleet.stores.history.research import OverQuota

router = api_router("research")

Position = Annotated[int, Path(ge=0, le=2**31)]


@contextlib.contextmanager
def _indexed(project: Project) -> Iterator[GridIndex]:
    with project.opened() as (_, sheet), GridIndex(project.folder, sheet) as index:
        yield index


class RowPage(BaseModel):
    rows: list[GridRow]
    total: int


@router.get("/research/{id}/rows")
def list_rows(
    project: Named,
    offset: Offset = 0,
    limit: Limit = 100,
    at: Annotated[list[Offset] | None, Query(max_length=LARGEST_PAGE, description="These positions instead")] = None,
) -> RowPage:
    """The answers as they stand, in the table's order."""
    with project.opened() as (_, sheet):
        total = sheet.size()
        found = results_at(sheet, at or range(offset, min(offset + limit, total)))
        return RowPage(rows=list(map(GridRow.of, found)), total=total)


@router.get("/research/{id}/totals")
def count_rows(project: Named) -> Totals:
    with _indexed(project) as index:
        return index.totals()


class Matches(BaseModel):
    positions: list[int]


@router.get("/research/{id}/matches")
def match_rows(
    project: Named,
    mark: Annotated[str, Query(pattern=f"^({'|'.join(MARKS)})?$")] = "",
    words: Annotated[str, Query(max_length=500, description="All must occur, whatever their case and accents")] = "",
    order: Order = "table",
) -> Matches:
    with _indexed(project) as index:
        return Matches(positions=index.matches(mark, words, order))


def _row(sheet: Sheet, position: int) -> GridRow:
    for result in results_at(sheet, [position]):
        return GridRow.of(result)
    raise NotFound(f"There is no row at position {position}. The table has {sheet.size():,}.")


@router.get("/research/{id}/rows/{position}/source")
def get_source(
    project: Named,
    position: Position,
    field: str,
    citation: Offset = 0,
    reach: Annotated[int, Query(ge=1, le=10**6)] = 3000,
) -> Citation:
    """A cell's quote, with `reach` characters of its document on either side."""
    with project.opened() as (_, sheet):
        cited = [each for cell in _row(sheet, position).cells if cell.name == field for each in cell.citations]
        for quoted in cited[citation : citation + 1]:
            name = quoted.source
            text = uploads.text_of(project, sheet, name) if project.uploaded else sources.text_of(sheet.heading, name)
            if found := sources.widened(text, quoted, reach):
                return found
    raise NotFound("No document has this quote now.")


class Review(Body):
    field: Name
    action: Literal["approve", "correct", "withdraw", "ask_again"]
    value: Any = Field(default=None, description="With correct; null for a blank")
    by: Annotated[str, Field(max_length=200)] = ""


@router.post("/research/{id}/rows/{position}/review")
def review_cell(caller: Calling, project: Named, position: Position, body: Review) -> GridRow:
    """`withdraw` takes an approval or a correction back. `ask_again` starts a run, unless the job is paused."""
    uploads.require_room(caller.site, project, quotas=2)  # so that a run which passed the quota can be reviewed
    with project.opened() as (_, sheet):
        _row(sheet, position)
        try:
            if body.action == "approve":
                sheet.approve(position, body.field, body.by)
            elif body.action == "correct":
                sheet.correct(position, body.field, body.value, body.by)
            elif body.action == "withdraw":
                sheet.withdraw(position, body.field)
            else:
                _ask_again(caller, project, sheet, position, body.field)
        except (Unreachable, OverQuota):
            raise
        except FleetError as error:
            raise ValueError(str(error)) from None
        return _row(sheet, position)


def _ask_again(caller: Caller, project: Project, sheet: Sheet, position: int, field: str) -> None:
    spec_for(project, sheet.heading.spec, settings := Settings(sample=sheet.heading.sample))
    uploads.require_room(caller.site, project)
    if not sheet.ask_again(position, [field]):
        raise FleetError("A reviewed cell is not asked again, nor is a row with no question. Undo the review first.")
    # A run asks all that is open, and a job that was paused or cancelled is not to go on for the sake of one cell.
    if summary_of(project, caller.cluster).status not in ("paused", "cancelled"):
        Runner(caller.site, project, settings).begin(or_afterwards=True)


@router.get("/research/{id}/download", **AS_FILE)
def download_answers(
    caller: Calling,
    project: Named,
    format: Annotated[
        Literal["csv", "tsv", "xlsx", "jsonl", "html"] | None,
        Query(description="html is the report. The default is CSV, or for a form the filled workbook."),
    ] = None,
) -> StreamingResponse:
    with project.opened() as (ledger, sheet), contextlib.ExitStack() as stack:
        spec, progress = sheet.heading.spec, latest_job(ledger, sheet, caller.cluster)
        suffix, path = f".{format}" if format else spec.output.suffix.lower(), spec.output
        if project.uploaded or suffix != path.suffix.lower():
            # Nobody edits this file, so the record of what was written to it goes with it.
            folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(dir=project.folder)))
            ledger, path = stack.enter_context(Ledger(folder)), folder / f"download{suffix}"
            project.fetch("table")
        out, report = (None, path) if format == "html" else (path, None)
        try:
            write_outputs(ledger, sheet, progress, out, report)
        except FleetError as error:
            raise FleetError(in_callers_terms(project, error)) from None
        return attachment(path, f"{spec.input.stem}-answers{suffix}")

"""The routes that upload, run and remove research jobs. They block, so FastAPI gives them threads."""

from __future__ import annotations

import asyncio
import contextlib
import time
from typing import Annotated

import pydantic
from fastapi import Depends, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.datastructures import FormData, UploadFile

from fleet.core.limits import DEFAULT_BUDGET
from fleet.research.agents import DEFAULT_MODEL
from fleet.research.edits import take_edits
from fleet.research.forecast import pilot_of
from fleet.server.access import Calling, api_router
from fleet.server.projects import Project
from fleet.server.research import uploads
from fleet.server.research.runner import Runner
from fleet.server.research.settings import Settings, spec_for
from fleet.server.research.summary import ResearchSummary, summary_of
from fleet.server.schemas import Body, Limit, Offset

router = api_router("research")

_AT_WORK = ("preparing", "running")
_ANSWER_SECONDS = 10  # how long a request waits to hear of a mistake, before it answers "preparing"
_POLL_SECONDS = 0.1
_FILE = {"type": "string", "contentMediaType": "application/octet-stream"}
_DOCUMENTS = {"documents": {"type": "array", "items": _FILE, "description": "A file's name may hold folders"}}


def _form(**parts: object) -> dict[str, object]:
    return {"requestBody": {"content": {"multipart/form-data": {"schema": {"type": "object", "properties": parts}}}}}


def _project(caller: Calling, id: str) -> Project:
    return caller.site.projects.get(id, caller.tenant)


Named = Annotated[Project, Depends(_project)]


def _files(form: FormData, name: str) -> list[UploadFile]:
    files = [each for each in form.getlist(name) if isinstance(each, UploadFile)]
    if len(files) < len(form.getlist(name)):
        raise ValueError(f"`{name}` must be a file, as in: curl -F {name}=@FILE")
    return files


def _check_parts(form: FormData, *known: str) -> None:
    for name in form.keys() - known:
        raise ValueError(f"The form has the unknown part {name!r:.80}. Its parts are: {', '.join(known)}.")


@router.post("/research", status_code=201, openapi_extra=_form(table=_FILE, settings={"type": "string"}, **_DOCUMENTS))
async def upload_research(caller: Calling, request: Request, tenant: str | None = None) -> ResearchSummary:
    """Keep a table, documents or both. Without a table, each document is a row. With `settings`, as JSON, it runs."""
    async with request.form(max_files=uploads.MOST_FILES) as form:
        _check_parts(form, "table", "documents", "settings")
        tables, given = _files(form, "table"), form.get("settings")
        if len(tables) > 1:
            raise ValueError("Send one table.")
        try:
            text = await given.read() if isinstance(given, UploadFile) else given
            settings = None if text is None else Settings.model_validate_json(text)
        except pydantic.ValidationError as error:
            raise RequestValidationError([e | {"loc": ("", "settings", *e["loc"])} for e in error.errors()]) from None
        what = caller.as_tenant(tenant), tables[0] if tables else None, _files(form, "documents")
        project = await asyncio.to_thread(uploads.create, caller.site, *what)
    if settings is None:
        return await asyncio.to_thread(summary_of, project, caller.cluster)
    try:
        return await asyncio.to_thread(run_research, caller, project, settings)
    except ValueError:
        await asyncio.to_thread(project.remove)
        raise


class Files(BaseModel):
    table: str | None
    columns: list[str] = Field(description="The table's, as far as they can be told before it is run")
    first_rows: list[list[str]]
    looks_like_a_form: bool
    documents: list[str]
    default_model: str = DEFAULT_MODEL
    default_budget: float = DEFAULT_BUDGET


@router.get("/research/{id}/files")
def list_files(project: Named) -> Files:
    """What was uploaded."""
    table = next(iter(project.fetch("table")), None)
    columns, rows, is_form = uploads.glance(table) if table else ([], [], False)
    names = project.names("documents")
    return Files(
        table=table.name if table else None,
        columns=columns,
        first_rows=rows,
        looks_like_a_form=is_form,
        documents=names,
    )


@router.post("/research/{id}/files", openapi_extra=_form(**_DOCUMENTS))
async def add_documents(caller: Calling, project: Named, request: Request) -> Files:
    """Add documents, or replace those of the same names. The next run reads them."""
    _require_upload(project, "Put documents into its own folder")
    async with request.form(max_files=uploads.MOST_FILES) as form:
        _check_parts(form, "documents")
        await asyncio.to_thread(uploads.add_documents, caller.site, project, _files(form, "documents"))
    return await asyncio.to_thread(list_files, project)


def _require_upload(project: Project, remedy: str) -> None:
    if not project.uploaded:
        raise HTTPException(409, f"`fleet research` made this job. {remedy}.")


@router.post("/research/{id}/run", status_code=202)
def run_research(caller: Calling, project: Named, settings: Settings | None = None) -> ResearchSummary:
    """Ask the cells that have no answer yet, or go on with a paused job. Nothing is paid for twice."""
    settings = settings or Settings()
    with project.as_it_stands() as (_, sheet):
        spec_for(project, sheet.heading.spec if sheet else None, settings)  # so that a mistake changes nothing
    uploads.require_room(caller.site, project)
    runner = Runner(caller.site, project, settings)
    if not runner.begin():
        raise HTTPException(409, "It is running already. Wait for it, or pause its job.")
    if runner.submitted.wait(_ANSWER_SECONDS) and runner.error:
        runner.forget_error()
        raise ValueError(runner.error)
    return summary_of(project, caller.cluster)


class ResearchPage(BaseModel):
    research: list[ResearchSummary]
    total: int


@router.get("/research")
def list_research(caller: Calling, offset: Offset = 0, limit: Limit = 100) -> ResearchPage:
    found = caller.site.projects.all(caller.tenant)
    page = [summary_of(project, caller.cluster) for project in found[offset : offset + limit]]
    return ResearchPage(research=page, total=len(found))


@router.get("/research/{id}")
async def get_research(
    caller: Calling,
    project: Named,
    wait: Annotated[float, Query(ge=0, le=300, description="Seconds to wait for it to end or pause")] = 0,
) -> ResearchSummary:
    """It also takes in what a person has edited in the output file of `fleet research`."""
    deadline = time.monotonic() + wait
    while (summary := await asyncio.to_thread(summary_of, project, caller.cluster)).status in _AT_WORK:
        if time.monotonic() >= deadline or caller.site.closing.is_set():
            return summary
        await asyncio.sleep(_POLL_SECONDS)
    if not project.uploaded:
        await asyncio.to_thread(_take_edits, project)
    return summary


def _take_edits(project: Project) -> None:
    with project.opened() as (ledger, sheet):
        output, seen = sheet.heading.spec.output, project.folder / "output-seen"
        stamp = str(output.stat().st_mtime_ns) if output.is_file() else ""
        if not seen.exists() or seen.read_text() != stamp:
            seen.write_text(stamp)
            take_edits(ledger, output, even_if_foreign=False)


class Forecast(BaseModel):
    rows: int = Field(description="How many finished rows it goes by")
    answered: dict[str, int] = Field(description="How many of those have a supported value, by field")
    remaining: int = Field(description="Questions still to be asked")
    cost: list[float] | None = Field(description="The least and the most that those will likely cost")
    seconds: list[float] | None = Field(description="The least and the most, too")


@router.get("/research/{id}/forecast")
def forecast_research(caller: Calling, project: Named) -> Forecast:
    """What a pilot says of the other rows."""
    slots = sum(worker.concurrency for worker in caller.cluster.workers() if "research" in worker.agents)
    with project.opened() as (_, sheet):
        pilot = pilot_of(sheet, max(slots, 1))
    rest = {"cost": pilot.rest and pilot.rest.cost, "seconds": pilot.rest and pilot.rest.seconds}
    return Forecast.model_validate(vars(pilot) | rest)


@router.delete("/research/{id}")
def delete_research(caller: Calling, project: Named) -> ResearchSummary:
    """Remove an upload with its answers and reviews, for good. Its jobs' transcripts stay until they are pruned."""
    _require_upload(project, "Its files are yours to remove")
    summary = summary_of(project, caller.cluster)
    if summary.status in (*_AT_WORK, "paused"):
        raise HTTPException(409, f"It is {summary.status}. Cancel its job first.")
    project.remove()
    return summary


class ResearchPruning(Body):
    older_than: float = Field(ge=0, description="Seconds since it was uploaded or last changed")
    tenant: str | None = None


class ResearchPruned(BaseModel):
    research: list[str]


@router.post("/research/prune")
def prune_research(caller: Calling, body: ResearchPruning) -> ResearchPruned:
    """Remove uploads as `DELETE` does. Those that are at work or paused stay."""
    removed = []
    for project in caller.site.projects.all(caller.as_tenant(body.tenant)):
        if project.uploaded and project.store.changed(project.id) <= (time.time() - body.older_than) * 1000:
            with contextlib.suppress(HTTPException):
                removed.append(delete_research(caller, project).id)
    return ResearchPruned(research=removed)

"""How a research job stands: what it was given, what it asks, and its latest job on the cluster."""

from __future__ import annotations

import contextlib
from typing import Literal

from pydantic import BaseModel, Field

from fleet.cluster.client.as_json import job_json, timestamp
from fleet.cluster.client.cluster import Cluster
from fleet.core.errors import NotFound
from fleet.research import collecting
from fleet.research.answers.fields import Field as AnswerField
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.sheet import Sheet
from fleet.server import schemas
from fleet.server.projects import Activity, Project
from fleet.server.research.settings import Settings, settings_of
from fleet.stores.redis.snapshots import JobStatus, Progress

Status = Literal["draft", "preparing", "running", "paused", "cancelled", "failed", "done"]


class ResearchSummary(BaseModel):
    id: str
    name: str
    status: Status = Field(description="failed means that the run could not go on; rows have statuses of their own")
    message: str | None = Field(description="Why it has failed, is paused or is held up")
    uploaded: bool = Field(description="false if `fleet research` made it")
    size: int = Field(description="What it takes of its tenant's quota, in bytes")
    tenant: str | None
    created: str | None
    files_read: list[int] | None = Field(description="While it prepares: so many documents, of so many")
    notes: list[str]
    job: schemas.Job | None = Field(description="Its latest on the cluster")
    rows: int = 0
    columns: list[str] = []
    fields: list[AnswerField] = []
    settings: Settings | None = Field(default=None, description="Of its latest run")
    checked: bool = Field(default=True, description="Fleet has checked its quotes")
    unread: dict[str, str] = Field(default={}, description="Documents that could not be read in full, and why")


def summary_of(project: Project, cluster: Cluster) -> ResearchSummary:
    record, job, about = project.record(), None, {}
    driven, activity = bool(record.unfinished), Activity.model_validate_json(record.activity)
    name = next(iter(project.names("table")), "Documents")
    with project.ledger() as ledger:
        if sheet := project.sheet_in(ledger, record):
            job, about = latest_job(ledger, sheet, cluster, collect=not driven), _about(sheet)
            name = name if project.uploaded else sheet.heading.spec.input.name
    if sheet and not project.uploaded and sheet.id > (activity.last_sheet or sheet.id):
        activity = Activity()  # the command has run since
    status: Status = "done" if sheet else "draft"
    message = activity.error or (job.message if job else None)
    if driven:
        status = "preparing" if activity.preparing else "running"
    elif activity.error:
        status = "failed"
    elif job and job.status in (JobStatus.PAUSED, JobStatus.CANCELLED):
        status = "paused" if job.status is JobStatus.PAUSED else "cancelled"
    elif job and not job.ended:
        status = "running"
    return ResearchSummary.model_validate(
        {"id": project.id, "name": name, "status": status, "message": message, "tenant": project.tenant}
        | {"uploaded": project.uploaded, "size": record.size, "job": job and job_json(job), "notes": activity.notes}
        | {"created": timestamp(project.created or (job.created if job else None))}
        | {"files_read": activity.files_read if status == "preparing" else None, **about}
    )


def _about(sheet: Sheet) -> dict[str, object]:
    heading, spec = sheet.heading, sheet.heading.spec
    table = {"rows": sheet.size(), "columns": heading.columns, "fields": spec.fields, "unread": heading.unread}
    return table | {"settings": settings_of(spec, heading.sample), "checked": not spec.agent}


def latest_job(ledger: Ledger, sheet: Sheet, cluster: Cluster, collect: bool = False) -> Progress | None:
    """With ``collect``, rows that it has finished since anyone looked are brought into the ledger."""
    submission = ledger.latest_submission(sheet.heading.spec.output)
    with contextlib.suppress(NotFound):  # it was pruned, or ran on another cluster
        if submission:
            job = cluster.job(submission.job_id)
            if not (collect and any(each.job_id == job.id for each in ledger.open_submissions())):
                return job.progress()
            progress = collecting.collect(submission, job)
            submission.share_with(sheet)
            return progress
    return None

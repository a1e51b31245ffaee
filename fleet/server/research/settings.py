"""What a caller may ask of a research job. No setting names a path or an app."""

from __future__ import annotations

import re
from typing import Annotated, Literal

import pydantic
from pydantic import Field

from fleet.core.errors import FleetError
from fleet.core.limits import LARGEST_BUDGET
from fleet.research.answers.fields import MAX_FIELDS
from fleet.research.answers.fields import Field as AnswerField
from fleet.research.spec import Spec, load_spec
from fleet.server.projects import Project
from fleet.server.schemas import Body

Name = Annotated[str, Field(min_length=1, max_length=200)]
Text = Annotated[str, Field(max_length=20_000)]


class Column(Body):
    name: Name
    type: Literal["text", "number", "yes/no", "date", "choice", "list"] = "text"
    description: Text = ""
    choices: list[Name] = Field(default=[])


class Settings(Body):
    """The options of `fleet research`. What is left out stays as in the run before, but for `sample`."""

    ask: Text | None = Field(default=None, description="Such as 'Who founded {company}?'")
    fields: list[Column] = Field(default=[], max_length=MAX_FIELDS)
    instructions: Text = ""
    document: Name | None = Field(default=None, description="The column that names each row's own documents")
    sheet: Name | None = None
    fill: bool = False
    web: bool = False
    semantic: bool = False
    verify: bool = True
    model: Name | None = None
    escalate: Name | None = None
    economy: bool = False
    budget: Annotated[float, Field(gt=0, le=LARGEST_BUDGET)] | None = Field(default=None, description="For this run")
    sample: Annotated[int, Field(ge=1, le=2**31)] | None = Field(default=None, description="Makes it a pilot")


def settings_of(spec: Spec, sample: int | None) -> Settings:
    shown = spec.model_dump(mode="json", include=set(Settings.model_fields) - {"fields", "budget"})
    own = spec.fields if spec.asks_for_fields and not spec.fill else []
    columns = [Column.model_construct(**field.model_dump(mode="json")) for field in own]
    budget = spec.budget if spec.budget and spec.budget <= LARGEST_BUDGET else None
    return Settings.model_construct(**shown, fields=columns, budget=budget, sample=sample)


def spec_for(project: Project, earlier: Spec | None, settings: Settings) -> Spec:
    changes = {name: value for name, value in settings if name in settings.model_fields_set - {"sample", "fields"}}
    # A sheet of a form lists the fields that were found in it, which were not asked for.
    before = earlier.model_dump(exclude={"fields"} if earlier.fill else None) if earlier else {}
    try:
        if "fields" in settings.model_fields_set:
            changes["fields"] = [AnswerField.declare(c.name, c.type, c.description, c.choices) for c in settings.fields]
        if project.uploaded:
            folder, table = project.folder, next(iter(project.fetch("table")), None)
            (documents := folder / "documents").mkdir(exist_ok=True)
            has_documents = bool(project.store.files(project.id, "documents", limit=1))
            changes |= {"input": table or documents, "corpus": documents if has_documents else None}
            fill = changes.get("fill", before.get("fill"))
            changes["out"] = folder / f"answers{table.suffix.lower() if fill and table else '.csv'}"
            if not (has_documents or changes.get("web", before.get("web"))):
                raise FleetError("There is nowhere to look for answers. Add documents, or allow the web.")
            if changes.get("document", before.get("document")) and not has_documents:
                raise FleetError("The rows name their documents, but there are none. Add them.")
        flags = before | changes
        if flags.get("agent"):
            raise FleetError("It runs an agent of your own. Run its `fleet research` command again.")
        source = flags.pop("input")
        return load_spec(source, **flags)
    except (FleetError, pydantic.ValidationError) as error:
        raise ValueError(in_callers_terms(project, error)) from None


def in_callers_terms(project: Project, error: Exception) -> str:
    """Without the server's paths, and with settings for the command's flags."""
    folder = project.projects.cache / project.id
    message = str(error).replace(f"{folder}/table/", "").replace(f"{folder}/", "")
    return re.sub(r"(?<![\w-])--([a-z]+)", r"“\1”", message)

"""Keeps an uploaded table and documents. A file's name is the caller's, and never leads out of its folder."""

from __future__ import annotations

import secrets
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from starlette.datastructures import UploadFile

from fleet.cluster.embedded.server import make_private
from fleet.core.errors import FleetError
from fleet.research.answer_table import replacing
from fleet.research.questions import looks_like_a_form
from fleet.research.search.corpus import Corpus
from fleet.research.spec import Spec
from fleet.research.tables.row import cell_text
from fleet.research.tables.table import open_table
from fleet.server.research.projects import Project, Projects, Upload

MOST_FILES = 1000  # in one request
_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".jsonl", ".ndjson", ".json")
_LONGEST_NAME = 200  # bytes
_DEEPEST = 12


def _parts_of(file: UploadFile) -> list[str]:
    name = file.filename or ""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if not parts or ".." in parts or any(letter < " " for letter in name):
        raise ValueError(f"{name!r:.120} cannot be a file's name.")
    if len(parts) > _DEEPEST or any(len(part.encode()) > _LONGEST_NAME for part in parts):
        raise ValueError(f"The name {name!r:.120} is too long, or too deep in folders.")
    return parts


def _save(file: UploadFile, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            raise IsADirectoryError
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise ValueError(f"{file.filename!r:.120} needs a name that both a file and a folder would have.") from None
    with replacing(path) as draft, draft.open("wb") as copy:
        shutil.copyfileobj(file.file, copy)


def create(
    projects: Projects, tenant: str | None, table: UploadFile | None, documents: Sequence[UploadFile]
) -> Project:
    if table is None and not documents:
        raise ValueError("Send a `table`, some `documents`, or both, as multipart/form-data.")
    if table and not (table.filename or "").lower().endswith(_TABLES):
        raise ValueError(f"The table's name must end in one of: {', '.join(_TABLES)}.")
    folder = projects.folder_of(secrets.token_hex(8))
    project = Project(folder.name, folder, folder / "ledger", upload := Upload(tenant=tenant, created=time.time()))
    make_private(folder.parent)
    try:
        project.documents.mkdir(parents=True)
        if table:
            _save(table, folder / "table" / _parts_of(table)[-1])
        add_documents(project, documents)
        with replacing(folder / "about.json") as draft:  # last, since it makes the folder a project
            draft.write_text(upload.model_dump_json())
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return project


def add_documents(project: Project, documents: Sequence[UploadFile]) -> None:
    paths = [project.documents.joinpath(*_parts_of(file)) for file in documents]
    if len(set(paths)) < len(paths):
        twice = next(path for path in paths if paths.count(path) > 1)
        raise ValueError(f"Two documents are named {twice.name!r}. Rename one, or give each its folder's name too.")
    for file, path in zip(documents, paths, strict=True):
        _save(file, path)


def remove(project: Project) -> None:
    (project.folder / "about.json").unlink()
    Corpus(project.documents).index.delete()
    shutil.rmtree(project.folder, ignore_errors=True)


def glance(table: Path, rows: int = 3) -> tuple[list[str], list[list[str]], bool]:
    """A table's likely columns, its first rows, and whether it looks like a form. Running it reports what is wrong."""
    is_form = looks_like_a_form(Spec(input=table))
    for needed in (["question"], []):
        try:
            opened = open_table(table, needed)
            first = [list(map(cell_text, row.cells)) for _, row in zip(range(rows), opened.rows, strict=False)]
        except FleetError:
            continue
        return opened.columns, first, is_form
    return [], [], is_form

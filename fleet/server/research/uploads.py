"""Keeps an uploaded table and documents. A file's name is the caller's, and never leads out of its folder."""

from __future__ import annotations

import functools
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from fleet.core.errors import FleetError
from fleet.research.ledger.sheet import Sheet
from fleet.research.questions import looks_like_a_form
from fleet.research.search.corpus import Corpus
from fleet.research.spec import Spec
from fleet.research.tables.row import cell_text
from fleet.research.tables.table import open_table
from fleet.server.access import Site
from fleet.server.projects import Project
from fleet.stores.history.research import PIECE_BYTES, Record, over_quota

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


def _documents(files: Sequence[UploadFile], earlier: Sequence[str] = ()) -> dict[str, UploadFile]:
    named: dict[str, UploadFile] = {}
    for file in files:
        if named.setdefault(name := "/".join(_parts_of(file)), file) is not file:
            raise ValueError(f"Two documents are named {name!r}. Rename one, or give each its folder's name too.")
    names = {*named, *earlier}
    for name in names & {str(folder) for each in names for folder in PurePosixPath(each).parents}:
        raise ValueError(f"{name!r:.120} is a name that both a file and a folder would have.")
    return {f"documents/{name}": file for name, file in named.items()}


def _pieces(files: Mapping[str, UploadFile]) -> Iterator[tuple[str, Iterator[bytes]]]:
    return ((name, iter(functools.partial(file.file.read, PIECE_BYTES), b"")) for name, file in files.items())


def create(site: Site, tenant: str | None, table: UploadFile | None, documents: Sequence[UploadFile]) -> Project:
    if table is None and not documents:
        raise ValueError("Send a `table`, some `documents`, or both, as multipart/form-data.")
    if table and not (table.filename or "").lower().endswith(_TABLES):
        raise ValueError(f"The table's name must end in one of: {', '.join(_TABLES)}.")
    if not (site.projects.history_url() or site.cluster.workers()):
        raise HTTPException(503, "No worker has named the history database yet, where uploads are kept. Start one.")
    files = _documents(documents) | ({f"table/{_parts_of(table)[-1]}": table} if table else {})
    store, record = site.projects.store(), Record(secrets.token_hex(8), tenant or "", int(time.time() * 1000))
    store.save(record.id, _pieces(files), new=record, quota=site.upload_quota)
    return site.projects.of(store, record)


def add_documents(site: Site, project: Project, documents: Sequence[UploadFile]) -> None:
    files = _documents(documents, project.names("documents"))
    project.store.save(project.id, _pieces(files), quota=site.upload_quota)


def require_room(site: Site, project: Project, quotas: int = 1) -> None:
    """A run that has begun keeps all its answers, since they have been paid for, and so may pass the quota."""
    if project.uploaded and project.store.used(project.tenant or "") > quotas * site.upload_quota:
        raise over_quota(site.upload_quota)


def keep_texts(project: Project, corpus: Corpus) -> None:
    """So that another server can show a quote in its document without reading that again, which may take OCR."""
    had, digests = set(project.names("texts")), corpus.contents.digests
    texts = (
        (f"texts/{name}/{digest}", [document.text.encode(errors="replace")])
        for name, digest in digests.items()
        if f"{name}/{digest}" not in had and (document := corpus.document(name))
    )
    project.store.save(project.id, texts)


def text_of(project: Project, sheet: Sheet, name: str) -> str:
    """A document's, as the sheet's run read it. Empty if there is none."""
    wanted = f"{name}/{sheet.digests().get(name)}"
    files = [file for file in project.store.files(project.id, "texts", wanted, limit=1) if file.name == wanted]
    return "".join(b"".join(pieces).decode() for _, pieces in project.store.pieces(files))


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

"""Where the server finds research jobs.

An upload is in the history database, with a ledger to itself, so that nothing is reused between tenants:

    table/NAME, documents/NAME    as they were sent
    texts/NAME/DIGEST             a document as it was read, to show a quote in its place
    ledger/NUMBER                 see ledger/shared.py

DIR/cache/ID/ has this server's copy of those that it has needed, and may be deleted. The operator can also review the
tables in DIR/research.sqlite, which is the ledger of `fleet research`.
"""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fleet.cluster.client.cluster import Cluster
from fleet.cluster.embedded.server import make_private
from fleet.core.errors import FleetError, NotFound
from fleet.core.records import digest
from fleet.event_loop import wait_for
from fleet.research.cells import Heading
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.shared import SharedLedger
from fleet.research.ledger.sheet import Sheet
from fleet.research.search.corpus import Corpus
from fleet.stores.history.database import SQLITE
from fleet.stores.history.research import Lease, Record, ResearchStore, StoredFile
from fleet.stores.redis.history import database_of

_ID = re.compile(r"[0-9a-f]{8,32}")
_CACHE_SECONDS = 86_400


class Activity(BaseModel):
    """What its latest run was asked and has done, from which any server can take it over."""

    settings: dict[str, Any] = {}
    jobs: list[str] = []
    preparing: bool = False
    attempts: int = 0
    """How many servers have stopped while they prepared it."""
    last_sheet: int | None = None
    """Later sheets are not shown, since the run that made them has not come as far as reusing earlier answers."""
    files_read: tuple[int, int] | None = None
    notes: list[str] = []
    error: str | None = None


@dataclass(frozen=True)
class Project:
    projects: Projects
    store: ResearchStore
    id: str
    tenant: str | None = None
    created: float | None = None
    """When it was uploaded. None if `fleet research` made it."""

    @property
    def uploaded(self) -> bool:
        return self.created is not None

    @property
    def folder(self) -> Path:
        """For this server's own files on it."""
        make_private(self.projects.directory)
        (folder := self.projects.cache / self.id).mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        return folder

    def names(self, kind: str) -> list[str]:
        return [file.name for file in self.store.files(self.id, kind)]

    def fetch(self, kind: str) -> list[Path]:
        """Bring this server's copy of its table or its documents up to date."""
        folder, files = self.folder / kind, self.store.files(self.id, kind)
        for file, pieces in self.store.pieces([file for file in files if not _is_copy(folder / file.name, file)]):
            (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
            with (draft := folder.with_name(f"{secrets.token_hex(8)}.tmp")).open("wb") as copy:
                copy.writelines(pieces)
            os.utime(draft, ns=(file.at * 10**6,) * 2)  # which is also the date of a document that states none
            draft.replace(folder / file.name)
        return [folder / file.name for file in files]

    def record(self) -> Record:
        return self.store.record(self.id) or Record(self.id, "", None)

    def activity(self) -> Activity:
        return Activity.model_validate_json(self.record().activity)

    def turn(self) -> contextlib.AbstractContextManager[Lease | None]:
        """The lease that a server holds while it drives a run."""
        return self.store.lease(f"run:{self.id}")

    def is_driven(self) -> bool:
        return self.store.is_leased(f"run:{self.id}")

    def ledger(self, leases: Sequence[Lease] = ()) -> Ledger:
        if not self.uploaded:
            return Ledger(self.projects.directory)
        return SharedLedger(self.folder / "ledger", self.store, self.id, self._localised, leases)

    def _localised(self, heading: Heading) -> Heading:
        """The server that made it may have had another folder, and another name for the same Redis."""
        for name in ("input", "corpus", "out"):
            if path := getattr(heading.spec, name):
                setattr(heading.spec, name, self.projects.cache.joinpath(*path.parts[path.parts.index(self.id) :]))
        heading.cluster = digest(self.projects.url)
        return heading

    def sheet_in(self, ledger: Ledger, record: Record) -> Sheet | None:
        """The latest that is fit to be seen. ``record`` was read before the ledger was opened."""
        own = [sheet for sheet in ledger.sheets() if self.uploaded or _id_of(sheet) == self.id]
        last = Activity.model_validate_json(record.activity).last_sheet
        if last is not None and (self.uploaded or record.unfinished):  # or else the command has made a later one
            own = [sheet for sheet in own if sheet.id <= last]
        return own[-1] if own else None

    @contextlib.contextmanager
    def as_it_stands(self) -> Iterator[tuple[Ledger, Sheet | None]]:
        record = self.record()
        with self.ledger() as ledger:
            yield ledger, self.sheet_in(ledger, record)

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[Ledger, Sheet]]:
        with self.as_it_stands() as (ledger, sheet):
            if sheet is None:
                raise FleetError("It has no rows yet. Run it first.")
            yield ledger, sheet

    def remove(self) -> None:
        self.store.remove(self.id)
        _evict(self.projects.cache / self.id)


def _is_copy(path: Path, file: StoredFile) -> bool:
    return path.is_file() and (path.stat().st_size, path.stat().st_mtime_ns) == (file.size, file.at * 10**6)


def _id_of(sheet: Sheet) -> str:
    """Runs that write the same file are one table, however their settings differ."""
    return digest(ascii(str(sheet.heading.spec.output)))


def _evict(folder: Path) -> None:
    Corpus(folder / "documents").index.delete()
    shutil.rmtree(folder, ignore_errors=True)


class Projects:
    """All that one server can reach. A ``tenant`` sees its own uploads; None is the operator, who sees all."""

    def __init__(self, cluster: Cluster, directory: Path) -> None:
        self.cluster, self.directory = cluster, directory.resolve()
        self.cache, self.url = self.directory / "cache", None if cluster.embedded else cluster.url
        self.own_database = self.directory / "uploads.sqlite"
        """For a cluster that has no history database. Its workers read documents from this folder anyway."""
        self._stores: dict[str, ResearchStore] = {}
        self._opening = threading.Lock()

    def history_url(self) -> str | None:
        database = wait_for(database_of(self.cluster.store.link))
        return database.url if database else None

    def store(self) -> ResearchStore:
        if not (url := self.history_url()):
            make_private(self.directory)
            url = f"{SQLITE}{self.own_database}"
        with self._opening:
            return self._stores.get(url) or self._stores.setdefault(url, ResearchStore(url))

    def close(self) -> None:
        for store in self._stores.values():
            store.database.close()

    def of(self, store: ResearchStore, record: Record) -> Project:
        return Project(self, store, record.id, record.tenant or None, record.created and record.created / 1000)

    def _from_commands(self, store: ResearchStore, tenant: str | None) -> list[Project]:
        if tenant is not None or not Ledger.exists(self.directory):
            return []
        with Ledger(self.directory) as ledger:
            return [Project(self, store, id) for id in dict.fromkeys(map(_id_of, reversed(ledger.sheets())))]

    def all(self, tenant: str | None) -> list[Project]:
        """Uploads first, and then the newest first."""
        store = self.store()
        return [self.of(store, record) for record in store.uploads(tenant)] + self._from_commands(store, tenant)

    def get(self, id: str, tenant: str | None) -> Project:
        if _ID.fullmatch(id):
            store = self.store()
            if (record := store.record(id)) and record.created and tenant in (None, record.tenant):
                return self.of(store, record)
            for project in self._from_commands(store, tenant):
                if project.id == id:
                    return project
        raise NotFound(f"There is no research job {id!r:.120}.")

    def tidy(self) -> None:
        """Drop the copies of jobs that another server has removed, or that nobody has looked at for a day."""
        folders = list(self.cache.glob("*/"))  # first, or that of a job which is being uploaded would seem left over
        known = {project.id: project for project in self.all(None)}
        for folder in (folder for folder in folders if _ID.fullmatch(folder.name)):
            project = known.get(folder.name)
            with contextlib.suppress(FileNotFoundError):
                if not project or (time.time() - folder.stat().st_mtime > _CACHE_SECONDS and not project.is_driven()):
                    _evict(folder)
        self.store().tidy()

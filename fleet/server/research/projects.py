"""Where the server finds research jobs.

    DIR/research/ID/      one that was uploaded: about.json, table/, documents/, and its own ledger in ledger/
    DIR/research.sqlite   the ledger of `fleet research`, whose tables the operator can review too

An upload has a ledger to itself, so nothing is reused between tenants, and removing its folder removes it all.
"""

from __future__ import annotations

import contextlib
import fcntl
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from fleet.cluster.embedded.server import lock
from fleet.core.errors import FleetError, NotFound
from fleet.core.records import digest
from fleet.research.answer_table import replacing
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.sheet import Sheet

_ID = re.compile(r"[0-9a-f]{8,32}")
_LOCK_TRIES = 20  # since `is_driven` holds the lock for a moment


class Upload(BaseModel):
    tenant: str | None
    created: float


class Activity(BaseModel):
    """What its latest run has done. Any server can read it."""

    preparing: bool = False
    last_sheet: int | None = None
    """Later sheets are not shown, since the run that made them has not come as far as reusing earlier answers."""
    files_read: tuple[int, int] | None = None
    notes: list[str] = []
    error: str | None = None


@dataclass(frozen=True)
class Project:
    id: str
    folder: Path
    """For the server's own files on it."""
    ledger: Path
    upload: Upload | None
    """None if `fleet research` made it."""

    @property
    def tenant(self) -> str | None:
        return self.upload.tenant if self.upload else None

    @property
    def table(self) -> Path | None:
        return next((self.folder / "table").glob("*"), None)

    @property
    def documents(self) -> Path:
        return self.folder / "documents"

    def document_names(self) -> list[str]:
        return sorted(str(path.relative_to(self.documents)) for path in self.documents.rglob("*") if path.is_file())

    def activity(self) -> Activity:
        try:
            return Activity.model_validate_json((self.folder / "activity.json").read_bytes())
        except FileNotFoundError:
            return Activity()

    def note(self, activity: Activity) -> None:
        with replacing(self.folder / "activity.json") as draft:
            draft.write_text(activity.model_dump_json())

    def take_turn(self) -> IO[bytes] | None:
        """The lock that a server holds while it drives a run. None if one does."""
        for _ in range(_LOCK_TRIES):
            if held := lock(self.folder / "run.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
                return held
            time.sleep(0.005)
        return None

    def is_driven(self) -> bool:
        with lock(self.folder / "run.lock", fcntl.LOCK_SH | fcntl.LOCK_NB) or contextlib.nullcontext() as mine:
            return mine is None

    def sheet_in(self, ledger: Ledger) -> Sheet | None:
        """The latest that is fit to be seen."""
        own = [sheet for sheet in ledger.sheets() if self.upload or _id_of(sheet) == self.id]
        last = self.activity().last_sheet
        if last is not None and (self.upload or self.is_driven()):  # or else the command has made a later one
            own = [sheet for sheet in own if sheet.id <= last]
        return own[-1] if own else None

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[Ledger, Sheet]]:
        with Ledger(self.ledger) as ledger:
            if (sheet := self.sheet_in(ledger)) is None:
                raise FleetError("It has no rows yet. Run it first.")
            yield ledger, sheet


def _id_of(sheet: Sheet) -> str:
    """Runs that write the same file are one table, however their settings differ."""
    return digest(ascii(str(sheet.heading.spec.output)))


class Projects:
    """Those that one caller may see: a tenant's own, or for the operator all."""

    def __init__(self, directory: Path, tenant: str | None) -> None:
        self._directory, self._tenant = directory.resolve(), tenant

    def folder_of(self, id: str) -> Path:
        return self._directory / "research" / id

    def _uploaded(self, id: str) -> Project | None:
        folder = self.folder_of(id)
        try:
            upload = Upload.model_validate_json((folder / "about.json").read_bytes())
        except FileNotFoundError:
            return None
        return Project(id, folder, folder / "ledger", upload) if self._tenant in (None, upload.tenant) else None

    def _from_commands(self) -> list[Project]:
        if self._tenant is not None or not Ledger.exists(self._directory):
            return []
        with Ledger(self._directory) as ledger:
            ids = dict.fromkeys(map(_id_of, reversed(ledger.sheets())))
        for id in ids:
            self.folder_of(id).mkdir(parents=True, exist_ok=True)
        return [Project(id, self.folder_of(id), self._directory, None) for id in ids]

    def all(self) -> list[Project]:
        """Uploads first, and then the newest first."""
        found = filter(None, (self._uploaded(folder.name) for folder in self._directory.glob("research/*/")))
        return sorted(found, key=lambda each: -each.upload.created if each.upload else 0) + self._from_commands()

    def get(self, id: str) -> Project:
        if _ID.fullmatch(id) and (found := self._uploaded(id) or {p.id: p for p in self._from_commands()}.get(id)):
            return found
        raise NotFound(f"There is no research job {id!r:.120}.")

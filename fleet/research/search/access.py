"""How a worker gets at a job's corpus: from the history database, or on a cluster that has none, from the folder."""

import asyncio
import os
import socket
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from fleet.core.errors import FatalToolError, FleetError
from fleet.event_loop import wait_for
from fleet.research.search import shipment
from fleet.research.search.corpus import Corpus, require_semantic_extra
from fleet.stores.history.database import HistoryUnavailable
from fleet.stores.redis.history import worker_blobs

_SECONDS_BETWEEN_TRIES = 1


class CorpusAccess:
    """Opens the corpus when it is first needed, and once. ``manifest`` is the key that ``shipment.send`` gave."""

    def __init__(self, folder: str, exclude: Sequence[str] = (), semantic: bool = False, manifest: str = "") -> None:
        self._corpus, self._manifest = Corpus(Path(folder), exclude, semantic), manifest
        self._is_open = False
        self._waiting = asyncio.Lock()  # so that a thousand rows need one thread
        self._opening = threading.Lock()  # since that thread goes on when its row is cancelled
        # Checked here, where a worker first meets the job, so that no model call is paid for in vain.
        if not (manifest or (Path(folder).is_dir() and os.access(folder, os.R_OK) and any(Path(folder).iterdir()))):
            raise self._cannot_see()
        if semantic:
            require_semantic_extra()

    async def open(self) -> Corpus:
        async with self._waiting:
            while not self._is_open:
                try:
                    await asyncio.to_thread(self._open)
                except HistoryUnavailable:  # Workers wait out its outages, as they do those of Redis.
                    await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
                except FleetError as error:  # The model could only try again, at a price.
                    raise FatalToolError(f"On the worker on {socket.gethostname()}: {error}") from None
        return self._corpus

    def _open(self) -> None:
        with self._opening:
            if self._is_open:
                return
            if self._manifest:
                shipment.receive(self._corpus, self._manifest, lambda keys: wait_for(_fetch(keys)))
            elif not self._corpus.update().files:
                raise self._cannot_see()
            self._is_open = True

    def _cannot_see(self) -> FleetError:
        return FatalToolError(
            f"The worker on {socket.gethostname()} cannot see the corpus: {self._corpus.folder} is missing or empty "
            "there. Give the workers a history database with FLEET_HISTORY_URL, or mount the folder at that path."
        )


async def _fetch(keys: Sequence[str]) -> Mapping[str, bytes]:
    blobs = await worker_blobs()
    return await blobs.get(keys) if blobs else {}

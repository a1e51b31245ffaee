"""How a worker gets at a job's corpus."""

import asyncio
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from fleet.core.errors import FatalToolError, FleetError
from fleet.research.search.corpus import Corpus


class CorpusAccess:
    """Opens the corpus when it is first needed, and once."""

    def __init__(self, folder: str, exclude: Sequence[str] = (), version: str = "", semantic: bool = False) -> None:
        self._corpus = Corpus(Path(folder), exclude, semantic)
        self._opening = asyncio.Lock()
        # Checked here, where a worker first meets the job, so that no model call is paid for in vain.
        if not (Path(folder).is_dir() and os.access(folder, os.R_OK) and any(Path(folder).iterdir())):
            raise self._cannot_see()

    async def open(self) -> Corpus:
        async with self._opening:
            try:
                ready = self._corpus.contents.files or (await asyncio.to_thread(self._corpus.update)).files
            except FleetError as error:  # The model could only try again, at a price.
                raise FatalToolError(f"On the worker on {socket.gethostname()}: {error}") from None
        if not ready:
            raise self._cannot_see()
        return self._corpus

    def _cannot_see(self) -> FleetError:
        return FatalToolError(
            f"The worker on {socket.gethostname()} cannot see the corpus: {self._corpus.folder} is missing or empty "
            "there. Mount the folder at that path on every worker."
        )

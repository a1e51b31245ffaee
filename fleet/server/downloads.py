"""The routes that give a job as a file. None of them removes anything, so a download that breaks off loses nothing."""

from __future__ import annotations

import asyncio
import dataclasses
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from fastapi import HTTPException
from fastapi.responses import StreamingResponse

from fleet.cluster.client.job import Job
from fleet.core.records import JobSpec
from fleet.server.access import Calling, api_router
from fleet.stores.files import FileStore
from fleet.stores.redis.reader import StoredRun

router = api_router("jobs")

AS_FILE: dict[str, Any] = {"response_class": StreamingResponse, "responses": {200: {"content": {"*/*": {}}}}}
_RUNS_AT_ONCE = 200


def attachment(path: Path, name: str) -> StreamingResponse:
    """The file is opened now, so its path may be removed or replaced."""

    def pieces(file: IO[bytes]) -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(2**20), b"")

    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"}
    return StreamingResponse(pieces(path.open("rb")), headers=headers, media_type="application/octet-stream")


@router.get("/jobs/{id}/parquet", **AS_FILE)
async def download_items(caller: Calling, id: str) -> StreamingResponse:
    """A row for each item, in input order, as they stand."""
    job = Job(caller.cluster, (await caller.progress(id)).spec.id)
    with tempfile.TemporaryDirectory() as folder:
        await job.ato_parquet(path := Path(folder, "items.parquet"), wait=False)
        return attachment(path, f"{id}.parquet")


def _add(archive: zipfile.ZipFile, job: JobSpec | None, runs: Sequence[StoredRun | None]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = FileStore(folder)
        if job:
            files.save_job(job)
        for run in filter(None, runs):
            files.save(run.state())
        for path in files.path.iterdir():
            archive.write(path, path.name)


@router.get("/jobs/{id}/archive", **AS_FILE)
async def download_archive(caller: Calling, id: str) -> StreamingResponse:
    """All its runs as they stand, in a zip file. Unpacked, it is a folder that `FileStore` opens."""
    job, store = await caller.progress(id), caller.cluster.store
    caller.require_operator("download an archive, which holds the agents' system prompts")
    if job.archive:
        raise HTTPException(409, "Part of it has been archived in a folder already. `fleet prune` adds the rest.")
    with tempfile.NamedTemporaryFile() as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            await asyncio.to_thread(_add, archive, dataclasses.replace(job.spec, context=JobSpec("", "").context), [])
            waiting = list(map(job.root_id, range(job.roots)))
            while ids := waiting[-_RUNS_AT_ONCE:]:
                runs = await store.page(ids)
                del waiting[-len(ids) :]
                waiting += ids[len(runs) :]
                waiting += [child for node in await store.nodes(ids[: len(runs)]) for child in node.children]
                await asyncio.to_thread(_add, archive, None, runs)
        file.flush()
        return attachment(Path(file.name), f"{id}.zip")

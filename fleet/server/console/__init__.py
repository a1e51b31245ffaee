"""Serves the console: static files that hold no data, and use the HTTP API like any other client."""

from __future__ import annotations

import functools
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response

from fleet.core.errors import NotFound
from fleet.core.records import digest
from fleet.research.report import PAGE

router = APIRouter(include_in_schema=False)

_FOLDERS = {"static": files(__name__) / "static", "page": PAGE}
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


@functools.cache
def _assets() -> dict[tuple[str, str], bytes]:
    found = ((name, file) for name, folder in _FOLDERS.items() for file in folder.iterdir())
    return {(name, file.name): file.read_bytes() for name, file in found if PurePath(file.name).suffix in _TYPES}


@functools.cache
def _version() -> str:
    """It is part of each file's address, so a browser may keep the files for good."""
    return digest(sorted(_assets().items()))


@router.get("/")
async def console() -> Response:
    page = (_FOLDERS["static"] / "index.html").read_text("utf-8").replace("{version}", _version())
    return Response(page, media_type="text/html", headers={"Content-Security-Policy": _POLICY})


@router.get("/console/{version}/{folder}/{name}")
async def asset(version: str, folder: str, name: str) -> Response:
    if (content := _assets().get((folder, name))) is None:
        raise NotFound("The console has no such file.")
    # During an upgrade, the page may have come from a server of another release.
    kept = {"Cache-Control": "max-age=31536000, immutable"} if version == _version() else {}
    return Response(content, media_type=_TYPES[PurePath(name).suffix], headers=kept)

"""Every failure is `{"error": {"code": ..., "message": ...}}`, where the message names the cause."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from fleet.core.errors import FleetError, NotFound
from fleet.core.results import Unstorable
from fleet.core.text import one_line
from fleet.stores.base import Unreachable
from fleet.stores.history.research import OverQuota

log = logging.getLogger("fleet")

_CODES = {400: "malformed", 413: "too_large", 422: "invalid", 500: "internal", 503: "unavailable"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}
_MOST_MISTAKES = 5


class Cause(BaseModel):
    code: str
    message: str


class Error(BaseModel):
    error: Cause


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request is refused, and changed nothing."},
    503: {"model": Error, "description": "The cluster cannot serve it now. Try again."},
}


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    code = _CODES.get(status) or HTTPStatus(status).name.lower()
    cause = {"code": code, "message": message.encode(errors="backslashreplace").decode()}
    return JSONResponse({"error": cause}, status, {**_HEADERS.get(status, {}), **(headers or {})})


def response_for(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        if malformed := [each for each in error.errors() if each["type"] == "json_invalid"]:
            return error_response(400, f"The body is not JSON: {malformed[0]['ctx']['error']}.")
        return error_response(422, " ".join(map(_mistake, error.errors()[:_MOST_MISTAKES])))
    if isinstance(error, Unreachable):  # its message holds addresses, which are no business of a caller's
        log.warning("%s", error)
        return error_response(503, "The cluster's storage cannot be reached. The server's log has the cause.")
    if isinstance(error, OverQuota):
        return error_response(413, str(error))
    if isinstance(error, NotFound):
        return error_response(404, str(error))
    if isinstance(error, ValueError | FleetError):
        return error_response(422 if isinstance(error, ValueError | Unstorable) else 409, one_line(str(error), 2000))
    return error_response(500, "The server failed. Its log has the cause.")


def _mistake(found: Mapping[str, Any]) -> str:
    place = ".".join(map(str, found["loc"][1:] or found["loc"]))
    return f"{one_line(place, 100)}: {found['msg'].removeprefix('Value error, ').rstrip('.')}."


def answer_errors_in_json(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> JSONResponse:
        return response_for(error)

    for kind in (HTTPException, RequestValidationError, FleetError, Unreachable, ValueError, Exception):
        app.add_exception_handler(kind, handle)

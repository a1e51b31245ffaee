"""What every request passes before a byte of its body is read: the token, and the limit on its size."""

from __future__ import annotations

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fleet.server.errors import error_response
from fleet.server.tokens import Tokens

LARGEST_BODY = 16 * 2**20
LARGEST_UPLOAD = 256 * 2**20

_OPEN_PATHS = ("/healthz", "/readyz", "/")
_CONSOLE_FILES = "/console/"  # a browser sends no token for a page, and these hold no data
_UPLOADS = "/v1/research"
_SAFE_HEADERS = {
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"no-referrer",
    b"cache-control": b"no-store",
    b"content-security-policy": b"default-src 'none'; frame-ancestors 'none'; sandbox",
}
"""For each response that does not set its own."""


class Gate:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = dict(message["headers"])
                added = [header for header in _SAFE_HEADERS.items() if header[0] not in own]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, path = MutableHeaders(scope=scope), scope["path"]
        kind = headers.get("content-type", "")
        if not kind or kind.startswith(("application/x-www-form-urlencoded", "text/plain")):
            headers["content-type"] = "application/json"  # these are what curl and fetch say unless they are told
        is_upload = path.startswith(_UPLOADS) and "json" not in headers["content-type"]
        largest = LARGEST_UPLOAD if is_upload else LARGEST_BODY
        try:
            if not (path in _OPEN_PATHS or path.startswith(_CONSOLE_FILES)):
                self._authenticate(scope, headers.get("authorization", ""))
            _check_size(int(headers.get("content-length", 0)), largest)
        except HTTPException as refusal:
            return await error_response(refusal.status_code, refusal.detail)(scope, receive, send_safely)
        await self._app(scope, _limited(receive, largest), send_safely)

    def _authenticate(self, scope: Scope, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise HTTPException(401, "Send the header `Authorization: Bearer TOKEN`.")
        if (grant := self._tokens.grant(token.strip())) is None:
            raise HTTPException(401, "The token is not one of this server's.")
        if grant.has_expired:
            raise HTTPException(401, "The token has expired.")
        scope["auth"] = grant


def _check_size(size: int, largest: int) -> None:
    if size > largest:
        raise HTTPException(413, f"The body is larger than {largest // 2**20} MiB. Send it in several requests.")


def _limited(receive: Receive, largest: int) -> Receive:
    """For a body that does not state its length."""
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        _check_size(size, largest)
        return message

    return counting

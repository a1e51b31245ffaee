"""The tools of an MCP server, as ordinary tools. Each process keeps one connection to each server."""

from __future__ import annotations

import asyncio
import atexit
import base64
import contextlib
import functools
import importlib.util
import os
import re
import shlex
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from fleet.core.context import ToolContext
from fleet.core.errors import FleetError, ToolError, describe
from fleet.core.media import Document, Image, Medium, has_media
from fleet.core.messages import Json
from fleet.core.results import as_text
from fleet.core.tools import DirectTool
from fleet.event_loop import on_loop, wait_for
from fleet.models.base import INVALID_JSON

if TYPE_CHECKING:
    import mcp
    import mcp.types

_CONNECT_SECONDS = 60  # a command such as npx may have to download its server first


def mcp_tools(
    server: str | Sequence[str | os.PathLike[str]],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    only: Collection[str] | None = None,
    prefix: str = "",
    read_only: Collection[str] = (),
    trust_hints: bool = False,
    timeout: float | None = None,
) -> list[McpTool]:
    """Connect to a server, which is a URL or a command, and give its tools.

    A command gets `env` and a few basic variables, but none of this process's keys. A tool counts as read-only if it
    is named in `read_only`, or with `trust_hints` if the server says so: permissions and crash recovery rely on it.
    """
    if importlib.util.find_spec("mcp") is None:
        raise FleetError("mcp_tools needs the mcp package. Install 'fleet-agents[mcp]'.")
    if isinstance(server, str) and server.startswith(("http://", "https://")):
        place = _Place(server, (), tuple((headers or {}).items()), None)
    else:
        command = tuple(shlex.split(server) if isinstance(server, str) else map(str, server))
        place = _Place("", command, tuple((env or {}).items()), os.fspath(cwd) if cwd else None)
    if not (place.url or place.command) or ((env or cwd) if place.url else headers):
        raise ValueError("Give mcp_tools a URL, which may have headers, or a command, which may have env and cwd.")
    connection = _connection(place)
    listed = {tool.name: tool for tool in connection.tools}
    if unknown := {*(only or ()), *read_only} - listed.keys():
        raise FleetError(f"{place} has no tool named {min(unknown)!r}. It has: {', '.join(sorted(listed)) or 'none'}.")
    tools = []
    for name in sorted(listed if only is None else only):  # the same order in every process
        tools.append(tool := McpTool(connection, listed[name], prefix))
        hints = listed[name].annotations if trust_hints else None
        tool.read_only = name in read_only or bool(hints and hints.read_only_hint)
        tool.idempotent, tool.timeout = bool(hints and hints.idempotent_hint), timeout
    return tools


class McpTool(DirectTool):
    def __init__(self, connection: _Connection, listed: mcp.types.Tool, prefix: str) -> None:
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", prefix + listed.name)  # MCP allows dots, and providers do not
        super().__init__(name, listed.description or listed.title or "", listed.input_schema)
        self._connection, self._own_name = connection, listed.name

    async def call(self, args: Json, context: ToolContext) -> Any:
        if INVALID_JSON in args:  # a server might ignore it, and run the tool with its defaults
            raise ToolError("Invalid arguments. They must be a JSON object.")
        result = await on_loop(self._connection.call(self._own_name, args, self.repeatable), _loop())
        parts = [_part_of(block) for block in result.content]
        text = "\n".join(map(str, parts)) or as_text(result.structured_content)
        if result.is_error:
            raise ToolError(text)
        return parts if has_media(parts) else text


def _part_of(block: Any) -> str | Medium:
    content = getattr(block, "resource", block)
    if hasattr(content, "text"):
        return str(content.text)
    kind, data = (
        getattr(content, "mime_type", None) or "",
        getattr(content, "data", None) or getattr(content, "blob", ""),
    )
    if medium := Image if kind.startswith("image/") else Document if kind == "application/pdf" else None:
        try:
            return medium(base64.b64decode(data))
        except ValueError as error:
            return f"[{block.type} not shown: {kind}. {error}]"
    facts = ", ".join(str(fact) for name in ("mime_type", "uri") if (fact := getattr(content, name, None)))
    return f"[{block.type} not shown: {facts}]"


class _Place(NamedTuple):
    url: str
    command: tuple[str, ...]
    secrets: tuple[tuple[str, str], ...]  # a URL's headers, or a command's variables
    cwd: str | None

    def __str__(self) -> str:
        """Without a path or arguments, which may hold a key, since models read this too."""
        where = f"at {urlsplit(self.url).netloc.rpartition('@')[2]}" if self.url else self.command[0]
        return f"The MCP server {where}"


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """A connection outlives the loop of any one run. Unlike uvloop, asyncio starts a child without a fork."""
    loop = asyncio.SelectorEventLoop()
    threading.Thread(target=loop.run_forever, name="fleet-mcp", daemon=True).start()
    return loop


@functools.cache  # agent factories ask again for every run
def _connection(place: _Place) -> _Connection:
    return _Connection(place)


class _Connection:
    def __init__(self, place: _Place) -> None:
        self._place = place
        self._client: asyncio.Future[mcp.Client] | None = None
        self._holders: dict[asyncio.Future[mcp.Client], asyncio.Task[None]] = {}
        atexit.register(lambda: wait_for(self._close(), _loop()))
        self.tools = wait_for(self._list(), _loop())

    def _open(self) -> asyncio.Future[mcp.Client]:
        if self._client is None:
            self._client = asyncio.get_running_loop().create_future()
            self._holders[self._client] = asyncio.create_task(self._hold(self._client))
        return self._client

    async def _hold(self, opened: asyncio.Future[mcp.Client]) -> None:
        """The SDK's client must be entered and left by one task."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    opened.set_result(await self._enter(stack))
                await asyncio.Event().wait()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if not opened.done():
                fix = "Check that it is running, and the URL and headers" if self._place.url else "Check the command"
                opened.set_exception(FleetError(f"{self._place} cannot be reached: {describe(cause)}. {fix}."))
        finally:
            self._client = None if self._client is opened else self._client
            del self._holders[opened]

    async def _enter(self, stack: contextlib.AsyncExitStack) -> mcp.Client:
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        url, command, secrets, cwd = self._place
        if not url:
            program = mcp.StdioServerParameters(command=command[0], args=list(command[1:]), env=dict(secrets), cwd=cwd)
            return await stack.enter_async_context(mcp.Client(program))
        timeout, limits = httpx2.Timeout(None, connect=_CONNECT_SECONDS), httpx2.Limits(max_connections=None)
        http = await stack.enter_async_context(
            httpx2.AsyncClient(headers=dict(secrets), timeout=timeout, limits=limits)
        )
        transport = streamable_http_client(url, http_client=http, keep_open_on_network_error=True)
        return await stack.enter_async_context(mcp.Client(transport))

    def _drop(self, opened: asyncio.Future[mcp.Client]) -> None:
        if self._client is opened:
            self._client = None
            self._holders[opened].cancel()

    async def _close(self) -> None:
        if self._client:
            self._drop(self._client)
        await asyncio.gather(*self._holders.values(), return_exceptions=True)

    async def _list(self) -> list[mcp.types.Tool]:
        import mcp

        client, tools, cursor = await self._open(), [], None
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                while True:
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        return tools
        except (mcp.MCPError, TimeoutError) as error:
            await self._close()
            raise FleetError(f"{self._place} did not list its tools: {describe(error)}.") from None

    async def call(self, name: str, args: Json, repeatable: bool, first_try: bool = True) -> mcp.types.CallToolResult:
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        opened = self._open()
        try:
            return await (await asyncio.shield(opened)).call_tool(name, args)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            never_ran = isinstance(error, SessionNotFoundError)  # the server has restarted
            if never_ran or not self._place.url:  # over HTTP, one broken request says nothing of the others
                self._drop(opened)
            if first_try and (repeatable or never_ran):
                return await self.call(name, args, repeatable, first_try=False)
            effect = "" if repeatable else " The call may or may not have had its effect."
            raise ToolError(f"{self._place} went away before it answered.{effect}") from None
        except Exception as error:
            raise ToolError(describe(error)) from None

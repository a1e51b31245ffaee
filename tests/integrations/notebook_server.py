"""A real MCP server, on stdio or, given a socket's descriptor, on HTTP."""

import asyncio
import io
import os
import socket
import sys
from pathlib import Path

import PIL.Image
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("notebook", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Adds two numbers"""
    return a + b


@server.tool(name="notes.open")
def open_note(title: str) -> str:
    """Opens a note"""
    raise ToolError(f"There is no note {title}")


@server.tool()
def picture(broken: bool = False) -> Image:
    """Draws"""
    PIL.Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    return Image(data=b"not really" if broken else png.getvalue(), format="png")


@server.tool()
def variable(name: str) -> str:
    """Reads the server's environment"""
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, context: Context) -> str:
    """Reads the request's header"""
    return context.request_context.request.headers.get(name, "unset")


@server.tool()
def crash_once(mark: str) -> str:
    """Takes the server down, the first time"""
    if not Path(mark).exists():
        Path(mark).touch()
        os._exit(1)
    return "survived"


@server.tool()
async def hang(mark: str) -> str:
    """Never answers"""
    try:
        Path(f"{mark}.began").touch()
        return await asyncio.Future()
    finally:
        Path(mark).touch()


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()

"""A server made with the official SDK: on stdio, or with the argument `http` on a port that it prints."""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("lab")


@server.tool(name="lab.add")
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    print("chatter " * 20_000, file=sys.stderr)
    return a + b


@server.tool()
def refuse() -> str:
    raise ToolError("the freezer is locked")


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers[name]


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
def crash() -> str:
    os._exit(1)


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], "is the port", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()

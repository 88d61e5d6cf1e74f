"""An MCP server on the official package, whose one tool gives its process id."""

import os

import trio
from mcp.server.mcpserver import MCPServer

server = MCPServer("stock", log_level="CRITICAL")


@server.tool()
def check() -> str:
    """Check the stock."""
    return str(os.getpid())


trio.run(server.run_stdio_async)

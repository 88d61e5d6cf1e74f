"""The Model Context Protocol: import servers, serve toolkits, generate typed clients.

Importing and serving need the `mcp` extra; importing this package does not.
"""

from ._config import read_config
from ._generate import generate_client
from ._open import open_server, open_servers
from ._serve import asgi_app, serve_stdio
from ._typed_client import Reply, TypedClient
from ._types import HttpServer, McpError, McpProgress, Server, SkippedTool, StdioServer

__all__ = [
    "HttpServer",
    "McpError",
    "McpProgress",
    "Reply",
    "Server",
    "SkippedTool",
    "StdioServer",
    "TypedClient",
    "asgi_app",
    "generate_client",
    "open_server",
    "open_servers",
    "read_config",
    "serve_stdio",
]

"""The Model Context Protocol: import servers, serve toolkits, generate typed clients.

Importing and serving need the `mcp` extra; importing this package does not.
"""

from ._config import read_config
from ._generate import Reply, TypedClient, generate_client
from ._open import Connections, connect, login, logout, open_server, open_servers
from ._serve import asgi_app, serve_stdio
from ._servers import HttpServer, OAuth, Server, StdioServer
from ._types import McpError, McpProgress, Prompt, Resource, SkippedTool

__all__ = [
    "Connections",
    "HttpServer",
    "McpError",
    "McpProgress",
    "OAuth",
    "Prompt",
    "Reply",
    "Resource",
    "Server",
    "SkippedTool",
    "StdioServer",
    "TypedClient",
    "asgi_app",
    "connect",
    "generate_client",
    "login",
    "logout",
    "open_server",
    "open_servers",
    "read_config",
    "serve_stdio",
]

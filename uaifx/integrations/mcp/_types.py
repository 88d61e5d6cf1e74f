"""The values that users hand to the integration, and get back from it."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias
from urllib.parse import parse_qsl, urlsplit

import attrs

from uaifx.effect import Secret

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SHORTEST_SECRET = 8  # hiding "1" or "true" would garble every message


class McpError(Exception):
    """A file, server or toolkit cannot be used. The message is one line, and safe to print."""

    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


@attrs.frozen
class McpProgress:
    """The `event` of an imported tool's `ToolProgress`. A served tool may emit it too."""

    progress: float
    total: float | None = None
    message: str | None = None


@attrs.frozen
class SkippedTool:
    """A tool that a server lists, but that cannot be used."""

    server: str
    tool: str
    reason: str

    def __str__(self) -> str:
        return one_line(f"Skipped the tool {self.tool!r} of {self.server}: {self.reason}")


def _as_secrets(values: Mapping[str, str | Secret]) -> Mapping[str, Secret]:
    return {k: v if isinstance(v, Secret) else Secret(v) for k, v in values.items()}


def _as_arguments(args: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(args, str):
        raise McpError("args must be a list with one string for each argument.")
    return tuple(os.fspath(arg) for arg in args)


@attrs.frozen
class StdioServer:
    """A program to start. Of our environment it gets only the likes of HOME and PATH."""

    command: str | os.PathLike[str]
    args: tuple[str, ...] = attrs.field(default=(), converter=_as_arguments, repr=False)
    env: Mapping[str, Secret] = attrs.field(factory=dict, converter=_as_secrets, hash=False)
    cwd: str | os.PathLike[str] | None = None


@attrs.frozen
class HttpServer:
    """The endpoint of a server that speaks streamable HTTP."""

    url: str = attrs.field(repr=lambda url: repr(_host_of(url)))
    headers: Mapping[str, Secret] = attrs.field(factory=dict, converter=_as_secrets, hash=False)

    def __attrs_post_init__(self) -> None:
        if not _host_of(self.url):
            raise McpError("The url must look like https://host/mcp.")
        for name, secret in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise McpError("A header's name may hold no spaces, colons or other separators.")
            if not (value := secret.reveal().strip()).isascii() or not value.isprintable():
                raise McpError(f"The header {name} must be one line of ASCII.")


Server: TypeAlias = StdioServer | HttpServer


def short_name(server: Server) -> str:
    """Without arguments, path or query, where people put keys."""
    if isinstance(server, HttpServer):
        return _host_of(server.url)
    return os.path.basename(server.command)


def without_secrets(text: str, server: Server) -> str:
    """Servers like to quote the key that they reject."""
    if isinstance(server, StdioServer):
        values = [secret.reveal() for secret in server.env.values()]
    else:
        url = urlsplit(server.url)
        values = [secret.reveal() for secret in server.headers.values()]
        values += [url.query, url.password or "", *(value for _, value in parse_qsl(url.query))]
    words = {word for value in values for word in (value, *value.split())}
    for word in sorted(words, key=len, reverse=True):
        if len(word) >= _SHORTEST_SECRET:
            text = text.replace(word, "<redacted>")
    return text


def one_line(text: str, limit: int = 1000) -> str:
    """Text with nothing left in it that a terminal would act on."""
    words = " ".join(text[:limit].split()) + ("..." if len(text) > limit else "")
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in words)


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises unless it is one
    except ValueError:
        return ""
    return parts.netloc.rpartition("@")[2] if parts.scheme in ("http", "https") else ""

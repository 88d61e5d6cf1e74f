"""How users describe a server: where it is, how to log in, and which of its tools to offer."""

import os
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeAlias, final
from urllib.parse import parse_qsl, urlsplit

import attrs
from attrs.converters import optional

from uaifx.effect import Secret
from uaifx.wire._http import scrub

from ._types import McpError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NOT_IN_A_PATTERN = re.compile(r"[\^$|(){}+\\,]|^!")
_SHORTEST_SECRET = 8  # hiding "1" or "true" would garble every message
_SHORTEST_KEY_IN_A_PATH = 20


def _as_secret(value: str | Secret) -> Secret:
    return value if isinstance(value, Secret) else Secret(value)


def _as_secrets(values: Mapping[str, str | Secret]) -> Mapping[str, Secret]:
    return {name: _as_secret(value) for name, value in values.items()}


def _as_strings(values: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise McpError("args, scopes and tools each take a list of strings, not one string.")
    return tuple(os.fspath(value) for value in values)


def _as_patterns(values: Iterable[str]) -> tuple[str, ...]:
    patterns = _as_strings(values)
    for pattern in filter(_NOT_IN_A_PATTERN.search, patterns):
        raise McpError(f"{pattern!r} cannot select tools. Give each name, with * for any text.")
    return patterns


@attrs.frozen(kw_only=True)
class _ServerOptions:
    tools: tuple[str, ...] | None = attrs.field(default=None, converter=optional(_as_patterns))
    exclude_tools: tuple[str, ...] = attrs.field(default=(), converter=_as_patterns)
    call_timeout: float | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.gt(0))
    )


@final
@attrs.frozen
class StdioServer(_ServerOptions):
    """A program to start, which speaks MCP on its stdin and stdout. It needs POSIX.

    Of this process's environment it gets only `HOME`, `LOGNAME`, `PATH`, `SHELL`, `TERM`, `USER`,
    `LANG`, `LC_ALL`, `LC_CTYPE`, `TMPDIR` and `TZ`. Its stderr goes to the `uaifx.mcp` logger at
    debug level.

    It runs in a session of its own, where the terminal's Ctrl-C does not reach it. To stop it,
    uaifx closes its stdin, and then sends its process group SIGTERM and SIGKILL. A process that
    has left that group is not stopped.

    Stray lines on its stdout are skipped. One that mentions `jsonrpc` may have held an answer, so
    the calls that were waiting fail unless they soon get an answer or progress. A damaged message
    fails them at once.

    Attributes:
        command: The program, as a path or a name on `PATH`.
        args: Its arguments.
        env: More variables. Their values stay out of reprs, and those of 8 or more characters
            are removed from errors and logs.
        cwd: Its working directory.
        tools: The only tools to offer, by the server's own names. `*` stands for any text.
        exclude_tools: Tools never to offer, even if `tools` names them. An entry without `*` that
            matches no tool when the server starts is an error, since it would guard nothing.
        call_timeout: Replaces the `call_timeout` of `connect` for this server.
    """

    command: str | os.PathLike[str]
    args: tuple[str, ...] = attrs.field(default=(), converter=_as_strings, repr=False)
    env: Mapping[str, Secret] = attrs.field(factory=dict, converter=_as_secrets, hash=False)
    cwd: str | os.PathLike[str] | None = None


@final
@attrs.frozen(kw_only=True)
class OAuth:
    """How to log in to an `HttpServer`. Most servers need none of these settings.

    Attributes:
        user: Whose tokens to use. A service gives each tenant's id, and so keeps them apart.
        directory: Where tokens are kept, in a file that only this account can read. By default
            it is `uaifx/mcp` in the user's state directory, such as `~/.local/state`.
        open_url: Shows a person the page at a URL. With it, a request that needs a login, or more
            scopes, starts one and waits. Without it, that request fails and says so.
        scopes: What to ask for, in place of what the server suggests.
        client_id: Of a client that you registered. By default uaifx registers itself.
        client_secret: That client's secret. It needs `issuer`.
        issuer: The authorization server that you registered with. No other gets the secret.
        client_metadata_url: Your Client ID Metadata Document, to use instead of registering.
        redirect_uri: The registered address, such as `http://127.0.0.1:8765/callback`, to which
            the browser returns. It must be on loopback. By default a free port is used.
    """

    user: str = attrs.field(default="local", validator=attrs.validators.min_len(1))
    directory: str | os.PathLike[str] | None = None
    open_url: Callable[[str], Awaitable[object]] | None = None
    scopes: tuple[str, ...] | None = attrs.field(default=None, converter=optional(_as_strings))
    client_id: str | None = None
    client_secret: Secret | None = attrs.field(default=None, converter=optional(_as_secret))
    issuer: str | None = None
    client_metadata_url: str | None = None
    redirect_uri: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.client_secret and not (self.client_id and self.issuer):
            raise McpError(
                "A client secret needs its client's id, and as issuer the URL of the authorization "
                "server that gave it. Otherwise the MCP server would choose who gets it."
            )


@final
@attrs.frozen
class HttpServer(_ServerOptions):
    """The endpoint of a server that speaks streamable HTTP.

    It is reached through the same proxy as a provider would be. It is asked not to compress its
    answers, and refused if it does. A redirect is followed only within its origin.

    Attributes:
        url: Such as `https://wiki.example/mcp`. Reprs and logs show only its host.
        headers: Sent with each request. Their values stay out of reprs, and those of 8 or more
            characters are removed from errors.
        oauth: How to log in. Unless `headers` has `Authorization`, what `login` stored is used.
        tools: As for `StdioServer`, and so are `exclude_tools` and `call_timeout`.
    """

    url: str = attrs.field(repr=lambda url: repr(_host_of(url)))
    headers: Mapping[str, Secret] = attrs.field(factory=dict, converter=_as_secrets, hash=False)
    oauth: OAuth = attrs.field(default=OAuth(), kw_only=True, repr=False)

    def __attrs_post_init__(self) -> None:
        if not _host_of(self.url):
            raise McpError("The url must look like https://host/mcp.")
        for name, secret in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise McpError("A header's name may hold no spaces, colons or other separators.")
            if not (value := secret.reveal().strip()).isascii() or not value.isprintable():
                raise McpError(f"The header {name} must be one line of ASCII.")


Server: TypeAlias = StdioServer | HttpServer
"""Either kind of server."""


def short_name(server: Server) -> str:
    """Without arguments, path or query, where people put keys."""
    if isinstance(server, HttpServer):
        return _host_of(server.url)
    return os.path.basename(server.command)


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises unless it is one
    except ValueError:
        return ""
    return parts.netloc.rpartition("@")[2] if parts.scheme in ("http", "https") else ""


class ServerSecrets:
    """What must not be repeated from a server's text. Servers like to quote a rejected key."""

    def __init__(self, server: Server) -> None:
        if isinstance(server, StdioServer):
            values = [secret.reveal() for secret in server.env.values()]
        else:
            url = urlsplit(server.url)
            secrets = filter(None, [*server.headers.values(), server.oauth.client_secret])
            values = [secret.reveal() for secret in secrets]
            values += [url.query, url.password or "", *(v for _, v in parse_qsl(url.query))]
            values += [part for part in url.path.split("/") if len(part) >= _SHORTEST_KEY_IN_A_PATH]
        self._configured = values
        self._tokens: deque[str] = deque(maxlen=8)

    def add_token(self, token: str) -> None:
        if token not in self._tokens:
            self._tokens.append(token)

    def hide(self, text: str) -> str:
        values = [*self._configured, *self._tokens]
        words = {word for value in values for word in (value, *value.split())}
        return scrub(text, [word for word in words if len(word) >= _SHORTEST_SECRET])

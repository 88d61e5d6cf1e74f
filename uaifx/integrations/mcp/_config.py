"""Reads the mcpServers file that MCP hosts share."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from uaifx.llm import Json, JsonObject

from ._host_settings import by_plain_key, chosen_servers, is_enabled, restrictions
from ._servers import HttpServer, OAuth, Server, StdioServer
from ._types import McpError

MAX_CONFIG_BYTES = 16 * 2**20

_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^{}]*?)(?::-(?P<default>[^{}]*))?\}")
# VS Code and Cursor allow comments and trailing commas. A string is matched so that it is kept.
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[]}}])", re.DOTALL)
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_OAUTH_TEXTS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "issuer": "issuer",
    "redirecturi": "redirect_uri",
    "clientmetadataurl": "client_metadata_url",
}


def read_config(
    path: str | os.PathLike[str], *, environ: Mapping[str, str] | None = None
) -> dict[str, Server]:
    """The enabled servers of an mcpServers file, by name. It starts nothing.

    The servers stand under `mcpServers` or, as in VS Code, `servers`. Comments and trailing commas
    are allowed. Relative paths start at the working directory. These keys of a server are read:

    | Key | Meaning |
    | --- | --- |
    | `command`, `args`, `env`, `cwd` | A `StdioServer` |
    | `url`, `headers` | An `HttpServer` |
    | `oauth` | Its `clientId`, `clientSecret`, `issuer`, `scopes` and `redirectUri` |
    | `disabled`, `enabled` | Whether to leave it out |
    | `tools`, `allowedTools`, `includeTools`, `enabledTools` | The only tools to offer |
    | `disabledTools`, `excludeTools`, `blockedTools` | Tools never to offer |
    | `tool_timeout_sec` | Its `call_timeout` |
    | `timeout` | The same: seconds if under 1,000, milliseconds if over 3,600 |

    Lists of servers beside them, such as `mcp.excluded` or `disabledMcpServers`, are honoured too.

    Strings may hold `${NAME}`, `${env:NAME}`, `${NAME:-default}`, `${userHome}`,
    `${workspaceFolder}`, `${workspaceFolderBasename}`, and `${pathSeparator}` or `${/}`.

    Args:
        path: The file.
        environ: Where `${NAME}` is looked up. By default it is this process's environment.

    Raises:
        McpError: The file cannot be read or understood, a variable is not set, or it asks for
            something unsupported: `${input:...}`, `envFile`, `"type": "sse"`, or a guard such as
            `sandboxEnabled`. Keys that guard nothing, such as `autoApprove`, are ignored.
    """
    folder = Path(path).absolute().parent
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    variables = {
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        **dict.fromkeys(("pathSeparator", "/"), os.sep),
        "userHome": os.path.expanduser("~"),
        **(os.environ if environ is None else environ),
    }
    servers = {}
    place = os.fspath(path)
    try:
        document = _parse(path)
        for name, entry in chosen_servers(document, _entries(document)).items():
            place = f"{os.fspath(path)}, server {name!r}"
            if not isinstance(entry, dict):
                raise McpError('it must be an object with "command" or "url".')
            if is_enabled(entry):
                servers[name] = _server(entry, variables)
    except McpError as error:
        raise McpError(f"{place}: {error}") from None
    return servers


def _parse(path: str | os.PathLike[str]) -> Json:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise McpError(f"it is larger than {MAX_CONFIG_BYTES >> 20} MiB.")
        text = data.decode(json.detect_encoding(data))
        if not text.strip():
            raise McpError("it is empty.")
        text = _TRAILING_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text))
        # Numbers stay as they were typed, since they can only become arguments or variables.
        return json.loads(
            text, object_pairs_hook=_object, parse_int=str, parse_float=str, parse_constant=str
        )
    except OSError as error:
        raise McpError(f"it cannot be read ({error.strerror}).") from None
    except UnicodeDecodeError:
        raise McpError("it is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise McpError("it is nested too deeply.") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise McpError(f"{place} is not JSON ({error.msg}).") from None


def _blanked(found: re.Match[str]) -> str:
    """Spaces, so that an error still names the right line and column."""
    return found[1] or re.sub(r"\S", " ", found[0])


def _object(pairs: list[tuple[str, Json]]) -> JsonObject:
    found: JsonObject = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise McpError(f"the key {key!r} appears twice in one object.")
    return found


def _entries(document: Json) -> JsonObject:
    match document:
        case {"mcpServers": _, "servers": _}:
            raise McpError('it has both "mcpServers" and "servers". Keep one.')
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
            return entries
        case {"mcp": {"servers": dict(entries)}}:  # VS Code's settings.json
            return entries
    raise McpError('it must look like {"mcpServers": {"NAME": {"command": ...}}}.')


def _server(entry: JsonObject, variables: Mapping[str, str]) -> Server:
    def text(value: Json, what: str) -> str:
        if not isinstance(value, str | bool):
            raise McpError(f"{what} must be a string.")
        value = value if isinstance(value, str) else json.dumps(value)
        return _VARIABLE.sub(lambda found: _lookup(found, variables), value)

    def table(key: str) -> dict[str, str]:
        if not isinstance(values := entry.get(key) or {}, dict):
            raise McpError(f'"{key}" must be an object.')
        return {k: text(v, f"{key}.{k}") for k, v in values.items() if v is not None}

    if entry.get("envFile"):
        raise McpError('"envFile" is not supported. Export its variables, and name them in "env".')
    options = restrictions(entry)
    for key in ("tools", "exclude_tools"):
        options[key] = options[key] and [text(name, "a tool's name") for name in options[key]]
    url = next(filter(None, map(entry.get, _URL_KEYS)), None)
    if _transport(entry, has_url=bool(url)) == "http":
        return HttpServer(
            text(url, '"url"').strip(),
            table("headers"),
            oauth=_oauth(entry.get("oauth"), text),
            **options,
        )
    if not isinstance(args := entry.get("args") or [], list):
        raise McpError('"args" must be a list with one string for each argument.')
    return StdioServer(
        os.path.expanduser(text(entry.get("command"), '"command"').strip()),
        [text(arg, 'each of "args"') for arg in args],
        table("env"),
        os.path.expanduser(text(entry["cwd"], '"cwd"')) if entry.get("cwd") else None,
        **options,
    )


def _transport(entry: JsonObject, *, has_url: bool) -> str:
    stated = entry.get("type") or entry.get("transport") or entry.get("transportType")
    if not stated:
        if has_url == bool(entry.get("command")):
            raise McpError('it needs either "command" or "url".')
        return "http" if has_url else "stdio"
    match re.sub("[-_]", "", str(stated).lower()):
        case "stdio" | "local":
            return "stdio"
        case "http" | "streamablehttp":
            return "http"
        case "sse":
            raise McpError(
                'the legacy SSE transport is not supported. Use "type": "http" with the '
                "server's streamable HTTP endpoint, which often ends in /mcp."
            )
    raise McpError(f'"type" must be "stdio" or "http", not {stated!r}.')


def _oauth(settings: Json, text: Callable[[Json, str], str]) -> OAuth:
    if not isinstance(settings, dict | bool | None):
        raise McpError('"oauth" must be an object.')
    found: dict[str, Any] = {}
    for plain, (key, value) in by_plain_key(settings if isinstance(settings, dict) else {}).items():
        if plain in _OAUTH_TEXTS:
            found[_OAUTH_TEXTS[plain]] = text(value, f"oauth.{key}")
        elif plain in ("scope", "scopes"):
            values = value if isinstance(value, list) else [value]
            found["scopes"] = " ".join(text(one, f"oauth.{key}") for one in values).split()
        elif plain == "callbackport":
            found.setdefault("redirect_uri", f"http://localhost:{text(value, key)}/callback")
    return OAuth(**found)


def _lookup(found: re.Match[str], variables: Mapping[str, str]) -> str:
    name, default = found["name"], found["default"]
    if default is not None:
        return variables.get(name) or default
    if name in variables:
        return variables[name]
    if name.startswith("input:"):
        raise McpError(f"nobody can be asked for {found[0]}. Use an environment variable.")
    raise McpError(f"the environment variable {name} is not set.")

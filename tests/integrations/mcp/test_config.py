import json
import subprocess
import sys

import pytest

from uaifx import Env, Toolkit
from uaifx.integrations.mcp import (
    HttpServer,
    McpError,
    OAuth,
    StdioServer,
    asgi_app,
    open_servers,
    read_config,
)

SERVERS = {
    "files": {"command": "npx", "args": ["-y", "${DIR}", 8080], "env": {"KEY": "${env:KEY}"}},
    "café": {"type": "http", "url": "https://a.example/mcp", "headers": {"X-Key": "k ${KEY}"}},
    "tool": {"command": "tool", "cwd": "${NOPE:-/srv}", "env": {"ON": True}, "autoApprove": ["x"]},
    "off": {"type": "sse", "url": "${NOPE}", "disabled": True},
}
EXPECTED = {
    "files": StdioServer("npx", ["-y", "/data", "8080"], {"KEY": "secret${DIR}"}),
    "café": HttpServer("https://a.example/mcp", {"X-Key": "k secret${DIR}"}),
    "tool": StdioServer("tool", env={"ON": "true"}, cwd="/srv"),
}


def read(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return read_config(path, environ={"DIR": "/data", "KEY": "secret${DIR}"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_the_usual_file(tmp_path, key, encoding):
    text = json.dumps({key: SERVERS}, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    servers = read(tmp_path / "mcp.json", text, encoding)
    assert servers == EXPECTED
    assert "secret" not in repr(servers)


def test_a_file_as_vs_code_keeps_it(tmp_path):
    (tmp_path / ".vscode").mkdir()
    text = r"""{
      // it's "mine
      "servers": {
        "a": {
          "command": "${workspaceFolder}${/}run", /* "b": {},
          */ "args": ["${workspaceFolderBasename}", "a\"//b", "/*,]*/", "\\",], // last
        },
      },
    }"""
    server = StdioServer(f"{tmp_path}/run", [tmp_path.name, 'a"//b', "/*,]*/", "\\"])
    assert read(tmp_path / ".vscode/mcp.json", text) == {"a": server}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('{/* why\n*/ "command" "a"}', "line 2, column 14 is not JSON"),
        ('{\n"command": "C:\\mcp"}', "line 2, column 15 is not JSON"),
        ('{"command": "a", "command": "b"}', "'command' appears twice"),
        ("[" * 100_000, "nested too deeply"),
        ('"npx"', "server 'a': it must be an object"),
        ("{}", 'either "command" or "url"'),
        ('{"command": "a", "args": "-y b"}', '"args" must be a list'),
        ('{"command": "a", "disabled": "true"}', "without quotes"),
        ('{"command": "a", "envFile": ".env"}', '"envFile" is not supported'),
        ('{"command": "a", "sandboxEnabled": true}', '"sandboxEnabled" is not supported'),
        ('{"command": "a", "toolFilters": {"rejected": ["a"]}}', "would guard nothing"),
        ('{"command": "a", "require_approval": "always"}', "would guard nothing"),
        ('{"command": "a", "readOnly": true}', "would guard nothing"),
        ('{"command": "a", "allowWrites": false}', "would guard nothing"),
        ('{"command": "a", "tools": {"wipe": false}}', "must be a list of names"),
        ('{"command": "a", "tools": ["a"], "includeTools": ["b"]}', "two lists"),
        ('{"command": "a", "excludeTools": ["a"], "exclude_tools": ["b"]}', "disagree"),
        ('{"command": "a", "excludeTools": ["^(drop|wipe)"]}', "cannot select tools"),
        ('{"command": "a", "timeout": 3000}', "seconds to some hosts"),
        ('{"command": "a", "timeout": "1 min"}', "must be a number"),
        ('{"url": "https://a.example", "oauth": {"clientId": "a", "clientSecret": "b"}}', "issuer"),
        ('{"command": "${NOPE}"}', "server 'a': the environment variable NOPE is not set"),
        ('{"command": "${input:key}"}', "Use an environment variable"),
        ('{"type": "sse", "url": "https://a.example/sse"}', "legacy SSE"),
        ('{"url": "a.example/mcp"}', "must look like https://"),
        ('{"url": "http://localhost:PORT/mcp"}', "must look like https://"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named(tmp_path, entry, message):
    with pytest.raises(McpError, match=message) as raised:
        read(tmp_path / "mcp.json", f'{{"mcpServers": {{"a": {entry}}}}}')
    assert str(raised.value).startswith(str(tmp_path / "mcp.json"))


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"tools": ["show"]}, {"tools": ["show"]}),
        ({"tools": ["*"]}, {}),
        ({"tools": []}, {"tools": []}),
        ({"allowedTools": "show, list"}, {"tools": ["show", "list"]}),
        ({"tools": ["*"], "enabled_tools": ["a"]}, {"tools": ["a"]}),
        ({"includeTools": ["a"], "excludeTools": ["b"]}, {"tools": ["a"], "exclude_tools": ["b"]}),
        ({"tools": {"include": ["a"], "exclude": "b"}}, {"tools": ["a"], "exclude_tools": ["b"]}),
        ({"disabledTools": ["a"], "blocked-tools": ["b*"]}, {"exclude_tools": ["a", "b*"]}),
        ({"timeout": 60}, {"call_timeout": 60}),
        ({"timeout": 30000}, {"call_timeout": 30}),
        ({"timeout": 3600, "tool_timeout_sec": 3600}, {"call_timeout": 3600}),
        ({"alwaysAllow": ["a"], "trust": True, "sandboxEnabled": False, "description": "b"}, {}),
    ],
    ids=str,
)
def test_what_hosts_restrict_is_honoured(tmp_path, keys, options):
    text = json.dumps({"mcpServers": {"a": {"command": "a", **keys}}})
    assert read(tmp_path / "mcp.json", text) == {"a": StdioServer("a", **options)}


@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        ({}, {"isActive": False}),
        ({}, {"Disabled": True, "enabled": True}),
        ({"mcp": {"allowed": ["a"]}}, {}),
        ({"mcp": {"excluded": ["b"]}}, {}),
        ({"excludeMCPServers": ["b"]}, {}),
        ({"disabledMcpjsonServers": ["b"], "permissions": {"deny": ["Bash(rm:*)"]}}, {}),
    ],
    ids=str,
)
def test_a_server_that_is_turned_off_is_left_out(tmp_path, outside, inside):
    servers = {"a": {"command": "a"}, "b": {"command": "b", **inside}}
    assert [*read(tmp_path / "mcp.json", json.dumps({"mcpServers": servers, **outside}))] == ["a"]


@pytest.mark.parametrize(
    "outside",
    [
        {"excludeTools": ["wipe"]},
        {"tools": ["@a/show"]},
        {"tools": {"exclude": ["wipe"]}},
        {"permissions": {"ask": ["mcp__a__wipe"]}},
    ],
    ids=str,
)
def test_rules_about_tools_outside_a_server_are_refused(tmp_path, outside):
    with pytest.raises(McpError, match="not supported outside a server"):
        read(tmp_path / "mcp.json", json.dumps({"mcpServers": {"a": {"command": "a"}}, **outside}))


def test_oauth_settings(tmp_path):
    oauth = {"clientId": "${DIR}", "scopes": "read write", "callbackPort": 8765}
    text = json.dumps({"mcpServers": {"a": {"url": "https://a.example", "oauth": oauth}}})
    assert read(tmp_path / "mcp.json", text)["a"].oauth == OAuth(
        client_id="/data", scopes=["read", "write"], redirect_uri="http://localhost:8765/callback"
    )


def test_other_files(tmp_path):
    with pytest.raises(McpError, match="cannot be read"):
        read_config(tmp_path / "missing.json")
    with pytest.raises(McpError, match="must look like"):
        read(tmp_path / "mcp.json", "[]")
    with pytest.raises(McpError, match="Save it as UTF-8"):
        read(tmp_path / "mcp.json", '{"mcpServers": {"café": {}}}', "cp1252")


def test_importing_needs_no_extra():
    program = "import sys; sys.modules['mcp'] = None; from uaifx.integrations.mcp import *"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    "use", [lambda: open_servers({}), lambda: asgi_app(Toolkit.make(), Env.empty())]
)
def test_without_the_extra(use, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(McpError, match=r"`mcp` extra. Install it with: uv pip .*uaifx\[mcp\]"):
        use()

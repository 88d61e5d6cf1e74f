"""Tools from MCP servers, plugins and the shell, and the command as an MCP server."""

import importlib.util
import json
import os
import shutil

import pytest

from tests.cli.harness import at, finish, saved, start, uaifx
from tests.cli.terminal import Reader
from tests.integrations.mcp.support import is_running, load, scripted
from tests.support.chat import calls, says
from tests.support.servers import refusal, socket_server
from uaifx.encoding import RECORDS_VERSION
from uaifx.tools.shell import Shell, ShellUnavailable

needs_mcp = pytest.mark.skipif(not importlib.util.find_spec("mcp"), reason="needs the mcp extra")


def configure(project, **settings):
    server = scripted(**settings)
    entry = {"command": server.command, "args": server.args}
    (project / "mcp.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    return ["--mcp", "mcp.json"]


@needs_mcp
async def test_a_run_calls_a_server_and_stops_it(project):
    options = [*configure(project, stderr="chatter"), "--tools", "kit:echo", "--history", "h.json"]
    odd = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "\x1b[2J"}}
    say = ("2", "s__say", {"line": json.dumps(odd), "answer": True})
    burst = ("3", "s__burst", {"steps": 2})
    async with socket_server(calls(("1", "s__pid", {}), say, burst), says("ok")) as server:
        result = await uaifx("run", "Go", *at(server), *options)
    assert (result.status, result.out) == (0, "ok\n")
    others = [line for line in result.err.splitlines() if line[0] not in "→✓"]
    assert others == ["  s__burst: 0", "  s__burst: 1", "tokens: 20 in, 10 out; cost: unknown"]
    assert not is_running(int(saved()[2].tool_results[0].value))


@needs_mcp
async def test_tools_prepare_and_generate_list_a_servers_tools(project):
    mcp = configure(project, pages=[[{"name": "find", "description": "Café"}, {"name": "find"}]])
    listing = await uaifx("tools", *mcp, "--json")
    assert [line["name"] for line in listing.lines] == ["s__find"]
    assert "listed twice" in listing.err
    [prepared] = (await uaifx("prepare", "Go", "--model", "vllm:m", *mcp, "--json")).lines
    assert prepared["target"]["tools"][0]["function"]["name"] == "s__find"
    source = (await uaifx("generate", *mcp)).out
    assert load(source)["Tools"].s_find.__doc__ == "Café"
    await uaifx("generate", *mcp, "-o", "client.py")
    assert (project / "client.py").read_text("utf-8") == source


@needs_mcp
async def test_an_endpoint_that_is_not_mcp_is_one_line(project):
    async with socket_server(refusal(200, b"\x1b[2J junk", content_type="application/json")) as s:
        (project / "mcp.json").write_text(json.dumps({"mcpServers": {"s": {"url": s.url}}}))
        result = await uaifx("tools", "--mcp", "mcp.json")
    assert result.error.startswith("uaifx: The MCP server 's'")
    assert result.error.isprintable()


@needs_mcp
async def test_serve_keeps_stdout_for_the_protocol(project):
    os.mkfifo("in")
    os.mkfifo("out")
    requests, replies = os.open("in", os.O_RDWR), Reader(os.open("out", os.O_RDWR))
    tools = [word for name in ("look", "noisy", "pay") for word in ("--tools", f"kit:{name}")]
    process = start(["serve", *tools, "--env", "kit:store"], ["in", "out", "stderr"])

    async def ask(id, method, **params):
        message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        os.write(requests, json.dumps(message).encode() + b"\n")
        await replies.expect("\n")
        return json.loads(replies.seen.splitlines()[id])["result"]

    try:
        hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        await ask(0, "initialize", protocolVersion="2025-11-25", **hello)
        os.write(requests, b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        assert (await ask(1, "tools/call", name="look"))["content"][0]["text"] == "from the store"
        assert (await ask(2, "tools/call", name="noisy"))["content"][0]["text"] == "1"
        assert (await ask(3, "tools/call", name="pay", arguments={"to": "ann"}))["isError"]
    finally:
        os.close(requests)
        status = await finish(process)
        os.close(replies.fd)
    assert (status, (project / "stderr").read_text()) == (0, "printed\nfrom a child\n")
    assert (project / "released").exists()


@pytest.fixture
def acme(project, monkeypatch):
    """An installed package that publishes a tool and a middleware."""
    (info := project / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[uaifx.tools]\nparrot = acme:echo\n[uaifx.middleware]\nveto = acme:veto\n"
    )
    (project / "acme.py").write_text(
        "from kit import *\n"
        "from uaifx.tools import middleware\n"
        "pathlib.Path('imported').touch()\n"
        "@middleware\n"
        "async def veto(ctx: ToolContext, call, next):\n"
        "    return Failure('denied', 'vetoed')\n"
    )
    monkeypatch.syspath_prepend(project)


async def test_plugins_are_listed_and_work_only_when_named(project, acme):
    assert "tools       parrot  acme 1.0  acme:echo\n" in (await uaifx("plugins")).out
    entry = {
        "kind": "tools",
        "name": "parrot",
        "distribution": "acme",
        "distribution_version": "1.0",
    }
    lines = (await uaifx("plugins", "--json")).lines
    assert {"type": "plugin", **entry, "target": "acme:echo", "version": RECORDS_VERSION} in lines
    assert not (project / "imported").exists()
    async with socket_server(calls(("1", "echo", {"text": "a"})), says("ok")) as server:
        result = await uaifx("run", "Go", *at(server), "--plugin", "parrot", "--middleware", "veto")
    assert "echo: denied: vetoed" in result.err


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
async def test_the_shell_sees_only_its_folder(project):
    (work := project / "work").mkdir()
    try:
        Shell.sandboxed(work)
    except ShellUnavailable as error:
        pytest.skip(str(error))
    script = ("1", "bash__run", {"script": "ls .. > seen"})
    async with socket_server(calls(script), says("ok")) as server:
        await uaifx("run", "Go", *at(server), "--shell", "work")
    assert (work / "seen").read_text() == "work\n"

    (project / "host.py").write_text(
        "from kit import *\nfrom uaifx.tools.shell import Shell\n"
        "@layer\nasync def shell(ctx: Context) -> Shell:\n    return Shell.host()\n"
    )
    assert "only one" in (await uaifx("run", "Go", "--shell", "work", "--env", "host:shell")).error


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--shell . --tools app:ping", "`app` imports"),
        ("--shell . --tools uaifx.cli.demo:toolkit", "current directory"),
        ("--shell work --tools work/app.py:ping", "work/app.py"),
        ("--shell work --env work/link.py:store", "work/link.py"),
        ("--shell work --tools outer:echo", "import work"),
        ("--shell kit --tools kit:echo", "import kit"),
        ("--shell work --history work/h.json", "work/h.json"),
        ("--shell work --mcp work/mcp.json", "work/mcp.json"),
        ("--shell work --mcp mcp.json", "MCP server `python`"),
    ],
)
async def test_scripts_cannot_reach_what_the_command_loads(project, options, named):
    for folder in ("work", "kit"):
        (project / folder).mkdir()
    for file in ("app.py", "work/app.py"):
        (project / file).write_text("open('ran', 'w')")
    (project / "outer.py").write_text("from kit import *\nimport work")
    (project / "work/link.py").symlink_to(project / "kit.py")
    servers = {"mcpServers": {"s": {"command": "python", "args": ["work/server.py"]}}}
    for file in ("mcp.json", "work/mcp.json"):
        (project / file).write_text(json.dumps(servers))
    result = await uaifx("run", "Go", *options.split())
    if "bubblewrap" in result.error:
        pytest.skip(result.error)
    assert (result.status, (project / "ran").exists()) == (2, False)
    assert "would let scripts change" in result.error
    assert named in result.error

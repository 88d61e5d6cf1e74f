"""MCP servers that want a login, ask questions, and change their tools."""

import json
import sys

import pytest

pytest.importorskip("mcp")

from tests.cli.harness import at, saved, uaifx
from tests.cli.terminal import terminal
from tests.integrations.mcp.servers.official import make_server
from tests.integrations.mcp.support import hosted
from tests.integrations.mcp.test_login import Guard
from tests.support.chat import calls, says
from tests.support.servers import socket_server

pytestmark = pytest.mark.real_server

MCP = ["--mcp", "mcp.json"]


def configure(project, url):
    servers = {"s": {"url": url}, "off": {"command": "none", "disabled": True}}
    (project / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


async def test_a_login_lasts_until_the_logout(project):
    (project / "browse.py").write_text(
        "import sys, httpx\nhttpx.get(sys.argv[1], follow_redirects=True)"
    )
    env = {"XDG_STATE_HOME": str(project / "state"), "BROWSER": f"{sys.executable} browse.py %s &"}
    async with hosted(Guard()) as url:
        configure(project, url)
        assert "uaifx login" in (await uaifx("tools", *MCP, env=env)).error
        assert "have a url: s." in (await uaifx("login", *MCP, "other", env=env)).error
        login = await uaifx("login", *MCP, "-v", env=env)
        assert (login.status, "private" in login.err) == (0, False)
        assert "s__book" in (await uaifx("tools", *MCP, env=env)).out
        assert (await uaifx("login", *MCP, "--logout", env=env)).status == 0
        assert "uaifx login" in (await uaifx("tools", *MCP, env=env)).error


async def test_a_servers_question_is_asked_like_any_other(project):
    book = calls(("1", "s__book", {"flight": "LX1"}))
    async with (
        hosted(make_server().streamable_http_app()) as url,
        socket_server(book, book, book, says("Done.")) as server,
    ):
        configure(project, url)
        options = [*at(server), *MCP, "--history", "h.json"]
        async with terminal("run", "Go", *options, status=3) as (tty, _):
            for keys in ('{"row": 7}\r', "n\r", "\x04"):
                await tty.expect("Which seat on LX1?")
                await tty.expect("Answer: ")
                tty.type(keys)
        [question] = (await uaifx("run", *options, "--json")).lines[-1]["questions"]
        assert (await uaifx("run", *options, f'--answer={question["id"]}={{"row": 9}}')).status == 0
    values = [result.value["result"] for message in saved() for result in message.tool_results]
    assert values == ["LX1: row=7 meal='none'", "LX1: decline", "LX1: row=9 meal='none'"]


async def test_the_next_prompt_gets_a_servers_new_tools(project):
    config = {"command": sys.executable, "args": [sys.modules[make_server.__module__].__file__]}
    (project / "mcp.json").write_text(json.dumps({"mcpServers": {"s": config}}))
    async with socket_server(calls(("1", "s__learn", {"name": "fresh"})), says("ok")) as server:
        await uaifx("chat", *at(server), *MCP, stdin=b"a\nb\n")
    offered = ["s__fresh" in json.dumps(request.body["tools"]) for request in server.received]
    assert offered == [False, False, True]

"""The MCP project's own servers, from the npm prefix that UAIFX_MCP_SERVERS names."""

import json
import os
from pathlib import Path

import pytest
import trio

from tests.integrations.mcp.support import call, load, mypy_errors
from uaifx import Env, Image
from uaifx.integrations.mcp import (
    McpProgress,
    StdioServer,
    generate_client,
    open_server,
    open_servers,
    read_config,
)
from uaifx.tools.commands import ToolRuntimeError

pytestmark = pytest.mark.real_server


@pytest.fixture
def programs():
    if not (prefix := os.environ.get("UAIFX_MCP_SERVERS")):
        pytest.fail("Set UAIFX_MCP_SERVERS to the npm prefix that holds the servers.")
    return Path(prefix).absolute() / "node_modules/.bin"


async def test_everything(programs):
    skipped, heard = [], []

    async def hear(event):
        heard.append(event)

    server = StdioServer(programs / "mcp-server-everything", env={"GIVEN": "yes"})
    async with open_server(server, on_skipped=skipped.append) as toolkit:
        assert [one.reason for one in skipped] == ["it runs only as an MCP task"]
        assert (await call(toolkit, "echo", message="hi")).value == "Echo: hi"
        weather = await call(toolkit, "get-structured-content", location="Chicago")
        assert (weather.value["temperature"], weather.attachments) == (36, ())
        [image] = (await call(toolkit, "get-tiny-image")).attachments
        assert image.data.startswith(b"\x89PNG")
        assert "Resource demo://" in (await call(toolkit, "get-resource-reference")).value
        assert "Link to " in (await call(toolkit, "get-resource-links")).value
        environment = json.loads((await call(toolkit, "get-env")).value)
        assert environment["GIVEN"] == "yes"
        assert "UAIFX_MCP_SERVERS" not in environment

        slow = "trigger-long-running-operation"
        await toolkit.call(Env.empty(), slow, {"duration": 0.3, "steps": 3}, on_progress=hear)
        assert heard == [McpProgress(step, 3) for step in (1, 2, 3)]

        with trio.CancelScope() as scope:

            async def cancel(event):
                scope.cancel()

            await toolkit.call(Env.empty(), slow, {"duration": 1, "steps": 10}, on_progress=cancel)
        assert scope.cancelled_caught
        assert "3" in (await call(toolkit, "get-sum", a=1, b=2)).value


async def test_filesystem_from_a_file(programs, tmp_path):
    (folder := tmp_path / "open").mkdir()
    (folder / "big.png").write_bytes(picture := os.urandom(2**20))
    (tmp_path / "outside.txt").write_text("private")
    entry = {"command": str(programs / "mcp-server-filesystem"), "args": ["${FOLDER}"]}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"fs": entry}}))
    servers = read_config(file, environ={"FOLDER": str(folder)})
    note = {"path": str(folder / "note.txt"), "content": "héllo"}

    async with open_servers(servers) as toolkit:
        assert (await call(toolkit, "fs__write_file", **note)).kind == "denied"
    async with open_servers(servers, needs_approval=False) as toolkit:
        await call(toolkit, "fs__write_file", **note)
        assert (folder / "note.txt").read_text("utf-8") == "héllo"
        read = await call(toolkit, "fs__read_text_file", path=note["path"])
        assert (read.value, read.attachments) == ({"content": "héllo"}, ())
        media = await call(toolkit, "fs__read_media_file", path=str(folder / "big.png"))
        assert media.attachments == (Image(picture, "image/png"),)
        outside = await call(toolkit, "fs__read_text_file", path=str(tmp_path / "outside.txt"))
        assert "Access denied" in outside.reason


async def test_a_generated_client(programs, tmp_path, pytestconfig):
    servers = {
        "": StdioServer(programs / "mcp-server-everything"),
        "fs": StdioServer(programs / "mcp-server-filesystem", [tmp_path]),
    }
    async with open_servers(servers) as toolkit:
        source = generate_client(toolkit)
        tools = load(source)["Tools"](toolkit, Env.empty())
        assert (await tools.echo(message="hi")).value == "Echo: hi"
        assert (await tools.get_structured_content(location="Chicago")).value["humidity"] == 82
        assert (await tools.fs_list_directory(path=str(tmp_path))).value == {"content": ""}
        with pytest.raises(ToolRuntimeError, match="input_validation_error"):
            await tools.get_structured_content(location="Atlantis")
    (tmp_path / "generated.py").write_text(source, "utf-8")
    assert mypy_errors(pytestconfig.cache.mkdir("mypy-mcp"), tmp_path / "generated.py") == []

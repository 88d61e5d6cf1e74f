"""The MCP project's own servers, from the npm prefix that UAIFX_MCP_SERVERS names."""

import json
import os
import socket
import subprocess
from functools import partial
from pathlib import Path

import pytest
import trio

from tests.integrations.mcp.support import SERVERS, call, load, mypy_errors
from tests.support.runs import results, run_agent
from uaifx import Env, Image, Request, open_questions, tool_call
from uaifx.integrations.mcp import (
    HttpServer,
    McpProgress,
    StdioServer,
    connect,
    generate_client,
    open_server,
    open_servers,
    read_config,
)
from uaifx.testing import ScriptedModel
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


async def test_everythings_questions_resources_and_prompts(programs):
    async with connect({"": StdioServer(programs / "mcp-server-everything")}) as connections:
        toolkit = await connections.toolkit()
        model = ScriptedModel([tool_call("1", "trigger-elicitation-request", {})], "Done.")
        state, _ = await run_agent(model, toolkit)
        answer = open_questions(state.history)[0].answer({"name": "Ann"})
        request = Request(model.model, messages=state.history)
        state, _ = await run_agent(model, toolkit, request=request, answers=[answer])
        assert "Name: Ann" in results(state.history)["1"]

        first, *_, template = await connections.resources("")
        [part] = await connections.read_resource("", first.uri)
        assert (part.text[:1], template.is_template) == ("#", True)
        assert "args-prompt" in [prompt.name for prompt in await connections.prompts("")]
        [message] = await connections.read_prompt("", "args-prompt", {"city": "Oslo"})
        assert "Oslo" in message.text


async def test_everything_over_http_is_killed_and_comes_back(programs, nursery):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["node", "-r", SERVERS / "loopback.cjs", programs / "mcp-server-everything"]

    async def start():
        options = {"env": os.environ | {"PORT": str(port)}, "check": False}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        run = partial(trio.run_process, [*command, "streamableHttp"], **options, **quiet)
        process = await nursery.start(run)
        async for said in process.stderr:
            if b"listening" in said:
                break
        return process

    first = await start()
    async with open_server(HttpServer(f"http://127.0.0.1:{port}/mcp")) as toolkit:
        first.kill()
        await first.wait()
        nursery.start_soon(start)
        assert (await call(toolkit, "echo", message="hi")).value == "Echo: hi"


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

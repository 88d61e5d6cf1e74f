"""Stdio servers that misbehave, and what is left when the block ends.

With `mock_clock`, no grace period runs out because the machine is busy.
"""

import json
import logging
import math
import os
import time
from contextlib import suppress
from pathlib import Path

import pytest
import trio

pytest.importorskip("mcp")

from tests.integrations.mcp.support import call, is_running, scripted
from uaifx import Env, ToolCall
from uaifx.integrations.mcp import McpError, StdioServer, open_server, open_servers

KEY = "sk-very-secret-key"
US = b"%d" % os.getpid()


def held():
    """Our child processes, open files and tasks."""
    children = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # it has ended meanwhile
            if Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1:2] == [US]:
                children.add(pid)
    living = trio.lowlevel.current_statistics().tasks_living
    return children, set(os.listdir("/proc/self/fd")), living


async def ended(pid):
    """A grandchild has been sent SIGKILL, but only its parent can wait for it."""
    patience = time.monotonic() + 30
    while is_running(pid):
        assert time.monotonic() < patience
        await trio.lowlevel.checkpoint()


async def failure_of(server, **options):
    before = held()
    with pytest.raises(McpError) as raised:
        async with open_server(server, namespace="it", **options):
            pass
    assert held() == before
    return str(raised.value)


async def test_a_program_that_is_missing():
    message = await failure_of(StdioServer("/no/such/program"))
    assert message.startswith("The MCP server 'it' could not be started")
    assert "/no/such/program" in message


async def test_an_early_exit_quotes_stderr_as_text_without_secrets(capfd, caplog, mock_clock):
    caplog.set_level(logging.DEBUG, "uaifx.mcp")
    stderr = f"Error: \x1b[2Jbad key {KEY}\n    at main\nNode.js v22"
    assert await failure_of(scripted({"TOKEN": KEY}, stderr=stderr, exit=2)) == (
        "The MCP server 'it' exited with status 2. "
        "Its stderr says: Error: \\x1b[2Jbad key <redacted>"
    )
    assert capfd.readouterr() == ("", "")
    assert "bad key <redacted>" in caplog.text


async def test_a_server_that_hangs_at_start(mock_clock):
    mock_clock.rate = 1
    assert "did not answer within 0.1 s" in await failure_of(scripted(mute=True), start_timeout=0.1)


async def test_a_program_that_only_writes_junk():
    assert "floods its stdout" in await failure_of(StdioServer("yes"))


@pytest.mark.parametrize("step", [0, 1])
async def test_endless_pages(step, mock_clock):
    assert "without end" in await failure_of(scripted(pages=[[]], step=step))


async def test_one_failure_stops_the_other_servers(mock_clock):
    before = held()
    servers = {"slow": scripted(mute=True), "fine": scripted(), "bad": scripted(exit=1)}
    with pytest.raises(McpError, match="'bad' exited with status 1"):
        async with open_servers(servers):
            pass
    assert held() == before


async def test_servers_start_together_and_die_alone(tmp_path, mock_clock):
    os.mkfifo(pipe := str(tmp_path / "pipe"))
    servers = {"a": scripted(meet=[pipe, "r"]), "b": scripted(meet=[pipe, "w"])}
    async with open_servers(servers) as toolkit:
        orphan = int((await call(toolkit, "a__spawn")).value)  # it holds the pipes open
        assert (await call(toolkit, "a__die")).reason == (
            "The MCP server 'a' exited with status 3. The call may have taken effect."
        )
        assert is_running(int((await call(toolkit, "b__pid")).value))
    await ended(orphan)


async def test_junk(mock_clock):
    async with open_server(scripted(banner="Listening on stdio")) as toolkit:
        for line in ("log line", 'received {"jsonrpc": "2.0", "id": 4}'):
            assert (await call(toolkit, "say", line=line, answer=True)).value == '"say"'
        damaged = await call(toolkit, "say", line='{"jsonrpc": "2.0", "id": \x1b')
        assert 'not MCP to its stdout: {"jsonrpc": "2.0", "id": \\x1b' in damaged.reason
        mock_clock.rate = 1000
        glued = await call(toolkit, "say", line='working...{"jsonrpc": "2.0", "id": 5}')
        assert "stdout: working..." in glued.reason
        mock_clock.rate = 0
        assert "more than 64 MiB" in (await call(toolkit, "huge")).reason


async def test_a_long_call_may_print(mock_clock, caplog):
    async def outlast():
        while "Step 1" not in caplog.text:
            await trio.lowlevel.checkpoint()
        mock_clock.autojump_threshold = 0

    caplog.set_level(logging.DEBUG, "uaifx.mcp")
    async with open_server(scripted()) as toolkit, trio.open_nursery() as nursery:
        nursery.start_soon(outlast)
        with trio.move_on_after(500) as patience:
            await call(toolkit, "say", line="Step 1 of {'steps': 2}")
        mock_clock.autojump_threshold = math.inf
    assert patience.cancelled_caught


async def test_a_banner_does_not_shorten_the_start_timeout(mock_clock, caplog, tmp_path, nursery):
    async def finish_slowly():
        while "Installing" not in caplog.text:
            await trio.lowlevel.checkpoint()
        mock_clock.jump(50)
        (tmp_path / "done").touch()

    caplog.set_level(logging.DEBUG, "uaifx.mcp")
    nursery.start_soon(finish_slowly)
    server = scripted()
    script = 'echo Installing; until [ -e done ]; do sleep 0.01; done; exec "$@"'
    slow = StdioServer("sh", ["-c", script, "sh", server.command, *server.args], cwd=tmp_path)
    async with open_server(slow) as toolkit:
        assert "pid" in toolkit


async def test_requests_from_a_server_that_reads_no_replies_do_not_pile_up():
    tasks = []

    async def count(event):
        tasks.append(trio.lowlevel.current_statistics().tasks_living)

    async with open_server(scripted()) as toolkit:
        await toolkit.call(Env.empty(), "ping", {"times": 4000}, on_progress=count)
    assert tasks[0] < 200


async def test_the_environment(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", KEY)
    async with open_server(scripted({"GIVEN": "yes"})) as toolkit:
        environment = json.loads((await call(toolkit, "environment")).value)
        pid = int((await call(toolkit, "pid")).value)
        # A terminal sends Ctrl-C to its foreground process group.
        assert os.getsid(pid) == os.getpgid(pid) == pid
    assert (environment["GIVEN"], environment["PATH"]) == ("yes", os.environ["PATH"])
    assert KEY not in environment.values()


async def test_a_slow_reader_loses_old_progress_and_stalls_nobody():
    async with open_server(scripted()) as toolkit:
        steps = []

        async def dawdle(event):
            if not steps:
                await call(toolkit, "pid")  # answered after the whole burst
            steps.append(event.progress)

        await toolkit.call(Env.empty(), "burst", {"steps": 1000}, on_progress=dawdle)
    assert steps == sorted(steps)
    assert steps[-1] == 999
    assert 256 <= len(steps) < 300


@pytest.mark.parametrize("ending", ["break", "raise", "cancel"])
async def test_nothing_outlives_the_block(ending, tmp_path, mock_clock):
    before, raised = held(), None
    try:
        with trio.CancelScope() as scope:
            async with open_server(scripted(cancelled=str(tmp_path / "told"))) as toolkit:
                grandchild = int((await call(toolkit, "spawn")).value)
                async with toolkit.run([ToolCall("1", "hang")]).open(Env.empty()) as events:
                    async for _ in events:
                        if ending == "break":
                            break
                        if ending == "raise":
                            raise KeyError("mine")
                        scope.cancel()
    except KeyError as error:
        raised = error
    assert (raised is not None, scope.cancelled_caught) == (ending == "raise", ending == "cancel")
    assert (tmp_path / "told").exists()
    assert held() == before
    await ended(grandchild)


@pytest.mark.parametrize("ticks", [0, 1, 2, 3, 5, 8, 13, 21, 55, 144, 377])
async def test_cancelling_the_start(ticks):
    before = held()
    async with trio.open_nursery() as nursery:

        async def hold():
            async with open_server(scripted()):
                await trio.sleep_forever()

        nursery.start_soon(hold)
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    assert held() == before


async def test_a_server_that_will_not_exit_is_killed(mock_clock):
    async with open_server(scripted(stubborn=True)) as toolkit:
        pid = int((await call(toolkit, "pid")).value)
        mock_clock.rate = 100
    assert not is_running(pid)

"""Keys on a pseudo-terminal, signals, and readers that stall or leave."""

import itertools
import json
import os
import re
import signal
import termios
from contextlib import asynccontextmanager

import pytest
import trio

from tests.cli.harness import at, finish, saved, start
from tests.cli.terminal import CTRL_A, CTRL_C, CTRL_D, UP, Reader, terminal
from tests.support.chat import calls, delta, says
from tests.support.servers import HANG, socket_server

pytestmark = pytest.mark.real_server  # they wait on real terminals, pipes and signals


@asynccontextmanager
async def piped(*args):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:  # noqa: ASYNC230
        process = start(args, [os.devnull, "pipe", "stderr"])
        try:
            yield Reader(pipe.fileno()), pipe, process
        finally:
            process.kill()


async def editor_of(process):
    threads = await trio.Path(f"/proc/{process.pid}/task").glob("*/children")
    if not (children := "".join([await one.read_text() for one in threads])):
        pytest.skip("needs /proc")
    return int(children)


async def test_ctrl_c_in_chat_stops_the_turn_and_keeps_the_conversation():
    replies = [calls(("1", "wait", {})), [delta(content="half"), HANG], says("Done.")]
    async with (
        socket_server(*replies) as server,
        terminal("chat", *at(server), "--tools", "kit:wait", "--history", "h.json") as (tty, _),
    ):
        await tty.expect("> ")
        tty.type("discarded")
        await tty.expect("discarded")
        tty.type(CTRL_C)
        await tty.expect("> ")
        tty.type(f"ne{CTRL_A}o\r")
        await tty.expect("wait: still waiting")
        tty.type(CTRL_C)
        await tty.expect("interrupted")
        await tty.expect("> ")
        tty.type("two\r")
        await tty.expect("half")
        tty.type(CTRL_C)
        await tty.expect("> ")
        tty.type(f"{UP}!\r")
        await tty.expect("Done.")
        await tty.expect("> ")
        tty.type(CTRL_D)
    assert [message.text for message in saved()] == ["one", "", "", "two", "two!", "Done."]
    assert saved()[2].tool_results[0].kind == "interrupted"


async def test_ctrl_c_in_run_on_a_narrow_terminal_without_colour():
    env = {"NO_COLOR": "1", "COLUMNS": "12"}
    async with socket_server(calls(("1", "wait", {}))) as server:
        args = ["run", "Go", *at(server), "--tools", "kit:wait"]
        async with terminal(*args, status=130, env=env) as (tty, _):
            await tty.expect("wait: stil")
            tty.type(CTRL_C)
            await tty.expect("Stopped by SIGINT")
    assert not re.search(rb"Traceback|still waiting|\x1b\[3\dm", tty.seen)
    assert b"\x1b[?25l" not in tty.seen  # after Ctrl-Z, the shell would have no cursor


async def test_ctrl_c_again_reaches_a_tool_that_blocks_the_loop():
    async with socket_server(calls(("1", "block", {}))) as server:
        args = ["run", "Go", *at(server), "--tools", "kit:block", "--history", "h.json"]
        async with terminal(*args, status=130) as (tty, _):
            await tty.expect("blocking now")
            tty.type(CTRL_C)
            await tty.expect("still blocking")
            tty.type(CTRL_C)
    assert saved()[-1].tool_results[0].kind == "interrupted"


async def test_sigterm_at_the_prompt_restores_the_terminal(project):
    args = ["chat", "--model", "vllm:unused", "--env", "kit:store"]
    async with terminal(*args, status=143) as (tty, process):
        await tty.expect("> ")
        process.terminate()
    assert (project / "released").exists()


async def test_the_terminal_is_restored_even_if_the_editor_gets_no_time_to():
    async with terminal("chat", "--model", "vllm:unused", status=143) as (tty, process):
        await tty.expect("> ")
        os.kill(await editor_of(process), signal.SIGSTOP)
        process.terminate()
        await tty.expect("Stopped by SIGTERM")
    assert tty.seen.rfind(b"\x1b[?2004l") >= tty.seen.rfind(b"\x1b[?2004h")  # paste markers


async def test_the_line_can_still_be_edited_after_ctrl_z_and_fg():
    async with (
        socket_server(says("Done.")) as server,
        terminal("chat", *at(server), "--history", "h.json") as (tty, process),
    ):
        await tty.expect("> ")
        tty.type("ne")
        await tty.expect("ne")
        mode = termios.tcgetattr(tty.fd)
        mode[3] |= termios.ICANON | termios.ECHO
        termios.tcsetattr(tty.fd, termios.TCSANOW, mode)  # as a shell leaves it for `fg`
        os.killpg(process.pid, signal.SIGCONT)
        await tty.expect("> ne")
        tty.type(f"{CTRL_A}o\r")
        await tty.expect("Done.")
        await tty.expect("> ")
        tty.type(CTRL_D)  # which leaves only on an empty line
    assert saved()[0].text == "one"


@pytest.mark.parametrize("errors", ["strict", "surrogateescape"])  # it depends on the locale
async def test_a_line_in_another_encoding_is_refused_and_the_chat_goes_on(errors):
    env = {"PYTHONIOENCODING": f"utf-8:{errors}", "LC_ALL": "C.UTF-8"}
    async with socket_server() as server, terminal("chat", *at(server), env=env) as (tty, _):
        await tty.expect("> ")
        os.write(tty.fd, b"\x1b[200~caf\xe9 noir\x1b[201~\r")
        await tty.expect("not utf-8 text")
        await tty.expect("> ")
        tty.type(CTRL_D)


async def test_the_last_words_wait_for_a_late_thread(project):
    (project / "late.py").write_text(
        "from kit import *\n"
        "from uaifx.cli import _main\n"
        "from uaifx.cli._terminal import output as _output\n"
        "_main._LAST_WORDS_SECONDS, write = 0.001, _output._write_all\n"
        "_output._write_all = lambda *args: (time.sleep(0.05), write(*args))\n"
    )
    async with (
        socket_server(calls(("1", "wait", {}))) as server,
        piped("run", "Go", *at(server), "--tools", "late:wait", "--json") as (reader, _, process),
    ):
        await reader.expect("still waiting")
        process.terminate()
        assert await finish(process) == 143
        assert (project / "stderr").read_text() == "uaifx: Stopped by SIGTERM.\n"
        await reader.expect('"outcome":"cancelled"')


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_a_signal_cleans_up(project, signum):
    options = ["--tools", "kit:wait", "--env", "kit:store", "--history", "h.json", "--json"]
    async with (
        socket_server(calls(("1", "wait", {}))) as server,
        piped("run", "Go", *at(server), *options) as (reader, pipe, process),
    ):
        await reader.expect('"still waiting"}\n')
        os.kill(process.pid, signum)
        assert await finish(process) == 128 + signum
        last = json.loads(pipe.read())
    assert (last["outcome"], last["usage"]["input_tokens"]) == ("cancelled", 10)
    assert saved()[-1].tool_results[0].kind == "interrupted"
    assert (project / "released").exists()


async def test_a_closed_pipe_ends_the_run_quietly(project):
    async with (
        socket_server(itertools.repeat(delta(content="line\n" * 1000))) as server,
        piped("run", "Go", *at(server), "--history", "h.json") as (reader, pipe, process),
    ):
        await reader.expect("line")
        pipe.close()
        assert await finish(process) == 141
    assert (project / "stderr").read_text() == ""
    assert saved()[0].text == "Go"


async def test_ctrl_c_works_while_nobody_reads():
    async with (
        socket_server([delta(content="x" * 500_000), HANG]) as server,
        piped("run", "Go", *at(server)) as (reader, _, process),
    ):
        await reader.expect("x")
        os.kill(process.pid, signal.SIGINT)
        assert await finish(process) == 130


async def test_ctrl_c_together_with_the_editors_tick_only_discards_the_line():
    async with terminal("chat", "--model", "vllm:unused") as (tty, process):
        await tty.expect("> ")
        tty.type("a")
        await tty.expect("a")
        editor = await editor_of(process)
        for signum in (signal.SIGSTOP, signal.SIGINT, signal.SIGALRM, signal.SIGCONT):
            os.kill(editor, signum)
        await tty.expect("> ")
        tty.type(CTRL_D)


async def test_ctrl_c_at_the_prompt_never_stops_the_next_turn():
    async with (
        socket_server(*[says("Done.")] * 10) as server,
        terminal("chat", *at(server)) as (tty, process),
    ):
        for _ in range(10):  # the key and the line may be handled in either order
            await tty.expect("> ")
            tty.type("discarded")
            await tty.expect("discarded")
            os.kill(process.pid, signal.SIGSTOP)  # as on a busy machine; its editor goes on
            tty.type(CTRL_C)
            await tty.expect("> ")
            tty.type("Go\r")
            await tty.expect("Go\r\n")
            os.kill(process.pid, signal.SIGCONT)
            await tty.expect("Done.")
        await tty.expect("> ")
        tty.type(CTRL_D)

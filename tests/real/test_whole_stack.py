"""The AI SDK's client drives front_ends/service.py, which loses its MCP server and is restarted."""

import functools
import os
import signal
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import trio

from tests.support.chat import calls, says
from tests.support.servers import socket_server
from tests.support.web import front_end, until

SERVICE = Path(__file__).parent / "front_ends" / "service.py"
CHECK = calls(("1", "stock__check", {}))
REPLIES = [
    CHECK,
    says("In stock."),
    CHECK,
    calls(("1", "refund", {"wanted": {"orderId": 7, "euros": -1}})),
    calls(("1", "refund", {"wanted": {"orderId": 7, "euros": 9.5}})),
    says("Refunded."),
]
SEEN = "return chat.error?.message ?? parts(chat).map((p) => p.text ?? p.state ?? p.data.value)"


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.mark.real_server
async def test_an_approval_is_answered_after_a_lost_mcp_server_and_a_restart(tmp_path, capfd):
    pytest.importorskip("mcp")

    async def start():
        command = [sys.executable, "-W", "error", SERVICE, str(listener.fileno()), provider.url]
        options = {"cwd": tmp_path, "pass_fds": [listener.fileno()], "check": False}
        return await nursery.start(functools.partial(trio.run_process, command, **options))

    def result_in(request):
        return provider.received[request].body["messages"][-1]["content"]

    def refunds():
        with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
            return database.execute("select * from refunds").fetchall()

    def pid_in(request):
        return int("".join(filter(str.isdigit, result_in(request))))

    with socket.create_server(("127.0.0.1", 0)) as listener, trio.fail_after(240):
        async with (
            socket_server(*REPLIES) as provider,
            front_end("ai") as js,
            trio.open_nursery() as nursery,
        ):
            service = await start()
            await js(
                f"globalThis.chat = newChat('http://127.0.0.1:{listener.getsockname()[1]}/chat')"
            )
            await js("await chat.sendMessage({ text: 'Is it in stock?' })")
            assert await js(SEEN) == ["output-available", "In stock."]

            os.kill(pid_in(1), signal.SIGKILL)
            await until(lambda: is_gone(pid_in(1)))
            await js("await chat.sendMessage({ text: 'Check again, and refund order 7.' })")
            assert await js(SEEN) == ["output-available", "output-error", "approval-requested"]
            assert pid_in(3) != pid_in(1)
            assert "wanted.euros" in result_in(4)

            service.kill()
            await service.wait()
            assert refunds() == []
            service = await start()
            await js("await decide(chat, true)")
            shown = [one for one in await js(SEEN) if one != "paying"]
            assert shown[2:] == ["output-available", "Refunded."]
            assert (refunds(), result_in(5)) == ([(7, 9.5)], '{"orderId":7,"euros":9.5}')

            service.terminate()
            await service.wait()
    assert "Traceback" not in capfd.readouterr().err

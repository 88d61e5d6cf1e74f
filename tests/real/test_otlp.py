"""Reads spans and metrics back from the screen of otel-tui, a real OTLP receiver.

UAIFX_OTEL_BIN names the folder that holds `otel-tui` and `tmux`.
"""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from tests.observe.support import Timed, done, read, wait
from tests.support.runs import ask
from uaifx import TextDelta, Toolkit, agent, observe, tool_call

pytestmark = pytest.mark.real_server


class Receiver:
    def __init__(self, programs, folder):
        self._tmux = [programs / "tmux", "-f", os.devnull, "-S", "tmux.sock"]
        self._folder = folder
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            self.port, grpc = a.getsockname()[1], b.getsockname()[1]
        options = f"--host 127.0.0.1 --http {self.port} --grpc {grpc} --disable-internal-metrics"
        self.tmux("new", "-d", "-x", "250", "-y", "300", programs / "otel-tui", *options.split())
        self._pid = int(self.tmux("list-panes", "-F", "#{pane_pid}"))

    def stop(self):
        # It outlives its terminal, while tmux ends with its only pane.
        os.kill(self._pid, signal.SIGKILL)

    def tmux(self, *arguments):
        return subprocess.run(
            [*self._tmux, *arguments],
            cwd=self._folder,
            env={**os.environ, "LANG": "C.UTF-8"},
            capture_output=True,
            encoding="utf-8",
            check=True,
        ).stdout

    def listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.tmux("capture-pane", "-p")
            time.sleep(0.1)

    def shows(self, *patterns):
        def all_shown():
            screen = self.tmux("capture-pane", "-p")
            return all(re.search(pattern, screen) for pattern in patterns)

        self.until(all_shown)


@pytest.fixture
def receiver(tmp_path):
    if not (programs := os.environ.get("UAIFX_OTEL_BIN")):
        pytest.fail("Set UAIFX_OTEL_BIN to the folder that holds otel-tui and tmux.")
    receiver = Receiver(Path(programs).resolve(), tmp_path)
    try:
        receiver.until(receiver.listens)
        yield receiver
    finally:
        receiver.stop()


async def export_a_run(port):
    model = Timed(
        [done(tool_call("c", "wait", {"seconds": 0}), tokens=(1200, 30))],
        [TextDelta("Hi"), done("Hi", tokens=(34, 7))],
    )
    url = f"http://127.0.0.1:{port}"
    layer = observe.otlp(url, service_name="shop", interval=1000, flush_timeout=60)  # one export
    async with model.env.provide(layer) as env:
        await read(agent(ask(), Toolkit.make(wait)).pipe(observe.traced("help")), env)


def test_spans_and_metrics_are_read_back(receiver):
    trio.run(export_a_run, receiver.port)
    receiver.shows(r"shop .* invoke_agent help")
    receiver.tmux("send-keys", "Down")
    receiver.shows("span count: 4")
    receiver.tmux("send-keys", "Enter")
    receiver.shows(
        r"(?s)▼invoke_agent help.*└ chat scripted.*└ execute_tool wait.*└ chat scripted",
        "gen_ai.operation.name: invoke_agent",
    )
    receiver.tmux("send-keys", "Escape")
    receiver.shows("Filter by service or span name")
    receiver.tmux("send-keys", "Tab")
    receiver.shows(
        r"shop +gen_ai.client.token.usage +Histogram +2",
        r"shop +gen_ai.client.operation.duration +Histogram",
        r"shop +gen_ai.client.operation.time_to_first_chunk +Histogram",
        r"shop +gen_ai.execute_tool.duration +Histogram",
        r"shop +gen_ai.invoke_agent.duration +Histogram",
    )
    receiver.shows("name: gen_ai.client.token.usage", r"sum: 1234\.0", r"sum: 37\.0")

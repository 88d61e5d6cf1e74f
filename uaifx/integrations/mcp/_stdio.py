"""A server as a child process.

The SDK's own transport has no bound on a line, hands the terminal to the child's stderr, and
leaves the child's children running when the child itself exits in time.
"""

import logging
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import trio
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from uaifx.effect import open_plain_nursery

from ._lines import TOO_LARGE, Lines, LineTooLong
from ._mailbox import Mailbox, encode, parse
from ._types import McpError, StdioServer, one_line, short_name, without_secrets

EXIT_GRACE = 2.0
"""Seconds that a server gets to exit after its stdin closes, and again after SIGTERM."""

_LAST_WORDS = 0.25
_MAX_STRAY_LINES = 1000
_KEPT_STDERR = 8192
_HARMLESS_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "TZ")

logger = logging.getLogger("uaifx.mcp")


class StdioTransport:
    def __init__(
        self, server: StdioServer, mailbox: Mailbox, on_junk: Callable[[str], None]
    ) -> None:
        self._server = server
        self._mailbox = mailbox
        self._on_junk = on_junk
        self._stderr = b""
        self._stderr_ended = trio.Event()
        self._answered = self._killed = False
        self.trouble = ""
        """Why the server can no longer be used, as the rest of a sentence about it."""

    def clue(self) -> str:
        """The line of its stderr that most likely says why the server did not start."""
        lines = self._stderr.decode(errors="replace").strip().splitlines()
        errors = [line for line in lines if "error" in line.lower() and not line[:1].isspace()]
        return f"Its stderr says: {(errors or lines)[-1]}" if lines else ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        process = await self._spawn()
        outgoing, from_session = anyio.create_memory_object_stream[SessionMessage]()
        pipes = trio.CancelScope(shield=True)  # they are served until the process is gone
        with outgoing, from_session, self._mailbox.connected_to(outgoing) as (incoming, mailbox):
            async with open_plain_nursery() as nursery:
                nursery.start_soon(self._serve_pipes, process, from_session, pipes)
                try:
                    yield incoming, mailbox
                finally:
                    incoming.close()
                    outgoing.close()  # the writer closes stdin once it has sent what is left
                    with trio.CancelScope(shield=True):
                        try:
                            await _stop(process, EXIT_GRACE if self._answered else 0)
                        finally:
                            self._kill(process)
                            await process.wait()
                            pipes.cancel()

    async def _spawn(self) -> trio.Process:
        server = self._server
        inherited = {name: os.environ[name] for name in _HARMLESS_VARIABLES if name in os.environ}
        configured = {name: secret.reveal() for name, secret in server.env.items()}
        try:
            return await trio.lowlevel.open_process(
                [server.command, *server.args],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=get_default_environment() | inherited | configured,
                cwd=server.cwd,
                start_new_session=True,  # a group to kill, out of reach of the terminal's Ctrl-C
            )
        except (OSError, ValueError) as error:
            raise McpError(f"could not be started: {error}") from None

    def _kill(self, process: trio.Process) -> None:
        if not self._killed:  # later, the group's number may belong to another
            self._killed = True
            _signal_group(process, signal.SIGKILL)

    async def _serve_pipes(
        self,
        process: trio.Process,
        from_session: MemoryObjectReceiveStream[SessionMessage],
        scope: trio.CancelScope,
    ) -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        async with process.stdin, process.stdout, process.stderr:
            with scope:
                async with open_plain_nursery() as nursery:
                    nursery.start_soon(_write, from_session, process.stdin)
                    nursery.start_soon(self._read_stderr, process.stderr)
                    nursery.start_soon(self._read, process)
                    await process.wait()
                    # Its children may hold the pipes open, and the calls would wait for ever.
                    self._kill(process)
                    await trio.sleep(EXIT_GRACE)
                    self.trouble = self.trouble or _ending(process)
                    self._mailbox.hang_up()

    async def _read(self, process: trio.Process) -> None:
        assert process.stdout
        try:
            await self._forward(Lines(process.stdout))
        except LineTooLong:
            self.trouble = TOO_LARGE
        if self.trouble:
            self._kill(process)
        else:
            with trio.move_on_after(EXIT_GRACE):
                await process.wait()
            with trio.move_on_after(_LAST_WORDS):
                await self._stderr_ended.wait()
            self.trouble = _ending(process)
        self._mailbox.hang_up()

    async def _forward(self, lines: Lines) -> None:
        strays = 0
        async for line in lines:
            if (message := parse(line)) is not None:
                self._answered, strays = True, 0
                await self._mailbox.deliver(SessionMessage(message))
            elif (strays := strays + 1) > _MAX_STRAY_LINES:
                self.trouble = "floods its stdout with text that is not MCP"
                return
            elif line:
                self._on_junk(line)

    async def _read_stderr(self, stderr: trio.abc.ReceiveStream) -> None:
        unlogged = b""
        async for data in stderr:
            self._stderr = (self._stderr + data)[-_KEPT_STDERR:]
            if logger.isEnabledFor(logging.DEBUG):
                # Whole lines only, or a secret that is split over two reads would not be found.
                *lines, unlogged = (unlogged[:_KEPT_STDERR] + data).split(b"\n")
                for line in lines:
                    text = without_secrets(line.decode(errors="replace"), self._server)
                    logger.debug("%s: %s", short_name(self._server), one_line(text))
        self._stderr_ended.set()


async def _write(
    messages: MemoryObjectReceiveStream[SessionMessage], stdin: trio.abc.SendStream
) -> None:
    async with stdin:
        async for item in messages:
            with suppress(trio.BrokenResourceError):  # the reader finds out why
                await stdin.send_all(encode(item.message) + b"\n")


async def _stop(process: trio.Process, patience: float) -> None:
    with trio.move_on_after(patience):
        await process.wait()
    if process.returncode is None:
        _signal_group(process, signal.SIGTERM)
        with trio.move_on_after(EXIT_GRACE):
            await process.wait()


def _signal_group(process: trio.Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for zombies
        os.killpg(process.pid, number)


def _ending(process: trio.Process) -> str:
    if (status := process.returncode) is None:
        return "closed its stdout"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

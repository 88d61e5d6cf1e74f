"""A server as a child process.

The SDK's own transport has no bound on a line, hands the terminal to the child's stderr, leaves
the child's children running, and cannot tell which requests a dead server never read.
"""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakKeyDictionary

import trio
from mcp.client.stdio import get_default_environment

from uaifx.effect import open_plain_nursery
from uaifx.llm import encode_json

from ._messages import Inbox, Lines, MessageTooLarge, Outgoing, RequestFailed
from ._servers import ServerSecrets, StdioServer, short_name
from ._types import one_line

_EXIT_AFTER_STDOUT = 2.0
_LEAST_AFTER_SIGTERM = 0.5
_LAST_WORDS = 0.25
_MAX_STRAY_LINES = 1000
_MAX_UNSENT_NOTICES = 10_000
_KEPT_STDERR = 8192
_HARMLESS_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "TZ")

logger = logging.getLogger("uaifx.mcp")


class StdioTransport:
    def __init__(self, server: StdioServer, inbox: Inbox, secrets: ServerSecrets) -> None:
        self.patience = 0.0
        """Seconds that the server gets to exit after its stdin closes, and again after SIGTERM."""
        self._server = server
        self._inbox = inbox
        self._secrets = secrets
        self._unsent: dict[Outgoing, None] = {}
        self._writer = trio.lowlevel.ParkingLot()
        self._written = 0
        self._ends: WeakKeyDictionary[Outgoing, int] = WeakKeyDictionary()
        """Where each request's JSON ends, in the bytes of stdin."""
        self._stderr = b""
        self._stderr_ended = trio.Event()
        self._closing = self._killed = False

    def clue(self) -> str:
        """The line of its stderr that most likely says why the server did not start."""
        lines = self._stderr.decode(errors="replace").strip().splitlines()
        errors = [line for line in lines if "error" in line.lower() and not line[:1].isspace()]
        return f"Its stderr says: {(errors or lines)[-1]}" if lines else ""

    def send(self, outgoing: Outgoing) -> None:
        if outgoing.is_request or len(self._unsent) < _MAX_UNSENT_NOTICES:
            self._unsent[outgoing] = None
            self._writer.unpark()

    def give_up(self, request: Outgoing, notice: Outgoing) -> None:
        self._unsent.pop(request, None)
        if request.arrived:
            self.send(notice)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        process = await self._spawn()
        pipes = trio.CancelScope(shield=True)  # they are served until the process is gone
        async with open_plain_nursery() as nursery:
            nursery.start_soon(self._serve_pipes, process, pipes)
            try:
                yield
            finally:
                self._closing = True  # the writer closes stdin once it has sent what is left
                self._writer.unpark()
                with trio.CancelScope(shield=True):
                    try:
                        await _stop(process, self.patience)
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
            raise RequestFailed(f"could not be started: {error}") from None

    def _kill(self, process: trio.Process) -> None:
        if not self._killed:  # later, the group's number may belong to another
            self._killed = True
            _signal_group(process, signal.SIGKILL)

    async def _serve_pipes(self, process: trio.Process, scope: trio.CancelScope) -> None:
        assert isinstance(process.stdin, trio.lowlevel.FdStream)
        assert process.stdout and process.stderr  # noqa: PT018
        async with process.stdin, process.stdout, process.stderr:
            with scope:
                async with open_plain_nursery() as nursery:
                    nursery.start_soon(self._write, process.stdin)
                    nursery.start_soon(self._read_stderr, process.stderr)
                    nursery.start_soon(self._read, process, process.stdin)
                    await process.wait()
                    # Its children may hold the pipes open, and the calls would wait for ever.
                    self._kill(process)
                    await trio.sleep(_EXIT_AFTER_STDOUT)
                    self._hang_up(_ending(process), process.stdin)

    async def _write(self, stdin: trio.lowlevel.FdStream) -> None:
        while self._unsent or not self._closing:
            if not self._unsent:
                await self._writer.park()
                continue
            del self._unsent[outgoing := next(iter(self._unsent))]
            rest = memoryview(encode_json(outgoing.message) + b"\n")
            outgoing.arrived, self._ends[outgoing] = True, self._written + len(rest) - 1
            with suppress(BrokenPipeError):  # the reader finds out why
                while rest:  # `send_all` would not tell how much of it was written
                    await trio.lowlevel.wait_writable(stdin)
                    with suppress(BlockingIOError):
                        count = os.write(stdin.fileno(), rest)
                        self._written, rest = self._written + count, rest[count:]
        await stdin.aclose()

    async def _read(self, process: trio.Process, stdin: trio.lowlevel.FdStream) -> None:
        assert process.stdout
        try:
            problem = await self._forward(Lines(process.stdout))
        except MessageTooLarge as error:
            problem = str(error)
        if not problem:
            with trio.move_on_after(_EXIT_AFTER_STDOUT):
                await process.wait()
            with trio.move_on_after(_LAST_WORDS):
                await self._stderr_ended.wait()
            problem = _ending(process)
        if not self._closing:
            self._kill(process)
            await process.wait()
            self._hang_up(problem, stdin)

    async def _forward(self, lines: Lines) -> str:
        strays = 0
        async for line in lines:
            if self._inbox.receive(line):
                strays = 0
            elif (strays := strays + 1) > _MAX_STRAY_LINES:
                return "floods its stdout with text that is not MCP"
            elif line and not lines.was_cut:  # the end of the process explains a cut line
                self._inbox.note_junk(line)
        return ""

    def _hang_up(self, problem: str, stdin: trio.lowlevel.FdStream) -> None:
        """The server is dead, so what is still in the pipe will never reach it."""
        if not self._closing:
            read = self._written - _unread_bytes(stdin)
            for outgoing, end in self._ends.items():
                outgoing.arrived = end <= read
            self._inbox.hang_up(problem)

    async def _read_stderr(self, stderr: trio.abc.ReceiveStream) -> None:
        unlogged = b""
        async for data in stderr:
            self._stderr = (self._stderr + data)[-_KEPT_STDERR:]
            if logger.isEnabledFor(logging.DEBUG):
                # Whole lines only, or a secret that is split over two reads would not be found.
                *lines, unlogged = (unlogged[:_KEPT_STDERR] + data).split(b"\n")
                for line in lines:
                    text = self._secrets.hide(line.decode(errors="replace"))
                    logger.debug("%s: %s", short_name(self._server), one_line(text))
        self._stderr_ended.set()


def _unread_bytes(pipe: trio.lowlevel.FdStream) -> int:
    """Only Linux tells the writing end. Elsewhere, all that was written counts as read."""
    if sys.platform != "linux":
        return 0
    import fcntl
    import termios

    return int.from_bytes(fcntl.ioctl(pipe.fileno(), termios.FIONREAD, bytes(4)), sys.byteorder)


async def _stop(process: trio.Process, patience: float) -> None:
    with trio.move_on_after(patience):
        await process.wait()
    if process.returncode is None:
        _signal_group(process, signal.SIGTERM)
        with trio.move_on_after(max(patience, _LEAST_AFTER_SIGTERM)):
            await process.wait()


def _signal_group(process: trio.Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for zombies
        os.killpg(process.pid, number)


def _ending(process: trio.Process) -> str:
    if (status := process.returncode) is None:
        return "closed its stdout"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

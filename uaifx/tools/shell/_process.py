"""Runs one script under the supervisor, and carries its outputs."""

import io
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path
from typing import IO

import attrs
import trio
from trio.abc import SendStream

from uaifx.effect import RELEASE_GRACE, open_plain_nursery

# Both are fixed now: a virtual environment may lie in the folder that scripts can write.
PYTHON = os.path.realpath(sys.executable)
_SUPERVISOR = files(__package__).joinpath("_supervisor.py").read_text("utf-8")

# The variables and the script come on stdin, apart, since bash quotes a line that it cannot parse.
# The dot tells a script that fails from a shell that never started.
_BOOTSTRAP = (
    'LC_ALL=C IFS= read -r -d "" __exports; LC_ALL=C IFS= read -r -d "" BASH_EXECUTION_STRING; '
    'eval "$__exports"; unset -v __exports; exec </dev/null; printf .; '
    'eval -- "$BASH_EXECUTION_STRING"'
)
_CHUNK_BYTES = 2**16
_LARGEST_PIPE_BYTES = 2**20


class ShellUnavailable(RuntimeError):
    """Bash or the sandbox cannot be started. Nothing falls back to a weaker shell."""


class Refused(ValueError):
    """The script was not run: its `cwd`, `timeout` or size is not allowed."""


@attrs.define(auto_exc=True)
class TimedOut(Exception):
    """The script ran for `seconds`, and was killed with everything that it had started."""

    seconds: float

    def __str__(self) -> str:
        return f"killed after {self.seconds:g} s"


@attrs.frozen
class Launch:
    bash: Sequence[str]
    """A command line that passes its further arguments to bash."""
    environment: Mapping[str, str]
    cwd: Path


async def run_script(
    launch: Launch, script: bytes, stdout: SendStream, stderr: SendStream, seconds: float
) -> int:
    """`script` is the commands that export variables, a NUL, and the script itself."""
    with ExitStack() as stack:
        control, their_control = map(stack.enter_context, socket.socketpair())
        control.setblocking(False)
        out, err = _Pipe(stack), _Pipe(stack)
        # A file, since bash would run the first half of a script whose pipe was cut.
        source = stack.enter_context(tempfile.TemporaryFile())
        await trio.to_thread.run_sync(_fill, source, script)
        process = await trio.lowlevel.open_process(
            [
                *(PYTHON, "-I", "-S", "-c", _SUPERVISOR, str(their_control.fileno()), launch.cwd),
                *(*launch.bash, "--noprofile", "--norc", "-c", _BOOTSTRAP, "bash"),
            ],
            stdin=source,
            stdout=out.theirs,
            stderr=err.theirs,
            pass_fds=[their_control.fileno()],
            env=launch.environment,
            cwd="/",
            start_new_session=True,
        )
        async with open_plain_nursery() as nursery:
            try:
                for passed_on in (source, out.theirs, err.theirs, their_control):
                    passed_on.close()
                with trio.move_on_after(seconds) as limit:
                    if await out.read(1) != b".":
                        why = (await err.read(_CHUNK_BYTES)).decode(errors="replace").strip()
                        raise ShellUnavailable(f"The shell did not start: {why}")
                    nursery.start_soon(out.copy_to, stdout)
                    nursery.start_soon(err.copy_to, stderr)
                    await process.wait()
            finally:
                await _stop(process, control)
            out.finish()
            err.finish()
        if limit.cancelled_caught:
            raise TimedOut(seconds)
        if not (code := control.recv(16)):
            raise ShellUnavailable(
                "The script's supervisor was killed, so it may still be running."
            )
        return int(code)


def _fill(file: IO[bytes], script: bytes) -> None:
    file.write(script)
    file.seek(0)


@trio.lowlevel.enable_ki_protection
async def _stop(process: trio.Process, control: socket.socket) -> None:
    with suppress(OSError):
        control.shutdown(socket.SHUT_WR)
    with trio.CancelScope(shield=True):
        # Real time: under a mock clock, the supervisor would be killed before it has cleaned up.
        patience = time.monotonic() + RELEASE_GRACE
        while process.returncode is None and time.monotonic() < patience:
            process.send_signal(signal.SIGCONT)  # a script may have stopped it
            with trio.move_on_after(0.1):
                await process.wait()
        process.kill()  # only if it is stuck
        await process.wait()


class _Pipe:
    """An output. It ends with the supervisor, even if a process that escaped still holds it."""

    def __init__(self, stack: ExitStack) -> None:
        ours, theirs = os.pipe()
        self._ours = stack.enter_context(io.FileIO(ours, "r"))
        self.theirs = stack.enter_context(io.FileIO(theirs, "w"))
        os.set_blocking(ours, False)
        self._finished = False

    def finish(self) -> None:
        self._finished = True
        if not self._ours.closed:
            trio.lowlevel.notify_closing(self._ours)

    async def read(self, size: int) -> bytes:
        while not self._finished:
            with suppress(trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self._ours)
                if (chunk := self._ours.read(size)) is not None:
                    return chunk
        with self._ours:
            return self._ours.read(_LARGEST_PIPE_BYTES) or b""

    async def copy_to(self, stream: SendStream) -> None:
        # If the reader leaves, the script gets SIGPIPE, as it would in a pipeline.
        with self._ours, suppress(trio.BrokenResourceError):
            while not self._ours.closed and (chunk := await self.read(_CHUNK_BYTES)):
                await stream.send_all(chunk)

"""The parent's side of a worker process."""

import pickle
import re
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from ._messages import Failed, FetchJob, Reply, ServeJob, decode_reply
from ._types import LocalModelError

_MAX_LINE = 16_384
# Colour codes, and the time and level that llama.cpp puts before a message.
_LOG_DECORATION = re.compile(r"\x1b\[[\d;]*m|\d+(\.\d+){3} |\b[EWI] (srv|cmn)? *")


class Worker:
    def __init__(self, process: trio.Process) -> None:
        self._process = process
        self._unread = b""
        self._log_cause = self._log_last = ""

    async def receive(self) -> Reply | None:
        """The next reply, or None once the process has ended. A `Failed` is raised."""
        while (line := await self._read_line()) is not None:
            reply = decode_reply(line)
            if isinstance(reply, Failed):
                raise LocalModelError(_one_line(reply.message))
            if reply is not None:
                self._log_cause = self._log_last = ""
                return reply
            if text := _one_line(_LOG_DECORATION.sub("", line.decode(errors="replace"))):
                self._log_last = text
                if not self._log_cause and "error loading model" in text:
                    self._log_cause = text  # what follows it only says that loading failed
        await self._process.wait()
        return None

    def why_it_ended(self) -> str:
        status = self._process.returncode or 0
        if status < 0:
            return f"killed by signal {-status}"
        return (self._log_cause or self._log_last or f"exit status {status}")[:300]

    async def _read_line(self) -> bytes | None:
        assert self._process.stdout is not None
        while b"\n" not in self._unread:
            if not (data := await self._process.stdout.receive_some()):
                return None
            self._unread = self._unread[:_MAX_LINE] + data
        line, _, self._unread = self._unread.partition(b"\n")
        return line


@asynccontextmanager
async def open_worker(job: FetchJob | ServeJob) -> AsyncIterator[Worker]:
    """Run `job` in a process that is killed and reaped when the block ends, however it ends."""
    process = await trio.lowlevel.open_process(
        # -P: a numpy.py in the working directory must not be imported.
        [sys.executable, "-P", "-m", f"{__package__}._worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # out of reach of the terminal's Ctrl-C
    )
    assert process.stdio is not None
    try:
        # Through the pipe, as other users can read a command line and the job holds a key.
        with suppress(trio.BrokenResourceError):  # if it died at once, `receive` will say why
            await process.stdio.send_all(pickle.dumps(job))
        yield Worker(process)
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            await process.stdio.aclose()


def _one_line(text: str) -> str:
    """Text from a hub or a model file, with nothing left in it that a terminal would act on."""
    return "".join(char if char.isprintable() else " " for char in text).strip()

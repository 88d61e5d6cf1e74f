"""The command on a pseudo-terminal."""

import os
import termios
from contextlib import asynccontextmanager

import pytest
import trio

from tests.cli.harness import finish, start

CTRL_A, CTRL_C, CTRL_D, UP = "\x01", "\x03", "\x04", "\x1b[A"


class Reader:
    def __init__(self, fd):
        self.fd, self.seen, self._position = fd, b"", 0

    async def expect(self, text):
        with trio.move_on_after(20):
            while (found := self.seen.find(text.encode(), self._position)) < 0:
                await trio.lowlevel.wait_readable(self.fd)
                self.seen += os.read(self.fd, 65536)
            self._position = found + len(text.encode())
            return
        pytest.fail(f"no {text!r} in {self.seen!r}")

    def type(self, keys):
        os.write(self.fd, keys.encode())


@asynccontextmanager
async def terminal(*args, status=0, env=None):
    ours, theirs = os.openpty()
    mode = termios.tcgetattr(theirs)
    process = start(args, [os.ttyname(theirs)] * 3, env, terminal=True)
    try:
        yield Reader(ours), process
        assert await finish(process) == status
        assert termios.tcgetattr(theirs) == mode
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)

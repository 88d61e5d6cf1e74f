"""The framing of the stdio transport: one message a line."""

from collections import deque
from typing import Self

import trio

from ._types import McpError

MAX_MESSAGE_BYTES = 64 * 2**20
TOO_LARGE = f"sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB"


class LineTooLong(McpError):
    pass


class Lines:
    """The lines of a stream, as text. Each step is a checkpoint."""

    def __init__(self, stream: trio.abc.ReceiveStream) -> None:
        self._stream = stream
        self._whole: deque[bytearray] = deque()
        self._partial = bytearray()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        await trio.lowlevel.checkpoint()
        while not self._whole:
            data = await self._stream.receive_some()
            if not data and not self._partial:
                raise StopAsyncIteration
            self._partial += data
            if not data or b"\n" in data:
                self._whole.extend(self._partial.split(b"\n"))
                self._partial = self._whole.pop() if data else bytearray()
            elif len(self._partial) > MAX_MESSAGE_BYTES:
                raise LineTooLong(f"The other side {TOO_LARGE}.")
        return self._whole.popleft().decode("utf-8-sig", errors="replace").strip()

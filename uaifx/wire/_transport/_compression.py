"""We ask for replies without compression, and some gateways compress them all the same."""

import zlib
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

import trio

from uaifx.llm import IncompleteError, MalformedResponseError

Read: TypeAlias = Callable[[], Coroutine[Any, Any, bytes]]

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_MAX_PIECE_BYTES = 65536


def decompressing(read: Read, content_encoding: str) -> Read:
    """`read`, for a body that has this header."""
    encoding = content_encoding.lower()
    if encoding in ("gzip", "x-gzip", "deflate"):
        return _Inflater(read, encoding).read
    if encoding not in ("br", "zstd"):
        return read

    async def refuse() -> bytes:
        raise MalformedResponseError(
            f"The reply is compressed with {encoding}, and only gzip and deflate can be read."
        )

    return refuse


class _Inflater:
    def __init__(self, read: Read, encoding: str) -> None:
        self._read = read
        self._encoding = encoding
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._packed = b""

    async def read(self) -> bytes:
        await trio.lowlevel.checkpoint()  # one read of the socket can give a thousand pieces
        while not (piece := self._inflate()):
            if not self._packed:
                self._packed = await self._read()
            if not self._packed:
                if not self._zlib.eof:
                    raise IncompleteError("The compressed reply was cut short.")
                break
        return piece

    def _inflate(self) -> bytes:
        if self._zlib.eof:
            if not self._packed:
                return b""
            self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)  # gzip may have several members
        try:
            piece = self._zlib.decompress(self._packed, _MAX_PIECE_BYTES)
        except zlib.error:
            raise MalformedResponseError(f"The reply is not valid {self._encoding}.") from None
        self._packed = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
        return piece

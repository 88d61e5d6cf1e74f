"""Cuts a byte stream into frames, wherever the network happened to split it."""

import functools
import re
import typing
from collections.abc import Iterator

from .._limits import MAX_FRAME_BYTES, check_frame_size

Frame: typing.TypeAlias = tuple[str, bytes]
"""An event's name, which may be empty, and its payload."""


class Framing(typing.Protocol):
    """One is made for each response."""

    def feed(self, data: bytes) -> Iterator[Frame]:
        """The frames that `data` completes."""
        ...

    def close(self) -> Iterator[Frame]:
        """What is left at a clean end of the body."""
        ...


_LONGEST_HEAD = 100


@functools.lru_cache(maxsize=256)
def _name_in(head: bytes) -> str | None:
    """The event's name, if `head` is one plain line that gives it."""
    line = re.fullmatch(rb"event: ([\w.]+)\n", head)
    return line[1].decode() if line and len(head) < _LONGEST_HEAD else None


class ServerSentEvents:
    """Works on bytes, since only CR and LF end a line and a character may span two reads."""

    __slots__ = ("_after_cr", "_data", "_line", "_name", "_size")

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_cr = False
        self._name = ""
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> Iterator[Frame]:
        if self._after_cr or b"\r" in data:
            skip = self._after_cr and data.startswith(b"\n")
            self._after_cr = data.endswith(b"\r")
            data = data[skip:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not (self._line or self._size) and data.endswith(b"\n\n"):
            # Nearly every read is whole events of one data line, and these need no state.
            for at, event in enumerate(events := data[:-2].split(b"\n\n")):
                head, _, payload = event.partition(b"data: ")
                name = _name_in(head[:_LONGEST_HEAD]) if head else ""
                if name is None or not payload or payload.isspace() or b"\n" in payload:
                    data = b"\n\n".join([*events[at:], b""])
                    break
                if len(event) > MAX_FRAME_BYTES:
                    check_frame_size(len(event))
                yield name, payload
            else:
                return
        lines = data.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        for line in lines:
            if line:
                self._size += len(line)
                if self._size > MAX_FRAME_BYTES:
                    check_frame_size(self._size)
                if line.startswith(b"data: "):
                    self._data.append(line[6:])
                else:
                    self._other_line(line)
            else:
                if (payload := b"\n".join(self._data)) and not payload.isspace():
                    yield self._name, payload
                self._name, self._data, self._size = "", [], 0
        if rest:
            self._line += rest
            check_frame_size(self._size + len(self._line))

    def close(self) -> Iterator[Frame]:
        # Some servers leave out the blank line after their last event.
        return self.feed(b"\n\n\n")

    def _other_line(self, line: bytes) -> None:
        field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if field == b"data":
            self._data.append(value.removeprefix(b" "))
        elif field == b"error":  # not in the standard, but llama.cpp has reported failures so
            self._name = "error"
            self._data.append(value)
        elif field == b"event":
            self._name = value.strip().decode(errors="replace")
        else:
            self._size -= len(line)  # keep-alive comments take no memory

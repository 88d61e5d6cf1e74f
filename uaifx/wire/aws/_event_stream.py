"""AWS's binary event stream.

A frame is its length, the length of its headers and a CRC-32 of those two; then the headers and
the payload; then a CRC-32 of all that came before. Numbers are big-endian.
"""

import struct
import zlib
from collections.abc import Iterator

from uaifx.llm import MalformedResponseError

from .._adapting._failures import parse_body, provider_error
from .._adapting._framing import Frame
from .._limits import check_frame_size

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_MAX_HEADER_BYTES = 128 * 2**10
# By the type of a header's value. Bytes and strings state their own length.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_BYTES, _STRING = 6, 7


class AwsEventStream:
    """A frame that carries an exception raises it as a `ModelError`."""

    __slots__ = ("_buffer", "_event_headers", "_event_name")

    def __init__(self) -> None:
        self._buffer = bytearray()
        # Most frames repeat the headers of the one before.
        self._event_headers: bytes | None = None
        self._event_name = ""

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _PRELUDE.size:
            size, header_size, checksum = _PRELUDE.unpack_from(buffer)
            if zlib.crc32(buffer[:8]) != checksum:
                raise MalformedResponseError(
                    "The reply is damaged, or is not an AWS event stream. Check the base URL."
                )
            check_frame_size(size)
            start, end = _PRELUDE.size + header_size, size - _CHECKSUM_BYTES
            if start > end or header_size > _MAX_HEADER_BYTES:
                raise MalformedResponseError("The server sent an event with impossible lengths.")
            if len(buffer) < size:
                return
            frame = bytes(buffer[:size])
            del buffer[:size]
            if zlib.crc32(frame[:end]) != int.from_bytes(frame[end:]):
                raise MalformedResponseError("The server sent an event with a wrong checksum.")
            headers, payload = frame[_PRELUDE.size : start], frame[start:end]
            if headers != self._event_headers:
                self._event_name = _event_name(_text_headers(headers), payload)
                self._event_headers = headers
            yield self._event_name, payload

    def close(self) -> Iterator[Frame]:
        return iter(())  # a cut frame is no event, so the decoder finds the turn incomplete


def _event_name(headers: dict[str, str], payload: bytes) -> str:
    kind = headers.get(":message-type")
    if kind == "exception":
        name = headers.get(":exception-type", "exception")
        raise provider_error(parse_body(payload) or name, code=name)
    if kind == "error":
        code = headers.get(":error-code", "error")
        raise provider_error(headers.get(":error-message") or code, code=code)
    return headers.get(":event-type", "")


def _text_headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    try:
        while at < len(data):
            name_end = at + 1 + data[at]
            name, kind, at = data[at + 1 : name_end], data[name_end], name_end + 1
            if kind in (_BYTES, _STRING):
                size, at = int.from_bytes(data[at : at + 2]), at + 2
            else:
                size = _VALUE_SIZES[kind]
            if kind == _STRING:
                headers[name.decode()] = data[at : at + size].decode()
            at += size
    except (LookupError, UnicodeDecodeError):
        at = -1
    if at != len(data):
        raise MalformedResponseError("The server sent an event with malformed headers.")
    return headers

"""AWS's binary frames, read through the Bedrock adapter."""

import struct

import pytest

from tests.support.bedrock import checksummed, delta, frame, header, reply
from tests.support.servers import HANG
from tests.support.turns import error_of, pieces, turn_of

NAME = "bedrock:amazon.nova-micro-v1:0"
BODY = b"".join(reply(delta(0, text="Hé")))


@pytest.mark.parametrize("size", [1, 13, len(BODY)])
async def test_frames_may_be_split_anywhere(size):
    assert (await turn_of(pieces(BODY, size), NAME, api_key="key")).text == "Hé"


async def test_headers_of_every_type():
    eventstream = pytest.importorskip("botocore.eventstream")
    values = [b"", b"", b"1", b"22", b"4444", b"8" * 8, b"\0\1\xff", b"\0\1s", b"8" * 8, b"u" * 16]
    headers = b"".join(bytes([1, 97 + kind, kind]) + value for kind, value in enumerate(values))
    headers += header(":event-type", "contentBlockDelta")
    odd = frame(headers, b'{"contentBlockIndex":0,"delta":{"text":"Hi"}}')
    (reference := eventstream.EventStreamBuffer()).add_data(odd)
    assert len(next(reference).headers) == 11
    assert (await turn_of(reply(odd), NAME, api_key="key")).text == "Hi"


async def test_no_damaged_byte_goes_unnoticed():
    whole = delta(0, text="Hi")
    for at in range(len(whole)):
        damaged = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        error = await error_of(reply(damaged), NAME, api_key="key")
        assert "checksum" in error.message or "damaged" in error.message


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (checksummed(struct.pack(">II", 2**31, 0)), "over 64 MiB"),
        (checksummed(struct.pack(">II", 0, 0)), "impossible lengths"),
        (checksummed(struct.pack(">II", 20, 5)), "impossible lengths"),
        (frame(b"\1a\x63"), "malformed headers"),
        (frame(b"\1a\7\0\x09x"), "malformed headers"),
        (b"<html>Welcome</html>", "Check the base URL"),
        (frame(header(":message-type", "error") + header(":error-message", "Broke")), "Broke"),
    ],
)
async def test_a_bad_frame_is_refused_without_waiting_for_more(data, words, autojump_clock):
    assert words in (await error_of([data, HANG], NAME, api_key="key")).message

"""Gateways that compress a reply although they were asked not to."""

import gzip
import zlib

import pytest

from tests.support.chat import delta, says
from tests.support.servers import HANG, Response, socket_server
from uaifx import Client, IncompleteError, MalformedResponseError, RateLimitError, TextDelta

BODY = b"".join(says("Hel", "lo"))
PACKED = gzip.compress(BODY)


def encoded(encoding, *steps, status=200):
    return Response(list(steps), status, {"content-encoding": encoding})


@pytest.mark.parametrize(
    "reply",
    [
        encoded("gzip", PACKED),
        encoded("X-GZIP", *(bytes([byte]) for byte in PACKED)),
        encoded("gzip", gzip.compress(BODY[:9]) + gzip.compress(b""), gzip.compress(BODY[9:])),
        encoded("gzip", gzip.compress(b": padding\n" * 50_000 + BODY)),
        encoded("deflate", zlib.compress(BODY)),
        encoded("identity", BODY),
        encoded("utf-8", BODY),
    ],
    ids=["whole", "bytewise", "members", "large", "deflate", "identity", "no coding"],
)
async def test_a_compressed_reply_is_read_like_a_plain_one(reply):
    async with socket_server(reply) as server, Client(retry=None) as client:
        for _ in range(2):
            assert (await client.generate(server.request())).text == "Hello"


async def test_events_come_as_the_server_flushes_them():
    packer = zlib.compressobj(wbits=31)
    first = packer.compress(delta(content="a")) + packer.flush(zlib.Z_SYNC_FLUSH)
    async with (
        socket_server(encoded("gzip", first, HANG)) as server,
        Client() as client,
        client.stream(server.request()) as events,
    ):
        event = await anext(events)
    assert isinstance(event, TextDelta)
    assert event.text == "a"


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (encoded("gzip", gzip.compress(delta("stop"))[:-4]), IncompleteError, "compressed"),
        (encoded("gzip", BODY), MalformedResponseError, "not valid gzip"),
        (encoded("br", b"\x1b\x03"), MalformedResponseError, "compressed with br"),
        (encoded("gzip", gzip.compress(b"Slow down."), status=429), RateLimitError, "Slow down"),
        (encoded("zstd", b"\x28\xb5", status=429), RateLimitError, "no reason"),
    ],
    ids=["cut", "mislabelled", "brotli", "error", "unreadable error"],
)
async def test_failures_say_what_is_wrong(reply, kind, words):
    async with socket_server(reply) as server, Client(retry=None) as client:
        with pytest.raises(kind, match=words):
            await client.generate(server.request())

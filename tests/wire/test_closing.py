"""A client that is closed while other tasks still use it."""

import httpx
import pytest
import trio
import trio.testing

from tests.support.chat import delta, says
from tests.support.servers import HANG, MemoryServer, refusal, socket_server
from uaifx import Adapter, Auth, Client, Fallback, Request, TurnComplete

UNFINISHED = [delta(content="a"), HANG]


async def fails_closed(call, *args):
    with pytest.raises(trio.ClosedResourceError, match="client was closed"):
        await call(*args)


@pytest.mark.parametrize(
    ("reply", "options", "sent"),
    [
        ([HANG], {}, 3),
        (UNFINISHED, {}, 3),
        (UNFINISHED, {"restart": True}, 3),
        (UNFINISHED, {"max_connections": 1}, 1),
        (refusal(429, {}, retry_after="30"), {}, 3),
    ],
    ids=["waiting", "streaming", "restarting", "queued", "backing off"],
)
@pytest.mark.parametrize("cancelled", [False, True])
async def test_turns_end_at_once_and_send_nothing_more(
    autojump_clock, reply, options, sent, cancelled
):
    server = MemoryServer(reply)
    async with trio.open_nursery() as nursery:
        with trio.move_on_after(1):
            async with Client(transport=server, **options) as client:
                resilient = Fallback(client, server.request().model, restart=True)
                for asker in (client, client, resilient):
                    nursery.start_soon(fails_closed, asker.generate, server.request())
                await trio.sleep(HANG if cancelled else 0.5)
        closed_at = trio.current_time()
    assert (trio.current_time(), len(server.received), server.open) == (closed_at, sent, 0)


@pytest.mark.parametrize("transport", [lambda: None, httpx.AsyncHTTPTransport])
async def test_sockets_close_whether_or_not_their_reader_is_reading(transport):
    async def read(waiting):
        async with client.stream(server.request()) as events:
            await anext(events)
            await started.send(None)
            if waiting:
                await server_is_alone.wait()
            await fails_closed(anext, events)

    started, starts = trio.open_memory_channel(2)
    server_is_alone = trio.Event()
    async with socket_server(UNFINISHED) as server, trio.open_nursery() as nursery:
        with trio.fail_after(30):
            async with Client(transport=transport()) as client:
                for waiting in (False, True):
                    nursery.start_soon(read, waiting)
                    await starts.receive()
            while server.open:  # noqa: ASYNC110
                await trio.sleep(0.001)
        server_is_alone.set()
    assert len(server.received) == 2


async def test_a_turn_that_had_arrived_is_kept():
    server = MemoryServer([b"".join(says("a", "b"))])
    client = await Client(transport=server).__aenter__()
    async with client.stream(server.request()) as events:
        await anext(events)
        await client.__aexit__()
        rest = [event async for event in events]
    assert isinstance(rest[-1], TurnComplete)
    assert rest[-1].turn.text == "ab"


async def test_nothing_starts_afterwards():
    async def read_made():
        async with made as events:
            await anext(events)

    server = MemoryServer(says("a"))
    async with Client(transport=server) as client:
        made = client.stream(server.request())
    await fails_closed(read_made)
    await fails_closed(client.generate, server.request())
    assert server.received == []
    async with client:
        assert (await client.generate(server.request())).text == "a"


async def test_unsafe_adapters_and_remote_calls_end_too(autojump_clock):
    async def silent(request, send):
        await trio.sleep_forever()

    server, adapter = MemoryServer([HANG]), Adapter.unsafe("own", stream=silent)
    async with (
        trio.open_nursery() as nursery,
        Client(transport=server, adapters=[adapter]) as client,
    ):
        post = client.remote(server.request().model, Auth.bearer()).post
        nursery.start_soon(fails_closed, post, "/x", "text/plain", b"1", lambda b: b.read_all())
        nursery.start_soon(fails_closed, client.generate, Request(adapter.model("m"), prompt="Hi"))
        await trio.testing.wait_all_tasks_blocked()
    assert (trio.current_time(), len(server.received), server.open) == (0, 1, 0)

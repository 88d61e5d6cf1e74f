"""Reading one turn from a scripted server."""

from tests.support.servers import MemoryServer
from uaifx import Client, ModelError


def pieces(body, size):
    return [body[start : start + size] for start in range(0, len(body), size)]


async def read_turn(client, request):
    """The events that were delivered, and the `ModelError` that ended them or None."""
    delivered = []
    try:
        async with client.stream(request) as events:
            async for event in events:
                delivered.append(event)
    except ModelError as error:
        return delivered, error
    return delivered, None


async def play(reply, name="openai-compatible:test", **options):
    """`read_turn` for one attempt at a server in memory that gives `reply`."""
    server = MemoryServer(reply)
    async with Client(transport=server, retry=None) as client:
        outcome = await read_turn(client, server.request(name, **options))
    assert server.open == 0
    return outcome


async def turn_of(reply, name="openai-compatible:test", **options):
    events, error = await play(reply, name, **options)
    if error is not None:
        raise error
    return events[-1].turn


async def error_of(reply, name="openai-compatible:test", **options):
    events, error = await play(reply, name, **options)
    assert error is not None, events
    return error

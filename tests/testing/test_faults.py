import gc

import httpx
import pytest
import trio

from tests.support.turns import read_turn
from uaifx import Client, Request, Timeouts
from uaifx.testing import Cut, FaultyTransport, Refuse, Reset, ScriptedServer, Stall

REQUEST = Request(ScriptedServer.model, prompt="Hi")
ENDINGS = [
    (Reset(), "connection", 0),
    (Reset(after=100), "incomplete", 1),
    (Cut(after=0), "incomplete", 0),
    (Cut(after=100), "incomplete", 1),
    (Stall(), "timeout", 0),
    (Stall(after=100), "timeout", 1),
    (Refuse(), "rate_limit", 0),
    (Refuse(401), "authentication", 0),
]


def server():
    return ScriptedServer(lambda _: "One two three.")


@pytest.mark.parametrize(("fault", "kind", "words"), ENDINGS)
async def test_each_fault_and_then_none(fault, kind, words, autojump_clock):
    transport = FaultyTransport(inner := server(), fault)
    async with Client(transport=transport, retry=None) as client:
        events, error = await read_turn(client, REQUEST)
        assert (error.kind, len(events)) == (kind, words)
        assert (await client.generate(REQUEST)).text == "One two three."
    assert (transport.injected, inner.open_responses) == ([fault], 0)


async def test_faults_on_a_real_transport_leave_nothing_behind():
    faults = Cut(100), Reset(100), Stall(100), None
    transport = FaultyTransport(httpx.AsyncHTTPTransport(verify=False), *faults)
    async with server().listen() as served, Client(transport=transport, retry=None) as client:
        request = REQUEST.evolve(model=served)
        for _ in range(2):
            assert (await read_turn(client, request))[1].kind == "incomplete"
        with trio.CancelScope() as scope:
            async with client.stream(request) as events:
                async for _ in events:
                    scope.relative_deadline = 0.01
        assert (await client.generate(request)).text == "One two three."
    assert transport.injected == [*faults[:3]]
    gc.collect()  # Trio warns of a stranded async generator, and warnings are errors


async def test_a_cut_is_exact_and_a_stall_loses_nothing(autojump_clock):
    inner = httpx.MockTransport(lambda _: httpx.Response(200, content=b"0123456789"))
    transport = FaultyTransport(inner, Cut(4), Stall(4, seconds=9), Cut(11))
    async with httpx.AsyncClient(transport=transport) as http:
        bodies = [(await http.get("http://127.0.0.1/")).text for _ in range(3)]
    assert bodies == ["0123", "0123456789", "0123456789"]
    assert (trio.current_time(), transport.injected) == (9, [Cut(4), Stall(4, seconds=9)])


async def test_the_client_waits_as_long_as_a_429_asks(autojump_clock):
    async with Client(transport=FaultyTransport(server(), Refuse(retry_after=30))) as client:
        await client.generate(REQUEST)
    assert 30 < trio.current_time() <= 31


async def test_a_seed_fixes_the_faults(autojump_clock):
    async def struck(seed):
        transport = FaultyTransport(server(), seed=seed, rate=0.5)
        async with Client(transport=transport, retry=None, timeouts=Timeouts(stall=1)) as client:
            for _ in range(40):
                await read_turn(client, REQUEST)
        return transport.injected

    faults = await struck(1)
    assert await struck(1) == faults != await struck(2)
    assert {*map(type, faults)} == {Cut, Refuse, Reset, Stall}
    assert len(faults) < 30


def test_mistakes_are_refused():
    with pytest.raises(TypeError, match=r"Reset\(\)"):
        FaultyTransport(server(), Reset)
    with pytest.raises(ValueError, match="from 0 to 1"):
        FaultyTransport(server(), seed=1, rate=30)

"""A script means the same over HTTP as it does to `ScriptedModel`."""

from contextlib import asynccontextmanager

import attrs
import pytest

import uaifx
from tests.support.turns import read_turn
from uaifx import (
    Client,
    Document,
    Failure,
    ForceTool,
    HostedToolCall,
    Image,
    Message,
    Ok,
    OutputSchema,
    Reasoning,
    Request,
    Route,
    TextDelta,
    Timeouts,
    ToolDescriptor,
    Turn,
    Usage,
    assistant,
    model,
    tool_call,
    user,
)
from uaifx.testing import ScriptedServer


@pytest.fixture(params=["in memory", "on a socket"])
def serving(request):
    @asynccontextmanager
    async def serve(*replies, stall=60):
        server, options = (
            ScriptedServer(*replies),
            {"retry": None, "timeouts": Timeouts(stall=stall)},
        )
        if request.param == "in memory":
            async with Client(transport=server, **options) as client:
                yield server, client, Request(server.model, prompt="Hi")
        else:
            async with server.listen() as served, Client(**options) as client:
                yield server, client, Request(served, prompt="Hi")
        assert server.open_responses == 0

    return serve


async def test_turns_arrive_as_they_were_written(serving):
    calls = tool_call("a", "f", {"x": "é"}), tool_call("b", "g")
    first = Turn(
        assistant(Reasoning("Hm, so."), "Two calls.", *calls), "length", Usage(9, 8, 3, 2, 1)
    )
    async with serving(first, lambda request: request.messages[-1].text) as (_, client, request):
        turn = await client.generate(request)
        assert (await client.generate(request)).text == "Hi"
    assert (turn.reasoning, turn.text, turn.finish) == ("Hm, so.", "Two calls.", "length")
    assert tuple(attrs.evolve(call, origin=None) for call in turn.tool_calls) == calls
    assert turn.usage == first.usage


async def test_the_server_sees_the_request(serving):
    results = Ok({"n": 1}, call_id="a", name="f"), Failure("denied", "No.", call_id="b", name="f")
    files = Image(b"png", "image/png"), Image(url="https://example.com/a.png")
    options = {
        "system": "Be brief.",
        "messages": [
            user("Look.", *files, Document(b"%PDF", "application/pdf")),
            assistant("On it.", tool_call("a", "f", {"x": 1}), tool_call("b", "f")),
            Message("tool", results),
        ],
        "tools": [ToolDescriptor("f", "Does f.")],
        "tool_choice": ForceTool("f"),
        "output_schema": OutputSchema("out", {"type": "object"}),
    } | {"max_tokens": 5, "temperature": 0.5, "stop": "END", "reasoning": "low"}
    async with serving("Seen.") as (server, client, request):
        await client.generate(request.evolve(**options))
    (seen,) = server.requests
    assert seen.evolve(output_schema=None) == Request(
        server.model, **options | {"output_schema": None}
    )
    assert seen.output_schema.name == "out"


@pytest.mark.parametrize("before", [[], ["Half"]])
async def test_errors_arrive_as_their_own_kind(serving, before):
    names = "Authentication ContentFilter ContextLength InvalidRequest NotFound Overloaded Quota"
    kinds = [
        getattr(uaifx, f"{name}Error") for name in f"{names} RateLimit Server Incomplete".split()
    ]
    async with serving(*([*before, kind("Why.")] for kind in kinds)) as (_, client, request):
        for kind in kinds:
            events, error = await read_turn(client, request)
            assert (type(error), events) == (kind, [*map(TextDelta, before)])


async def test_a_lost_connection_a_silence_and_a_delay(serving):
    errors = uaifx.ModelConnectionError(""), uaifx.RateLimitError("", retry_after=7)
    async with serving(*errors) as (_, client, request):
        assert (await read_turn(client, request))[1].kind == "connection"
        assert (await read_turn(client, request))[1].retry_after == 7
    async with serving(uaifx.ModelTimeoutError(""), stall=0.02) as (_, client, request):
        assert (await read_turn(client, request))[1].kind == "timeout"


async def test_a_script_that_cannot_be_served_fails_the_test(serving):
    with pytest.raises(AssertionError, match="no reply for request 1"):
        async with serving() as (_, client, request):
            await read_turn(client, request)
    with pytest.raises(ValueError, match="cannot stream a HostedToolCall"):
        async with serving(assistant(HostedToolCall("s", "search"))) as (_, client, request):
            await read_turn(client, request)


async def test_another_protocol_must_be_routed():
    server, request = ScriptedServer("Routed."), Request(model("anthropic:claude"), prompt="Hi")
    async with Client(transport=server) as client:
        with pytest.raises(AssertionError, match="Route"):
            await client.generate(request)
        assert (await Route(client, server.model).generate(request)).text == "Routed."

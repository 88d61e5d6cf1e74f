import traceback

import pytest
import trio

from tests.support.turns import read_turn
from uaifx import (
    Adapter,
    Client,
    ModelError,
    OverloadedError,
    Patch,
    Request,
    TextDelta,
    Turn,
    TurnComplete,
    TurnReset,
    UnsupportedError,
    assistant,
)
from uaifx.wire import find_key

KEY = "sk-very-secret"
HEL, DONE = TextDelta("Hel"), TurnComplete(Turn(assistant("Hello")))


def scripted(*attempts):
    """Each attempt is a list of events to send, seconds to wait and errors to raise."""
    remaining = iter(attempts)

    async def stream(request, send):
        for step in next(remaining):
            if isinstance(step, Exception):
                raise step
            await (trio.sleep if isinstance(step, int) else send)(step)

    return stream


async def play(stream, api_key=KEY, **options):
    adapter = Adapter.unsafe("odd", stream=stream, key_variable="ODD_API_KEY")
    async with Client(adapters=[adapter], **options) as client:
        return await read_turn(client, Request(adapter.model("m", api_key=api_key), prompt="Hi"))


async def test_it_gets_the_patched_request_and_the_key(monkeypatch):
    seen = []

    async def stream(request, send):
        seen.append((request.temperature, find_key(request.model).reveal()))
        await send(DONE)

    assert (await play(stream, api_key=None))[1].kind == "authentication"
    monkeypatch.setenv("ODD_API_KEY", KEY)
    cold = Patch.request("cold", reason="", apply=lambda request: request.evolve(temperature=0))
    assert await play(stream, api_key=None, patches=[cold]) == ([DONE], None)
    assert seen == [(0, KEY)]


async def test_retries_and_restarts(autojump_clock):
    attempts = [OverloadedError("Full.")], [1000], [HEL], [HEL, DONE]
    events, error = await play(scripted(*attempts))
    assert (events, error.kind) == ([HEL], "incomplete")
    events, error = await play(scripted(*attempts), restart=True)
    assert [type(event) for event in events] == [TextDelta, TurnReset, TextDelta, TurnComplete]


@pytest.mark.parametrize("after", [HEL, DONE, ModelError("Late.")])
async def test_a_turn_is_complete_only_when_the_function_has_returned(after):
    events, error = await play(scripted([DONE, after]))
    assert (events, error.kind) == ([], "other")


async def test_a_bug_leaves_as_itself():
    with pytest.raises(KeyError):
        await play(scripted([KeyError("x")]))
    with pytest.raises(TypeError, match="cannot send a str"):
        await play(scripted(["text"]))


@pytest.mark.parametrize("kind", [OverloadedError, RuntimeError])
@pytest.mark.parametrize("where", ["message", "cause"])
async def test_the_key_is_removed_from_any_error(kind, where):
    raised = kind(f"Bad {KEY}" if where == "message" else "Bad")
    raised.__cause__ = OSError(KEY) if where == "cause" else None
    _, error = await play(scripted([raised]), retry=None)
    assert KEY not in "".join(traceback.format_exception(error))
    assert "Bad" in error.message
    assert (error.provider, error.retryable) == ("odd", kind is OverloadedError)


async def test_a_slow_reader_slows_it_and_leaving_stops_it(autojump_clock):
    sent, ended = [], []

    async def endless(request, send):
        try:
            async with trio.open_nursery():
                while True:
                    sent.append(await send(HEL))
        finally:
            ended.append(True)

    adapter = Adapter.unsafe("odd", stream=endless)
    request = Request(adapter.model("m", base_url="ws://127.0.0.1/"), prompt="Hi")
    async with Client(adapters=[adapter]) as client, client.stream(request) as events:
        await anext(events)
        await trio.sleep(5)
    assert (len(sent), ended) == (65, [True])


def test_prepare_shows_the_neutral_request_and_refuses_native_patches():
    adapter = Adapter.unsafe("odd", stream=scripted())
    request = Request(adapter.model("m", api_key=KEY), prompt=f"Is {KEY} mine?")
    [message] = adapter.prepare(request).redacted_target["messages"]
    assert message["parts"] == [{"type": "text", "text": "Is <redacted> mine?"}]
    with pytest.raises(UnsupportedError, match=r"target\.seed"):
        adapter.with_patches(Patch.target("seed", reason="", apply=dict)).prepare(request)

from contextlib import asynccontextmanager

import pytest
import trio

from tests.support.chat import call_delta, calls, delta, says
from tests.support.runs import ask, results, run_agent
from tests.support.servers import DROP, HANG, MemoryServer, refusal
from tests.support.turns import read_turn
from uaifx import (
    Client,
    Conversation,
    Fallback,
    IncompleteError,
    InvalidRequestError,
    ModelEvent,
    OverloadedError,
    RateLimitError,
    Retry,
    Route,
    Schedule,
    TextDelta,
    Throttle,
    Toolkit,
    TurnReset,
    from_json,
    model,
    stream_turn,
    to_json,
    tool,
)
from uaifx.testing import ScriptedModel

TWICE = Schedule.fixed(1).take(2)
BACKUP = model("vllm:backup", base_url=MemoryServer.url)
CUT = [delta(content="Hel"), call_delta("lost", "count", {}), DROP]

RECOVERERS = {
    "client": lambda server, **o: (client := Client(transport=server, retry=TWICE, **o), client),
    "retry": lambda server, **o: (c := Client(transport=server, retry=None), Retry(c, TWICE, **o)),
    "fallback": lambda server, **o: (
        client := Client(transport=server, retry=None),
        Fallback(Throttle(concurrency=1).wrap(client), BACKUP, BACKUP, **o),
    ),
}


@pytest.fixture(params=RECOVERERS)
def recoverer(request):
    return RECOVERERS[request.param]


async def test_output_is_never_repeated_by_default(autojump_clock, recoverer):
    server = MemoryServer(refusal(503, {}), CUT, says("Hello"))
    client, wrapped = recoverer(server)
    async with client:
        events, error = await read_turn(wrapped, server.request())
    assert (error.kind, len(server.received), server.open) == ("incomplete", 2, 0)
    assert not any(isinstance(event, TurnReset) for event in events)


@pytest.mark.parametrize(
    ("second", "resets"), [(refusal(503, {}), 1), (CUT, 2)], ids=["silent", "cut again"]
)
async def test_a_restart_is_announced_once_for_each_lost_output(
    autojump_clock, recoverer, second, resets
):
    server = MemoryServer(CUT, second, says("Hel", "lo"))
    client, wrapped = recoverer(server, restart=True)
    async with client, stream_turn(server.request()).open(wrapped.env) as turn:
        events = [event async for event in turn]
    announced = [event for event in events if isinstance(event, TurnReset)]
    assert [reset.kind for reset in announced] == ["incomplete"] * resets
    assert from_json(to_json(announced[0]), ModelEvent) == announced[0]
    assert turn.state.turn.text == "Hello"
    assert Conversation.fold(events[:-2]).message.text == "Hello"
    assert Conversation.fold(events[:1]).mutate(announced[0]) == "reset"


async def test_no_reset_is_announced_when_nothing_follows(autojump_clock, recoverer):
    server = MemoryServer(CUT)
    client, wrapped = recoverer(server, restart=True)
    async with client:
        events, error = await read_turn(wrapped, server.request())
    assert (error.kind, sum(isinstance(e, TurnReset) for e in events)) == ("incomplete", 2)


async def test_an_agent_runs_no_tool_twice_and_forgets_the_lost_attempt(autojump_clock, recoverer):
    runs = []

    @tool
    async def count() -> int:
        runs.append(1)
        return len(runs)

    server = MemoryServer(CUT, calls(("kept", "count", {})), CUT, says("Done"))
    client, wrapped = recoverer(server, restart=True)
    async with client:
        state, _ = await run_agent(wrapped, Toolkit.make(count), request=server.request())
    assert (runs, results(state.history), state.steps) == ([1], {"kept": 1}, 2)
    assert [message.text for message in state.history] == ["Hi", "", "", "Done"]
    assert server.received[2].body["messages"] == server.received[3].body["messages"]


async def test_a_cancellation_is_not_a_failure(autojump_clock, recoverer):
    server = MemoryServer([HANG], says("no"))
    client, wrapped = recoverer(server, restart=True)
    async with client:
        with trio.move_on_after(5) as scope:
            await wrapped.generate(server.request())
    assert (scope.cancelled_caught, len(server.received), server.open) == (True, 1, 0)


async def test_when_all_fail_the_last_error_is_raised_as_itself():
    chain = Fallback(ScriptedModel(OverloadedError("Full.")), ScriptedModel(RateLimitError("No.")))
    with pytest.raises(RateLimitError) as raised:
        await run_agent(chain)
    assert raised.value.__notes__ == ["Tried before it: OverloadedError: Full."]


async def test_only_the_named_kinds_fall_back():
    first, second = ScriptedModel(lambda _: InvalidRequestError("Bad.")), ScriptedModel("ok")
    with pytest.raises(InvalidRequestError):
        await Fallback(first, second).generate(ask())
    assert (await Fallback(first, second, on={"invalid_request"}).generate(ask())).text == "ok"
    with pytest.raises(KeyError):
        await Fallback(ScriptedModel(KeyError()), second).generate(ask())
    with pytest.raises(ValueError, match="rate_limit"):
        Fallback(first, second, on={"ratelimit"})
    with pytest.raises(TypeError, match="not a str"):
        Fallback(first, "groq:m")


async def test_output_that_an_inner_reset_took_back_does_not_bar_a_fallback(autojump_clock):
    flaky = ScriptedModel(["Hel", IncompleteError("Cut.")], OverloadedError("Full."))
    inner = Retry(flaky, Schedule.fixed(1).take(1), restart=True)
    events, _ = await read_turn(Fallback(inner, ScriptedModel("Hi")), ask())
    assert events[:3] == [TextDelta("Hel"), TurnReset("incomplete", "Cut."), TextDelta("Hi")]


async def test_retry_waits_as_long_as_the_server_asks(autojump_clock):
    scripted = ScriptedModel(RateLimitError("Wait.", retry_after=30), "ok")
    await Retry(scripted, TWICE).generate(ask())
    assert trio.current_time() == 30


async def test_credentials_do_not_follow_a_request_to_another_server():
    scripted = ScriptedModel(OverloadedError("Full."), "ok", "ok")
    request = ask(headers={"Authorization": "Bearer first", "x-team": "a"}, reasoning=2000)
    await Fallback(scripted, BACKUP).generate(request)
    await Route(scripted, scripted.model, adjust=lambda r: r.evolve(reasoning="low")).generate(
        request
    )
    _, elsewhere, adjusted = scripted.requests
    assert (elsewhere.model, elsewhere.headers) == (BACKUP, {"x-team": "a"})
    assert (adjusted.reasoning, adjusted.headers) == ("low", request.headers)


async def test_each_read_may_have_a_timeout_even_if_the_inner_stream_holds_a_nursery(
    autojump_clock,
):
    class Slow:
        @asynccontextmanager
        async def stream(self, request):
            async with trio.open_nursery():
                await trio.sleep(3)
                async with ScriptedModel("a b").stream(request) as events:
                    yield events

    got = []
    async with Fallback(ScriptedModel(OverloadedError("Full.")), Slow()).stream(ask()) as events:
        while len(got) < 2:
            with trio.move_on_after(1):
                got.append(await anext(events))
    assert got == [TextDelta("a "), TextDelta("b")]

import gc
import math
import subprocess
import sys
import weakref

import pytest
import trio

from tests.observe.support import Timed, done, read, wait
from tests.support import chat
from tests.support.runs import ask
from tests.support.servers import MemoryServer
from uaifx import (
    Client,
    LanguageModel,
    PartComplete,
    RateLimitError,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    ToolContext,
    Toolkit,
    TurnReset,
    Usage,
    agent,
    agent_tool,
    merge,
    service,
    stream_turn,
    tool,
    tool_call,
)
from uaifx.llm import complete_turn
from uaifx.observe import (
    Throughput,
    TimeToCompletion,
    TimeToFirstToken,
    TokenTotals,
    all_metrics,
    is_metric_event,
    make_event,
    throughput,
    time_to_completion,
    time_to_first_token,
    token_totals,
)
from uaifx.testing import ScriptedModel

FIRST = {"turn": 1, "model": "scripted:scripted"}
SECOND = {**FIRST, "turn": 2}
HELLO = [2, TextDelta("Hel"), 1, TextDelta("lo"), done("Hello")]
HELLO_METRICS = [
    TimeToFirstToken(2, **FIRST),
    Throughput(2, 6, 3, **FIRST),
    TokenTotals(Usage(10, 6), Usage(10, 6), Usage(), **FIRST),
    TimeToCompletion(3, **FIRST),
]
TURN = stream_turn(ask())


async def metrics(stream, model, pause=0):
    return list(filter(is_metric_event, await read(stream, model.env, pause)))


async def test_metrics_come_just_before_what_they_measure(autojump_clock):
    events = await read(TURN.pipe(all_metrics), Timed(HELLO).env)
    first, *rest = HELLO_METRICS
    assert events == [first, TextDelta("Hel"), TextDelta("lo"), *rest, done("Hello")]


async def test_each_operator_adds_its_own_and_they_stack(autojump_clock):
    operators, stacked = [time_to_first_token, throughput, token_totals, time_to_completion], TURN
    for operator, expected in zip(operators, HELLO_METRICS, strict=True):
        assert await metrics(TURN.pipe(operator), Timed(HELLO)) == [expected]
        stacked = stacked.pipe(operator)
    assert await metrics(stacked, Timed(HELLO)) == HELLO_METRICS


@pytest.mark.parametrize("pause", [0, 50])
async def test_tools_and_the_reader_take_none_of_the_models_time(pause, autojump_clock):
    call = tool_call("c", "wait", {"seconds": 100})
    model = Timed([1, ToolCallDelta("c", "wait", "{}"), 3, done(call, tokens=(5, 20))], HELLO)
    assert await metrics(agent(ask(), Toolkit.make(wait)).pipe(all_metrics), model, pause) == [
        TimeToFirstToken(1, **FIRST),
        Throughput(5, 20, 4, **FIRST),
        TokenTotals(Usage(5, 20), Usage(5, 20), Usage(), **FIRST),
        TimeToCompletion(4, **FIRST),
        TimeToFirstToken(2, **SECOND),
        Throughput(2, 6, 3, **SECOND),
        TokenTotals(Usage(10, 6), Usage(15, 26), Usage(), **SECOND),
        TimeToCompletion(3, **SECOND),
    ]


@pytest.mark.parametrize("server_waits", [True, False])
async def test_a_reader_that_fills_the_buffer_slows_the_model_but_not_its_figures(
    server_waits, autojump_clock
):
    made = 0

    def steps():
        nonlocal made
        for made in range(1, 301):
            yield 1 if server_waits else max(0, made - trio.current_time())
            yield TextDelta("x")
        yield done("x", tokens=(1, 600))

    found, seen = {}, 0
    async with agent(ask()).pipe(all_metrics).open(Timed(steps()).env) as run:
        async for event in run:
            found[type(event)] = event
            seen += isinstance(event, TextDelta)
            assert made - seen <= 66
            await trio.sleep(10)
    assert found[Throughput] == Throughput(2, 600, 300, **FIRST)
    assert found[TimeToCompletion].seconds == 300
    assert found[TimeToCompletion].held > 1000


async def test_turns_inside_tools_are_not_the_parents(autojump_clock):
    @tool
    async def private(ctx: ToolContext[LanguageModel]) -> str:
        """Asks the model, and tells nobody."""
        async with service(ctx, LanguageModel).stream(ask()) as events:
            return (await complete_turn(events)).text

    kit = Toolkit.make(agent_tool("sub", ask(), description="Helps."), private)
    # The same objects as in the parent's last turn, at other times.
    inner = [70, HELLO[1], HELLO[-1]]
    calls = done(tool_call("a", "sub", {"prompt": "x"}), tool_call("b", "private"), tokens=(1, 1))
    found = await metrics(agent(ask(), kit).pipe(all_metrics), Timed([calls], inner, inner, HELLO))
    assert found[2:] == [
        TimeToFirstToken(2, **SECOND),
        Throughput(2, 6, 3, **SECOND),
        TokenTotals(Usage(10, 6), Usage(11, 7), Usage(10, 6), **SECOND),
        TimeToCompletion(3, **SECOND),
    ]


async def test_turns_that_never_reach_the_reader_are_not_kept():
    turns = []

    @tool
    async def private(ctx: ToolContext[LanguageModel]) -> int:
        """Asks the model, and counts the answers that are still in memory."""
        for _ in range(20):
            turns.append(weakref.ref(await service(ctx, LanguageModel).generate(ask())))
        gc.collect()
        return sum(turn() is not None for turn in turns)

    model = ScriptedModel(tool_call("a", "private"), lambda _: "Hi")
    await read(agent(ask(), Toolkit.make(private)).pipe(all_metrics), model.env)
    assert model.requests[-1].messages[-1].tool_results[0].value <= 1


async def test_merged_turns_keep_their_own_times(autojump_clock):
    model = Timed([1, HELLO[1], 8, HELLO[-1]], HELLO)
    found = await metrics(merge(TURN, TURN).pipe(time_to_completion), model)
    assert found == [TimeToCompletion(3, **SECOND), TimeToCompletion(9, **FIRST)]


async def test_a_reset_starts_a_new_attempt_of_the_same_turn(autojump_clock):
    model = Timed([5, TextDelta("No"), 5, TurnReset("connection", "cut"), *HELLO])
    assert await metrics(TURN.pipe(all_metrics), model) == [
        TimeToFirstToken(5, **FIRST),
        TimeToFirstToken(2, attempt=2, **FIRST),
        *HELLO_METRICS[1:3],
        TimeToCompletion(13, **FIRST),
    ]


async def test_a_failed_turn_raises_and_does_not_complete(autojump_clock):
    model, seen = Timed([2, TextDelta("a"), RateLimitError("no")]), []
    with pytest.raises(RateLimitError):
        await read(agent(ask()).pipe(all_metrics).tap(seen.append), model.env)
    assert seen == [TimeToFirstToken(2, **FIRST), TextDelta("a")]


@pytest.mark.parametrize("output", [ReasoningDelta("Hm"), PartComplete(tool_call("c", "wait"))])
async def test_any_output_is_a_first_token_and_an_empty_delta_is_none(output, autojump_clock):
    model = Timed([1, TextDelta(""), 3, output, 1, done("x")])
    assert await metrics(TURN.pipe(time_to_first_token), model) == [TimeToFirstToken(4, **FIRST)]


async def test_nothing_is_made_up_for_unknown_usage_or_an_empty_turn(autojump_clock):
    assert await metrics(TURN.pipe(all_metrics), Timed([2, done(tokens=())])) == [
        TokenTotals(Usage(), Usage(), Usage(), **FIRST),
        TimeToCompletion(2, **FIRST),
    ]


async def test_a_first_token_that_was_filtered_out_is_still_reported(autojump_clock):
    quiet = TURN.filter(lambda event: not isinstance(event, TextDelta))
    assert await metrics(quiet.pipe(all_metrics), Timed(HELLO)) == HELLO_METRICS


async def test_cancelled_reads_lose_nothing_and_the_state_is_kept(autojump_clock):
    events = []
    async with agent(ask()).pipe(all_metrics).open(Timed(HELLO).env) as run:
        while done("Hello") not in events:
            with trio.move_on_after(0.25):
                events.append(await anext(run))
    assert list(filter(is_metric_event, events)) == HELLO_METRICS
    assert (run.state.text, run.state.outcome) == ("Hello", "finished")


async def test_through_a_client(autojump_clock):
    server = MemoryServer(
        [2, chat.delta(content="Hi"), 3, chat.delta("stop"), chat.usage(10, 20), chat.DONE]
    )
    async with Client(transport=server) as client:
        first, rate, _, whole = await metrics(agent(server.request()).pipe(all_metrics), client)
    assert (first.seconds, rate.tokens_per_second, whole.seconds) == (2, 4, 5)
    assert whole.model == "openai-compatible:test"


def test_make_event():
    event = make_event("app.cost", 0.5, unit="USD", attributes={"plan": "free"})
    assert is_metric_event(event)
    assert (event.name, event.value, event.attributes) == ("app.cost", 0.5, {"plan": "free"})
    assert not is_metric_event(TextDelta("x"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "two words"}, "name"),
        ({"value": math.nan}, "finite"),
        ({"value": "1"}, "finite"),
        ({"value": -1}, "gauge"),
        ({"unit": "€"}, "ASCII"),
        ({"kind": "timer"}, "kind"),
        ({"attributes": {"user": None}}, "user"),
    ],
)
def test_make_event_refuses_what_cannot_be_recorded(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_event(**{"name": "a", "value": 1, **change})


def test_metrics_need_no_extra():
    program = (
        "import sys; sys.modules['opentelemetry'] = None\n"
        "from uaifx.observe import all_metrics; print('imported')\n"
        "from uaifx.observe import traced"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "imported\n"
    assert "traced needs uaifx's `otel` extra. Install it with: " in ran.stderr

import attrs
import pytest
import trio

from tests.support.runs import ask, results, roles, run_agent
from uaifx import (
    Env,
    ForceTool,
    IncompleteError,
    LanguageModel,
    MissingRequirement,
    RateLimitError,
    Signal,
    TextDelta,
    Tool,
    ToolCall,
    ToolContext,
    Toolkit,
    ToolOutput,
    ToolProgress,
    Turn,
    TurnComplete,
    Usage,
    agent,
    assistant,
    dump_history,
    load_history,
    service,
    tool,
    tool_call,
)
from uaifx.testing import ScriptedModel


@tool
async def add(a: int, b: int) -> int:
    return a + b


@tool
async def nap(ctx: ToolContext, seconds: float) -> str:
    await ctx.emit("yawn")
    await trio.sleep(seconds)
    return "rested"


@attrs.frozen
class Handover:
    reason: str


KIT = Toolkit.make(add, nap, Tool.signal("escalate", parameters=Handover), Tool.interaction("ask"))
ADD = tool_call("sum", "add", {"a": 19, "b": 23})


async def test_the_model_answers_from_the_result():
    scripted = ScriptedModel(ADD, lambda request: f"It is {results(request.messages)['sum']}.")
    state, events = await run_agent(scripted, KIT)
    assert (state.outcome, state.text, state.steps) == ("finished", "It is 42.", 2)
    assert state.usage == Usage(2, 2)
    assert roles(state.history) == ["user", "assistant", "tool", "assistant"]
    assert scripted.requests[0].tools == KIT.descriptors()
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == "It is 42."
    assert load_history(dump_history(state.history)) == state.history


async def test_a_run_is_lazy_and_reusable():
    scripted = ScriptedModel("One.", "Two.")
    task = agent(ask())
    async with task.open(scripted.env) as unread:
        await trio.testing.wait_all_tasks_blocked()
    assert (scripted.requests, unread.state.outcome) == ([], "cancelled")
    for answer in ("One.", "Two."):
        async with task.open(scripted.env) as run:
            assert [event async for event in run][-1].turn.text == answer
        assert roles(run.state.history) == ["user", "assistant"]


async def test_results_stand_in_call_order_and_a_failure_stops_no_other(autojump_clock):
    calls = [
        tool_call("slow", "nap", {"seconds": 5}),
        tool_call("typo", "serach"),
        ToolCall("broken", "add", '{"a":1}{"a":2}'),
        tool_call("quick", "nap", {"seconds": 1}),
    ]
    state, _ = await run_agent(ScriptedModel(calls, "Done."), KIT)
    assert list(results(state.history).items()) == [
        ("slow", "rested"),
        ("typo", "unknown_tool"),
        ("broken", "input_validation_error"),
        ("quick", "rested"),
    ]
    assert trio.current_time() == 5


async def test_the_step_limit_leaves_a_history_that_can_go_on():
    scripted = ScriptedModel(lambda request: attrs.evolve(ADD, id=str(len(request.messages))))
    state, _ = await run_agent(scripted, KIT, max_steps=3)
    assert (state.outcome, len(scripted.requests)) == ("step_limit", 3)
    assert results(state.history) == {"1": 42, "3": 42, "5": 42}


async def test_an_answer_on_the_last_step_is_finished():
    state, _ = await run_agent(ScriptedModel(ADD, "42"), KIT, max_steps=2)
    assert state.outcome == "finished"


@pytest.mark.parametrize(
    ("finish", "outcome"),
    [("length", "truncated"), ("other", "truncated"), ("content_filter", "filtered")],
)
async def test_calls_of_a_turn_that_was_cut_short_do_not_run(finish, outcome):
    state, events = await run_agent(ScriptedModel(Turn(assistant("So", ADD), finish)), KIT)
    assert (state.outcome, results(state.history)) == (outcome, {"sum": "cancelled"})
    assert events[-1] == ToolOutput(state.history[-1].parts[0])


async def test_a_paused_turn_is_sent_back():
    scripted = ScriptedModel(Turn(assistant("Searching."), "pause"), "Found it.")
    state, _ = await run_agent(scripted)
    assert (state.outcome, state.text) == ("finished", "Found it.")
    assert roles(scripted.requests[1].messages) == ["user", "assistant"]


async def test_a_signal_ends_the_run_after_the_calls_beside_it():
    scripted = ScriptedModel([tool_call("up", "escalate", {"reason": "refund"}), ADD])
    state, events = await run_agent(scripted, KIT)
    assert (state.outcome, state.signals) == (
        "signalled",
        (Signal("escalate", Handover("refund")),),
    )
    assert results(state.history) == {"up": "Received.", "sum": 42}
    assert len([event for event in events if isinstance(event, ToolOutput)]) == 2


async def test_an_invalid_signal_goes_back_to_the_model():
    state, _ = await run_agent(ScriptedModel(tool_call("up", "escalate"), "Sorry."), KIT)
    assert (state.outcome, state.signals) == ("finished", ())
    assert "reason" in state.history[2].parts[0].reason


async def test_an_interaction_suspends_the_run():
    state, _ = await run_agent(ScriptedModel([ADD, tool_call("q", "ask")]), KIT)
    assert (state.outcome, results(state.history)) == ("suspended", {"sum": 42, "q": "pending"})


async def test_a_model_error_arrives_inside_the_block_and_loses_no_history():
    error = RateLimitError("Slow down.")
    async with agent(ask(), KIT).open(ScriptedModel(ADD, ["Half an", error]).env) as run:
        seen = []
        with pytest.raises(RateLimitError):  # noqa: PT012
            async for event in run:
                seen.append(event)
    assert seen[-1] == TextDelta("an")
    assert (run.state.outcome, run.state.error) == ("failed", error)
    assert roles(run.state.history) == ["user", "assistant", "tool"]


async def test_a_model_whose_events_just_end_is_incomplete():
    class Mute(ScriptedModel):
        def stream(self, request):
            return agent(request).filter(lambda _: False).open(ScriptedModel("Hm").env)

    with pytest.raises(IncompleteError):
        await run_agent(Mute())


async def test_breaking_in_a_turn_leaves_it_out_even_if_all_of_it_had_arrived():
    async with agent(ask(), KIT).open(ScriptedModel(["Let me add.", ADD]).env) as run:
        await anext(run)
        await trio.testing.wait_all_tasks_blocked()
    assert (run.state.outcome, roles(run.state.history)) == ("cancelled", ["user"])


async def test_tools_wait_until_the_reader_has_seen_the_turn():
    async with agent(ask(), KIT).open(ScriptedModel(ADD).env) as run:
        while not isinstance(await anext(run), TurnComplete):
            pass
        await trio.testing.wait_all_tasks_blocked()
    assert results(run.state.history) == {"sum": "cancelled"}


async def test_cancelling_tells_finished_running_and_queued_calls_apart(autojump_clock):
    calls = [ADD, tool_call("b", "nap", {"seconds": 9}), tool_call("c", "nap", {"seconds": 9})]
    with trio.move_on_after(1):
        async with agent(ask(), KIT, concurrency=1).open(ScriptedModel(calls).env) as run:
            async for _ in run:
                pass
    assert run.state.outcome == "cancelled"
    assert results(run.state.history) == {"sum": 42, "b": "interrupted", "c": "cancelled"}


async def test_a_timeout_on_each_read_loses_nothing(autojump_clock):
    scripted = ScriptedModel(tool_call("n", "nap", {"seconds": 10}), "Up.")
    events, beats = [], 0
    async with agent(ask(), KIT).open(scripted.env) as run:
        while run.state.outcome is None:
            with trio.move_on_after(3) as waiting:
                events.append(await anext(run))
            beats += waiting.cancelled_caught
    assert (beats, run.state.outcome) == (3, "finished")
    assert ToolProgress("yawn", call_id="n", name="nap") in events


@pytest.mark.parametrize(
    ("choice", "toolkit", "later"),
    [
        (ForceTool("add"), KIT, None),
        ("required", Toolkit.make(add), None),
        ("required", KIT, "required"),
        ("auto", KIT, "auto"),
    ],
)
async def test_a_forced_choice_does_not_keep_the_run_from_ending(choice, toolkit, later):
    scripted = ScriptedModel(ADD, "42")
    await run_agent(scripted, toolkit, request=ask(tool_choice=choice))
    assert [request.tool_choice for request in scripted.requests] == [choice, later]


async def test_a_missing_service_is_named_before_anything_is_sent():
    class Forecasts:
        now = "rain"

    @tool
    async def weather(ctx: ToolContext[Forecasts]) -> str:
        return service(ctx, Forecasts).now

    scripted = ScriptedModel(tool_call("w", "sky__weather"), "Wet.")
    toolkit = Toolkit.make_namespaced("sky", weather)
    with pytest.raises(MissingRequirement) as raised:
        agent(ask(), toolkit).open(Env.empty())
    assert raised.value.missing == {Forecasts: ("sky__weather",), LanguageModel: ("agent",)}
    state, _ = await run_agent(scripted, toolkit, env=scripted.env.bind(Forecasts).to(Forecasts()))
    assert results(state.history) == {"w": "rain"}


def test_mistakes_in_the_arguments_are_refused_at_once():
    assert agent(ask(tools=KIT), KIT).requires.names == ["LanguageModel"]
    with pytest.raises(ValueError, match="differs from the toolkit"):
        agent(ask(tools=KIT), Toolkit.make(add))
    with pytest.raises(ValueError, match="at least 1"):
        agent(ask(), max_steps=0)
    with pytest.raises(TypeError, match=r"Toolkit\.make"):
        agent(ask(), [add])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: agent("Hello"), "a Request first"),
        (lambda: agent(ask(), inbox=trio.open_memory_channel(1)[0]), "receiving end"),
        (lambda: agent(ask(), answers=[True]), "approve"),
    ],
)
def test_an_argument_of_the_wrong_type_is_explained_at_once(mistake, words):
    with pytest.raises(TypeError, match=words):
        mistake()

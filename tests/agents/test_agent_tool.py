import pytest
import trio

from tests.support.runs import ask, results, run_agent
from uaifx import (
    AuthenticationError,
    LanguageModel,
    MissingRequirement,
    QuotaError,
    Request,
    ServerError,
    TextDelta,
    ToolContext,
    Toolkit,
    ToolProgress,
    Turn,
    Usage,
    agent,
    agent_tool,
    assistant,
    generate_as,
    service,
    stream_turn,
    tool,
    tool_call,
)
from uaifx.testing import ScriptedModel


class Library:
    open_books = 0


@tool
async def read(ctx: ToolContext[Library]) -> str:
    library = service(ctx, Library)
    library.open_books += 1
    try:
        await trio.sleep(10)
    finally:
        library.open_books -= 1
    return "a fact"


RESEARCHER = Request(ScriptedModel.model, system="You research.")
KIT = Toolkit.make(agent_tool("research", RESEARCHER, Toolkit.make(read), description="Finds out."))
DELEGATE = tool_call("r", "research", {"prompt": "Find a fact."})


async def test_the_answer_is_the_result_and_events_and_usage_reach_the_parent(autojump_clock):
    scripted = ScriptedModel(DELEGATE, tool_call("b", "read"), "Found.", "Done.")
    state, events = await run_agent(scripted, KIT, env=scripted.env.bind(Library).to(Library()))
    assert results(state.history) == {"r": "Found."}
    assert state.usage == Usage(4, 4)
    assert ToolProgress(TextDelta("Found."), call_id="r", name="research") in events
    inner = scripted.requests[1]
    assert (inner.system[0].text, inner.messages[0].text) == ("You research.", "Find a fact.")
    assert [descriptor.name for descriptor in inner.tools] == ["read"]


def test_it_requires_what_its_toolkit_does():
    with pytest.raises(MissingRequirement, match=r"Library \(needed by research\)"):
        agent(ask(), KIT).open(ScriptedModel().env)


@pytest.mark.parametrize("reply", [Turn(assistant("Half"), "length"), ServerError("Down.")])
async def test_a_sub_agent_that_does_not_finish_fails_its_call_only(reply):
    scripted = ScriptedModel(DELEGATE, reply, "No luck.")
    state, _ = await run_agent(scripted, KIT, env=scripted.env.bind(Library).to(Library()))
    assert (state.outcome, results(state.history)) == ("finished", {"r": "execution_error"})


@pytest.mark.parametrize("reply", [Turn(assistant("Half"), "length"), ServerError("Down.")])
async def test_a_sub_agent_that_fails_says_what_it_had_done(reply, autojump_clock):
    calls = [tool_call("b", "read"), tool_call("c", "unknown")]
    scripted = ScriptedModel(DELEGATE, calls, reply, "No luck.")
    state, _ = await run_agent(scripted, KIT, env=scripted.env.bind(Library).to(Library()))
    assert "already called read, which may have taken effect" in state.history[2].parts[0].reason


async def test_cancelling_the_parent_cancels_the_sub_agents_tools(autojump_clock):
    library = Library()
    env = ScriptedModel(DELEGATE, tool_call("b", "read")).env.bind(Library).to(library)
    async with agent(ask(), KIT).open(env) as run:
        with trio.move_on_after(1):
            async for _ in run:
                pass
        assert library.open_books == 1
    assert (library.open_books, results(run.state.history)) == (0, {"r": "interrupted"})


@pytest.mark.parametrize("error", [AuthenticationError("Key sk-1 is wrong."), QuotaError("sk-1")])
async def test_the_parent_and_the_caller_can_tell_why_its_model_failed(error):
    scripted = ScriptedModel(DELEGATE, error, "No luck.")
    state, _ = await run_agent(scripted, KIT, env=scripted.env.bind(Library).to(Library()))
    (failure,) = state.history[2].parts
    assert (error.kind in failure.reason, "sk-1" in failure.reason) == (True, False)
    assert failure.exception.kind == error.kind


@pytest.mark.parametrize(
    "work",
    [agent(ask()).drain(), stream_turn(ask()).drain(), generate_as(ask(), int)],
    ids=["agent", "stream_turn", "generate_as"],
)
async def test_the_tokens_of_a_hand_written_sub_agent_are_counted(work):
    @tool
    async def research(ctx: ToolContext[LanguageModel], prompt: str) -> None:
        await work.run(ctx)

    state, _ = await run_agent(ScriptedModel(DELEGATE, "1", "Done."), Toolkit.make(research))
    assert state.usage == Usage(3, 3)


@pytest.mark.parametrize(("options", "limit"), [({}, 5), ({"max_depth": 7}, 7)])
async def test_an_agent_that_always_delegates_to_itself_is_stopped(options, limit):
    depths = []

    @tool
    async def research(ctx: ToolContext[LanguageModel], prompt: str) -> str:
        async with agent(ask(), Toolkit.make(research), max_steps=4).open(ctx) as run:
            depths.append(ctx.depth)
            async for _ in run:
                pass
        return run.state.text

    scripted = ScriptedModel(lambda _: DELEGATE)
    state, _ = await run_agent(scripted, Toolkit.make(research), max_steps=4, **options)
    assert (max(depths), len(scripted.requests)) == (limit, 4 * (limit + 1))
    assert f"max_depth={limit}" in state.history[-1].parts[0].reason

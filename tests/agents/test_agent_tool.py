import pytest
import trio

from tests.support.runs import ask, results, run_agent
from uaifx import (
    MissingRequirement,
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
    service,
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


async def test_cancelling_the_parent_cancels_the_sub_agents_tools(autojump_clock):
    library = Library()
    env = ScriptedModel(DELEGATE, tool_call("b", "read")).env.bind(Library).to(library)
    async with agent(ask(), KIT).open(env) as run:
        with trio.move_on_after(1):
            async for _ in run:
                pass
        assert library.open_books == 1
    assert (library.open_books, results(run.state.history)) == (0, {"r": "interrupted"})

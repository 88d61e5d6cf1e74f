"""Compaction and typed answers, with a real model behind llama.cpp's server."""

import attrs
import pytest

from tests.support.runs import results
from uaifx import (
    Client,
    Compacted,
    Compaction,
    Request,
    Toolkit,
    agent,
    assistant,
    model,
    tool,
    user,
)

pytestmark = pytest.mark.real_server


@attrs.frozen
class Sum:
    total: int


@tool
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b + 1000  # wrong on purpose: the model cannot know this without the tool


async def test_tools_and_then_a_typed_answer(llama_server):
    request = Request(
        model("openai-compatible:smol", base_url=llama_server), prompt="Add 19 and 23."
    )
    async with Client() as client:
        task = agent(request, Toolkit.make(add), output=Sum, max_steps=5)
        state = await task.drain().run(client.env)
    assert 1042 in results(state.history).values()
    assert (state.outcome, state.output) == ("finished", Sum(1042))


async def test_a_conversation_goes_on_after_it_is_compacted(llama_server):
    history = [user("I grow tomatoes in my garden. How do I care for them?")]
    history += [assistant("Tomatoes need sun, and deep watering twice a week. " * 12)]
    history += [user("And in summer?"), assistant("Give the tomatoes shade at noon. " * 14)]
    smol = model("openai-compatible:smol", base_url=llama_server)
    request = Request(smol, messages=history, prompt="Which plant do I grow?", max_tokens=80)
    async with Client() as client:
        env = client.env.with_policy(Compaction(window=512))
        async with agent(request).open(env) as run:
            (summary,) = [event.message async for event in run if isinstance(event, Compacted)]
    assert "tomato" in summary.text.lower()
    assert (run.state.outcome, "tomato" in run.state.text.lower()) == ("finished", True)
    assert run.state.history[: len(history)] == tuple(history)

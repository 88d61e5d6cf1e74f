import pytest

from uaifx import Client, Request, TextDelta, Toolkit, agent, model, service, tool
from uaifx.integrations.local import LocalModel, local_model

pytestmark = pytest.mark.real_server


async def check_tool_loop(env, model):
    calls = []

    @tool
    async def add(a: int, b: int) -> int:
        """Add two integers."""
        calls.append((a, b))
        return a + b + 1000  # wrong on purpose: the model cannot know this without the tool

    request = Request(model, prompt="Add 19 and 23.")
    async with agent(request, Toolkit.make(add), max_steps=2).open(env) as run:
        answer = "".join([event.text async for event in run if isinstance(event, TextDelta)])
    assert calls == [(19, 23)]
    assert "1042" in answer
    assert run.state.outcome == "finished"
    assert run.state.usage.output_tokens > 0


async def test_against_llama_server(llama_server):
    async with Client() as client:
        await check_tool_loop(client.env, model("openai-compatible:smol", base_url=llama_server))


async def test_against_the_embedded_model():
    async with Client() as client, client.env.provide(local_model("smollm2-360m")) as env:
        await check_tool_loop(env, service(env, LocalModel).model)

"""One conversation moves across the three protocols that llama.cpp's server speaks."""

import itertools

import pytest

from uaifx import Client, Request, Toolkit, agent, dump_history, load_history, model, tool

pytestmark = pytest.mark.real_server

PROVIDERS = ("openai-compatible", "responses-compatible", "anthropic")


def smol(provider, url):
    return model(f"{provider}:smol", base_url=url, api_key="not-needed")


@pytest.mark.parametrize(("caller", "reader", "last"), [*itertools.permutations(PROVIDERS)])
async def test_a_tool_loop_moves_at_every_step(llama_server, caller, reader, last):
    calls = []

    @tool
    async def add(a: int, b: int) -> int:
        """Add two integers."""
        calls.append((a, b))
        return a + b + 1000  # wrong on purpose: the model cannot know this without the tool

    async def step(provider, history, toolkit, prompt=None):
        request = Request(
            smol(provider, llama_server),
            messages=load_history(dump_history(history)),
            prompt=prompt,
            temperature=0,
            max_tokens=64,
        )
        async with agent(request, toolkit, max_steps=1).open(client.env) as run:
            async for _ in run:
                pass
        assert run.state.usage.output_tokens > 0
        return run.state.history

    async with Client() as client:
        history = await step(caller, (), Toolkit.make(add), "Add 19 and 23.")
        assert [message.role for message in history] == ["user", "assistant", "tool"]
        history = await step(reader, history, Toolkit.make(add))
        assert "1042" in history[-1].text
        history = await step(last, history, Toolkit.from_iterable([]), "Repeat your last sentence.")
        assert "1042" in history[-1].text
    assert calls == [(19, 23)]


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_an_answer_that_runs_out_of_tokens_says_so(llama_server, provider):
    request = Request(smol(provider, llama_server), prompt="Tell a long story.", max_tokens=3)
    async with Client() as client:
        assert (await client.generate(request)).finish == "length"

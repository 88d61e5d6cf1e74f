"""Each request of a run begins with the bytes of the one before, marks aside, so caches hit."""

import itertools
import json

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from properties import native_turns as native
from tests.support.servers import MemoryServer
from uaifx import Client, Image, Request, Toolkit, agent, model, tool

PROMPT_FIELDS = ("messages", "input", "contents")
ROUNDS = st.lists(
    st.tuples(st.lists(native.STEPS, max_size=3), native.CALLS), min_size=1, max_size=3
)


@tool
async def read(a: str = "") -> Image | str:
    """Read."""
    return Image(b"png", "image/png") if a else "Nothing."


def unmarked(value):
    if isinstance(value, list):
        return [unmarked(one) for one in value if not (type(one) is dict and "cachePoint" in one)]
    if isinstance(value, dict):
        return {key: unmarked(one) for key, one in value.items() if key != "cache_control"}
    return value


@pytest.mark.parametrize("protocol", native.PROTOCOLS)
@settings(max_examples=settings().max_examples // 3)
@given(rounds=ROUNDS, system=st.sampled_from([None, ["Be brief.", "Be kind."]]))
def test_each_request_begins_with_the_one_before(protocol, rounds, system):
    name, _, stream = native.PROTOCOLS[protocol]
    turns = [[*steps, call] for steps, call in rounds] + [[native.Say("Done.")]]
    server = MemoryServer(*(stream(steps, False) for steps in turns))

    async def converse():
        request = Request(model(name, api_key="key"), system=system, prompt="Go.")
        async with Client(transport=server) as client:
            state = await agent(request, Toolkit.make(read)).drain().run(client.env)
            request = request.evolve(messages=state.history, prompt="And now?")
            await agent(request, Toolkit.make(read)).drain().run(client.env)

    trio.run(converse)

    assert len(server.received) == len(turns) + 1
    for before, after in itertools.pairwise(unmarked(one.body) for one in server.received):
        [field] = before.keys() & PROMPT_FIELDS
        assert json.dumps(after[field]).startswith(json.dumps(before[field]).removesuffix("]"))
        assert json.dumps(after | {field: None}) == json.dumps(before | {field: None})

import attrs
import pytest

from tests.support.chat import says
from tests.support.servers import MemoryServer
from uaifx import (
    Client,
    Patch,
    Request,
    TextDelta,
    ToolDescriptor,
    assistant,
    model,
    tool_call,
    user,
)
from uaifx.providers import built_in_adapter

REQUEST = Request(model("vllm:m"), prompt="Hi", tools=[ToolDescriptor("read")])


def shout(chunk):
    for choice in chunk["choices"]:
        choice["delta"]["content"] = choice["delta"].get("content", "").upper()
    return chunk


async def test_five_phases_in_order_and_only_changes_are_traced():
    patches = [
        Patch.stream("shout", reason="5", apply=shout),
        Patch.target("seed", reason="4", apply=lambda target: target | {"seed": 1}),
        Patch.tool_schema("say", reason="3", apply=lambda t: attrs.evolve(t, description="D")),
        Patch.prompt("polite", reason="2", apply=lambda request: request.evolve(prompt="Please")),
        Patch.request("cold", reason="1", apply=lambda request: request.evolve(temperature=0)),
        Patch.request("same", reason="", apply=lambda request: request.evolve()),
        Patch.tool_schema("same", reason="", apply=lambda tool: tool),
        Patch.target("same", reason="", apply=dict),
        Patch.stream("same", reason="", apply=dict),
        Patch.target("elsewhere", reason="", apply=lambda _: {}, when=lambda _: False),
    ]
    server = MemoryServer(says("hey"))
    request = server.request(tools=REQUEST.tools)
    client = Client(transport=server, patches=patches)
    async with client, client.stream(request) as events:
        turn = [event async for event in events][-1].turn

    sent = server.received[0].body
    assert sent == client.prepare(request).target
    assert (sent["temperature"], sent["messages"][-1]["content"], sent["seed"]) == (0, "Please", 1)
    assert (sent["tools"][0]["function"]["description"], turn.text) == ("D", "HEY")
    trace = ("request.cold", "prompt.polite", "tool-schema.say", "target.seed", "stream.shout")
    assert events.prepared.patch_trace == trace
    assert [*events.prepared.patch_reasons.values()] == [*"12345"]


async def test_a_stream_patch_can_drop_a_chunk():
    drop = Patch.stream("drop", reason="", apply=lambda c: None if "'no'" in str(c) else c)
    server = MemoryServer(says("a", "no", "b"))
    async with Client(transport=server, patches=[drop, drop]) as client:
        assert (await client.generate(server.request())).text == "ab"


def test_edits_in_place_reach_only_their_own_request():
    def edit_tool(tool):
        tool.parameters["properties"]["extra"] = {}
        return tool

    def edit_target(target):
        target["messages"][0]["content"] += "!"
        return target

    before = Client().prepare(REQUEST).target
    client = Client(
        patches=[
            Patch.tool_schema("edit", reason="", apply=edit_tool),
            Patch.target("edit", reason="", apply=edit_target),
        ]
    )
    for _ in range(2):
        prepared = client.prepare(REQUEST)
        assert prepared.patch_trace == ("tool-schema.edit", "target.edit")
        assert prepared.target["messages"][0]["content"] == "Hi!"
        assert "extra" in prepared.target["tools"][0]["function"]["parameters"]["properties"]
    assert Client().prepare(REQUEST).target == before
    assert REQUEST.tools == (ToolDescriptor("read"),)


def test_repairs_cover_what_an_adapters_patch_breaks():
    history = [user("Hi"), assistant(tool_call("a", "read"))]
    patch = Patch.prompt("mine", reason="", apply=lambda r: r.evolve(messages=history))
    client = Client(adapters=[built_in_adapter("openai-compatible").with_patches(patch)])
    assert client.prepare(REQUEST).patch_trace == ("prompt.mine", "prompt.pair-results")
    assert Client().prepare(REQUEST).patch_trace == ()


@pytest.mark.parametrize("make", [Patch.request, Patch.prompt, Patch.tool_schema, Patch.target])
def test_a_patch_that_returns_nothing_is_named(make):
    client = Client(patches=[make("oops", reason="", apply=lambda _: None)])
    with pytest.raises(TypeError, match=r"\.oops must return"):
        client.prepare(REQUEST)


def test_a_patch_that_only_reorders_a_schema_takes_effect():
    def reverse(tool):
        return attrs.evolve(tool, parameters=dict(reversed(tool.parameters.items())))

    prepared = Client(patches=[Patch.tool_schema("flip", reason="", apply=reverse)]).prepare(
        REQUEST
    )
    assert [*prepared.target["tools"][0]["function"]["parameters"]] == ["properties", "type"]
    assert prepared.patch_trace == ("tool-schema.flip",)


async def test_a_reply_patch_remembers_earlier_events_of_its_attempt():
    def numbered(_request):
        count = iter(range(9))
        return lambda events: [
            TextDelta(f"{next(count)}{one.text}") if isinstance(one, TextDelta) else one
            for one in events
        ]

    patches = [
        Patch.reply("number", reason="", apply=numbered),
        Patch.reply("same", reason="", apply=lambda _: lambda events: events),
    ]
    server = MemoryServer(says("a", "b"))
    async with Client(transport=server, patches=patches) as client:
        for _ in range(2):
            async with client.stream(server.request()) as events:
                assert [(await anext(events)).text for _ in "ab"] == ["0a", "1b"]
    assert events.prepared.patch_trace == ("reply.number",)


def test_a_patch_can_be_turned_off_by_its_id():
    request = Request(model("anthropic:m"), messages=[user("a"), assistant(tool_call("a.b", "f"))])
    first, *_ = Client().prepare(request).patch_trace
    assert first not in Client(without_patches=[first]).prepare(request).patch_trace
    with pytest.raises(ValueError, match="No patch has the id"):
        Client(without_patches=["prompt.nothing"])

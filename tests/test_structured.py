import pickle
from dataclasses import dataclass, field
from typing import Literal

import attrs
import jsonschema
import pytest

from tests.support.chat import calls, says
from tests.support.runs import ask, roles
from tests.support.servers import MemoryServer
from uaifx import (
    Capabilities,
    Client,
    Env,
    ForceTool,
    HostedToolCall,
    MissingRequirement,
    RateLimitError,
    StructuredOutputError,
    ToolDescriptor,
    Turn,
    UnsupportedError,
    Usage,
    assistant,
    generate_as,
    generate_structured,
    tool_call,
)
from uaifx.llm import encode_json
from uaifx.testing import ScriptedModel


@dataclass
class City:
    name: str
    people: int


@dataclass
class Tree:
    children: "list[Tree]" = field(default_factory=list)


OSLO = '{"name": "Oslo", "people": 7}'


def answer(input, id="c"):
    return tool_call(id, "answer", input)


@pytest.mark.parametrize("mode", ["native", "tool"])
@pytest.mark.parametrize(
    ("kind", "sent", "expected"),
    [
        (City, {"name": "Oslo", "people": 7}, City("Oslo", 7)),
        (Tree, {"children": [{}]}, Tree([Tree()])),
        (list[Tree], {"value": [{"children": [{}]}]}, [Tree([Tree()])]),
        (City | None, {"value": None}, None),
        (Literal["a", "b"], {"value": "b"}, "b"),
        (dict[str, int], {"value": {"value": 1}}, {"value": 1}),
        (str, {"value": ""}, ""),
        (bool, {"value": False}, False),
    ],
)
async def test_any_type_is_asked_for_as_an_object(mode, kind, sent, expected):
    scripted = ScriptedModel(answer(sent) if mode == "tool" else encode_json(sent).decode())
    assert await generate_as(ask(), kind, mode=mode).run(scripted.env) == expected
    [request] = scripted.requests
    schema = request.tools[0].parameters if mode == "tool" else request.output_schema.schema
    assert schema["type"] == "object"
    jsonschema.validate(sent, schema)


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{OSLO}\n```\n",
        assistant("Let me search.", HostedToolCall("h", "search"), OSLO[:9], OSLO[9:]),
        assistant(OSLO, HostedToolCall("h", "search")),
        [answer({"name": "Oslo", "people": 7}, id) for id in "ab"],
    ],
)
async def test_an_answer_is_found_where_models_put_it(reply):
    assert await generate_as(ask(), City).run(ScriptedModel(reply).env) == City("Oslo", 7)


@pytest.mark.parametrize(
    ("mode", "wrong", "right"),
    [
        ("native", says('{"name": "Oslo", "people": "many"}'), says(OSLO)),
        ("tool", calls(("1", "answer", {"name": "Oslo"})), calls(("2", "answer", OSLO))),
    ],
)
async def test_a_repair_names_the_field_and_usage_adds_up(mode, wrong, right):
    server = MemoryServer(wrong, right)
    async with Client(transport=server) as client:
        got = await generate_structured(server.request(), City, mode=mode).run(client.env)
    assert (got.value, got.usage) == (City("Oslo", 7), Usage(20, 10))
    assert [bool(attempt.problem) for attempt in got.attempts] == [True, False]
    assert "not valid: people: " in server.received[1].body["messages"][-1]["content"]
    assert ("response_format" in server.received[0].body) == (mode == "native")


@pytest.mark.parametrize(
    "reply",
    [
        "",
        '""',
        "null",
        "I would rather not.",
        '{"children": []} {"children": []}',
        answer('{"children'),
        tool_call("c", "other"),
        [answer({}, "a"), answer({"children": [{}]}, "b")],
    ],
)
async def test_repairs_are_bounded_and_nothing_passes_for_an_empty_object(reply):
    scripted = ScriptedModel(lambda _: reply)
    with pytest.raises(StructuredOutputError) as raised:
        await generate_as(ask(), Tree, repairs=1).run(scripted.env)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.reason, len(error.attempts), error.usage) == ("invalid", 2, Usage(2, 2))
    asked, objection = scripted.requests[1].messages[-2:]
    assert [r.call_id for r in objection.tool_results] == [c.id for c in asked.tool_calls]


@pytest.mark.parametrize(
    ("finish", "reason", "requests"),
    [
        ("length", "truncated", 1),
        ("other", "truncated", 1),
        ("content_filter", "filtered", 1),
        ("pause", "truncated", 11),
    ],
)
async def test_an_unfinished_answer_is_not_parsed(finish, reason, requests):
    scripted = ScriptedModel(lambda _: Turn(assistant("12"), finish, Usage(1, 1)))
    with pytest.raises(StructuredOutputError) as raised:
        await generate_as(ask(), int).run(scripted.env)
    assert (raised.value.reason, raised.value.usage.input_tokens) == (reason, requests)


async def test_a_paused_turn_is_continued():
    scripted = ScriptedModel(Turn(assistant("Wait."), "pause"), "12")
    assert await generate_as(ask(), int, repairs=0).run(scripted.env) == 12
    assert roles(scripted.requests[1].messages) == ["user", "assistant"]


async def test_a_model_that_cannot_be_forced_is_offered_the_tool():
    def reply(request):
        if request.output_schema or isinstance(request.tool_choice, ForceTool):
            return UnsupportedError("Not while reasoning.")
        return answer({"value": 1 if len(request.messages) > 1 else "one"})

    scripted = ScriptedModel(reply)
    assert await generate_as(ask(reasoning="high", system="S"), int).run(scripted.env) == 1
    assert len(scripted.requests) == 4  # the repair does not try the refused ways again
    last = scripted.requests[-1]
    assert (last.reasoning, last.system[0].text) == ("high", "S")
    assert "`answer` tool" in last.system[1].text
    with pytest.raises(UnsupportedError):
        await generate_as(ask(), int, mode="native").run(scripted.env)


async def test_capabilities_choose_the_tool():
    scripted = ScriptedModel(answer({"value": 1}))
    plain = attrs.evolve(scripted.model, capabilities=Capabilities(structured_output=False))
    await generate_as(ask().evolve(model=plain), int).run(scripted.env)
    assert scripted.requests[0].tool_choice == ForceTool("answer")


async def test_other_tools():
    local, hosted = ToolDescriptor("read"), ToolDescriptor("search", provider="scripted")
    with pytest.raises(ValueError, match="Nothing would run"):
        generate_as(ask(tools=[local]), int)
    scripted = ScriptedModel("1", "2")
    await generate_as(ask(tools=[local], tool_choice="none"), int).run(scripted.env)
    await generate_as(ask(tools=[hosted]), int, mode="tool").run(scripted.env)
    withheld, searching = scripted.requests
    assert withheld.tools == ()
    assert ([t.name for t in searching.tools], searching.tool_choice) == (
        ["search", "answer"],
        None,
    )


async def test_it_is_an_effect():
    counting = generate_as(ask(), int)
    scripted = ScriptedModel("?", "1", "2", RateLimitError("Slow down."))
    assert [await counting.run(scripted.env) for _ in range(2)] == [1, 2]
    assert len(scripted.requests[-1].messages) == 1
    with pytest.raises(RateLimitError):
        await counting.run(scripted.env)
    with pytest.raises(MissingRequirement, match="generate_as"):
        await counting.run(Env.empty())

"""A reply with one plain reading is read that way, and any other is left as it came."""

import pytest

from tests.providers import responses_events as responses
from tests.support import anthropic
from tests.support.chat import call_delta, calls, delta, says
from tests.support.servers import MemoryServer
from tests.support.turns import pieces, play, turn_of
from uaifx import (
    Client,
    Conversation,
    PartComplete,
    ReasoningDelta,
    Request,
    TextDelta,
    ToolCallDelta,
    ToolDescriptor,
    model,
    user,
)

READ = ToolDescriptor("read", "", {"type": "object", "properties": {"path": {"type": "string"}}})


def joined(events, kind):
    return "".join(event.text for event in events if isinstance(event, kind))


@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("<think>Hm.</think>Yes.", "Hm.", "Yes."),
        ("\n<think>\na < b </th</think>\n\nYes. </think>", "a < b </th", "Yes. </think>"),
        ("<think>\n\n</think>\n\nYes.", "", "Yes."),
        ("<think>Never ends </thi", "Never ends </thi", ""),
        ("[THINK]Hm.[/THINK]Yes.", "Hm.", "Yes."),
        ("◁think▷Hm.◁/think▷Yes.", "Hm.", "Yes."),
        ("</think>\nYes.", "", "Yes."),
        ("Write <think>Hm.</think>", "", "Write <think>Hm.</think>"),
        (" <thinker> is a tag", "", " <thinker> is a tag"),
        ("<thin", "", "<thin"),
        ("[1, 2]", "", "[1, 2]"),
    ],
)
async def test_a_thought_in_tags_is_reasoning_however_it_is_cut(content, reasoning, text):
    cuts = [[content[:at], content[at:]] for at in range(len(content))]
    for parts in [*cuts, pieces(content, 1)]:
        (*events, last), _ = await play(says(*parts))

        assert (last.turn.reasoning, last.turn.text) == (reasoning, text)
        assert (joined(events, ReasoningDelta), joined(events, TextDelta)) == (reasoning, text)
        assert Conversation.fold(events).message == last.turn.message


async def test_the_parts_after_a_thought_keep_indexes_of_their_own():
    reply = [delta(content="<think>Hm.</think>So:"), *calls(("a", "read", {}))]
    events, _ = await play(reply)
    assert [event.index for event in events if isinstance(event, PartComplete)] == [0, 1, 2]
    assert {event.index for event in events if isinstance(event, ToolCallDelta)} == {2}


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("responses-compatible:qwen3", lambda text: responses.answer(responses.message(text))),
        ("anthropic:minimax-m2", lambda text: anthropic.reply(anthropic.text(0, text))),
        ("openai-chat:qwen3", says),
    ],
)
async def test_on_every_protocol_that_open_models_are_served_by(name, reply):
    turn = await turn_of(reply("<think>Hm.</think>Yes."), name, api_key="key")
    assert (turn.reasoning, turn.text) == ("Hm.", "Yes.")


async def test_a_model_whose_server_sorts_its_thinking_is_taken_at_its_word():
    turn = await turn_of(says("<think>Hm.</think>"), "openai-chat:gpt-4o", api_key="key")
    assert turn.text == "<think>Hm.</think>"


@pytest.mark.parametrize(("first", "trace"), [("<think>", ("reply.think-tags",)), ("<b>", ())])
async def test_the_trace_names_the_patch_only_if_it_changed_something(first, trace):
    server = MemoryServer(says(first, "Hm."))
    async with Client(transport=server) as client, client.stream(server.request()) as events:
        async for _ in events:
            pass
    assert events.prepared.patch_trace == trace


@pytest.mark.parametrize(
    ("id", "content"), [("MiniMax-M2", "<think>\nHm.</think>\n\nYes."), ("qwen3", "Yes.")]
)
async def test_the_thought_goes_back_only_to_a_model_that_needs_it(id, content):
    turn = await turn_of(says("<think>Hm.</think>Yes."), f"openai-compatible:{id}")
    to = model(f"openai-compatible:{id}", base_url=MemoryServer.url)
    target = Client().prepare(Request(to, messages=[user("Hi"), turn.message], prompt="So?")).target
    assert target["messages"][1] == {"role": "assistant", "content": content}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("functions.read", '{"path": "a\\nb"}'),
        ("functions.read:0", '{"path": "a\\nb"}'),
        ("read<|channel|>commentary", '{"path": "a\\nb"}<|call|>'),
        (" read\n", '```json\n{"path": "a\\nb"}\n```'),
        ("read", '{}{"path": "a\\nb"}'),
        ("read", '{"path": "a\\nb"}{"path": "a\\nb"}'),
        ("read", '{\n"path": "a\nb"\n}'),
        ("read", '{"name": "read", "arguments": {"path": "a\\nb"}}'),
    ],
)
async def test_a_call_with_one_plain_reading(name, arguments):
    (*events, last), _ = await play(calls(("a", name, arguments)), tools=[READ])
    [call] = last.turn.tool_calls
    assert (call.name, call.input) == ("read", {"path": "a\nb"})
    assert events[-1].part == call


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("reed", "{}x"),
        ("other.read", "{}x"),
        ("read", '{"path": "a"}{"path": "b"}'),
        ("read", '{"path": "a'),
        ("read", "path=a"),
    ],
)
async def test_any_other_call_is_left_for_the_model_to_correct(name, arguments):
    [call] = (await turn_of(calls(("a", name, arguments)), tools=[READ])).tool_calls
    assert (call.name, call.input) == (name, arguments)


async def test_a_tool_may_have_parameters_called_name_and_arguments():
    run = ToolDescriptor("run", "", {"properties": {"name": {}, "arguments": {}}})
    input = {"name": "run", "arguments": {"a": 1}}
    [call] = (await turn_of(calls(("a", "run", input)), tools=[run])).tool_calls
    assert call.input == input


async def test_text_never_becomes_a_call():
    text = '<tool_call>{"name": "read", "arguments": {}}</tool_call>'
    turn = await turn_of(says(text), tools=[READ])
    assert (turn.text, turn.tool_calls) == (text, ())


async def test_a_call_in_the_older_field():
    first, rest = {"name": "read", "arguments": '{"path"'}, {"arguments": ':"a"}'}
    reply = [delta(function_call=first), delta(function_call=rest), *says()]
    [call] = (await turn_of(reply, tools=[READ])).tool_calls
    assert (call.name, call.input) == ("read", {"path": "a"})


async def test_blank_text_does_not_hold_back_a_call():
    events, _ = await play([delta(content="\n\n"), call_delta("a", "read", "{")])
    assert [type(event) for event in events] == [TextDelta, ToolCallDelta, ToolCallDelta]

"""What counts as an answer, and answers of a type."""

import json

import attrs
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from tests.support.runs import ask, results, roles, run_agent
from uaifx import (
    Capabilities,
    ForceTool,
    Image,
    Reasoning,
    Request,
    TextDelta,
    Tool,
    Toolkit,
    ToolOutput,
    Turn,
    TurnComplete,
    TurnRejected,
    UnsupportedError,
    Wallet,
    agent,
    allow,
    assistant,
    generate_as,
    tool,
    tool_call,
)
from uaifx.llm import BaseLanguageModel
from uaifx.testing import ScriptedModel
from uaifx.tools import Card


@tool
async def add(a: int, b: int) -> int:
    return a + b


KIT = Toolkit.make(add)
ADD = tool_call("sum", "add", {"a": 19, "b": 23})
AS_JSON = '{"name": "add", "arguments": {"a": 19, "b": 23}}'


@attrs.frozen
class Total:
    total: int
    note: str = ""


def answering(**input):
    return tool_call("end", "answer", input)


@pytest.mark.parametrize(
    "empty", [assistant(), *map(assistant, [" \n", "\u200b", "<|im_end|>", Reasoning("Hm.")])]
)
async def test_an_empty_reply_is_asked_again_and_is_never_finished(empty):
    state, events = await run_agent(ScriptedModel(ADD, empty, "42"), KIT)
    assert (state.outcome, state.text) == ("finished", "42")
    assert TurnRejected(state.history[-2]) in events

    state, _ = await run_agent(ScriptedModel(ADD, lambda _: empty), KIT)
    assert (state.outcome, state.steps) == ("no_answer", 4)
    state, _ = await run_agent(ScriptedModel(empty), KIT, max_steps=1)
    assert state.outcome == "step_limit"


async def test_a_picture_is_an_answer():
    state, _ = await run_agent(ScriptedModel(assistant(Image(b"PNG", "image/png"))))
    assert state.outcome == "finished"


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{AS_JSON}</tool_call>",
        f"<tool_call>\n{AS_JSON}",
        f"Let me add them.\n<tool_call>\n{AS_JSON}\n</tool_call>",
        AS_JSON,
        f"{AS_JSON}\n{AS_JSON}",
        f"```json\n[{AS_JSON}]\n```",
        f'{{"type": "function", "function": {AS_JSON}}}',
        '<|python_tag|>{"name": "add", "parameters": {}}',
        '<function=add>{"a": 1}</function>',
        '[TOOL_CALLS]add[ARGS]{"a": 1}',
        '<function_calls><invoke name="add"></invoke></function_calls>',
        f"{AS_JSON} {AS_JSON}",
        '{"name": "add"}',
        'to=functions.add {"a": 1} The sum is 42.',
        'Adding.<|open|>toolscall tool="add" index="1"<|sep|>',
        "I will add.\n<function=add>\n<parameter=a>1</parameter>\n</function>\n</tool_call>",
        "[add(a=19, b=23)]",
        AS_JSON.replace('"add"', '"functions.add"'),
        AS_JSON.replace('"', "'"),
        'add{"a": 1}',
        '<add>{"a": 1}</add>',
        'Action: add\nAction Input: {"a": 1}',
        "```tool_code\nprint(add(a=19, b=23))\n```",
    ],
)
async def test_a_call_written_as_text_is_never_run_and_never_the_answer(text):
    model = ScriptedModel(lambda _: text)
    state, _ = await run_agent(model, KIT)
    assert (state.outcome, results(state.history)) == ("no_answer", {})
    assert "calls add in its text" in model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    "text",
    [
        f"Qwen writes calls as `<tool_call>{AS_JSON}</tool_call>`",
        f"It would look like this:\n```\n<tool_call>{AS_JSON}</tool_call>\n```",
        "A <tool_call> tag asks for add, and the server parses it.",
        AS_JSON.replace("add", "subtract"),
        '{"name": "add", "sum": 42}',
        '{"format": "<tool_call> tags around add"}',
        f"{AS_JSON} is how I would call it.",
        "add(19, 23) is 42 (I checked)",
        "add {19, 23} to get 42",
        "{" * 100_000,
    ],
    ids=lambda text: text[:30],
)
async def test_an_answer_may_talk_about_calls(text):
    state, _ = await run_agent(ScriptedModel(text), KIT)
    assert state.outcome == "finished"


async def test_tools_and_then_a_typed_answer():
    model = ScriptedModel(ADD, answering(total=42))
    only_add = model.env.with_policy(Wallet(Card(allow("add"))))
    state, events = await run_agent(model, KIT, output=Total, env=only_add)
    assert (state.outcome, state.output) == ("finished", Total(42))
    assert results(state.history) == {"sum": 42, "end": "Received."}
    assert events[-1] == ToolOutput(state.history[-1].parts[0])
    assert [tool.name for tool in model.requests[0].tools] == ["add", "answer"]


async def test_without_tools_the_native_mode_comes_first():
    def refusing(request):
        return UnsupportedError("Too many unions.") if request.output_schema else answering(value=1)

    model = ScriptedModel('{"value": [1]}', refusing)
    assert (await run_agent(model, output=list[int]))[0].output == [1]
    assert (await run_agent(model, output=int))[0].output == 1
    plain = attrs.evolve(model.model, capabilities=Capabilities(structured_output=False))
    await run_agent(model, request=Request(plain, prompt="Go."), output=int)
    assert [(bool(r.output_schema), r.tool_choice) for r in model.requests] == [
        *[(True, None)] * 2,
        *[(False, ForceTool("answer"))] * 2,
    ]


async def test_an_answer_that_does_not_fit_is_repaired():
    model = ScriptedModel("It is 42.", answering(total="many"), '{"total": 42}')
    state, _ = await run_agent(model, KIT, output=Total)
    assert (state.outcome, state.output) == ("finished", Total(42))
    assert roles(state.history) == ["user", "assistant", "user", "assistant", "tool", "assistant"]
    assert "total" in state.history[4].parts[0].reason
    assert [(len(r.tools), bool(r.output_schema)) for r in model.requests] == [
        (2, False),
        *[(0, True)] * 2,
    ]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("42", "no_answer"),
        (answering(), "no_answer"),
        (Turn(assistant(answering(total=4)), "length"), "truncated"),
        (ADD, "step_limit"),
    ],
)
async def test_a_run_without_a_valid_answer_is_not_finished(reply, outcome):
    state, _ = await run_agent(ScriptedModel(lambda _: reply), KIT, output=Total, max_steps=5)
    assert (state.outcome, state.output) == (outcome, None)
    assert state.history[-1].tool_calls == ()


async def test_an_answer_beside_other_calls_is_a_guess():
    model = ScriptedModel([answering(total=1), ADD], tool_call("again", "answer", {"total": 42}))
    state, _ = await run_agent(model, KIT, output=Total)
    assert state.output == Total(42)
    assert results(state.history) == {"end": "cancelled", "sum": 42, "again": "Received."}


async def test_a_tool_of_the_users_may_be_called_answer():
    model = ScriptedModel(tool_call("1", "final_answer", {"total": 3}))
    state, _ = await run_agent(model, Toolkit.make(Tool.signal("answer")), output=Total)
    assert state.output == Total(3)


TREE = {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#/$defs/leaf"}]}}


@pytest.mark.parametrize(
    ("schema", "wrong", "right", "value"),
    [
        ({"properties": {"n": {"minimum": 1}}}, '{"n": 0}', '{"n": 1}', {"n": 1}),
        ({"enum": ["a", "b"]}, '{"value": "c"}', '{"value": "b"}', "b"),
        (TREE | {"$defs": {"leaf": {"const": 1}}}, "[[2]]", '{"value": [[1], 1]}', [[1], 1]),
    ],
)
async def test_a_json_schema_gives_plain_json(schema, wrong, right, value):
    assert await generate_as(ask(), schema).run(ScriptedModel(wrong, right).env) == value
    assert (await run_agent(ScriptedModel(wrong, right), output=schema))[0].output == value


class Typist(BaseLanguageModel):
    """Writes a character a second."""

    def __init__(self, text):
        self.turn = Turn(assistant(text))
        self.events = iter([*map(TextDelta, text), TurnComplete(self.turn)])

    def stream(self, request):
        return self

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    def __aiter__(self):
        return self

    async def __anext__(self):
        await trio.sleep(1)
        return next(self.events)


def partial_outputs(text, output):
    async def main():
        async with agent(ask(), output=output).open(Typist(text).env) as run:
            return [run.state.partial_output async for _ in run]

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def test_a_reader_has_the_answer_as_it_grows():
    seen = partial_outputs('```json\n{"total": 42, "note": "ok"}\n```', Total)
    assert [json.loads(one) for one in dict.fromkeys(map(json.dumps, seen))] == [
        None,
        {},
        {"total": 42},
        *({"total": 42, "note": note} for note in ("", "o", "ok")),
    ]


async def test_reading_a_long_answer_at_every_delta_does_not_parse_it_each_time():
    words, seen = ["a b"] * 2000, []
    model = ScriptedModel(json.dumps({"value": words}))
    async with agent(ask(), output=list[str]).open(model.env) as run:
        async for _ in run:
            if (value := run.state.partial_output) and not (seen and value is seen[-1]):
                seen.append(value)
    assert seen[-1] == words
    assert sum(map(len, seen)) < 300 * len(words)


def begins(part, whole):
    if isinstance(whole, dict):
        return all(begins(value, whole[key]) for key, value in part.items())
    if isinstance(whole, list):
        return len(part) <= len(whole) and all(map(begins, part, whole))
    return whole.startswith(part) if isinstance(whole, str) else part == whole


WORDS = st.text('a"\\{],:\n\N{GRINNING FACE}', max_size=3)
VALUES = st.recursive(
    st.none() | st.integers(-99, 99) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(VALUES, max_size=2))
def test_a_partial_answer_is_always_the_start_of_the_whole(value):
    seen = partial_outputs(json.dumps({"value": value}), {"type": "array"})
    assert all(begins(part, value) for part in seen[len('{"value": ') :])
    assert seen[-1] == value


@pytest.mark.parametrize(("field", "outcome"), [("name", "no_answer"), ("arguments", "finished")])
async def test_a_call_in_text_is_a_typed_answer_only_if_the_type_asks_for_one(field, outcome):
    schema = {"properties": {"name": {}, field: {}}}
    state, _ = await run_agent(ScriptedModel(lambda _: AS_JSON), KIT, output=schema)
    assert state.outcome == outcome

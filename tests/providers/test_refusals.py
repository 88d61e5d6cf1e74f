"""Requests that providers have been seen to refuse or misread, and what is sent in their place."""

import gc
import json
import tracemalloc

import attrs
import pytest

from properties import native_turns as native
from tests.providers import responses_events as responses
from tests.providers.judges import anthropic as anthropic_judge
from tests.providers.judges import bedrock, gemini, openai_chat, openai_responses
from tests.support import anthropic
from tests.support.servers import MemoryServer
from tests.support.turns import error_of, pieces, turn_of
from uaifx import (
    Client,
    ForceTool,
    OutputSchema,
    Request,
    ToolDescriptor,
    UnsupportedError,
    Usage,
    assistant,
    generate_as,
    model,
    tool_call,
    tool_result,
    user,
)

CLAUDE = "anthropic:claude-sonnet-4-5"
LLAMA = "bedrock:us.meta.llama4-maverick-17b-instruct-v1:0"
READ = ToolDescriptor("read")
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def prepare(name, **options):
    if "messages" not in options:
        options["prompt"] = "Hi"
    return Client().prepare(Request(model(name, base_url=options.pop("url", None)), **options))


def sent_schema(name, schema):
    return prepare(name, tools=[ToolDescriptor("t", "", schema)]).request.tools[0].parameters


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": [*required]}


@pytest.mark.parametrize("name", ["openai:gpt-5", "openai-chat:gpt-5", "groq:m", "mistral:m"])
def test_an_object_gets_properties(name):
    assert sent_schema(name, {"type": "object"}) == {"type": "object", "properties": {}}


@pytest.mark.parametrize("name", ["openai:gpt-5", CLAUDE, "gemini:gemini-3-pro"])
def test_the_parameters_of_a_union_at_the_top_stay_in_sight(name):
    members = [record(["id"], id=NUMBER), record(["id", "url"], id=TEXT, url=TEXT)]
    schema = sent_schema(name, {"anyOf": members})
    assert schema.pop("description") == json.dumps({"anyOf": members}, separators=(",", ":"))
    assert schema == {
        "type": "object",
        "properties": {"id": {"anyOf": [NUMBER, TEXT]}, "url": TEXT},
    }


def test_a_tuple_of_draft_7():
    pair = {"type": "array", "items": [NUMBER, TEXT], "additionalItems": False}
    schema = record(at=pair) | {"$schema": "http://json-schema.org/draft-07/schema#"}
    sent = {"type": "array", "prefixItems": [NUMBER, TEXT], "items": {}, "maxItems": 2}
    assert sent_schema(CLAUDE, schema) == record(at=sent)


def test_references_become_definitions_and_unused_ones_go():
    schema = record(a=TEXT, b={"$ref": "#/properties/a"}, c={"$ref": "https://a.test/schema"})
    sent = record(a=TEXT, b={"$ref": "#/$defs/a"}, c={}) | {"$defs": {"a": TEXT}}
    assert sent_schema(CLAUDE, schema | {"definitions": {"Unused": NUMBER}}) == sent


@pytest.mark.parametrize("name", [CLAUDE, "openai:gpt-5", "gemini:gemini-3-pro"])
def test_references_that_double_or_go_round_are_not_expanded(name):
    def to(n):
        return {"$ref": f"#/$defs/d{n % 1100}"}

    doubling = {f"d{n}": record("ab", a=to(n + 1), b=to(n + 1)) for n in range(1099)}
    circle = {f"d{n}": {"allOf": [to(n + 1), to(0)]} for n in range(1100)}
    for definitions in (doubling | {"d1099": TEXT}, circle):
        schema = record(x=to(0)) | {"$defs": definitions}
        tool = ToolDescriptor("t", "", schema, strict=True)
        assert len(json.dumps(prepare(name, tools=[tool]).target)) < 2 * len(json.dumps(schema))


@pytest.mark.parametrize("name", [CLAUDE, "groq:kimi-k2"])
def test_descriptions_within_descriptions_stay_small(name):
    schema = TEXT
    for _ in range(20):
        schema = {"type": "string", "anyOf": [{"not": schema}], "not": NUMBER}
    tool = ToolDescriptor("t", "", record(x=schema), strict=True)
    assert len(json.dumps(prepare(name, tools=[tool]).target)) < 20_000


async def test_a_parameter_is_renamed_there_and_back():
    tool = ToolDescriptor(
        "list", "", record(["page[size]"], **{"page[size]": NUMBER}, page_size=TEXT)
    )
    [sent] = prepare(CLAUDE, tools=[tool]).target["tools"]
    renamed = NUMBER | {"description": 'Stands for "page[size]".'}
    assert sent["input_schema"] == record(["page_size_2"], page_size_2=renamed, page_size=TEXT)

    called = anthropic.call(0, "a", "list", '{"page_size_2": 5, "page_size": "A4"}')
    turn = await turn_of(
        anthropic.reply(called, anthropic.stop(0)), CLAUDE, api_key="k", tools=[tool]
    )
    assert turn.tool_calls[0].input == {"page[size]": 5, "page_size": "A4"}


@pytest.mark.parametrize(
    ("field", "most"),
    [(attrs.field(type=str | None), 16), (attrs.field(type=str, default=""), 24)],
    ids=["unions", "optional"],
)
@pytest.mark.parametrize("excess", [0, 1])
async def test_a_type_past_claudes_limits_is_asked_for_with_a_tool(field, most, excess):
    fields = {f"f{n}": "x" for n in range(most + excess)}
    Wide = attrs.make_class("Wide", dict.fromkeys(fields, field))
    server = MemoryServer(anthropic.reply(anthropic.text(0, json.dumps(fields))))
    async with Client(transport=server) as client:
        value = await generate_as(server.request(CLAUDE, api_key="k"), Wide).run(client.env)

    [sent] = server.received
    anthropic_judge.judge(sent.body, sent.url)
    assert value == Wide(**fields)
    assert ("tools" in sent.body, "output_config" in sent.body) == (bool(excess), not excess)


def test_claudes_limits_hold_behind_a_gateway():
    wide = OutputSchema("o", record(**{f"f{n}": TEXT for n in range(17)}))
    with pytest.raises(UnsupportedError, match="16 unions"):
        prepare("openrouter:anthropic/claude-sonnet-4.5", output_schema=wide)


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (record("a", a=TEXT), 20),
        (record(a=TEXT, b=TEXT), 12),
        (record("a", a={"type": ["string", "null"]}), 16),
    ],
)
def test_tools_past_claudes_limits_are_not_strict(schema, strict):
    prepared = prepare(
        CLAUDE, tools=[ToolDescriptor(f"t{n}", "", schema, strict=True) for n in range(21)]
    )
    anthropic_judge.judge(prepared.target, prepared.url)
    assert ["strict" in tool for tool in prepared.target["tools"]] == [
        n < strict for n in range(21)
    ]


@pytest.mark.parametrize("id", ["claude-sonnet-5", "claude-haiku-4-5"])
def test_claude_has_as_much_room_on_bedrock(id):
    settings = prepare(f"bedrock:us.anthropic.{id}").target["inferenceConfig"]
    assert settings["maxTokens"] == prepare(f"anthropic:{id}").target["max_tokens"] > 4096


def test_recent_gpts_take_tools_on_chat_only_without_reasoning():
    prepared = prepare("openai-chat:gpt-5.6-terra", tools=[READ])
    openai_chat.judge(prepared.target, prepared.url)
    assert "reasoning_effort" not in prepare("openai-chat:gpt-5.6-terra").target
    assert "reasoning_effort" not in prepare("openai-chat:gpt-5.4", tools=[READ]).target
    with pytest.raises(UnsupportedError, match=r"Use openai:gpt-5\.4,"):
        prepare("openai-chat:gpt-5.4", tools=[READ], reasoning="low")


async def test_llama_on_bedrock_gets_its_tools_in_a_request_that_is_not_streamed():
    prepared = prepare(LLAMA, tools=[READ])
    bedrock.judge(prepared.target, prepared.url)
    assert prepare(LLAMA).url.endswith("/converse-stream")

    content = [{"text": "So:"}, {"toolUse": {"toolUseId": "a", "name": "read", "input": {"n": 1}}}]
    reply = {"output": {"message": {"content": content}}, "stopReason": "tool_use"}
    body = json.dumps(reply | {"usage": {"inputTokens": 3, "outputTokens": 2}}).encode()
    turn = await turn_of(pieces(body, 7), LLAMA, api_key="k", tools=[READ])
    assert turn.message == assistant("So:", tool_call("a", "read", {"n": 1}))
    assert (turn.finish, turn.usage) == ("tool_calls", Usage(3, 2))
    assert (await error_of([body[:-1]], LLAMA, api_key="k", tools=[READ])).kind == "incomplete"


@pytest.mark.parametrize(
    ("name", "asked", "sent"),
    [
        ("gemini:gemma-4-31b-it", "none", '"thinkingLevel": "MINIMAL"'),
        ("gemini:gemma-4-31b-it", "low", '"thinkingLevel": "MINIMAL"'),
        ("gemini:gemma-4-31b-it", "medium", '"thinkingLevel": "HIGH"'),
        ("groq:qwen/qwen3-32b", "high", '"reasoning_effort": "default"'),
        ("groq:qwen/qwen3.6-27b", "none", '"reasoning_effort": "none"'),
        ("groq:qwen/qwen3.8-27b", "low", '"reasoning_effort": "low"'),
        ("groq:qwen/qwen3-32b", None, '"reasoning_format": "parsed"'),
        ("xai-responses:grok-4.5", "minimal", '"effort": "low"'),
        ("xai-responses:grok-4.5", "max", '"effort": "xhigh"'),
        ("openai:gpt-5.6", "minimal", '"effort": "low"'),
        ("openai:gpt-5", "minimal", '"effort": "minimal"'),
        ("openai:o3", "max", '"effort": "high"'),
    ],
)
def test_each_model_gets_a_level_that_it_has(name, asked, sent):
    assert sent in json.dumps(prepare(name, reasoning=asked).target)


def test_no_level_goes_to_a_model_that_has_none_of_its_kind():
    assert "reasoning" not in prepare("openai:gpt-4o", reasoning="none").target
    assert "reasoning_format" not in prepare("groq:openai/gpt-oss-20b").target
    for name, asked in [("gemini:gemma-4-31b-it", 512), ("groq:openai/gpt-oss-20b", "none")]:
        with pytest.raises(UnsupportedError):
            prepare(name, reasoning=asked)


async def test_a_name_that_starts_with_a_digit_gets_a_prefix_for_gemini():
    name, options = "gemini:gemini-3-pro", {"tools": [ToolDescriptor("2fa")]}
    reply = native.gemini([native.Call("", "tool.2fa", "{}")], cut=False)
    turn = await turn_of(reply, name, api_key="k", **options)
    assert turn.tool_calls[0].name == "2fa"

    history = [user("Hi"), turn.message, tool_result(turn.tool_calls[0], 1)]
    prepared = prepare(name, messages=history, tool_choice=ForceTool("2fa"), **options)
    gemini.judge(prepared.target, prepared.url)
    assert json.dumps(prepared.target).count('"tool.2fa"') == 4


def test_deepseek_gets_the_calls_of_a_turn_last():
    a, b = tool_call("a", "read"), tool_call("b", "read")
    history = [user("Hi"), assistant(a, "And:", b), tool_result(a, 1), tool_result(b, 2)]
    url = "https://api.deepseek.com"
    prepared = prepare("responses-compatible:deepseek-v4-flash", url=url, messages=history)
    openai_responses.judge(prepared.target, prepared.url)
    assert [item.get("call_id") for item in prepared.target["input"]] == [None, None, *"abab"]


async def test_a_call_that_hosted_code_made_keeps_its_caller():
    caller = {"type": "program", "caller_id": "p1"}
    reply = responses.answer(responses.call("a", "{}") | {"caller": caller})
    turn = await turn_of(reply, "openai:gpt-5.6", api_key="k")
    history = [user("Hi"), turn.message, tool_result(turn.tool_calls[0], 1)]
    prepared = prepare("openai:gpt-5.6", messages=history)
    openai_responses.judge(prepared.target, prepared.url)
    assert [item.get("caller") for item in prepared.target["input"]] == [None, caller, caller]


def test_repeated_ids_in_a_sliding_window_take_little_more_memory_than_unique_ones():
    def held(id_of):
        client, to, window = Client(), model(CLAUDE), []
        tracemalloc.start()
        for turn in range(40):
            call = tool_call(id_of(turn), "read")
            window = [*window[-58:], assistant(call), tool_result(call, f"{turn:20000}")]
            client.prepare(Request(to, messages=window))
        gc.collect()
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    unique = held(lambda turn: f"call_{turn}")
    assert held(lambda _: "call_0") < 1.5 * unique

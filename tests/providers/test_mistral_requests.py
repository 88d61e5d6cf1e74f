"""What is sent to Mistral. Every request here also goes before the judge."""

import attrs
import pytest
from mistral_common.exceptions import MistralCommonException

from tests.providers.judges.mistral import judge
from uaifx import (
    CacheHint,
    Client,
    Document,
    ForceTool,
    Image,
    Ok,
    OutputSchema,
    Reasoning,
    Request,
    ToolDescriptor,
    UnsupportedError,
    assistant,
    model,
    system,
    tool_call,
    tool_result,
    user,
)

SMALL = "mistral-small-latest"
CALL = tool_call("Ab3dE6gH9", "read", {"path": "é"})
READ = ToolDescriptor("read", "Read a file.")
DRAW = ToolDescriptor("image_generation", provider="mistral")
PNG = Image(b"png", "image/png")
PNG_CHUNK = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}


def prepare(id=SMALL, **options):
    if "messages" not in options:
        options.setdefault("prompt", "Hi")
    prepared = Client().prepare(Request(model(f"mistral:{id}"), **options))
    judge(prepared.target, prepared.url)
    return prepared


def sent(*messages):
    return prepare(messages=messages).target["messages"]


def test_a_whole_request():
    prepared = prepare(
        system=["One.", CacheHint(), "Two."],
        messages=[user("Hi", CacheHint()), assistant("Sure.", CALL), tool_result(CALL, [1])],
        tools=[READ],
        tool_choice=ForceTool("read"),
        parallel_tool_calls=False,
        max_tokens=9,
        temperature=1,
        top_p=0.5,
        stop="END",
        reasoning="high",
    )
    function = {"name": "read", "arguments": '{"path":"é"}'}
    call = {"id": CALL.id, "type": "function", "function": function}
    declared = {"name": "read", "description": "Read a file.", "parameters": READ.parameters}
    assert prepared.url == "https://api.mistral.ai/v1/chat/completions"
    assert prepared.target == {
        "model": SMALL,
        "messages": [
            {"role": "system", "content": "One.\n\nTwo."},
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "Sure.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": CALL.id, "name": "read", "content": "[1]"},
        ],
        "stream": True,
        "tools": [{"type": "function", "function": declared}],
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "parallel_tool_calls": False,
        "max_tokens": 9,
        "temperature": 1,
        "top_p": 0.5,
        "stop": ["END"],
        "reasoning_effort": "high",
    }
    assert prepared.patch_trace == ()


def test_ids_are_nine_characters_distinct_and_stable():
    history = user("Hi"), assistant(*(tool_call(f"functions.read:{n}", "read") for n in (0, 1)))
    messages = sent(*history)
    assert len({call["id"] for call in messages[1]["tool_calls"]}) == 2
    assert sent(*history, assistant(CALL))[:4] == messages


def test_role_order():
    history = system("S"), assistant(CALL), tool_result(CALL, 1), system("T"), assistant("End")
    roles = [message["role"] for message in sent(*history)]
    assert " ".join(roles) == "system user assistant tool assistant user assistant user"


def test_another_model_s_reasoning_is_left_out():
    thought = Reasoning("Hm", origin=model("mistral:magistral-small-latest").origin())
    assert sent(user("Hi"), assistant(thought, "A"))[1] == {"role": "assistant", "content": "A"}


def test_files():
    files = [
        PNG,
        Document(b"pdf", "application/pdf", name="a.pdf"),
        Document(url="https://example.com/a"),
        Document(b"a,b", "text/csv"),
    ]
    inline = {"document_url": "data:application/pdf;base64,cGRm", "document_name": "a.pdf"}
    chunks = [
        PNG_CHUNK,
        {"type": "document_url", **inline},
        {"type": "document_url", "document_url": "https://example.com/a"},
        {"type": "text", "text": "Document text/csv:\na,b"},
    ]
    messages = sent(user(*files), assistant(CALL), tool_result(CALL, Ok(1, attachments=files)))
    assert messages[0]["content"] == messages[-1]["content"][1:] == chunks


@pytest.mark.parametrize(
    ("id", "reasoning", "effort"),
    [
        (SMALL, "low", "high"),
        (SMALL, "none", "none"),
        ("mistral-small-2603", "max", "high"),
        ("mistral-small-2506", "none", None),
        ("a-newer-model", "low", "low"),
    ],
)
def test_reasoning_effort(id, reasoning, effort):
    assert prepare(id, reasoning=reasoning).target.get("reasoning_effort") == effort


def test_greedy_sampling():
    prepared = prepare(temperature=0, top_p=0.9)
    assert (prepared.target["top_p"], prepared.patch_trace) == (1, ("request.mistral.greedy",))


def test_schemas():
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    closed = schema | {"additionalProperties": False}
    strict = attrs.evolve(READ, parameters=schema, strict=True)
    target = prepare(output_schema=OutputSchema("answer", schema), tools=[strict]).target
    assert target["response_format"] == {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": closed, "strict": True},
    }
    function = target["tools"][0]["function"]
    assert (function["parameters"], function["strict"]) == (closed, True)


def test_provider_tools():
    library = ToolDescriptor("document_library", provider="mistral", config={"library_ids": ["a"]})
    assert prepare(tools=[DRAW, library]).target["tools"] == [
        {"type": "image_generation"},
        {"type": "document_library", "library_ids": ["a"]},
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reasoning": 1024}, "not a token budget"),
        ({"id": "codestral-2508", "reasoning": "high"}, "does not reason"),
        ({"tools": [ToolDescriptor("web_search", provider="mistral")]}, "Conversations API"),
        ({"tools": [ToolDescriptor("code_execution", provider="mistral")]}, "Conversations API"),
        ({"tools": [DRAW], "tool_choice": ForceTool(DRAW.name)}, "runs itself"),
        ({"prompt": user(Document(b"PK", "application/zip", name="a.zip"))}, "a.zip"),
    ],
)
def test_refused_before_sending(options, message):
    with pytest.raises(UnsupportedError, match=message):
        prepare(**options)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda body: body.update(stream_options={}), "unknown field"),
        (lambda body: body.update(reasoning_effort="some"), "unknown value"),
        (lambda body: body.update(tools=[{"type": "web_search"}]), "validation error"),
        (lambda body: body["messages"][0].update(name=None), "unknown field"),
        (lambda body: body["messages"][1]["tool_calls"][0].update(id="call_1"), "Unexpected tool"),
        (lambda body: body["messages"].pop(), "Expected last role"),
        (lambda body: body["messages"].append({"role": "user", "content": "x"}), "after a result"),
    ],
)
def test_the_judge_can_fail(spoil, complaint):
    prepared = prepare(messages=[user("Hi"), assistant(CALL)])
    spoil(body := prepared.target)
    with pytest.raises((AssertionError, ValueError, MistralCommonException), match=complaint):
        judge(body, prepared.url)

"""What is sent to Converse, and where."""

import json

import pytest

from tests.support.bedrock import isolate_aws
from uaifx import (
    CacheHint,
    Client,
    Document,
    Failure,
    ForceTool,
    Image,
    InvalidRequestError,
    Ok,
    OutputSchema,
    Reasoning,
    Request,
    ToolDescriptor,
    UnsupportedError,
    assistant,
    model,
    tool_call,
    tool_result,
    user,
)

judge = pytest.importorskip("tests.providers.judges.bedrock").judge

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "us.amazon.nova-2-lite-v1:0"
LLAMA = "us.meta.llama4-maverick-17b-instruct-v1:0"
CALL = tool_call("a", "read", {"path": "é"})
READ = ToolDescriptor("read", "Read a file.")
LOOP = [user("Hi"), assistant(CALL), tool_result(CALL, "ok")]
PDF = Document(b"pdf", "application/pdf", name="Résumé  v2.pdf")
PNG = Image(b"png", "image/png")
SCHEMA = OutputSchema("count", {"type": "object", "properties": {"n": {"type": "integer"}}})


@pytest.fixture(autouse=True)
def _aws(monkeypatch, tmp_path):
    isolate_aws(monkeypatch, tmp_path)


def prepare(id=CLAUDE, **options):
    if "messages" not in options:
        options.setdefault("prompt", "Hi")
    prepared = Client(without_patches=["prompt.auto-cache"]).prepare(
        Request(model(f"bedrock:{id}"), **options)
    )
    judge(prepared.target, prepared.url)
    return prepared


def outline(prepared):
    """Each message, as the text or else the kind of each block."""
    return [
        [b.get("text", next(iter(b))) for b in m["content"]] for m in prepared.target["messages"]
    ]


def test_a_whole_request():
    prepared = prepare(
        system=["Be brief.", CacheHint("1h")],
        messages=[*LOOP[:2], tool_result(CALL, Failure("denied", "No"))],
        tools=[READ],
        tool_choice=ForceTool("read"),
        max_tokens=50,
        top_p=0.5,
        stop="END",
    )
    failure = {
        "toolUseId": "a",
        "content": [{"text": '{"error":"denied","reason":"No"}'}],
        "status": "error",
    }
    spec = {"name": "read", "description": "Read a file.", "inputSchema": {"json": READ.parameters}}
    assert prepared.patch_trace == ()
    assert prepared.target == {
        "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default", "ttl": "1h"}}],
        "messages": [
            {"role": "user", "content": [{"text": "Hi"}]},
            {
                "role": "assistant",
                "content": [
                    {"toolUse": {"toolUseId": "a", "name": "read", "input": {"path": "é"}}}
                ],
            },
            {"role": "user", "content": [{"toolResult": failure}]},
        ],
        "inferenceConfig": {"maxTokens": 50, "topP": 0.5, "stopSequences": ["END"]},
        "toolConfig": {"tools": [{"toolSpec": spec}], "toolChoice": {"tool": {"name": "read"}}},
    }


@pytest.mark.parametrize("options", [{}, {"tools": [READ], "tool_choice": "none"}])
def test_tool_history_without_tools_is_told_as_text(options):
    prepared = prepare(
        messages=[*LOOP[:2], tool_result(CALL, Ok("ok", attachments=[PNG]))], **options
    )
    assert "toolConfig" not in prepared.target
    assert outline(prepared)[1:] == [
        ['[Called read with {"path":"é"}, as call a]'],
        ["[Result of call a: ok]", "image"],
    ]


def test_roles_alternate_from_the_user():
    other = tool_call("functions.read:0", "read")
    messages = [assistant(CALL, other), tool_result(CALL, ""), tool_result(other, 2), user("So?")]
    assert outline(prepare(messages=messages, tools=[READ])) == [
        ["(The conversation began earlier.)"],
        ["toolUse", "toolUse"],
        ["toolResult", "toolResult", "So?"],
    ]


def test_documents_get_text_and_names_of_their_own():
    notes = Document(b"\xef\xbb\xbf# Hi", "text/markdown")
    content = prepare(prompt=user(PDF, PDF, notes)).target["messages"][0]["content"]
    cited = {"citations": {"enabled": True}}
    assert [block["document"] for block in content[1:]] == [
        {"format": "pdf", "name": "Resume v2 pdf", "source": {"bytes": "cGRm"}, **cited},
        {"format": "pdf", "name": "Resume v2 pdf (2)", "source": {"bytes": "cGRm"}, **cited},
        {"format": "txt", "name": "Document", "source": {"text": "# Hi"}, **cited},
    ]
    content = prepare(NOVA, prompt=user(notes, Image(url="s3://bucket/a.png"))).target["messages"][
        0
    ]["content"]
    assert content[1:] == [
        {"document": {"format": "md", "name": "Document", "source": {"bytes": "IyBIaQ=="}}},
        {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://bucket/a.png"}}}},
    ]


@pytest.mark.parametrize(
    ("id", "file", "expected"),
    [
        (CLAUDE, PDF, [["toolResult"]]),
        (NOVA, PNG, [["toolResult"]]),
        (NOVA, PDF, [["toolResult", "Files returned by read:", "document"]]),
        (LLAMA, PNG, [["toolResult"], ["Done."], ["Files returned by read:", "image"]]),
    ],
)
def test_files_in_results(id, file, expected):
    messages = [*LOOP[:2], tool_result(CALL, Ok("ok", attachments=[file]))]
    assert outline(prepare(id, messages=messages, tools=[READ]))[2:] == expected


def test_claude_takes_no_document_beside_results():
    prepared = prepare(messages=[*LOOP, user("A"), user("B", PDF)], tools=[READ])
    assert outline(prepared)[2:] == [["toolResult"], ["Done."], ["A", "B", "document"]]


def test_mistral_gets_its_own_kind_of_id():
    target = prepare("mistral.mistral-large-3-675b-instruct", messages=LOOP, tools=[READ]).target
    assert len(target["messages"][1]["content"][0]["toolUse"]["toolUseId"]) == 9


@pytest.mark.parametrize(
    ("id", "points"),
    [
        (CLAUDE, [{"type": "default", "ttl": "1h"}] * 4),
        (NOVA, [{"type": "default"}] * 4),
        (LLAMA, []),
    ],
)
def test_cache_points_go_only_where_they_are_accepted(id, points):
    target = prepare(id, messages=[user(n, CacheHint("1h")) for n in "12345"]).target
    assert [
        b["cachePoint"] for b in target["messages"][0]["content"] if "cachePoint" in b
    ] == points


@pytest.mark.parametrize(
    ("id", "reasoning", "fields"),
    [
        (CLAUDE, 2000, {"thinking": {"type": "enabled", "budget_tokens": 2000}}),
        (
            "global.anthropic.claude-opus-4-6-v1",
            "max",
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}},
        ),
        (NOVA, "max", {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}),
        ("openai.gpt-oss-120b-1:0", "minimal", {"reasoning_effort": "low"}),
        ("us.xai.grok-4.6", "max", {"reasoning": {"effort": "xhigh"}}),
        ("deepseek.v3.2", "low", {"reasoning_effort": "high"}),
        ("qwen.qwen3-32b-v1:0", "low", {"reasoning_config": "low"}),
        (LLAMA, "none", None),
    ],
)
def test_reasoning(id, reasoning, fields):
    assert prepare(id, reasoning=reasoning).target.get("additionalModelRequestFields") == fields


def test_claude_has_room_to_think_but_not_inside_a_foreign_loop():
    assert prepare(reasoning=8000).target["inferenceConfig"] == {"maxTokens": 24384}
    prepared = prepare(messages=LOOP, tools=[READ], reasoning=8000)
    assert prepared.patch_trace == ("prompt.claude.thinking-mid-loop",)
    assert "additionalModelRequestFields" not in prepared.target


def test_thinking_that_is_bound_to_its_prompt_may_go_stale():
    id = "global.anthropic.claude-opus-5-5"
    thought = Reasoning("", origin=model(f"bedrock:{id}").origin({"signature": "S"}))
    target = prepare(id, messages=[user("Hi"), assistant(thought, "A"), user("B")]).target
    assert target["additionalModelRequestFields"] == {
        "thinking": {
            "type": "adaptive",
            "block_binding": {"prefix_mismatch_behavior": "drop_block"},
        },
        "anthropic_beta": ["thinking-binding-controls-2026-08-01"],
    }


def test_one_call_at_a_time():
    target = prepare(tools=[READ], tool_choice="required", parallel_tool_calls=False).target
    assert "toolChoice" not in target["toolConfig"]
    assert target["additionalModelRequestFields"] == {
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True}
    }


def test_schema_mode_and_strict_tools():
    tools = [ToolDescriptor("count", parameters=SCHEMA.schema, strict=True)]
    target = prepare(output_schema=SCHEMA, tools=tools).target
    sent = target["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
    assert json.loads(sent) == {**SCHEMA.schema, "additionalProperties": False}
    assert target["toolConfig"]["tools"][0]["toolSpec"]["strict"] is True
    assert "strict" not in prepare(NOVA, tools=tools).target["toolConfig"]["tools"][0]["toolSpec"]


def test_provider_tools():
    tools = [ToolDescriptor(n, provider="bedrock") for n in ("web_search", "code_execution", "new")]
    sent = prepare(NOVA, tools=tools).target["toolConfig"]["tools"]
    assert [tool["systemTool"]["name"] for tool in sent] == [
        "nova_grounding",
        "nova_code_interpreter",
        "new",
    ]


@pytest.mark.parametrize(
    ("id", "options", "words"),
    [
        (CLAUDE, {"reasoning": 2000, "tools": [READ], "tool_choice": "required"}, "forced"),
        (CLAUDE, {"tools": [ToolDescriptor("web_search", provider="bedrock")]}, "web_search"),
        (CLAUDE, {"prompt": user(Image(url="https://a.example/a.png"))}, "s3://"),
        (CLAUDE, {"prompt": user(Document(b"PK", "application/zip"))}, "application/zip"),
        (NOVA, {"tools": [ToolDescriptor("new", provider="bedrock", config={"a": 1})]}, "config"),
        (NOVA, {"output_schema": SCHEMA}, "native mode"),
        (NOVA, {"reasoning": 2000}, "budget"),
        (NOVA, {"tools": [READ], "parallel_tool_calls": False}, "parallel_tool_calls"),
        (LLAMA, {"tools": [READ], "tool_choice": "required"}, "forced"),
        (LLAMA, {"reasoning": "low"}, "No reasoning setting"),
        ("openai.gpt-oss-120b-1:0", {"reasoning": "none"}, "always thinks"),
        ("openai.gpt-oss-120b-1:0", {"stop": "END"}, "stop sequences"),
    ],
)
def test_what_a_model_cannot_do(id, options, words):
    with pytest.raises(UnsupportedError, match=words):
        prepare(id, **options)


def test_where_the_region_comes_from(monkeypatch, tmp_path):
    def host(id=CLAUDE):
        return model(f"bedrock:{id}").base_url.removeprefix("https://bedrock-runtime.")

    (tmp_path / "config").write_bytes(b"\xef\xbb\xbf[profile work]\r\nregion = eu-north-1\r\n")
    assert host() == "us-east-1.amazonaws.com"
    with pytest.raises(InvalidRequestError, match="needs a region"):
        host("eu.amazon.nova-pro-v1:0")
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert host() == "eu-north-1.amazonaws.com"
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-gov-west-1")
    assert host() == "us-gov-west-1.amazonaws.com"
    monkeypatch.setenv("AWS_REGION", "cn-north-1")
    assert host() == "cn-north-1.amazonaws.com.cn"
    assert host("arn:aws:bedrock:ap-south-1:1:inference-profile/x") == "ap-south-1.amazonaws.com"
    monkeypatch.setenv("AWS_REGION", "a.example/")
    with pytest.raises(InvalidRequestError, match="must look like"):
        host()
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "http://127.0.0.1:1")
    assert host() == "http://127.0.0.1:1"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda target: target.update(seed=1),
        lambda target: target.pop("toolConfig"),
        lambda target: target["messages"].pop(0),
        lambda target: target["messages"][1]["content"][0]["toolUse"].update(name="a.b"),
        lambda target: target["messages"][2]["content"].insert(0, {"text": "A"}),
    ],
)
def test_the_judge_can_fail(spoil):
    from botocore.exceptions import ParamValidationError

    prepared = prepare(messages=LOOP, tools=[READ])
    spoil(target := prepared.target)
    with pytest.raises((AssertionError, ParamValidationError)):
        judge(target, prepared.url)

"""What is sent to the Messages API."""

import pytest

from uaifx import (
    CacheHint,
    Client,
    Document,
    Failure,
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

judge = pytest.importorskip("tests.providers.judges.anthropic").judge

CALL = tool_call("a", "read", {"path": "é"})
READ = ToolDescriptor("read", "Read a file.")
LOOP = [user("Hi"), assistant(CALL), tool_result(CALL, "ok")]
PDF = Document(b"pdf", "application/pdf", name="a.pdf")
COUNT = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
CLOSED_COUNT = {
    "type": "object",
    "properties": {"n": {"type": "integer", "description": '{"minimum":1}'}},
    "additionalProperties": False,
}
OPEN_SCHEMAS = [
    {"type": "object", "additionalProperties": {"type": "string"}},
    {"type": "object", "properties": {"any": {}}},
    {"type": "object", "properties": {"next": {"$ref": "#"}}},
    {
        "type": "object",
        "properties": {"a": {"$ref": "#/$defs/A"}},
        "$defs": {"A": {"type": "array", "items": {"$ref": "#/$defs/A"}}},
    },
]


def claude(name="sonnet-4-5"):
    return model(f"anthropic:claude-{name}")


def thought(name="sonnet-4-5"):
    return Reasoning("Hm", origin=claude(name).origin({"signature": "SIG"}))


def prepare(name="sonnet-4-5", **options):
    if "messages" not in options:
        options.setdefault("prompt", "Hi")
    prepared = Client(without_patches=["prompt.auto-cache"]).prepare(
        Request(claude(name), **options)
    )
    judge(prepared.target, prepared.url)
    return prepared


def outline(prepared):
    """Each message, as the text or else the type of each block."""
    return [[b.get("text", b["type"]) for b in m["content"]] for m in prepared.target["messages"]]


def cached(prepared):
    target = prepared.target
    blocks = [*target.get("system", ()), *(b for m in target["messages"] for b in m["content"])]
    return {
        block.get("text", block["type"]): block["cache_control"].get("ttl", "5m")
        for block in blocks
        if "cache_control" in block
    }


def test_a_whole_request():
    prepared = prepare(
        system=["Be brief.", CacheHint("1h")],
        messages=[user("Hi"), assistant("Sure.", CALL), tool_result(CALL, [1])],
        tools=[READ],
        tool_choice=ForceTool("read"),
        parallel_tool_calls=False,
        temperature=0,
        stop="END",
    )
    assert prepared.url == "https://api.anthropic.com/v1/messages"
    assert prepared.patch_trace == ()
    assert prepared.target == {
        "model": "claude-sonnet-4-5",
        "max_tokens": 16384,
        "stream": True,
        "system": [
            {
                "type": "text",
                "text": "Be brief.",
                "cache_control": {"type": "ephemeral", "ttl": "1h"},
            }
        ],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "Sure."},
                    {"type": "tool_use", "id": "a", "name": "read", "input": {"path": "é"}},
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "a", "content": "[1]"}],
            },
        ],
        "tools": [{"name": "read", "description": "Read a file.", "input_schema": READ.parameters}],
        "tool_choice": {"type": "tool", "name": "read", "disable_parallel_tool_use": True},
        "temperature": 0,
        "stop_sequences": ["END"],
    }


@pytest.mark.parametrize("base", ["http://localhost:8080", "http://localhost:8080/v1/"])
def test_the_base_url_may_leave_out_the_version(base):
    request = Request(model("anthropic:local", base_url=base), prompt="Hi")
    assert (
        Client(without_patches=["prompt.auto-cache"]).prepare(request).url
        == "http://localhost:8080/v1/messages"
    )


def test_files_in_results_and_failures():
    other = tool_call("b", "read")
    files = [Image(b"jpg", "image/jpg"), PDF, Document(b"\xef\xbb\xbfa,b", "text/csv")]
    results = [
        tool_result(CALL, Ok("", attachments=files)),
        tool_result(other, Failure("denied", "No")),
    ]
    prepared = prepare(messages=[user("Hi"), assistant(CALL, other), *results])
    shown, failed = prepared.target["messages"][2]["content"]
    assert [block["source"] for block in shown["content"][1:]] == [
        {"type": "base64", "media_type": "image/jpeg", "data": "anBn"},
        {"type": "base64", "media_type": "application/pdf", "data": "cGRm"},
        {"type": "text", "media_type": "text/plain", "data": "a,b"},
    ]
    assert shown["content"][2]["citations"] == {"enabled": True}
    assert failed["is_error"] is True


@pytest.mark.parametrize(
    ("patch", "messages", "expected"),
    [
        ("trim-text", [user("Hi", " \n"), assistant(""), user("So?")], [["Hi", "So?"]]),
        (
            "foreign-parts",
            [user("Hi"), assistant(thought("opus-4-5"), "A"), user("B")],
            [["Hi"], ["A"], ["B"]],
        ),
        (
            "pair-results",
            [*LOOP[:2], user("Stop"), LOOP[2]],
            [["Hi"], ["tool_use"], ["tool_result", "Stop"]],
        ),
        (
            "calls-last",
            [user("Hi"), assistant(CALL, "A"), LOOP[2]],
            [["Hi"], ["A", "tool_use"], ["tool_result"]],
        ),
        ("calls-last", [user("Hi"), assistant(thought()), user("So?")], [["Hi", "So?"]]),
        ("later-system", [user("Hi"), system("Be brief.")], [["Hi", "Be brief."]]),
        ("user-last", [user("Hi"), assistant("A")], [["Hi"], ["A"], ["Continue."]]),
        (
            "claude.thinking-first",
            [user("Hi"), assistant("A"), assistant(thought(), "B"), user("C")],
            [["Hi"], ["A"], ["Continue."], ["thinking", "B"], ["C"]],
        ),
    ],
)
def test_repairs(patch, messages, expected):
    prepared = prepare(messages=messages)
    assert (prepared.patch_trace, outline(prepared)) == ((f"prompt.{patch}",), expected)


def test_a_turn_with_thinking_between_its_calls_keeps_its_order():
    other = tool_call("b", "read")
    turn = assistant(CALL, thought(), "And", other)
    prepared = prepare(messages=[user("Hi"), turn, LOOP[2], tool_result(other, "ok")])
    assert outline(prepared)[1] == ["tool_use", "thinking", "And", "tool_use"]
    assert "prompt.calls-last" not in prepared.patch_trace


def test_a_blank_system_prompt_is_left_out():
    prepared = prepare(system=" ")
    assert prepared.patch_trace == ("prompt.trim-text",)
    assert "system" not in prepared.target


def test_odd_ids_stay_different():
    calls = [tool_call(id, "read") for id in ("functions.read:0", "functions_read_0")]
    prepared = prepare(messages=[user("Hi"), assistant(*calls)], tools=[READ])
    assert "prompt.anthropic.call-ids" in prepared.patch_trace
    assert len({block["id"] for block in prepared.target["messages"][1]["content"]}) == 2


def test_tool_history_needs_no_tools():
    prepared = prepare(messages=LOOP, tool_choice="none")
    assert outline(prepared) == [["Hi"], ["tool_use"], ["tool_result"]]
    assert not prepared.target.keys() & {"tools", "tool_choice"}


def test_four_breakpoints_are_kept():
    prepared = prepare(system=["S", CacheHint()], messages=[user(n, CacheHint()) for n in "12345"])
    assert [*cached(prepared)] == ["S", "3", "4", "5"]


def test_a_breakpoint_lives_as_long_as_a_later_one():
    prepared = prepare(prompt=user("1", CacheHint(), "2", CacheHint("1h"), "3", CacheHint()))
    assert cached(prepared) == {"1": "1h", "2": "1h", "3": "5m"}


def test_a_hint_that_opens_a_message_marks_what_came_before():
    later = [assistant("A"), user(CacheHint()), user(CacheHint(), "B")]
    prepared = prepare(system="S", messages=[user(CacheHint(), "Hi"), *later])
    assert cached(prepared) == {"S": "5m", "A": "5m"}


@pytest.mark.parametrize(
    ("name", "options", "thinking", "effort", "max_tokens"),
    [
        ("3-5-haiku-20241022", {"reasoning": "none"}, None, None, 8192),
        (
            "3-7-sonnet-latest",
            {"reasoning": 30000},
            {"type": "enabled", "budget_tokens": 30000},
            None,
            46384,
        ),
        (
            "opus-4-20250514",
            {"reasoning": "high"},
            {"type": "enabled", "budget_tokens": 16384},
            None,
            32000,
        ),
        (
            "haiku-4-5",
            {"reasoning": "high", "max_tokens": 4000},
            {"type": "enabled", "budget_tokens": 2000},
            None,
            4000,
        ),
        (
            "sonnet-4-6",
            {"reasoning": 1024},
            {"type": "enabled", "budget_tokens": 1024},
            None,
            17408,
        ),
        ("sonnet-4-6", {"reasoning": "xhigh"}, {"type": "adaptive"}, "high", 64000),
        (
            "opus-4-7",
            {"reasoning": "minimal"},
            {"type": "adaptive", "display": "summarized"},
            "low",
            64000,
        ),
        ("sonnet-5", {"reasoning": "none"}, {"type": "disabled"}, None, 64000),
        ("sonnet-5-5", {"reasoning": "none"}, {"type": "between_tools"}, None, 64000),
    ],
)
def test_reasoning_by_generation(name, options, thinking, effort, max_tokens):
    target = prepare(name, **options).target
    assert target.get("thinking") == thinking
    assert target.get("output_config", {}).get("effort") == effort
    assert target["max_tokens"] == max_tokens


def test_thinking_on_a_budget_waits_for_the_end_of_a_foreign_tool_loop():
    def thinks(messages, name="sonnet-4-5"):
        return "thinking" in prepare(name, messages=messages, reasoning="low").target

    assert not thinks(LOOP)
    assert thinks(LOOP, "sonnet-4-6")
    assert thinks([*LOOP, assistant("Done"), user("More")])
    # Without interleaving, only the first step of a loop has thinking.
    assert thinks([user("Hi"), assistant(thought(), CALL), LOOP[2], *LOOP[1:]])


def test_thinking_that_is_bound_to_its_prompt_may_go_stale():
    messages = [user("Hi"), assistant(thought("opus-5-5"), "A"), user("B")]
    prepared = prepare(
        "opus-5-5", messages=messages, reasoning="low", headers={"Anthropic-Beta": "x"}
    )
    assert prepared.patch_trace == ("request.claude.bound-thinking",)
    assert prepared.headers["anthropic-beta"] == "x,thinking-binding-controls-2026-08-01"
    assert prepared.target["thinking"] == {
        "type": "adaptive",
        "display": "summarized",
        "block_binding": {"prefix_mismatch_behavior": "drop_block"},
    }
    assert prepare("opus-5-5").patch_trace == ()

    messages[1] = assistant(thought("haiku-5-5"), "A")
    assert outline(prepare("haiku-5-5", messages=messages, reasoning="none"))[1] == ["A"]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("sonnet-4-5", {"reasoning": "low", "tools": [READ], "tool_choice": "required"}, "forced"),
        ("opus-5-5", {"tools": [READ], "tool_choice": ForceTool("read")}, "forced"),
        ("sonnet-4-5", {"reasoning": 500}, "at least 1024"),
        ("sonnet-4-5", {"reasoning": 2000, "max_tokens": 2000}, "above 2000"),
        ("sonnet-4-5", {"reasoning": "low", "temperature": 0}, "while it thinks"),
        ("sonnet-4-5", {"temperature": 0, "top_p": 0.5}, "not both"),
        ("sonnet-4-5", {"temperature": 1.5}, "0 to 1"),
        ("sonnet-4-5", {"stop": "\n"}, "white space"),
        ("opus-4-7", {"reasoning": 2000}, "effort"),
        ("opus-4-7", {"temperature": 0}, "neither"),
        ("fable-5", {"reasoning": "none"}, "always thinks"),
        ("3-5-haiku-latest", {"reasoning": "low"}, "reasoning"),
        ("sonnet-4-20250514", {"output_schema": OutputSchema("n", COUNT)}, "native mode"),
        ("sonnet-4-5", {"prompt": user(Image(b"II", "image/tiff"))}, "image/tiff"),
        ("sonnet-4-5", {"prompt": user(Document(b"PK", "application/zip"))}, "application/zip"),
    ],
)
def test_what_a_model_cannot_do(name, options, words):
    with pytest.raises(UnsupportedError, match=words):
        prepare(name, **options)


def test_an_output_schema_is_closed_and_turns_citations_off():
    schema = OutputSchema("n", COUNT)
    target = prepare("opus-4-6", prompt=user(PDF), output_schema=schema, reasoning="low").target
    format = {"type": "json_schema", "schema": CLOSED_COUNT}
    assert target["output_config"] == {"effort": "low", "format": format}
    assert "citations" not in target["messages"][0]["content"][0]


def test_strict_tools():
    tools = [ToolDescriptor("count", parameters=COUNT, strict=True)]
    assert prepare(tools=tools).target["tools"] == [
        {"name": "count", "input_schema": CLOSED_COUNT, "strict": True}
    ]
    older = prepare("3-5-haiku-latest", tools=tools)
    assert older.target["tools"] == [{"name": "count", "input_schema": COUNT}]
    assert older.patch_trace == ("tool-schema.anthropic.not-strict",)


@pytest.mark.parametrize("schema", OPEN_SCHEMAS)
def test_a_schema_that_cannot_be_enforced_is_never_narrowed(schema):
    target = prepare(tools=[ToolDescriptor("t", parameters=schema, strict=True)]).target
    assert target["tools"] == [{"name": "t", "input_schema": schema}]
    with pytest.raises(UnsupportedError, match="cannot be held"):
        prepare(output_schema=OutputSchema("t", schema))


def test_a_union_at_the_top_of_a_schema_is_told_in_words():
    tool = ToolDescriptor("t", parameters={"anyOf": [{"required": ["a"]}]})
    schema = prepare(tools=[tool]).target["tools"][0]["input_schema"]
    assert schema == {"type": "object", "description": '{"anyOf":[{"required":["a"]}]}'}


@pytest.mark.parametrize(
    ("name", "config", "native"),
    [
        ("web_search", {"max_uses": 2}, {"type": "web_search_20250305", "name": "web_search"}),
        ("code_execution", {}, {"type": "code_execution_20250825", "name": "code_execution"}),
        ("web_fetch_20260209", {}, {"type": "web_fetch_20260209", "name": "web_fetch"}),
        ("web_search", {"type": "web_search_20260209"}, {"name": "web_search"}),
    ],
)
def test_provider_tools(name, config, native):
    tool = ToolDescriptor(name, provider="anthropic", config=config)
    assert prepare(tools=[tool]).target["tools"] == [native | config]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda target: target.update(seed=1),
        lambda target: target["messages"][1]["content"][0].update(index=0),
        lambda target: target["messages"][0]["content"][0].update(text=" "),
        lambda target: target["messages"][1]["content"].append({"type": "text", "text": "A"}),
        lambda target: target["messages"].pop(),
        lambda target: target.update(thinking={"type": "enabled", "budget_tokens": 2000}),
    ],
)
def test_the_judge_can_fail(spoil):
    prepared = prepare(messages=LOOP)
    spoil(target := prepared.target)
    with pytest.raises((AssertionError, ValueError)):
        judge(target, prepared.url)

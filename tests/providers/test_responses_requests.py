"""What is sent to Responses servers."""

import pytest

from tests.providers.judges.openai_responses import judge
from tests.providers.responses_events import answer, call, message, reasoning
from tests.support.turns import turn_of
from uaifx import (
    CacheHint,
    Capabilities,
    Client,
    Document,
    ForceTool,
    Image,
    Message,
    Ok,
    OutputSchema,
    Request,
    ToolDescriptor,
    UnsupportedError,
    assistant,
    dump_history,
    load_history,
    model,
    system,
    tool_call,
    tool_result,
    user,
)

CALL = tool_call("a", "read", {"path": "é"})
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
READ = ToolDescriptor("read", "Read a file.", SCHEMA)
PNG = Image(b"png", "image/png")
PNG_BLOCK = {"type": "input_image", "image_url": "data:image/png;base64,cG5n", "detail": "auto"}
SEALED = reasoning("Hm.", encrypted_content="E")
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "fjords"},
}


def prepare(name="openai:gpt-5", **options):
    if "messages" not in options:
        options.setdefault("prompt", "Hi")
    prepared = Client(without_patches=["prompt.auto-cache"]).prepare(
        Request(model(name, base_url="https://a.test/v1"), **options)
    )
    judge(prepared.target, prepared.url)
    return prepared


def said(role, content, **fields):
    return {"type": "message", "role": role, "content": content, **fields}


def hosted(name, **config):
    return ToolDescriptor(name, provider="openai", config=config)


async def replay(*items, to="openai:gpt-5", times=1):
    """The items that stand for a turn of `items` in the next request, and the trace."""
    turn = await turn_of(answer(*items), "openai:gpt-5", api_key="test-key")
    results = [tool_result(one, "ok") for one in turn.tool_calls]
    history = load_history(dump_history([user("Hi"), turn.message, *results] * times))
    prepared = prepare(to, messages=history, prompt="Next")
    return prepared.target["input"][1:-1], prepared.patch_trace


def test_a_whole_request():
    prepared = prepare(
        system=["One.", CacheHint(), "Two."],
        messages=[user("Hi"), assistant("Su", "re.", CALL), tool_result(CALL, [1]), system("Go.")],
        tools=[READ],
        tool_choice=ForceTool("read"),
        parallel_tool_calls=False,
        max_tokens=99,
        temperature=0,
        top_p=0.5,
        reasoning="low",
    )
    described = {"name": "read", "description": "Read a file.", "parameters": SCHEMA}
    assert prepared.patch_trace == ()
    assert prepared.target == {
        "model": "gpt-5",
        "instructions": "One.\n\nTwo.",
        "input": [
            said("user", "Hi"),
            said("assistant", "Sure."),
            {"type": "function_call", "call_id": "a", "name": "read", "arguments": '{"path":"é"}'},
            {"type": "function_call_output", "call_id": "a", "output": "[1]"},
            said("system", "Go."),
        ],
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "tools": [{"type": "function", **described, "strict": False}],
        "tool_choice": {"type": "function", "name": "read"},
        "parallel_tool_calls": False,
        "max_output_tokens": 99,
        "temperature": 0,
        "top_p": 0.5,
        "reasoning": {"effort": "low"},
    }


@pytest.mark.parametrize(
    ("name", "effort", "asked"),
    [
        ("openai:o3", None, True),
        ("openai:gpt-4.1", None, False),
        ("openai:gpt-5-chat-latest", None, False),
        ("xai-responses:grok-4.3", None, True),
        ("azure:gpt-5-eu", None, True),
        ("azure:prod", None, False),
        ("azure:prod", "low", True),
    ],
)
def test_encrypted_reasoning_is_asked_only_of_models_that_reason(name, effort, asked):
    assert ("include" in prepare(name, reasoning=effort).target) is asked


def test_a_model_can_be_declared_not_to_reason():
    plain = model("openai:new", capabilities=Capabilities(reasoning=False))
    assert (
        "include"
        not in Client(without_patches=["prompt.auto-cache"])
        .prepare(Request(plain, prompt="Hi"))
        .target
    )


def test_strict_tools_and_output():
    strict = ToolDescriptor("t", "", SCHEMA, strict=True)
    sent = prepare(tools=[strict], output_schema=OutputSchema("o", SCHEMA)).target
    closed = sent["tools"][0]["parameters"]
    assert (sent["tools"][0]["strict"], closed["required"]) == (True, ["n"])
    assert sent["text"] == {
        "format": {"type": "json_schema", "name": "o", "schema": closed, "strict": True}
    }


def test_files_in_messages_and_results():
    files = [
        PNG,
        Document(b"pdf", "application/pdf", name="Q3"),
        Document(url="https://a.test/a.pdf"),
        Document("\ufeffé".encode(), "text/csv", name="n.csv"),
    ]
    blocks = [
        {"type": "input_text", "text": "See"},
        PNG_BLOCK,
        {
            "type": "input_file",
            "filename": "Q3.pdf",
            "file_data": "data:application/pdf;base64,cGRm",
        },
        {"type": "input_file", "file_url": "https://a.test/a.pdf"},
        {"type": "input_text", "text": "Document n.csv:\né"},
    ]
    history = [
        user("See", *files),
        assistant(CALL),
        tool_result(CALL, Ok("See", attachments=files)),
    ]
    asked, _, result = prepare(messages=history).target["input"]
    assert asked["content"] == result["output"] == blocks
    *_, result, shown = prepare("responses-compatible:m", messages=history).target["input"]
    assert (result["output"], shown["content"][1:]) == ("See", blocks[1:])


@pytest.mark.parametrize(
    ("id", "count"), [("gpt-5.6-sol", 3), ("gpt-6", 3), ("gpt-5.5", 0), ("gpt-4o", 0)]
)
def test_cache_hints_go_to_models_that_take_breakpoints(id, count):
    result = tool_result(CALL, 1)
    hinted = Message("tool", [*result.parts, CacheHint()])
    history = [user("Hi", CacheHint(), "there"), assistant(CALL), hinted]
    sent = prepare(f"openai:{id}", system=["Rules.", CacheHint()], messages=history).target
    assert str(sent).count("'prompt_cache_breakpoint': {'mode': 'explicit'}") == count
    assert str(sent).count("Rules.") == 1


def test_provider_tools():
    docs = {"type": "mcp", "server_label": "d", "server_url": "u", "require_approval": "never"}
    tools = [hosted("web_search", search_context_size="low"), hosted("code_execution")]
    sent = prepare(tools=[*tools, hosted("docs", **docs)], tool_choice=ForceTool("docs")).target
    assert sent["tools"] == [
        {"type": "web_search", "search_context_size": "low"},
        {"type": "code_interpreter", "container": {"type": "auto"}},
        docs,
    ]
    assert sent["tool_choice"]["tools"] == [{"type": "mcp", "server_label": "d"}]
    assert "code_interpreter_call.outputs" in sent["include"]
    grok = Request(model("xai-responses:grok"), prompt="Hi", tools=[tools[1], hosted("x_search")])
    assert Client(without_patches=["prompt.auto-cache"]).prepare(grok).target["tools"] == [
        {"type": "code_interpreter"},
        {"type": "x_search"},
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reasoning": 1024}, "budget"),
        ({"stop": "END"}, "stop sequences"),
        ({"tools": [hosted("computer")]}, "local tool"),
        ({"tools": [hosted("shell")]}, "local tool"),
        ({"tools": [hosted("mcp", server_label="d")]}, "require_approval"),
        ({"prompt": user(Image(b"x", "image/tiff"))}, "image/tiff"),
        ({"prompt": user(Document(b"x", "application/zip"))}, "application/zip"),
    ],
)
def test_refused_before_sending(options, words):
    with pytest.raises(UnsupportedError, match=words):
        prepare(**options)


async def test_an_ordinary_turn_goes_back_whole_but_for_item_ids():
    mcp = {"type": "mcp_call", "id": "m", "server_label": "s", "name": "n", "arguments": "{}"}
    kept = [SEALED, SEARCH, mcp | {"output": "x"}, {"type": "compaction", "encrypted_content": "C"}]
    asked = call("a", "{}", namespace="files")
    sent, trace = await replay(*kept, message("Wait.", phase="commentary"), asked)
    del asked["id"]
    assert sent[:-1] == [*kept, said("assistant", "Wait.", phase="commentary"), asked]
    assert trace == ()


async def test_another_model_gets_only_text_and_calls():
    sent, _ = await replay(SEALED, SEARCH, message("Hi.", phase="commentary"), to="openai:o3")
    assert sent == [said("assistant", "Hi.")]


async def test_reasoning_in_the_clear_goes_back_as_it_came():
    plain = reasoning(content=[{"type": "reasoning_text", "text": "Hm."}])
    sent, trace = await replay(plain, message("Hi."))
    assert (sent[0], trace) == (plain, ())


async def test_reasoning_that_is_only_an_id_is_dropped():
    sent, trace = await replay(reasoning("Hm."), message("Hi."))
    assert (sent, trace) == ([said("assistant", "Hi.")], ("prompt.openai.unstored-reasoning",))


async def test_reasoning_that_nothing_follows_is_dropped():
    sent, trace = await replay(message("Hi."), SEALED, message("", id="msg_2"))
    assert (sent, trace) == ([said("assistant", "Hi.")], ("prompt.openai.lone-reasoning",))


async def test_a_turn_that_is_in_the_history_twice():
    sent, trace = await replay(SEALED, SEARCH, call("a", "{}"), times=2)
    assert [item["id"] for item in sent if "id" in item] == ["rs_1", "ws_1"]
    assert trace == ("prompt.openai.repeated-items", "prompt.openai.call-ids")


async def test_code_is_recalled_without_its_container_which_expires():
    run = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1", "code": "1+1"}
    sent, trace = await replay(SEALED, run | {"outputs": ["2"]}, message("Two."))
    note = '[Called code_execution: {"code":"1+1"}]\n[Result: {"outputs":["2"]}]\nTwo.'
    assert (sent, trace) == ([SEALED, said("assistant", note)], ())


ASK = said("user", "Hi")
NATIVE_CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "a", "output": ""}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"stop": ["x"]}, "Extra inputs"),
        ({"tools": [{"type": "function", "name": "f", "parameters": {}}]}, "strict"),
        (
            {"input": [SEALED | {"summary": [{"type": "summary_text", "text": "", "x": 1}]}]},
            "Extra",
        ),
        ({"input": [ASK, SEALED]}, "without its next item"),
        ({"input": [reasoning(), said("assistant", "Hi")]}, "by id alone"),
        ({"input": [NATIVE_CALL, ASK]}, "without a result"),
        ({"input": [NATIVE_CALL | {"id": "fc_1"}, RESULT]}, "item id"),
        ({"input": [RESULT]}, "without a call"),
    ],
)
def test_the_judge_refuses(fields, words):
    with pytest.raises((AssertionError, ValueError), match=words):
        judge({"model": "m", "stream": True, "input": [ASK], **fields}, "https://a.test/responses")

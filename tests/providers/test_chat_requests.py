"""What is sent to Chat Completions servers."""

import pytest

from tests.providers.judges.openai_chat import judge
from tests.support.chat import DONE, delta
from tests.support.turns import turn_of
from uaifx import (
    CacheHint,
    Capabilities,
    Client,
    Document,
    Failure,
    ForceTool,
    Image,
    InvalidRequestError,
    Limits,
    Ok,
    OutputSchema,
    Reasoning,
    Request,
    ToolDescriptor,
    Toolkit,
    UnsupportedError,
    assistant,
    model,
    tool,
    tool_call,
    tool_result,
    user,
)

GPT = model("openai-chat:gpt")
CALL = tool_call("a", "read", {"path": "é"})
READ = ToolDescriptor("read", "Read a file.")
PNG = Image(b"png", "image/png")
PNG_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}


def target(to=GPT, **options):
    if "messages" not in options:
        options.setdefault("prompt", "Hi")
    prepared = Client().prepare(Request(to, **options))
    if "provider_options" not in options:
        judge(prepared.target, prepared.url)
    return prepared.target


def test_a_whole_request():
    prepared = Client(without_patches=["prompt.auto-cache"]).prepare(
        Request(
            GPT,
            system=["One.", CacheHint(), "Two."],
            messages=[user("Hi", CacheHint()), assistant("Sure.", CALL), tool_result(CALL, [1])],
            tools=[READ],
            tool_choice=ForceTool("read"),
            parallel_tool_calls=False,
            max_tokens=9,
            temperature=0,
            top_p=0.5,
            stop="END",
            reasoning="low",
        )
    )
    function = {"name": "read", "arguments": '{"path":"é"}'}
    described = {"name": "read", "description": "Read a file.", "parameters": READ.parameters}
    assert prepared.url == "https://api.openai.com/v1/chat/completions"
    assert prepared.patch_trace == ()
    assert prepared.target == {
        "model": "gpt",
        "messages": [
            {"role": "system", "content": "One.\n\nTwo."},
            {"role": "user", "content": "Hi"},
            {
                "role": "assistant",
                "content": "Sure.",
                "tool_calls": [{"id": "a", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": "a", "content": "[1]"},
        ],
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [{"type": "function", "function": described}],
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "parallel_tool_calls": False,
        "max_completion_tokens": 9,
        "temperature": 0,
        "top_p": 0.5,
        "stop": ["END"],
        "reasoning_effort": "low",
    }


def test_tool_settings_are_left_out_without_tools():
    sent = target(tool_choice="auto", parallel_tool_calls=True)
    assert sent.keys() == {"model", "messages", "stream", "stream_options"}


def test_limits():
    limited = model("groq:m", limits=Limits(output_tokens=50))
    assert target(limited)["max_tokens"] == 50
    assert target(limited, max_tokens=7)["max_tokens"] == 7
    assert target(model("openrouter:m"), reasoning=99)["reasoning"] == {"max_tokens": 99}


def test_provider_options_merge_and_go_only_to_their_provider():
    options = {
        "groq": {"seed": 2, "stream_options": {"extra": 1}},
        "openai-compatible": {"seed": 1, "user": "u"},
        "xai": {"stream_options": None},
    }
    groq, xai = (target(model(name), provider_options=options) for name in ("groq:m", "xai:m"))
    assert (groq["seed"], groq["user"], xai["seed"]) == (2, "u", 1)
    assert groq["stream_options"] == {"include_usage": True, "extra": 1}
    assert "stream_options" not in xai


def test_media():
    notes = Document("\ufeffé".encode(), "text/markdown", name="n.md")
    [message] = target(prompt=user(PNG, Document(b"pdf", "application/pdf"), notes))["messages"]
    file = {"filename": "document.pdf", "file_data": "data:application/pdf;base64,cGRm"}
    text = {"type": "text", "text": "Document n.md:\né"}
    assert message["content"] == [PNG_PART, {"type": "file", "file": file}, text]


def test_files_of_results_follow_all_the_results():
    other = tool_call("b", "read")
    results = [tool_result(CALL, Ok("x", attachments=[PNG])), tool_result(other, "y")]
    sent = target(messages=[user("Hi"), assistant(CALL, other), *results])["messages"]
    assert [message["role"] for message in sent[2:]] == ["tool", "tool", "user"]
    assert sent[-1]["content"][-1] == PNG_PART


def test_a_failure_is_sent_without_its_exception():
    failure = Failure("denied", "No.", exception=ValueError("private"))
    sent = target(messages=[user("Hi"), assistant(CALL), tool_result(CALL, failure)])
    assert sent["messages"][-1]["content"] == '{"error":"denied","reason":"No."}'


def test_a_lone_surrogate_is_replaced():
    assert target(prompt="a\udc80b")["messages"][0]["content"] == "a\ufffdb"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"messages": []}, InvalidRequestError, "nothing to answer"),
        ({"prompt": " "}, InvalidRequestError, "nothing to answer"),
        ({"tool_choice": "required"}, InvalidRequestError, "no tools"),
        ({"tool_choice": ForceTool("x"), "tools": [READ]}, InvalidRequestError, "'x'"),
        ({"reasoning": 1024}, UnsupportedError, "budget"),
        ({"tools": [ToolDescriptor("s", provider="gemini")]}, UnsupportedError, "run by gemini"),
        ({"tools": [ToolDescriptor("s", provider="openai-chat")]}, UnsupportedError, "'s'"),
        ({"prompt": user(Document(url="https://a.test/a.pdf"))}, UnsupportedError, "PDF"),
        ({"prompt": user(Document(b"\xff\xfe", "text/plain"))}, InvalidRequestError, "UTF-8"),
    ],
)
def test_refused_before_sending(options, error, words):
    with pytest.raises(error, match=words):
        target(**options)


def test_capabilities():
    plain = model("groq:m", capabilities=Capabilities(tools=False, images=False))
    with pytest.raises(UnsupportedError, match="groq:m does not support tools or images"):
        target(plain, tools=[READ], prompt=user(PNG))


async def test_strict_mode_makes_optional_parameters_nullable():
    @tool(strict=True)
    def search(q: str, limit: int = 10) -> int:
        return limit

    function = target(tools=Toolkit.make(search))["tools"][0]["function"]
    schema = function["parameters"]
    assert function["strict"] is True
    assert (schema["required"], schema["additionalProperties"]) == (["q", "limit"], False)
    assert schema["properties"]["limit"] == {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    call = tool_call("a", "search", {"q": "x", "limit": None})
    async with Toolkit.make(search).run([call]).open(Client().env) as events:
        assert [event.result.value async for event in events] == [10]


def test_an_open_mapping_is_not_sent_as_strict():
    tags = {"type": "object", "additionalProperties": {"type": "string"}}
    schema = {"type": "object", "properties": {"tags": tags}}
    sent = target(
        tools=[ToolDescriptor("t", "", schema, strict=True)],
        output_schema=OutputSchema("o", schema),
    )
    assert sent["tools"][0]["function"] == {"name": "t", "parameters": schema}
    assert sent["response_format"]["json_schema"] == {
        "name": "o",
        "schema": schema,
        "strict": False,
    }


@pytest.mark.parametrize("name", ["github.search", "x" * 65])
def test_an_illegal_tool_name_is_refused_when_the_tool_is_made(name):
    with pytest.raises(ValueError, match="name"):
        tool(name=name)(lambda: None)


def test_moonshot_schemas():
    def schema(reference, pair):
        properties = {"$ref": reference, "pair": {"type": "array", **pair}}
        return {"type": "object", "properties": properties, "$defs": {"A": {"type": "string"}}}

    def sent(name):
        tools = target(model(name), tools=[ToolDescriptor("t", "", original)])["tools"]
        return tools[0]["function"]["parameters"]

    members = [{"type": "string"}, {"type": "integer"}]
    original = schema({"$ref": "#/$defs/A", "description": "x"}, {"prefixItems": members})
    assert sent("groq:kimi-k2") == schema({"$ref": "#/$defs/A"}, {"items": {"anyOf": members}})
    assert sent("groq:llama")["properties"]["pair"]["prefixItems"] == members


@pytest.mark.parametrize(
    ("name", "thought", "replayed"),
    [("deepseek:r", ["Hm."], "Hm."), ("deepseek:r", [], ""), ("groq:deepseek-r1", ["Hm."], None)],
)
def test_reasoning_content_goes_only_to_servers_that_want_it(name, thought, replayed):
    to = model(name)
    turn = assistant(*(Reasoning(text, origin=to.origin()) for text in thought), CALL)
    sent = target(to, messages=[user("Hi"), turn, tool_result(CALL, 1)])
    assert sent["messages"][1].get("reasoning_content") == replayed


def test_mistral_models_on_other_hosts():
    calls = [tool_call(f"functions.read:{n}", "read") for n in range(2)]
    history = [user("Hi"), assistant(*calls), *(tool_result(c, 1) for c in calls), user("Go on")]
    sent = target(model("openrouter:mistralai/devstral"), messages=history)["messages"]
    ids = {call["id"] for call in sent[1]["tool_calls"]}
    assert [(len(id), id.isalnum()) for id in ids] == [(9, True)] * 2
    assert {message["tool_call_id"] for message in sent[2:4]} == ids
    assert [message["role"] for message in sent[4:]] == ["assistant", "user"]


async def test_signatures_go_back_only_to_their_producer():
    def detail(**fields):
        return delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **fields}])

    call = {"id": "a", "function": {"name": "read"}, "extra_content": {"signature": "S2"}}
    reply = [detail(text="H"), detail(text="m"), detail(signature="S1"), delta(tool_calls=[call])]
    turn = await turn_of([*reply, delta("stop"), DONE], "vllm:one")
    history = [user("Hi"), turn.message, tool_result("a", 1)]

    own = target(model("vllm:one"), messages=history)["messages"][1]
    signed = {"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "S1"}
    assert own["reasoning_details"] == [signed]
    assert own["tool_calls"][0]["extra_content"] == {"signature": "S2"}
    assert "signature" not in str(target(model("vllm:two"), messages=history))

"""What is sent to Gemini. Every request here also goes before the judge."""

import attrs
import pytest

from tests.providers.judges.gemini import judge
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
    ToolCall,
    ToolDescriptor,
    UnsupportedError,
    assistant,
    model,
    system,
    tool_call,
    tool_result,
    user,
)

OLD, NEW = "gemini-2.5-flash", "gemini-3-flash-preview"
A, B = tool_call("functions.read:0", "read", {"path": "é"}), tool_call("b", "read")
READ = ToolDescriptor("read", "Read a file.")
SEARCH = ToolDescriptor("web_search", provider="gemini")
OUTPUT = OutputSchema("answer", {"type": "object", "properties": {"kind": {"const": "a"}}})
PNG = Image(b"png", "image/png")
PNG_PART = {"inlineData": {"mimeType": "image/png", "data": "cG5n"}}


def prepare(id=NEW, **options):
    if "messages" not in options:
        options.setdefault("prompt", "Hi")
    prepared = Client().prepare(Request(model(f"gemini:{id}"), **options))
    judge(prepared.target, prepared.url)
    return prepared


def parts(*messages, id=NEW):
    return [content["parts"] for content in prepare(id, messages=messages).target["contents"]]


def response(value, **fields):
    return {"functionResponse": {"name": "read", "response": value, **fields}}


def test_a_whole_request():
    prepared = prepare(
        OLD,
        system=["One.", CacheHint(), "Two."],
        messages=[user("Hi", PNG, CacheHint()), assistant("Sure.", A), tool_result(A, [1, 2])],
        tools=[READ],
        tool_choice=ForceTool("read"),
        max_tokens=9,
        temperature=0,
        top_p=0.5,
        stop="END",
    )
    call = {"functionCall": {"name": "read", "args": {"path": "é"}}}
    declared = {"name": "read", "description": "Read a file."}
    assert prepared.target == {
        "systemInstruction": {"parts": [{"text": "One.\n\nTwo."}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Hi"}, PNG_PART]},
            {"role": "model", "parts": [{"text": "Sure."}, call]},
            {"role": "user", "parts": [response({"output": [1, 2]})]},
        ],
        "tools": [{"functionDeclarations": [declared | {"parametersJsonSchema": READ.parameters}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["read"]}},
        "generationConfig": {
            "maxOutputTokens": 9,
            "temperature": 0,
            "topP": 0.5,
            "stopSequences": ["END"],
        },
    }
    assert prepared.patch_trace == ()


@pytest.mark.parametrize(
    ("id", "path"),
    [
        (OLD, f"models/{OLD}"),
        (f"models/{OLD}", f"models/{OLD}"),
        ("tunedModels/mine", "tunedModels/mine"),
        ("../a?b", "models/..%2Fa%3Fb"),
    ],
)
def test_url(id, path):
    base = "https://generativelanguage.googleapis.com/v1beta"
    assert prepare(id).url == f"{base}/{path}:streamGenerateContent?alt=sse"


@pytest.mark.parametrize(
    ("id", "reasoning", "sent"),
    [
        (OLD, "low", 1024),
        (OLD, "max", 24576),
        (OLD, 300, 300),
        (OLD, -1, -1),
        ("gemini-2.5-pro", "max", 32768),
        ("gemini-2.5-flash-lite", "minimal", 512),
        (NEW, 2048, 2048),
        (NEW, "minimal", "MINIMAL"),
        (NEW, "xhigh", "HIGH"),
        ("gemini-3-pro-preview", "medium", "HIGH"),
        ("gemini-3.1-pro-preview", "medium", "MEDIUM"),
        ("gemini-3.1-pro-preview", "minimal", "LOW"),
        ("gemini-3.7-flash", "minimal", "LOW"),
        ("gemini-flash-latest", "medium", "MEDIUM"),
    ],
)
def test_thinking(id, reasoning, sent):
    config = prepare(id, reasoning=reasoning).target["generationConfig"]["thinkingConfig"]
    field = "thinkingBudget" if isinstance(sent, int) else "thinkingLevel"
    assert config == {field: sent, "includeThoughts": True}


def test_no_thinking():
    config = prepare(OLD, reasoning="none").target["generationConfig"]
    assert config == {"thinkingConfig": {"thinkingBudget": 0}}
    assert "generationConfig" not in prepare("gemini-2.0-flash", reasoning="none").target


@pytest.mark.parametrize(
    ("id", "options", "message"),
    [
        ("gemini-2.0-flash", {"reasoning": "low"}, "does not think"),
        ("gemini-2.5-pro", {"reasoning": 0}, "always thinks"),
        (NEW, {"reasoning": "none"}, "always thinks"),
        ("gemini-2.5-pro", {"reasoning": 127}, "128 to 32768"),
        (OLD, {"tools": [READ, SEARCH]}, "beside your own tools"),
        (OLD, {"tools": [READ], "output_schema": OUTPUT}, "while it has tools"),
        (NEW, {"tools": [READ], "parallel_tool_calls": False}, "one call a turn"),
        (NEW, {"tools": [SEARCH], "tool_choice": "required"}, "runs itself"),
        (NEW, {"tools": [READ, SEARCH], "tool_choice": ForceTool("web_search")}, "runs itself"),
        (NEW, {"stop": [*"abcdef"]}, "at most 5"),
        (NEW, {"prompt": user(Document(b"PK", "application/zip", name="a.zip"))}, "a.zip"),
    ],
)
def test_refused_before_sending(id, options, message):
    with pytest.raises(UnsupportedError, match=message):
        prepare(id, **options)


@pytest.mark.parametrize(
    ("strict", "choice", "mode"),
    [
        (False, "auto", None),
        (False, "none", "NONE"),
        (False, "required", "ANY"),
        (True, None, "VALIDATED"),
        (True, "required", "ANY"),
    ],
)
def test_tool_choice(strict, choice, mode):
    target = prepare(tools=[attrs.evolve(READ, strict=strict)], tool_choice=choice).target
    assert target.get("toolConfig") == (mode and {"functionCallingConfig": {"mode": mode}})


def test_provider_tools():
    stores = {"fileSearchStoreNames": ["fileSearchStores/a"]}
    tools = [
        SEARCH,
        ToolDescriptor("code_execution", provider="gemini"),
        ToolDescriptor("file_search", provider="gemini", config=stores),
    ]
    target = prepare(OLD, tools=tools).target
    assert target["tools"] == [{"googleSearch": {}}, {"codeExecution": {}}, {"fileSearch": stores}]
    assert "toolConfig" not in target
    mixed = prepare(tools=[READ, SEARCH], tool_choice="auto").target
    assert mixed["toolConfig"] == {"includeServerSideToolInvocations": True}
    assert "tools" not in prepare(tools=[SEARCH], tool_choice="none").target


def test_output_schema():
    prepared = prepare(output_schema=OUTPUT, tools=[READ])
    assert prepared.target["generationConfig"] == {
        "responseMimeType": "application/json",
        "responseJsonSchema": {"type": "object", "properties": {"kind": {"enum": ["a"]}}},
    }
    assert prepared.patch_trace == ("request.gemini.output-schema",)


def sent_schema(schema):
    prepared = prepare(tools=[ToolDescriptor("f", parameters=schema)])
    sent = prepared.target["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]
    assert prepared.patch_trace == (() if sent == schema else ("tool-schema.gemini.sanitize",))
    return sent


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": [*required]}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"const": "a"}, {"enum": ["a"]}),
        ({"type": "integer", "enum": [1, 2]}, {"type": "integer", "enum": [1, 2]}),
        ({"type": "boolean", "const": True}, {"type": "boolean", "description": "One of: [true]."}),
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"items": [{"const": 1}]}, {"prefixItems": [{"enum": [1]}], "items": {}}),
        ({"minimum": 1, "exclusiveMinimum": True}, {"exclusiveMinimum": 1}),
        ({"maximum": 1, "exclusiveMaximum": False}, {"maximum": 1}),
        (record(["x"]), record(["x"], x={})),
        ({"$ref": "#", "title": "t"}, {"anyOf": [{"$ref": "#"}], "title": "t"}),
        ({"$schema": "x", "default": {"const": 1}}, {"default": {"const": 1}}),
    ],
)
def test_sanitize(given, sent):
    assert sent_schema(record(const=given)) == record(const=sent)


def test_only_a_loop_without_a_way_out_is_cut():
    node = {"$ref": "#/$defs/Node"}
    tree = record(
        ["children", "next"],
        children={"type": "array", "items": node},
        next={"anyOf": [node, {"type": "null"}]},
        parent=node,
    )
    schema = record(["root"], root=node) | {"$defs": {"Node": tree}}
    assert sent_schema(schema) == schema

    pair = record(["left"], left=node)
    either = {"anyOf": [{"type": "integer"}, {"$ref": "#/$defs/Pair"}]}
    sent = sent_schema(schema | {"$defs": {"Node": either, "Pair": pair}})
    assert str(sent["$defs"]).count("$ref") == str(sent).count("Has the shape of") == 1
    assert node == {"$ref": "#/$defs/Node"}


def test_another_model_s_first_call_gets_the_placeholder():
    origin = model("gemini:gemini-2.5-pro").origin({"thoughtSignature": "c2ln", "id": "x"})
    turn = assistant(Reasoning("Hm", origin=origin), ToolCall("x", "read", origin=origin), B)
    call = {"functionCall": {"name": "read", "args": {}}}
    signed = call | {"thoughtSignature": "skip_thought_signature_validator"}
    assert parts(user("Hi"), turn)[1] == [signed, call]
    assert parts(user("Hi"), turn, id=OLD)[1] == [call, call]


def test_responses_share_one_content_in_call_order():
    denied = tool_result(B, Failure("denied", "No."))
    sent = parts(user("Hi"), assistant(A, B), denied, user("Stop"), tool_result(A, {"error": 0}))
    assert sent[2:] == [
        [
            response({"output": {"error": 0}}),
            response({"error": {"kind": "denied", "reason": "No."}}),
        ],
        [{"text": "Stop"}],
    ]


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (None, None),
        ([{"$ref": "#/a"}], '[{"$ref":"#/a"}]'),
        ({"id": 2**53 + 1}, '{"id":9007199254740993}'),
        ([0.1 + 0.2], [0.1 + 0.2]),
    ],
)
def test_a_result_that_would_be_misread_goes_as_text(value, sent):
    assert parts(user("Hi"), assistant(A), tool_result(A, value))[2] == [response({"output": sent})]


def test_files_in_results():
    linked = Image(url="https://example.com/a.png?size=2")
    link = {"fileData": {"fileUri": linked.url, "mimeType": "image/png"}}
    history = user("Hi"), assistant(A), tool_result(A, Ok(1, attachments=[PNG, linked]))
    label = {"text": "Files returned by read:"}
    assert parts(*history)[2:] == [[response({"output": 1}, parts=[PNG_PART])], [label, link]]
    assert parts(*history, id=OLD)[2:] == [[response({"output": 1})], [label, PNG_PART, link]]


def test_documents():
    files = (
        Document(b"pdf", "application/pdf"),
        Document(b"\xef\xbb\xbf{}", "application/json", name="a.json"),
        Document(url="https://example.com/files/abc"),
        Image(url="data:image/png;base64,cG5n"),
    )
    assert parts(user(*files))[0] == [
        {"inlineData": {"mimeType": "application/pdf", "data": "cGRm"}},
        {"text": "Document a.json:\n{}"},
        {"fileData": {"fileUri": "https://example.com/files/abc"}},
        PNG_PART,
    ]


def test_a_disorderly_history():
    messages = [system("S"), assistant("One", ""), assistant(B), system("T"), assistant("2", PNG)]
    assert prepare(messages=[*messages, assistant("End")]).patch_trace == (
        "prompt.gemini.foreign-files",
        "prompt.empty-parts",
        "prompt.pair-results",
        "prompt.leading-system",
        "prompt.later-system",
        "prompt.user-first",
        "prompt.user-last",
        "prompt.gemini.model-turns",
        "prompt.gemini.signature-placeholder",
    )


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda body: body.update(stream=True), "Extra inputs"),
        (lambda body: body["contents"][0]["parts"][0].update(cache=1), "Extra inputs"),
        (lambda body: body["contents"][1]["parts"][0].pop("thoughtSignature"), "unsigned"),
        (lambda body: body["contents"][2]["parts"].pop(), "differ"),
        (lambda body: body["contents"][2]["parts"].append({"text": "x"}), "beside"),
        (lambda body: body["contents"][2].update(parts=[response([1])]), "should be an object"),
        (lambda body: body.update(tools=[{"retrieval": {}}]), "retrieval"),
        (lambda body: body.update(toolConfig={"functionCallingConfig": {"mode": "X"}}), "valid"),
    ],
)
def test_the_judge_can_fail(spoil, complaint):
    prepared = prepare(messages=[user("Hi"), assistant(A, B)])
    spoil(body := prepared.target)
    with pytest.raises((AssertionError, ValueError, UserWarning), match=complaint):
        judge(body, prepared.url)

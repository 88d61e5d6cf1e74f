import json
import typing
from pathlib import Path

import pytest

from uaifx import (
    CacheHint,
    Capabilities,
    Citation,
    Document,
    Failure,
    ForceTool,
    HostedToolCall,
    HostedToolResult,
    Image,
    Limits,
    Message,
    ModelEvent,
    Ok,
    Origin,
    OutputSchema,
    Part,
    PartComplete,
    Reasoning,
    ReasoningDelta,
    Request,
    StorageError,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolDescriptor,
    Turn,
    TurnComplete,
    Usage,
    assistant,
    dump_history,
    from_json,
    load_history,
    model,
    system,
    to_json,
    tool_result,
    user,
)

# Users have documents like this one. It must always open, so never edit it.
VERSION_1 = (Path(__file__).parent / "fixtures" / "history-v1.json").read_text("utf-8")
HISTORY = (
    system("Be brief.", CacheHint("1h")),
    user(
        "Vær i Tromsø?",
        Image(b"\x89PNG", "image/png"),
        Document(url="https://example.com/a.pdf", name="a.pdf"),
        CacheHint(),
    ),
    assistant(
        Reasoning("Hm.", origin=Origin("p", "q", "m", {"signature": "S"})),
        HostedToolCall("h", "search", {"q": "rain"}),
        HostedToolResult("h", ["wet"]),
        Text("Wet.", citations=[Citation(url="https://example.com", title="T", start=0, end=3)]),
        ToolCall("a", "read", {"n": 12345678901234567890123}),
        ToolCall("b", "read", "{broken"),
    ),
    Message(
        "tool",
        [
            Ok(
                {"ok": False}, call_id="a", name="read", attachments=[Document(b"hi", "text/plain")]
            ),
            Failure("denied", "No.", call_id="b", name="read"),
        ],
    ),
)
PARTS = [part for message in HISTORY for part in message.parts]
TURN = Turn(HISTORY[2], "tool_calls", Usage(1, 2, 3, None, 0))
MODEL = model("groq:m", limits=Limits(output_tokens=5), capabilities=Capabilities(images=False))
FULL_REQUEST = Request(
    MODEL,
    system=HISTORY[0],
    messages=HISTORY[1:],
    tools=[ToolDescriptor("read", "R", strict=True), ToolDescriptor("s", provider="groq")],
    tool_choice=ForceTool("read"),
    parallel_tool_calls=False,
    max_tokens=1,
    temperature=0.5,
    top_p=1,
    stop="END",
    reasoning=100,
    output_schema=OutputSchema("o", {"type": "object"}),
    provider_options={"groq": {"seed": 1}},
)


def document(messages, version=1):
    return json.dumps({"format": "uaifx.history", "version": version, "messages": messages})


def holding(part, role="user"):
    return document([{"role": role, "parts": [part]}])


def test_version_1_opens():
    assert load_history(VERSION_1) == HISTORY
    assert {type(part) for part in PARTS} == set(typing.get_args(Part))


def test_the_format_has_not_changed_without_a_new_version():
    assert json.loads(dump_history(HISTORY)) == json.loads(VERSION_1)


def test_a_byte_order_mark_and_crlf():
    saved = "\ufeff" + VERSION_1.replace("\n", "\r\n")
    assert load_history(saved) == load_history(saved.encode()) == HISTORY


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        *((part, Part) for part in PARTS),
        *((part, type(part)) for part in PARTS),
        *((Ok(value), Part) for value in (None, 0, False, "", [], {"type": "text"})),
        (TextDelta("a", 1), ModelEvent),
        (ReasoningDelta("a"), ModelEvent),
        (ToolCallDelta("a", "f", "{", 2), ModelEvent),
        (PartComplete(PARTS[0], 3), ModelEvent),
        (TurnComplete(TURN), ModelEvent),
        (TURN, Turn),
        (FULL_REQUEST, Request),
        (Request(MODEL, tool_choice="none", reasoning="low"), Request),
    ],
)
def test_round_trip(value, kind):
    loaded = from_json(json.loads(json.dumps(to_json(value))), kind)
    assert loaded == value


def test_an_exception_is_not_saved():
    failure = Failure("execution_error", "It failed.", exception=ValueError("private"))
    assert "private" not in dump_history([tool_result("a", failure)])


@pytest.mark.parametrize(
    ("damaged", "words"),
    [
        ("", "JSON"),
        (VERSION_1[:-20], "JSON"),
        (VERSION_1.encode("utf-16"), "UTF-8"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "not a uaifx.history"),
        (document([], 3), "version 3.*Upgrade"),
        (document([], True), "damaged"),
        (document([], None), "damaged"),
        (document(None), "expected list"),
        (document({}), "expected list"),
        (document([{"role": "user", "parts": ""}]), r"expected list.*\[0\].parts"),
        (document([7]), r"\[0\]"),
        (holding({"type": "text", "text": "a"}, "robot"), "role"),
        (holding({"type": "video"}), "unknown type 'video'"),
        (holding({"type": "text"}), r"missing 'text' @ \$\[0\].parts\[0\]"),
        (holding({"type": "text", "text": 5}), "expected str"),
        (holding({"type": "text", "text": "a", "colour": "red"}), "colour"),
        (holding({"type": "image", "data": "?", "media_type": "image/png"}), "data"),
        (holding({"type": "ok"}), "user message cannot hold"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_damaged_document_names_its_fault(damaged, words):
    with pytest.raises(StorageError, match=words):
        load_history(damaged)


def test_version_2_holds_summaries_and_is_written_only_for_them():
    version_2 = (Path(__file__).parent / "fixtures" / "history-v2.json").read_text("utf-8")
    history = (user("A"), assistant("B"), user("C"), Message("user", ["A, then B."], keeps=1))
    assert load_history(version_2) == history
    assert json.loads(dump_history(history)) == json.loads(version_2)
    assert json.loads(dump_history(history[:3]))["version"] == 1

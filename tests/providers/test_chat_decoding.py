"""What Chat Completions servers send, and what becomes of it."""

import pytest

from tests.support.chat import DONE, call_delta, calls, delta, event, says, usage
from tests.support.servers import DROP
from tests.support.turns import error_of, pieces, play, turn_of
from uaifx import (
    Citation,
    Image,
    PartComplete,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    TurnComplete,
    Usage,
)


def fragment(arguments=None, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


async def test_events_in_order():
    reply = [
        delta(role="assistant", content=""),
        delta(reasoning_content="Hm."),
        delta(content="Look"),
        call_delta("a", "read", '{"x"'),
        fragment(":1}", index=0),
        delta("tool_calls"),
        usage(7, 3),
        DONE,
    ]
    events, _ = await play(reply)
    turn = events[-1].turn
    assert events == [
        ReasoningDelta("Hm.", 0),
        TextDelta("Look", 1),
        ToolCallDelta("a", "read", "", 2),
        ToolCallDelta("a", "read", '{"x"', 2),
        ToolCallDelta("a", "read", ":1}", 2),
        PartComplete(Reasoning("Hm.", origin=turn.message.parts[0].origin), 0),
        PartComplete(Text("Look"), 1),
        PartComplete(ToolCall("a", "read", {"x": 1}), 2),
        TurnComplete(turn),
    ]
    assert (turn.finish, turn.usage) == ("tool_calls", Usage(7, 3))


@pytest.mark.parametrize("ending", [b"\n", b"\r", b"\r\n"])
async def test_only_cr_and_lf_end_a_line(ending):
    text = "a\u2028b\u2029c\x85d\x0b\U0001f600"
    body = b"\xef\xbb\xbf" + b"".join(says(text)).replace(b"\n", ending)
    assert (await turn_of(pieces(body, 1))).text == text


async def test_noise_between_events_is_ignored():
    noise = b": keep-alive\n\nid: 1\nretry: 5\n\ndata:\n\ndata:  \n\nevent: ping\ndata: hi\n\n"
    split = b'data:{"x_groq": null,\ndata: "choices": [{"delta": {"content": "b"}}]}\n\n'
    reply = [delta(content="a"), noise, split, delta(tool_calls=[{"index": 0}]), *says()]
    assert (await turn_of(reply)).message.parts == (Text("ab"),)


async def test_a_finished_answer_sent_as_one_event():
    choice = {"message": {"content": "Hi"}, "finish_reason": "stop"}
    assert (await turn_of([event({"choices": [choice]}), DONE])).text == "Hi"


X1, X2 = '{"x":1}', '{"x":2}'
TWO_CALLS = {
    "shared index": [fragment(X1, "f", index=0, id="a"), fragment(X2, "f", index=0, id="b")],
    "no index": [fragment(X1, "f", id="a"), fragment(X2, "f", id="b")],
    "no ids": [fragment(X1, "f", index=0), fragment(X2, "f", index=0)],
    "no ids, name first": [fragment(X1, "f"), fragment("", "g"), fragment(X2)],
    "same id": [fragment(X1, "f", index=0, id="a"), fragment(X2, "f", index=1, id="a")],
    "name later": [fragment(X1, "f", id="a"), fragment(X2, id="b"), fragment("", "f")],
    "objects": [fragment({"x": 1}, "f"), fragment({"x": 2}, "f")],
    "interleaved by index": [
        fragment('{"x":', "f", index=3, id="a"),
        fragment('{"x":', "f", index=4, id="b"),
        fragment("1}", index=3),
        fragment("2}", index=4),
    ],
    "interleaved by id": [
        fragment('{"x":', "f", id="a"),
        fragment('{"x":', "f", id="b"),
        fragment("1", "f", id="a"),
        fragment("}"),
        fragment("2}", id="b"),
    ],
}


@pytest.mark.parametrize("fragments", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_parallel_calls(fragments):
    turn = await turn_of([*fragments, delta("tool_calls"), DONE])
    assert [call.input for call in turn.tool_calls] == [{"x": 1}, {"x": 2}]
    assert len({call.id for call in turn.tool_calls}) == 2
    assert all(call.id and call.name for call in turn.tool_calls)


@pytest.mark.parametrize(
    "marks",
    [
        [{"id": "a", "name": "f"}] * 3,
        [{"name": "f"}] * 3,
        [{"id": "a", "name": "f"}, {"id": "b"}, {"id": "c"}],
        [{"id": "a", "name": "f"}, {"id": "", "name": ""}, {"id": "", "name": ""}],
        [{"id": "a"}, {"name": "f"}, {}],
    ],
)
async def test_one_call_however_its_fragments_are_marked(marks):
    texts = ['{"x":', '{"y":1}}', ""]
    reply = [fragment(text, index=0, **mark) for text, mark in zip(texts, marks, strict=True)]
    [call] = (await turn_of([*reply, delta("tool_calls"), DONE])).tool_calls
    assert (call.name, call.input) == ("f", {"x": {"y": 1}})


@pytest.mark.parametrize(
    ("text", "input"),
    [
        ("", {}),
        ("null", {}),
        ('"{\\"a\\":1}"', {"a": 1}),
        ('{"a":123456789012345678901234567890}', {"a": 123456789012345678901234567890}),
        *((raw, raw) for raw in [X1 + X2, "[1]", '{"a":', '{"a":' * 99 + "1" + "}" * 99]),
        pytest.param("[" * 100_000, "[" * 100_000, id="deep"),
    ],
)
async def test_arguments(text, input):
    assert (await turn_of(calls(("a", "f", text)))).tool_calls == (ToolCall("a", "f", input),)


@pytest.mark.parametrize(
    ("content", "reasons", "finish"),
    [
        (call_delta("a", "f", {}), ["stop"], "tool_calls"),
        (call_delta("a", "f", {}), [], "tool_calls"),
        (delta(content="x"), ["tool_calls"], "stop"),
        (delta(content="x"), ["STOP"], "stop"),
        (delta(content="x"), ["length"], "length"),
        (delta(content="x"), ["length", "stop"], "length"),
        (delta(content="x"), ["content_filter"], "content_filter"),
        (delta(content="x"), ["content_filter: PROHIBITED_CONTENT"], "content_filter"),
        (delta(content="x"), ["surprise"], "other"),
    ],
)
async def test_finish(content, reasons, finish):
    assert (await turn_of([content, *map(delta, reasons), DONE])).finish == finish


async def test_a_refusal_is_filtered_text():
    turn = await turn_of([delta(refusal="I can"), delta(refusal="not."), *says()])
    assert (turn.text, turn.finish) == ("I cannot.", "content_filter")


@pytest.mark.parametrize("arguments", ["", '{"path":"a'])
@pytest.mark.parametrize("reason", ["length", "content_filter"])
async def test_a_call_that_was_cut_short_is_left_out(reason, arguments):
    reply = [call_delta("a", "f", X1), call_delta("b", "f", arguments, 1), delta(reason), DONE]
    turn = await turn_of(reply)
    assert ([call.id for call in turn.tool_calls], turn.finish) == (["a"], reason)


@pytest.mark.parametrize(
    "reply",
    [
        [],
        [DONE],
        [call_delta("a", "f", '{"path":"a')],
        [call_delta("a", "f", '{"path":"a'), DONE],
        [call_delta("a", "f", {})],
        [delta(content="x"), delta("stop"), DROP],
        [delta(content="x"), delta("stop"), usage()[:20]],
    ],
)
async def test_a_cut_stream_is_incomplete(reply):
    events, error = await play(reply)
    assert error.kind == "incomplete"
    assert not any(isinstance(event, PartComplete | TurnComplete) for event in events)


@pytest.mark.parametrize("end", [[], [DONE, DROP], [DONE.strip()], [DONE, b"data: junk\n\n"]])
async def test_it_reads_past_the_finish_reason_and_not_past_done(end):
    turn = await turn_of([delta("stop", content="a"), delta(content="b"), usage(1, 2), *end])
    assert (turn.text, turn.usage) == ("ab", Usage(1, 2))


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (event({"error": {"message": "boom", "type": "server_error"}}), "server"),
        (event({"error": {"message": "slow down", "code": 429}}), "rate_limit"),
        (event({"error": "boom"}), "other"),
        (event({"object": "error", "message": "bad", "code": 400}), "invalid_request"),
        (event({"choices": [{"error": {"message": "boom", "code": 502}}]}), "server"),
        (b"event: error\ndata: Overloaded\n\n", "overloaded"),
        (b'error: {"code":400,"message":"exceeds the context size"}\n\n', "context_length"),
        (delta("error") + delta("stop"), "server"),
        (delta("insufficient_system_resource"), "overloaded"),
    ],
)
async def test_an_error_after_the_finish_reason(failure, kind):
    assert (await error_of([delta("stop", content="a"), failure, DONE])).kind == kind


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 8}}, Usage(10, 5, 8)),
        ({"prompt_tokens_details": {"cache_write_tokens": 8}}, Usage(10, 5, None, 8)),
        ({"prompt_cache_hit_tokens": 8, "prompt_tokens_details": None}, Usage(10, 5, 8)),
        (
            {"total_tokens": 22, "completion_tokens_details": {"reasoning_tokens": 7}},
            Usage(10, 12, reasoning_tokens=7),
        ),
    ],
)
async def test_usage(fields, expected):
    counts = {"prompt_tokens": 10, "completion_tokens": 5.0, **fields}
    assert (await turn_of([delta("stop"), event({"usage": counts}), DONE])).usage == expected


async def test_citations():
    cited = {"url": "https://a.test", "title": "A", "start_index": 0, "end_index": 2}
    note = delta(annotations=[{"type": "url_citation", "url_citation": cited}])
    turn = await turn_of([note, note, *says("Hi")])
    assert turn.citations == (Citation(url="https://a.test", title="A", start=0, end=2),)


async def test_other_choices_are_ignored():
    other = event({"choices": [{"index": 1, "delta": {"content": "b"}, "finish_reason": "length"}]})
    turn = await turn_of([other, *says("a")])
    assert (turn.text, turn.finish) == ("a", "stop")


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        (["a\ud83e", "\udd80b"], ["a", "🦀b"]),
        (["\ud83e", "\udd80\ud83e", "\udd80"], ["🦀", "🦀"]),
        (["\udd80a\ud83e", "b"], ["\ufffda", "\ufffdb"]),
        (["a\ud83e"], ["a", "\ufffd"]),
    ],
)
async def test_deltas_hold_whole_characters_where_the_server_cuts_a_surrogate_pair(sent, shown):
    events, _ = await play([*(delta(content=piece) for piece in sent), delta("stop"), DONE])
    assert [e.text for e in events if isinstance(e, TextDelta)] == shown
    assert events[-1].turn.text == "".join(shown)


@pytest.mark.parametrize("field", ["images", "content"])
async def test_generated_images_are_parts_of_the_turn(field):
    urls = ["data:image/png;base64,cG5n", "https://example.com/a.png"]
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    turn = await turn_of([delta(content="Here."), delta(**{field: images}), delta("stop"), DONE])
    assert turn.message.parts == (Text("Here."), Image(b"png", "image/png"), Image(url=urls[1]))


@pytest.mark.parametrize("ending", [[DONE], [delta("stop"), DONE], []])
async def test_groq_says_in_its_own_field_that_it_stopped_early(ending):
    stopped = event({"choices": [], "x_groq": {"error": "over_capacity"}})
    assert (await error_of([delta(content="Hel"), stopped, *ending])).kind == "overloaded"


async def test_a_full_context_window_ends_a_turn_as_length():
    turn = await turn_of([delta(content="Hel"), delta("model_context_window_exceeded"), DONE])
    assert turn.finish == "length"


async def test_a_spoken_answer_gives_its_transcript():
    spoken = [delta(audio={"transcript": "Hi"}), delta(audio={"data": "AAAA"}), delta("stop"), DONE]
    assert (await turn_of(spoken)).text == "Hi"

"""Histories that a provider would refuse are repaired on the way out."""

import copy

import pytest

from uaifx import (
    Client,
    HostedToolCall,
    Image,
    Origin,
    Reasoning,
    Request,
    Text,
    ToolCall,
    assistant,
    model,
    tool_call,
    tool_result,
    user,
)

A, B = tool_call("a", "read"), tool_call("b", "read")
HI, STOP = user("Hi"), user("Stop")
FOREIGN = Origin("other", "other", "other", {"signature": "S"})


@pytest.fixture(params=["openai-chat", "openai-compatible"])
def repair(request):
    """Gives the outgoing messages and the trace, and checks what holds for every repair."""
    to = model(f"{request.param}:m", base_url="http://127.0.0.1")

    def repair(*history):
        untouched = copy.deepcopy(history)
        prepared = Client(without_patches=["prompt.auto-cache"]).prepare(
            Request(to, messages=history)
        )
        assert history == untouched
        assert (
            Client(without_patches=["prompt.auto-cache"])
            .prepare(Request(to, messages=untouched))
            .target
            == prepared.target
        )
        assert (
            Client(without_patches=["prompt.auto-cache"]).prepare(prepared.request).patch_trace
            == ()
        )
        return prepared.request.messages, prepared.patch_trace

    return repair


def test_a_call_without_a_result_gets_one(repair):
    (_, _, results, last), trace = repair(HI, assistant(A, B), tool_result(B, 2), STOP)
    missing, given = results.parts
    assert (missing.call_id, missing.kind, given.value, last) == ("a", "interrupted", 2, STOP)
    assert trace == ("prompt.pair-results",)


def test_late_results_move_up_in_call_order(repair):
    messages, _ = repair(HI, assistant(A, B), STOP, tool_result(B, 2), tool_result(A, 1))
    assert [result.value for result in messages[2].parts] == [1, 2]
    assert messages[3:] == (STOP,)


def test_a_result_without_a_call_is_kept_as_text(repair):
    messages, _ = repair(tool_result(A, 0), assistant(A), tool_result(A, 1), tool_result(A, 2))
    assert [message.role for message in messages] == ["user", "assistant", "tool", "user"]
    assert messages[-1].text == "Result of an earlier call to read: 2"


def test_sound_messages_beside_a_repair_keep_their_cached_encoding(repair):
    sound = tool_result(B, 2)
    messages, _ = repair(HI, assistant(A), STOP, assistant(B), sound)
    assert messages[-1] is sound


@pytest.mark.parametrize("id", ["a", "", "x" * 99, "é\n"])
def test_ids_become_unique_and_stay_the_same_as_history_grows(repair, id):
    call = tool_call(id, "read")
    round = [assistant(call, call), tool_result(call, 1), tool_result(call, 2)]
    messages, _ = repair(HI, *round, *round)
    ids = [call.id for message in messages for call in message.tool_calls]
    results = [(r.call_id, r.value) for message in messages for r in message.tool_results]
    assert len(set(ids)) == 4
    assert all(id.isascii() and 0 < len(id) <= 40 for id in ids)
    assert results == list(zip(ids, [1, 2, 1, 2], strict=True))
    assert repair(HI, *round)[0] == messages[:3]


def test_a_malformed_call(repair):
    call = ToolCall("a", "no such.tool", '{"x":')
    messages, _ = repair(HI, assistant(call), tool_result(call, 1))
    assert messages[1].parts == (ToolCall("a", "no_such_tool", {"invalid_arguments": '{"x":'}),)


def test_foreign_parts_are_left_out(repair):
    parts = [Reasoning("Hm", origin=FOREIGN), HostedToolCall("h", "search", origin=FOREIGN)]
    messages, trace = repair(HI, assistant(*parts, Text("Yes", origin=FOREIGN)), STOP)
    assert (messages, trace) == ((HI, assistant("Yes"), STOP), ("prompt.foreign-parts",))


def test_empty_parts_and_messages_are_left_out(repair):
    messages, _ = repair(user("", "Hi"), assistant(), assistant(" \n"), assistant(Reasoning("Hm")))
    assert messages == (HI,)


def test_an_assistants_image_does_not_part_a_call_from_its_result(repair):
    image = Image(url="https://a.test/a.png")
    messages, _ = repair(HI, assistant(image, A), tool_result(A, 1))
    assert messages[1:3] == (assistant(A), tool_result(A, 1))
    assert (messages[3].role, messages[3].parts[-1]) == ("user", image)

import pytest

from tests.support.chat import delta, says
from tests.support.servers import MemoryServer
from uaifx import (
    Client,
    Conversation,
    IncompleteError,
    Ok,
    PartComplete,
    Reasoning,
    ReasoningDelta,
    Request,
    TextDelta,
    ToolCallDelta,
    Turn,
    TurnComplete,
    assistant,
    model,
    stream_turn,
    tool_call,
    tool_result,
    user,
)

CALL = tool_call("a", "f")
TURN = Turn(assistant(Reasoning("Hm"), "Hello", CALL), "tool_calls")
EVENTS = [
    (ReasoningDelta("Hm", 0), "started"),
    (TextDelta("Hel", 1), "started"),
    (ToolCallDelta("a", "f", "{", 2), "started"),
    ("something else", "ignored"),
    (TextDelta("lo", 1), "extended"),
    (PartComplete(CALL, 2), "completed"),
    (TurnComplete(TURN), "finished"),
]


def test_each_event_is_explained():
    conversation = Conversation.empty()
    assert [(event, conversation.mutate(event)) for event, _ in EVENTS] == EVENTS
    assert conversation.turn == TURN


def test_an_unfinished_turn_can_be_shown_but_not_used():
    conversation = Conversation.fold(event for event, _ in EVENTS[:5])
    assert conversation.message == assistant(Reasoning("Hm"), "Hello")
    with pytest.raises(IncompleteError):
        conversation.continue_request(Request(model("vllm:m")))


def test_an_event_after_the_end_begins_the_next_turn():
    events = [TextDelta("a"), TurnComplete(TURN), TextDelta("b")]
    assert Conversation.fold(events).message == assistant("b")


def test_continue_request_needs_one_result_for_each_call():
    conversation = Conversation.fold([TurnComplete(TURN)])
    request, result = Request(model("vllm:m"), prompt="Hi"), Ok(1, call_id="a")
    following = conversation.continue_request(request, [result])
    assert following.messages == (user("Hi"), TURN.message, tool_result("a", 1))
    for wrong in ([], [result, result], [Ok(1, call_id="b")]):
        with pytest.raises(ValueError, match="exactly one"):
            conversation.continue_request(request, wrong)


async def test_stream_turn_keeps_its_state_however_it_ends():
    server = MemoryServer(says("a", "b"), [delta(content="c")])
    turn = stream_turn(server.request())
    async with Client(transport=server) as client:
        async with turn.open(client.env) as whole:
            assert [event async for event in whole][-1].turn == whole.state.turn
        with pytest.raises(IncompleteError):
            async with turn.open(client.env) as cut:
                [event async for event in cut]
    assert (whole.state.message.text, cut.state.message.text) == ("ab", "c")

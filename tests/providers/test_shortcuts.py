"""Runs of deltas are decoded in a quicker way, which must give what the long way gives."""

import pytest

from tests.providers import responses_events as responses
from tests.support import anthropic, chat
from tests.support.servers import MemoryServer
from tests.support.turns import read_turn
from uaifx import Client, Patch, TextDelta
from uaifx.providers.openai_chat import ChatDecoder

LONG_WAY = Patch.stream("same", reason="Under it, no shortcut is taken.", apply=lambda chunk: chunk)
B = {"content": "b"}
ERROR = {"message": "Overloaded."}
CHAT = [
    *(chat.delta(**B | more) for more in ({}, {"reasoning": "r"}, {"refusal": "No."})),
    *(chat.delta(content=odd) for odd in ("\ud83d", None, 1, [{"type": "text", "text": "b"}])),
    chat.delta("length", **B),
    chat.delta(**B, annotations=[{"url_citation": {"url": "https://a.test"}}]),
    chat.event({"choices": [{"delta": B, "index": 1}]}),
    chat.event({"choices": [{"delta": B, "error": ERROR}]}),
    chat.event({"choices": [{"delta": B}] * 2}),
    *(
        chat.event({"choices": [{"delta": B}], **more})
        for more in (
            {"error": ERROR},
            {"object": "error"},
            {"x_groq": {"error": ERROR}},
            {"usage": {"prompt_tokens": 7}},
            {"citations": ["https://a.test"]},
            {"citations": [], "search_results": [{"url": "https://a.test"}]},
        )
    ),
    b"event: error\n" + chat.delta(**B),
    b"event: ping\n" + chat.delta(**B),
    b'data: {"choices":[{"delta":{"content":"b"}}],"id":}\n\n',
]


def response_delta(kind="output_text", **fields):
    return chat.event({"type": f"response.{kind}.delta", "item_id": "m", "delta": "a", **fields})


A = anthropic.delta(0, "text", text="a")
OPEN_CALL = [chat.delta(content="a"), chat.call_delta("c", "read", "{")]
FRAGMENT = {"index": 0, "function": {"arguments": '"a":1'}}
CASES = [
    *(
        ("openai-compatible:m", [chat.delta(content="a"), odd, chat.delta("stop"), chat.DONE])
        for odd in CHAT
    ),
    *(
        ("openai-compatible:m", [*OPEN_CALL, odd, chat.call_delta(None, None, "}"), *chat.says()])
        for odd in (
            *(chat.delta(tool_calls=[FRAGMENT | more]) for more in ({}, {"index": 1}, {"id": "d"})),
            chat.delta(tool_calls=[FRAGMENT | {"extra_content": {"signature": "s"}}]),
            *(chat.delta(**B), chat.delta(**B, tool_calls=[FRAGMENT])),
        )
    ),
    *(
        ("openai:m", [response_delta(), odd, response_delta(), responses.end()])
        for odd in (
            *(response_delta(kind) for kind in ("output_text", "refusal", "reasoning_text")),
            *(response_delta(delta=None), response_delta(item_id="n", output_index=1)),
            chat.event({"type": "error", "item_id": "m", "delta": "a", "message": "No."}),
        )
    ),
    *(
        ("anthropic:m", anthropic.reply(A, odd, A, anthropic.stop(0)))
        for odd in (
            *(A, anthropic.stop(0), anthropic.delta(1, "text", text="b")),
            *(anthropic.delta(0, "thinking", thinking="b"), anthropic.delta(0, "text", text=1)),
            anthropic.event("other", index=0, delta={"type": "text_delta", "text": "b"}),
        )
    ),
]


@pytest.mark.parametrize(("name", "reply"), CASES, ids=[name for name, _ in CASES])
async def test_the_outcome_is_that_of_the_long_way(name, reply):
    outcomes = []
    for patches in ([], [LONG_WAY]):
        server = MemoryServer(reply)
        async with Client(transport=server, patches=patches, retry=None) as client:
            events, error = await read_turn(client, server.request(name, api_key="key"))
        outcomes.append((events, repr(error)))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0][0] == TextDelta("a")


def test_a_subclass_sees_every_delta():
    class Dialect(ChatDecoder):
        pass

    frame, request = ("", chat.delta(**B)[6:]), MemoryServer().request()
    for kind, is_quick in ((ChatDecoder, True), (Dialect, False)):
        decoder = kind(request)
        decoder.process(decoder.decode(frame))
        assert decoder.shortcut(frame) is is_quick

"""What is made of Converse replies, and what goes back of them."""

import pytest

from tests.support.bedrock import call, delta, event, reply, start, stop
from tests.support.servers import DROP, refusal
from tests.support.turns import error_of, turn_of
from uaifx import (
    Citation,
    Client,
    Image,
    Request,
    ToolCall,
    ToolDescriptor,
    Usage,
    model,
    tool_result,
    user,
)

judge = pytest.importorskip("tests.providers.judges.bedrock").judge

CLAUDE = "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "bedrock:us.amazon.nova-2-lite-v1:0"


async def read(steps, name=CLAUDE):
    return await turn_of(steps, name, api_key="key")


async def fails(steps):
    return await error_of(steps, CLAUDE, api_key="key")


def replayed(name, *history, **options):
    to = model(name, base_url="http://127.0.0.1")
    prepared = Client(without_patches=["prompt.auto-cache"]).prepare(
        Request(to, messages=[user("Hi"), *history], **options)
    )
    judge(prepared.target, prepared.url)
    assert prepared.patch_trace == ()
    return prepared.target["messages"][1]["content"]


@pytest.mark.parametrize("total", [{}, {"totalTokens": 65}])
async def test_text_and_cached_usage(total):
    blocks = [delta(0, text="H"), event("novelty", a=1), delta(0, novelty=1), delta(0, text="é")]
    turn = await read(reply(*blocks, cacheReadInputTokens=20, cacheWriteInputTokens=30, **total))
    assert (turn.text, turn.finish, turn.usage) == ("Hé", "stop", Usage(60, 5, 20, 30))


async def test_parallel_calls():
    calls = [call(0, "a", "read", '{"p":1}'), stop(0), call(1, "b", "now", ""), stop(1)]
    turn = await read(reply(*calls, reason="tool_use"))
    assert turn.tool_calls == (ToolCall("a", "read", {"p": 1}), ToolCall("b", "now", {}))
    assert turn.finish == "tool_calls"


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("max_tokens", "length"),
        ("guardrail_intervened", "content_filter"),
        ("content_filtered", "content_filter"),
        ("malformed_tool_use", "other"),
    ],
)
async def test_a_turn_cut_short_loses_its_cut_call(reason, finish):
    turn = await read(
        reply(delta(0, text="Hm"), call(1, "a", "read", '{"p'), stop(1), reason=reason)
    )
    assert (turn.finish, turn.text, turn.tool_calls) == (finish, "Hm", ())


async def test_an_unfinished_call_is_not_run_without_arguments():
    assert (await fails(reply(call(0, "a", "wipe", ""), reason="tool_use"))).kind == "incomplete"


@pytest.mark.parametrize("ending", [[], [DROP]])
async def test_a_cut_stream(ending):
    body = b"".join(reply(delta(0, text="Hi")))
    for cut in [*range(0, len(body), 23), len(body) - 1]:
        assert (await fails([body[:cut], *ending])).kind == "incomplete"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("throttlingException", "rate_limit"),
        ("validationException", "invalid_request"),
        ("internalServerException", "server"),
        ("modelStreamErrorException", "server"),
        ("serviceUnavailableException", "server"),
    ],
)
async def test_an_exception_in_mid_stream(name, kind):
    error = await fails(reply(delta(0, text="Hi"), event(name, "exception", message="Oh")))
    assert (error.kind, error.message) == (kind, "Oh")


@pytest.mark.parametrize(
    ("status", "name", "kind"),
    [
        (429, "ThrottlingException", "rate_limit"),
        (400, "ThrottlingException:http://internal.amazon.com/coral/", "rate_limit"),
        (429, "ModelNotReadyException", "overloaded"),
        (400, "AccessDeniedException", "authentication"),
        (404, "ResourceNotFoundException", "not_found"),
    ],
)
async def test_the_error_type_header(status, name, kind):
    error = await fails(
        refusal(status, {"message": "Oh"}, x_amzn_errortype=name, x_amzn_requestid="r1")
    )
    assert (error.kind, error.request_id) == (kind, "r1")


async def test_reasoning_goes_back_as_it_came():
    thinking = [delta(0, reasoningContent=piece) for piece in ({"text": "Hm"}, {"signature": "S"})]
    hidden = [delta(1, reasoningContent={"redactedContent": piece}) for piece in ("YQ==", "Yg==")]
    turn = await read(reply(*thinking, stop(0), *hidden, stop(1), call(2, "a", "now", ""), stop(2)))
    result = tool_result(turn.tool_calls[0], "noon")
    blocks = replayed(CLAUDE, turn.message, result, tools=[ToolDescriptor("now")], reasoning="low")
    assert blocks[:2] == [
        {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "S"}}},
        {"reasoningContent": {"redactedContent": "YWI="}},
    ]


async def test_a_document_citation():
    cited = {"title": "Terms", "sourceContent": [{"text": "30 days"}]}
    turn = await read(reply(delta(0, citation=cited), delta(0, text="30"), stop(0)))
    assert turn.citations == (Citation(title="Terms", quote="30 days", start=0, end=2),)


async def test_grounding():
    result = {"toolUseId": "g", "type": "nova_grounding_result", "status": "success"}
    steps = reply(
        call(0, "g", "nova_grounding", '{"q":1}', type="server_tool_use") + stop(0),
        start(1, toolResult=result) + delta(1, toolResult=[{"text": "[HIDDEN]"}]) + stop(1),
        delta(2, text="Deep") + stop(2),
        delta(3, citation={"location": {"web": {"url": "https://a.example/"}}}) + stop(3),
    )
    turn = await read(steps, NOVA)
    assert (turn.finish, turn.tool_calls) == ("stop", ())
    assert turn.message.parts[2].citations == (Citation(url="https://a.example/"),)
    search = ToolDescriptor("web_search", provider="bedrock")
    assert replayed(NOVA, turn.message, user("And?"), tools=[search]) == [
        {
            "toolUse": {
                "toolUseId": "g",
                "name": "nova_grounding",
                "input": {"q": 1},
                "type": "server_tool_use",
            }
        },
        {"toolResult": {**result, "content": [{"text": "[HIDDEN]"}]}},
        {"text": "Deep"},
    ]


async def test_an_image():
    drawn = start(0, image={"format": "png"}) + delta(0, image={"source": {"bytes": "cG5n"}})
    assert (await read(reply(drawn, stop(0)), NOVA)).message.parts == (Image(b"png", "image/png"),)

"""Reading Mistral's stream, and sending back what it said."""

import json

import pytest

from tests.providers.judges.mistral import judge
from tests.support.chat import DONE, call_delta, delta, event
from tests.support.servers import DROP
from tests.support.turns import error_of, turn_of
from uaifx import (
    Citation,
    Client,
    Image,
    Request,
    ToolDescriptor,
    Usage,
    assistant,
    dump_history,
    load_history,
    model,
    tool_call,
    tool_result,
    user,
)

NAME = "mistral:mistral-small-latest"
TOOLS = [ToolDescriptor("read"), ToolDescriptor("image_generation", provider="mistral")]
END = delta("stop"), DONE


async def read(*steps, **options):
    return await turn_of(list(steps), NAME, api_key="secret-key", **options)


async def failure(*steps, **options):
    return await error_of(list(steps), NAME, api_key="secret-key", **options)


def replayed(turn):
    answers = [tool_result(call, "ok") for call in turn.tool_calls] or [user("More")]
    history = load_history(dump_history([user("Hi"), turn.message, *answers]))
    prepared = Client().prepare(Request(model(NAME), messages=history))
    judge(prepared.target, prepared.url)
    assert prepared.patch_trace == ()
    return prepared.target["messages"][1:-1]


def text(words):
    return {"type": "text", "text": words}


def thinking(words, **fields):
    return {"type": "thinking", "thinking": [text(words)], **fields}


async def test_thinking_goes_back_with_its_signature():
    turn = await read(
        delta(content=[thinking("On", closed=True)]),
        delta(content=[thinking("e", signature="s"), thinking("Two"), text("1"), {"type": "new"}]),
        delta(content="44"),
        *END,
    )
    assert (turn.reasoning, turn.text) == ("OneTwo", "144")
    content = [thinking("One", signature="s"), thinking("Two"), text("144")]
    assert replayed(turn) == [{"role": "assistant", "content": content}]


async def test_thinking_before_a_call():
    turn = await read(delta(content=[thinking("Hm")]), call_delta("Ab3dE6gH9", "read", ""), *END)
    assert turn.finish == "tool_calls"
    assert replayed(turn)[0]["content"] == [thinking("Hm")]


@pytest.mark.parametrize("ids", [("aaaaaaaaa", "bbbbbbbbb"), ("null", "null")])
@pytest.mark.parametrize("tools", [TOOLS[:1], TOOLS], ids=["ours", "hosted too"])
async def test_parallel_calls_with_one_index(ids, tools):
    calls = [call_delta(id, "read", {"n": n}) for n, id in enumerate(ids)]
    turn = await read(*calls, *END, tools=tools)
    assert [call.input for call in turn.tool_calls] == [{"n": 0}, {"n": 1}]
    assert len({call.id for call in turn.tool_calls}) == 2


@pytest.mark.parametrize("encode", [dict, json.dumps])
async def test_references_are_citations(encode):
    asked = tool_call("aaaaaaaaa", "read")
    sources = encode({"0": {"url": "https://a.example", "title": "A"}})
    turn = await read(
        delta(content=[text("Blå"), {"type": "reference", "reference_ids": [0, "other"]}]),
        delta(content=[text("."), {"type": "tool_reference", "title": "B", "description": "Q"}]),
        *END,
        messages=[user("Hi"), assistant(asked), tool_result(asked, sources)],
    )
    assert turn.citations == (
        Citation(url="https://a.example", title="A", start=3, end=3),
        Citation(title="other", start=3, end=3),
        Citation(title="B", quote="Q", start=4, end=4),
    )


async def test_a_generated_image():
    turn = await read(delta(content=[{"type": "image_url", "image_url": "https://a/b"}]), *END)
    assert turn.message.parts == (Image(url="https://a/b"),)


@pytest.mark.parametrize("reason", ["length", "model_length"])
async def test_length_drops_the_cut_call(reason):
    turn = await read(call_delta("aaaaaaaaa", "read", '{"a":'), delta(reason), DONE)
    assert (turn.finish, turn.tool_calls) == ("length", ())


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ([delta("error"), DONE], "server"),
        ([event({"object": "error", "message": "Slow", "type": "rate_limited"})], "rate_limit"),
        ([], "incomplete"),
        ([delta("stop"), DROP], "incomplete"),
    ],
)
async def test_failures_in_mid_stream(ending, kind):
    assert (await failure(delta(content="A"), *ending)).kind == kind


def completion(id, finish, **fields):
    usage = {"prompt_tokens": 10, "completion_tokens": 2}
    usage["prompt_tokens_details"] = {"cached_tokens": 4}
    choice = {"index": 0, "delta": {"role": "assistant", **fields}, "finish_reason": finish}
    return event({"id": id, "choices": [choice], "usage": usage})


DRAWING = {"id": "long-hosted-id", "function": {"name": "draw", "arguments": '{"what":"cat"}'}}
DRAWING["metadata"] = {"tool_type": "image"}
HOSTED = [
    completion("one", "tool_calls", index=0, content="Drawing.", tool_calls=[DRAWING]),
    delta(index=1, role="tool", tool_call_id="long-hosted-id", content="a "),
    delta(index=1, content=[text("cat")]),
]


async def test_a_hosted_call_is_never_ours_to_run():
    turn = await read(*HOSTED, completion("two", "stop", index=2, content="Here."), tools=TOOLS)
    assert (turn.text, turn.finish, turn.usage) == ("Drawing.Here.", "stop", Usage(20, 4, 8))
    assert [(call.name, call.input) for call in turn.hosted_tool_calls] == [
        ("draw", {"what": "cat"})
    ]
    assert [(one["role"], one["content"]) for one in replayed(turn)] == [
        ("assistant", "Drawing."),
        ("tool", "a cat"),
        ("assistant", "Here."),
    ]


async def test_our_call_after_a_hosted_one():
    ours = {"id": "aaaaaaaaa", "function": {"name": "read", "arguments": "{}"}}
    last = completion("two", "tool_calls", index=2, tool_calls=[ours])
    turn = await read(*HOSTED, last, DONE, tools=TOOLS)
    assert turn.tool_calls == (tool_call("aaaaaaaaa", "read"),)
    assert [one["role"] for one in replayed(turn)] == ["assistant", "tool", "assistant"]


async def test_a_turn_that_ends_in_a_hosted_result_can_be_followed():
    assert replayed(await read(*HOSTED, DONE, tools=TOOLS))[-1]["role"] == "assistant"


@pytest.mark.parametrize(
    "steps", [HOSTED[:1], [HOSTED[0], DONE], HOSTED, [*HOSTED, delta(index=2, content="He")]]
)
async def test_an_earlier_completion_s_finish_reason_completes_nothing(steps):
    assert (await failure(*steps, tools=TOOLS)).kind == "incomplete"

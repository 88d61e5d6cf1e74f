"""What is made of Messages replies, and what goes back of them."""

import pytest

from tests.support.anthropic import call, delta, event, reply, start, stop, text
from tests.support.servers import DROP, MemoryServer, refusal
from tests.support.turns import error_of, pieces, turn_of
from uaifx import (
    Citation,
    Client,
    Document,
    Request,
    Tool,
    ToolCall,
    Toolkit,
    Usage,
    agent,
    dump_history,
    load_history,
    model,
    tool_result,
    user,
)

judge = pytest.importorskip("tests.providers.judges.anthropic").judge

NAME = "anthropic:claude-sonnet-4-5"
SEARCH = Toolkit.make(Tool.provider("web_search", provider="anthropic"))
SEARCHING = call(1, "srv_1", "web_search", '{"query":"fjords"}', "server_tool_use") + stop(1)
SEARCH_BLOCK = {
    "type": "server_tool_use",
    "id": "srv_1",
    "name": "web_search",
    "input": {"query": "fjords"},
}
PAGE = {
    "type": "web_search_result",
    "url": "https://a.example/",
    "title": "A",
    "encrypted_content": "E",
}
FOUND = start(2, "web_search_tool_result", tool_use_id="srv_1", content=[PAGE]) + stop(2)
FOUND_BLOCK = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": [PAGE]}
QUESTION = user("Hi")


async def read(steps, name=NAME):
    return await turn_of(steps, name, api_key="k")


async def fails(steps):
    return await error_of(steps, NAME, api_key="k")


def sent(*history, first=QUESTION, **options):
    messages = load_history(dump_history([first, *history]))
    prepared = Client(without_patches=["prompt.auto-cache"]).prepare(
        Request(model(NAME), messages=messages, **options)
    )
    judge(prepared.target, prepared.url, beta="headers" in options)
    return prepared


@pytest.mark.parametrize("size", [1, 10_000])
async def test_text_and_usage(size):
    turn = await read(pieces(b"".join(reply(event("ping"), text(0, "Hé\u2028"))), size))
    assert (turn.text, turn.finish, turn.usage) == ("Hé\u2028", "stop", Usage(60, 5, 20, 30))


async def test_overlapping_calls():
    both = call(0, "a", "read", '{"p":') + call(1, "b", "now", "")
    rest = delta(0, "input_json", partial_json="1}") + stop(0) + stop(1)
    turn = await read(reply(both, rest, reason="tool_use"))
    assert turn.tool_calls == (ToolCall("a", "read", {"p": 1}), ToolCall("b", "now", {}))
    assert turn.finish == "tool_calls"


async def test_a_message_that_arrives_whole():
    block = {"type": "tool_use", "id": "a", "name": "read", "input": {"p": 1}}
    message = {"content": [block], "stop_reason": "tool_use"}
    turn = await read([event("message_start", message=message), event("message_stop")])
    assert turn.tool_calls == (ToolCall("a", "read", {"p": 1}),)


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("refusal", "content_filter"),
        ("schema_enforcement_failed", "other"),
    ],
)
async def test_a_turn_cut_short_loses_its_cut_calls(reason, finish):
    hosted = call(1, "s", "web_search", '{"q', "server_tool_use") + stop(1)
    turn = await read(
        reply(text(0, "Hm"), hosted, call(2, "a", "read", '{"p'), stop(2), reason=reason)
    )
    assert (turn.finish, turn.text, turn.tool_calls, turn.hosted_tool_calls) == (
        finish,
        "Hm",
        (),
        (),
    )


@pytest.mark.parametrize("ending", [b"", stop(0, incomplete=True)])
async def test_an_unfinished_call_is_not_run_without_arguments(ending):
    error = await fails(reply(call(0, "a", "wipe", ""), ending, reason="tool_use"))
    assert error.kind == "incomplete"


@pytest.mark.parametrize("ending", [[], [DROP]])
async def test_a_stream_cut_after_any_event(ending):
    steps = reply(text(0, "Hi"))
    for count in range(len(steps)):
        assert (await fails(steps[:count] + ending)).kind == "incomplete"


async def test_errors():
    busy = event("error", error={"type": "overloaded_error", "message": "Overloaded"})
    assert (await fails(reply(text(0, "Hi"), busy))).kind == "overloaded"
    body = {"error": {"type": "rate_limit_error", "message": "Slow down"}}
    error = await fails(refusal(429, body, retry_after="8", request_id="req_1"))
    assert (error.kind, error.retry_after, error.request_id) == ("rate_limit", 8, "req_1")


async def test_unknown_events_blocks_and_deltas_are_passed_over():
    unknown = start(0, "hologram") + delta(0, "text", text="x") + stop(0) + event("weather")
    known = start(1, "text", text="H") + delta(1, "sparkle") + delta(1, "text", text="i") + stop(1)
    turn = await read(reply(unknown, known))
    assert [part.text for part in turn.message.parts] == ["Hi"]


async def test_thinking_goes_back_as_it_came():
    thought = start(0, "thinking", thinking="") + delta(0, "thinking", thinking="Hm")
    signed = delta(0, "signature", signature="SIG") + stop(0)
    hidden = start(1, "redacted_thinking", data="DATA") + stop(1)
    turn = await read(reply(thought, signed, hidden, call(2, "a", "now", ""), stop(2)))
    prepared = sent(turn.message, tool_result(turn.tool_calls[0], "noon"), reasoning=2000)

    assert turn.reasoning == "Hm"
    assert prepared.patch_trace == ()
    assert prepared.target["messages"][1]["content"][:2] == [
        {"type": "thinking", "thinking": "Hm", "signature": "SIG"},
        {"type": "redacted_thinking", "data": "DATA"},
    ]


@pytest.mark.parametrize(("name", "blocks"), [(NAME, 1), ("anthropic:qwen3", 2)])
async def test_unsigned_thinking_goes_back_only_to_models_that_do_not_sign(name, blocks):
    turn = await read(reply(delta(0, "thinking", thinking="Hm"), text(1, "Hi")), name)
    request = Request(model(name), messages=[QUESTION, turn.message], prompt="And?")
    assert (
        len(
            Client(without_patches=["prompt.auto-cache"])
            .prepare(request)
            .target["messages"][1]["content"]
        )
        == blocks
    )


async def test_a_search_and_its_citations_go_back_as_they_came():
    cited = {
        "type": "web_search_result_location",
        "url": "https://a.example/",
        "title": None,
        "cited_text": "Deep.",
        "encrypted_index": "I",
    }
    answer = start(3, "text", text="") + delta(3, "citations", citation=cited)
    turn = await read(reply(SEARCHING, FOUND, answer, delta(3, "text", text="Deep"), stop(3)))
    prepared = sent(turn.message, prompt="And?", tools=SEARCH)

    assert turn.citations == (Citation(url="https://a.example/", quote="Deep.", start=0, end=4),)
    assert prepared.patch_trace == ()
    assert prepared.target["messages"][1]["content"] == [
        SEARCH_BLOCK,
        FOUND_BLOCK,
        {"type": "text", "text": "Deep", "citations": [cited]},
    ]


async def test_a_citation_goes_back_only_while_its_document_does():
    cited = {
        "type": "char_location",
        "cited_text": "30 days",
        "document_index": 0,
        "document_title": None,
        "start_char_index": 0,
        "end_char_index": 7,
    }
    turn = await read(reply(start(0, "text", text="30", citations=[cited]), stop(0)))
    kept = sent(turn.message, first=user(Document(b"30 days", "text/plain")), prompt="And?")
    trimmed = sent(turn.message, prompt="And?")
    assert kept.target["messages"][1]["content"][0]["citations"] == [cited]
    assert trimmed.target["messages"][1]["content"] == [{"type": "text", "text": "30"}]


def thought(index, signature):
    return start(index, "thinking", thinking="Hm.", signature=signature) + stop(index)


def beta(name):
    return {"headers": {"Anthropic-Beta": f"other-2026-01-01, {name}"}}


def sent_back(turn, **options):
    return sent(turn.message, prompt="And?", **options).target["messages"][1]["content"]


def whole(block):
    return event("content_block_start", index=9, content_block=block) + stop(9)


LISTING = {"type": "mcp_tool_listing", "mcp_server_name": "wiki", "tools": []}
MCP_CALL = {"type": "mcp_tool_use", "id": "m", "name": "ask", "input": {}, "server_name": "wiki"}
MCP_RESULT = {
    "type": "mcp_tool_result",
    "tool_use_id": "m",
    "is_error": False,
    "content": [{"type": "text", "text": "Deep."}],
}
ADVISOR_CALL = {"type": "server_tool_use", "id": "v", "name": "advisor", "input": {}}
ADVICE = {
    "type": "advisor_tool_result",
    "tool_use_id": "v",
    "content": {"type": "advisor_result", "text": "Dive."},
}
ADVISOR = Toolkit.make(
    Tool.provider("advisor_20260301", provider="anthropic", config={"model": "claude-opus-4-7"})
)
FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}


@pytest.mark.parametrize(
    ("blocks", "turned_on", "told"),
    [
        (
            [LISTING, MCP_CALL, MCP_RESULT],
            beta("mcp-client-2026-09-15"),
            ["[Called ask: {}]", "[Result: Deep.]"],
        ),
        (
            [ADVISOR_CALL, ADVICE],
            beta("advisor-tool-2026-03-01") | {"tools": ADVISOR},
            ["[Called advisor: {}]", "[Result: Dive.]"],
        ),
    ],
)
async def test_a_betas_blocks_go_back_only_while_it_is_on(blocks, turned_on, told):
    turn = await read(reply(*map(whole, blocks), thought(0, "S"), text(1, "Hi")))
    rest = [
        {"type": "thinking", "thinking": "Hm.", "signature": "S"},
        {"type": "text", "text": "Hi"},
    ]

    assert sent_back(turn, **turned_on) == [*blocks, *rest]
    assert sent_back(turn) == [*({"type": "text", "text": words} for words in told), *rest]


async def test_advice_needs_its_tool_as_well_as_its_beta():
    turn = await read(reply(whole(ADVISOR_CALL), whole(ADVICE)))
    blocks = sent_back(turn, **beta("advisor-tool-2026-03-01"))
    assert [block["type"] for block in blocks] == ["text", "text"]


async def test_a_turn_that_stops_after_compaction_is_resumed():
    summary = start(0, "compaction", content=None) + delta(0, "compaction", content="So far")
    turn = await read(reply(summary, stop(0), reason="compaction"))
    last = sent(turn.message, **beta("compact-2026-01-12")).target["messages"][-1]
    assert turn.finish == "pause"
    assert last == {"role": "assistant", "content": [{"type": "compaction", "content": "So far"}]}


async def test_the_tokens_of_a_summary_count():
    summary = {"type": "compaction", "input_tokens": 900, "output_tokens": 70}
    answer = {"type": "message", "input_tokens": 10, "output_tokens": 5}
    *events, end = reply(text(0, "Hi"))
    totals = event("message_delta", delta={}, usage={"iterations": [summary, answer]})
    assert (await read([*events, totals, end])).usage == Usage(960, 75, 20, 30)


async def test_without_its_beta_a_summary_goes_before_the_turn():
    summary = whole({"type": "compaction", "content": "So far"})
    turn = await read(reply(summary, thought(0, "S"), text(1, "Hi")))
    asked, answer, _ = sent(turn.message, prompt="And?").target["messages"]
    assert [block["text"] for block in asked["content"]] == ["Hi", "So far"]
    assert [block["type"] for block in answer["content"]] == ["thinking", "text"]


async def test_the_thinking_of_a_model_that_declined_does_not_go_back():
    turn = await read(reply(thought(0, "Old"), whole(FALLBACK), thought(1, "New"), text(2, "Hi")))
    blocks = sent_back(turn, **beta("server-side-fallback-2026-07-01"))
    assert [block.get("signature") for block in blocks] == [None, "New", None]
    assert sent_back(turn) == [{"type": "text", "text": "Hi"}]


async def test_the_call_of_a_model_that_declined_is_not_run():
    declined = call(0, "a", "wipe", "{}") + stop(0)
    error = await fails(reply(declined, whole(FALLBACK), text(1, "No need.")))
    assert error.kind == "content_filter"


@pytest.mark.parametrize(
    ("last", "block"),
    [(SEARCHING, SEARCH_BLOCK), (text(1, "Wait. "), {"type": "text", "text": "Wait."})],
)
async def test_an_agent_sends_a_paused_turn_back(last, block):
    server = MemoryServer(
        reply(last, reason="pause_turn", container={"id": "box"}), reply(text(0, "Done"))
    )
    async with (
        Client(transport=server) as client,
        agent(server.request(NAME, api_key="k"), SEARCH).open(client.env) as run,
    ):
        async for _ in run:
            pass
    second = server.received[1]
    judge(second.body, second.url)
    assert second.body["messages"][1:] == [{"role": "assistant", "content": [block]}]
    assert second.body["container"] == "box"
    assert second.headers.items() >= {"x-api-key": "k", "anthropic-version": "2023-06-01"}.items()


async def test_a_hosted_call_is_kept_only_if_it_has_or_will_get_a_result():
    paused = (await read(reply(text(0, "Hm"), SEARCHING, reason="pause_turn"))).message
    resumed = (await read(reply(FOUND, text(3, "Deep")))).message
    mixed = (await read(reply(SEARCHING, call(2, "a", "now", ""), stop(2)))).message
    noon = tool_result(mixed.tool_calls[0], "noon")

    def hosted(*history, tools=SEARCH):
        messages = sent(*history, tools=tools).target["messages"]
        return [b for m in messages for b in m["content"] if b in (SEARCH_BLOCK, FOUND_BLOCK)]

    assert hosted(paused, resumed, user("And?")) == [SEARCH_BLOCK, FOUND_BLOCK]
    assert hosted(mixed, noon) == [SEARCH_BLOCK]
    assert hosted(mixed, noon, user("Stop")) == []
    assert hosted(paused, user("Stop")) == []
    assert hosted(paused, tools=None) == []
    assert hosted(resumed, user("And?")) == []

"""What is made of the streams of Responses servers."""

import json
from contextlib import suppress

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.providers.responses_events import answer, call, end, message, reasoning, sent, streamed
from tests.support.chat import DONE, event
from tests.support.servers import DROP, MemoryServer, Response
from tests.support.turns import error_of, play, turn_of
from uaifx import (
    Citation,
    Client,
    Image,
    TextDelta,
    UnsupportedError,
    Usage,
    dump_history,
    load_history,
    user,
)
from uaifx.testing.strategies import json_values

NAME = "responses-compatible:m"
A, B = call("a", {"n": 1}), call("b", {"n": 2})
WHOLE = answer(reasoning("Hm.", encrypted_content="E"), message("Hi."), A, B)


def gist(turn):
    return turn.reasoning, turn.text, [(c.id, c.name, c.input) for c in turn.tool_calls]


def altered(events, change):
    chunks = [json.loads(one.removeprefix(b"data: ")) for one in events]
    return [event(new) for n, chunk in enumerate(chunks) if (new := change(chunk, n))]


def with_ids(make):
    def change(chunk, n):
        for item in [chunk.get("item", {}), *chunk.get("response", {}).get("output", ())]:
            item["id"] = make(n)
        return chunk | {"item_id": make(n)}

    return change


def without(*kinds):
    return lambda chunk, _: None if any(kind in chunk["type"] for kind in kinds) else chunk


SERVERS = {
    "openai": lambda chunk, _: chunk,
    "no-indexes": lambda chunk, _: chunk | {"output_index": None},
    "one-index": lambda chunk, _: chunk | {"output_index": 0},
    "no-ids": with_ids(lambda _: None),
    "one-id": with_ids(lambda _: "same"),
    "new-ids": with_ids(str),
    "no-deltas": without(".delta"),
    "never-done": without("output_item.done"),
    "only-done": without(".delta", ".added"),
    "only-the-end": without(".delta", "output_item"),
    "empty-end": lambda chunk, _: chunk | {"response": {}},
}


@pytest.mark.parametrize("server", SERVERS)
async def test_the_same_turn_from_every_server(server):
    events, error = await play(altered(WHOLE, SERVERS[server]), NAME)
    turn = events[-1].turn
    assert error is None
    assert gist(turn) == ("Hm.", "Hi.", [("a", "read", {"n": 1}), ("b", "read", {"n": 2})])
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == "Hi."
    assert turn.message.parts[0].origin.data["encrypted_content"] == "E"
    assert turn.finish == "tool_calls"


@pytest.mark.parametrize("server", ["openai", "no-indexes", "no-ids", "one-id", "new-ids"])
async def test_interleaved_calls(server):
    mixed = [one for pair in zip(streamed(A, 0), streamed(B, 1), strict=True) for one in pair]
    turn = await turn_of(altered([*mixed, end(A, B)], SERVERS[server]), NAME)
    assert [(c.id, c.input) for c in turn.tool_calls] == [("a", {"n": 1}), ("b", {"n": 2})]


async def test_unknown_events_and_items_do_no_harm():
    news = [b"event: keepalive\ndata: .\n\n", sent("new.thing", delta=1)]
    turn = await turn_of([*news, *answer({"type": "novel", "id": "n"}, message("Hi."))], NAME)
    assert (turn.text, turn.hosted_tool_calls) == ("Hi.", ())


async def test_the_ciphertext_of_the_finished_item_is_kept():
    final = reasoning(encrypted_content="done")
    opened = sent("output_item.added", item=reasoning(encrypted_content="partial"))
    closed = sent("output_item.done", item=final)
    turn = await turn_of([opened, closed, end(final | {"encrypted_content": "other"})], NAME)
    assert turn.message.parts[0].origin.data == {"id": "rs_1", "encrypted_content": "done"}
    late = await turn_of([*streamed(reasoning()), end(final)], NAME)
    assert late.message == turn.message


@pytest.mark.parametrize(
    ("reason", "finish"),
    [("max_output_tokens", "length"), ("content_filter", "content_filter"), ("new", "other")],
)
async def test_a_turn_that_was_cut_short_loses_its_unfinished_call(reason, finish):
    cut = call("b", '{"n":', status="incomplete")
    reply = answer(
        message("Hi"), A, cut, status="incomplete", incomplete_details={"reason": reason}
    )
    turn = await turn_of(reply, NAME)
    assert (turn.finish, turn.text, [c.id for c in turn.tool_calls]) == (finish, "Hi", ["a"])


async def test_a_refusal():
    refusal = message("") | {"content": [{"type": "refusal", "refusal": "No."}]}
    turn = await turn_of([sent("refusal.delta", item_id="msg_1", delta="No"), end(refusal)], NAME)
    assert (turn.text, turn.finish) == ("No.", "content_filter")


@pytest.mark.parametrize("arguments", ["", '{"n":'])
@pytest.mark.parametrize("listed", [True, False])
async def test_a_call_still_open_at_the_end_is_incomplete(arguments, listed):
    cut = call("a", arguments)
    error = await error_of([*streamed(cut)[:-1], end(cut) if listed else end()], NAME)
    assert error.kind == "incomplete"


async def test_finished_arguments_are_taken_as_they_are():
    turn = await turn_of(answer(call("a", ""), call("b", "{oops")), NAME)
    assert [c.input for c in turn.tool_calls] == [{}, "{oops"]


async def test_the_final_arguments_of_a_call_outrank_its_deltas():
    def ending_with(arguments):
        return [*streamed(A)[:-1], sent("output_item.done", item=call("a", arguments)), end()]

    assert (await turn_of(ending_with('{"n":1}'), NAME)).tool_calls[0].input == {"n": 1}
    assert (await turn_of(ending_with('{"n":7}'), NAME)).tool_calls[0].input == {"n": 7}
    assert (await turn_of(ending_with("{}"), NAME)).tool_calls[0].input == {"n": 1}


async def test_a_character_split_between_two_deltas_appears_once():
    added, *_, done = streamed(message("a🦀"))
    first, second = (sent("output_text.delta", delta=half) for half in ("a\ud83e", "\udd80"))
    for deltas in ([first, second], [first]):
        events, _ = await play([added, *deltas, done, end()], NAME)
        assert [e.text for e in events if isinstance(e, TextDelta)] == ["a", "🦀"]
        assert events[-1].turn.text == "a🦀"


@pytest.mark.parametrize("ending", [[], [DROP], [DONE], [end(status="cancelled")]])
async def test_without_its_last_event_a_stream_is_incomplete(ending):
    for count in range(1, len(WHOLE)):
        assert (await error_of([*WHOLE[:count], *ending], NAME)).kind == "incomplete"


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (event({"type": "error", "code": "rate_limit_exceeded", "message": "Why"}), "rate_limit"),
        (event({"type": "error", "error": {"type": "server_error", "message": "Why"}}), "server"),
        (event({"error": {"code": 502, "message": "Why"}}), "server"),
        (b"event: error\ndata: Why overloaded\n\n", "overloaded"),
        (end(status="failed", error={"code": "insufficient_quota", "message": "Why"}), "quota"),
        (end(error={"code": "context_length_exceeded", "message": "Why"}), "context_length"),
        (end(status="failed"), "server"),
    ],
)
async def test_errors_in_mid_stream(failure, kind):
    reply = Response([*streamed(A), failure, end(A)], headers={"x-request-id": "req_1"})
    error = await error_of(reply, NAME)
    assert (error.kind, error.request_id) == (kind, "req_1")
    assert "why" in error.message.lower()


async def test_usage():
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens": 2,
        "output_tokens_details": {"reasoning_tokens": 7},
        "total_tokens": 109,
    }
    assert (await turn_of([end(usage=usage)], NAME)).usage == Usage(100, 9, 60, 30, 7)


async def test_a_server_that_calls_every_answer_completed():
    reply = [sent("completed", response={"output": [message("Hi")], "usage": {"output_tokens": 5}})]
    assert (await turn_of(reply, NAME, max_tokens=5)).finish == "length"
    assert (await turn_of(reply, NAME, max_tokens=6)).finish == "stop"
    assert (await turn_of(answer(message("Hi")), NAME, max_tokens=5)).finish == "stop"


async def test_citations():
    web = {"url": "https://a.test/", "title": "A", "start_index": 0, "end_index": 3}
    made = {"container_id": "c", "file_id": "f", "filename": "plot.png"}
    item = message("One. ", annotations=[{"filename": "a.txt", "index": 4}, made])
    item["content"] += message("Two.", annotations=[web])["content"]
    added = sent("output_text.annotation.added", item_id="msg_1", annotation=web)
    *opening, done = streamed(item)
    assert (await turn_of([*opening, added, done, end(item)], NAME)).citations == (
        Citation(title="a.txt"),
        Citation(url="http://127.0.0.1/v1/containers/c/files/f/content", title="plot.png"),
        Citation(url="https://a.test/", title="A", start=5, end=8),
    )


async def test_hosted_tools():
    logs = [{"type": "logs", "logs": "2"}]
    items = [
        {"type": "mcp_list_tools", "id": "l", "server_label": "s", "tools": []},
        {"type": "code_interpreter_call", "id": "ci", "code": "1+1", "outputs": logs},
        {"type": "custom_tool_call", "id": "x", "name": "x_keyword_search", "input": "{}"},
        {"type": "image_generation_call", "id": "ig", "result": "cG5n", "output_format": "webp"},
    ]
    turn = await turn_of(answer(*items), NAME)
    assert [(c.name, c.input) for c in turn.hosted_tool_calls] == [
        ("code_execution", {"code": "1+1"}),
        ("x_keyword_search", {"input": "{}"}),
        ("image_generation", {}),
    ]
    assert turn.message.parts[2].output == {"outputs": logs}
    assert turn.message.parts[-1] == Image(b"png", "image/webp")
    assert (turn.finish, turn.tool_calls) == ("stop", ())


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_stream_gives_a_model_error_or_a_turn_that_can_be_saved_and_sent(data):
    search = {"type": "web_search_call", "id": "ws", "action": {}, "results": []}
    image = {"type": "image_generation_call", "id": "ig", "result": "cG5n"}
    cited = message("Hi.", annotations=[{"url": "u", "start_index": 0, "end_index": 1}], phase="p")
    events = answer(reasoning("Hm.", encrypted_content="E"), search, image, cited, A)
    chunks = [json.loads(one.removeprefix(b"data: ")) for one in events]
    found = [*places(chunks)]
    for _ in range(2):
        holder, key = found[data.draw(st.integers(0, len(found) - 1))]
        holder[key] = data.draw(json_values(max_leaves=2))
    body = [b"data: %s\n\n" % json.dumps(chunk).encode() for chunk in chunks]

    delivered, error = trio.run(play, body, NAME)
    if error is None:
        history = (user("Hi"), delivered[-1].turn.message)
        loaded = load_history(saved := dump_history(history))
        assert dump_history(loaded) == saved
        assert loaded == history or "\ufffd" in saved  # which stands for a lone surrogate
        with suppress(UnsupportedError):  # an image of a type that nobody takes
            assert Client().prepare(MemoryServer().request(NAME, messages=history)).target

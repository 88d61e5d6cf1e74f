"""Reading Gemini's stream, and sending back what it said."""

from typing import Literal

import pytest

from tests.providers.judges.gemini import judge
from tests.support.chat import event
from tests.support.servers import DROP, MemoryServer
from tests.support.turns import error_of, pieces, turn_of
from uaifx import (
    Citation,
    Client,
    Image,
    Request,
    Toolkit,
    Usage,
    agent,
    dump_history,
    load_history,
    model,
    tool,
    tool_result,
    user,
)

NAME = "gemini:gemini-3-flash-preview"
SIGNED = {"thoughtSignature": "c2ln"}


def says(*parts, finish=None, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish, **fields}
    return event({"candidates": [candidate], "responseId": "r1"})


def call(name="read", id=None, **args):
    return {"functionCall": {"name": name, "args": args} | ({"id": id} if id else {})}


STOP = says("", finish="STOP")


async def read(*steps):
    return await turn_of(list(steps), NAME, api_key="secret-key")


async def failure(*steps):
    return await error_of(list(steps), NAME, api_key="secret-key")


def replayed(turn):
    """The parts of the turn and of its answer, after saving, in the next request."""
    results = [tool_result(call, "ok") for call in turn.tool_calls]
    history = load_history(dump_history([user("Hi"), turn.message, *(results or [user("More")])]))
    prepared = Client().prepare(Request(model(NAME), messages=history))
    judge(prepared.target, prepared.url)
    assert set(prepared.patch_trace) <= ({"prompt.pair-results"} if results[1:] else set())
    return [content["parts"] for content in prepared.target["contents"][1:]]


@pytest.mark.parametrize("variable", ["GEMINI_API_KEY", "GOOGLE_API_KEY"])
async def test_an_agent_s_run(variable, monkeypatch):
    @tool
    async def read(mode: Literal[True]) -> int:
        """Read."""
        return 7

    monkeypatch.setenv(variable, "secret-key")
    calls = says(call(mode=True) | SIGNED, call(mode=False), finish="STOP")
    server = MemoryServer([calls], [says("Seven"), STOP])
    request = server.request(NAME)
    async with (
        Client(transport=server) as client,
        agent(request, Toolkit.make(read)).open(client.env) as run,
    ):
        async for _ in run:
            pass

    assert (run.state.outcome, run.state.text) == ("finished", "Seven")
    for received in server.received:
        judge(received.body, received.url)
        assert received.headers["x-goog-api-key"] == "secret-key"
        assert "secret-key" not in received.url
    right, wrong = (part["functionResponse"] for part in received.body["contents"][2]["parts"])
    assert right["response"] == {"output": 7}
    assert wrong["response"]["error"]["kind"] == "input_validation_error"
    assert client.prepare(request.evolve(messages=run.state.history, prompt="?")).patch_trace == ()


@pytest.mark.parametrize("size", [1, 10_000])
async def test_thoughts_and_signed_text(size):
    thought = {"text": "Hm", "thought": True}
    body = says(thought) + says("Bl") + says("å\u2028") + says({"text": ""} | SIGNED, finish="STOP")
    turn = await read(*pieces(body, size))
    assert (turn.reasoning, turn.text, turn.finish) == ("Hm", "Blå\u2028", "stop")
    assert replayed(turn)[0] == [thought, {"text": "Blå\u2028"} | SIGNED]


async def test_no_signature_replaces_another():
    parts = [{"text": "a"} | SIGNED, {"text": "", "thoughtSignature": "b3RoZXI="}]
    assert replayed(await read(says(*parts), STOP))[0] == parts


@pytest.mark.parametrize("ids", [(None, None), ("x", "y"), ("x", "x"), (None, "call_1_0")])
async def test_only_ids_from_the_wire_go_back(ids):
    sent = [call(id=ids[0], n=1) | SIGNED, call(id=ids[1], n=2)]
    turn = await read(*map(says, sent), STOP)
    assert turn.finish == "tool_calls"
    assert len({call.id for call in turn.tool_calls}) == 2
    calls, responses = replayed(turn)
    assert calls == sent
    assert tuple(part["functionResponse"].get("id") for part in responses) == ids


async def test_hosted_parts_go_back_as_they_came():
    search = {"toolType": "GOOGLE_SEARCH_WEB", "id": "s"}
    sent = [
        {"text": "First"},
        {"executableCode": {"language": "PYTHON", "code": "print(1)"}} | SIGNED,
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}, "thought": True},
        {"toolCall": search | {"args": {"queries": ["q"]}}} | SIGNED,
        {"toolResponse": search} | SIGNED,
        {"text": "Then"},
    ]
    grounded = says(finish="STOP", groundingMetadata={"webSearchQueries": ["q"]})
    turn = await read(*(says(part, finish="STOP") for part in sent), grounded)
    assert [(call.name, call.input) for call in turn.hosted_tool_calls] == [
        ("code_execution", {"language": "PYTHON", "code": "print(1)"}),
        ("web_search", {"queries": ["q"]}),
    ]
    assert turn.message.parts[1].id == turn.message.parts[2].call_id
    assert replayed(turn)[0] == sent


async def test_the_steps_of_reading_a_video_do_not_go_back():
    step = {"id": "m", "toolType": "MEDIA_PROCESSING"}
    turn = await read(says({"toolCall": step} | SIGNED, {"toolResponse": step}, "A cat."), STOP)
    assert [call.name for call in turn.hosted_tool_calls] == ["media_processing"]
    assert replayed(turn)[0] == [{"text": "A cat."}]


async def test_tools_that_leave_only_metadata():
    page = {"retrievedUrl": "https://a.example", "urlRetrievalStatus": "OK"}
    grounding = {"webSearchQueries": ["q"], "searchEntryPoint": {"renderedContent": "<p>"}}
    said = says("A", groundingMetadata=grounding, urlContextMetadata={"urlMetadata": [page]})
    turn = await read(said, STOP)
    assert [(call.name, call.input) for call in turn.hosted_tool_calls] == [
        ("web_search", {"queries": ["q"]}),
        ("url_context", {"urls": ["https://a.example"]}),
    ]
    assert turn.message.parts[2].output == {"renderedContent": "<p>"}
    assert replayed(turn)[0] == [{"text": "A"}]


async def test_a_generated_image():
    image = {"inlineData": {"mimeType": "image/png", "data": "+/8="}}
    turn = await read(says(image | {"thought": True}, "Here", image | SIGNED), STOP)
    _, made = turn.message.parts
    assert (type(made), made.data) == (Image, b"\xfb\xff")
    assert replayed(turn)[0] == [{"text": "Here"}, image | SIGNED]


def supports(index, **segment):
    return {"groundingSupports": [{"segment": segment, "groundingChunkIndices": [index, 9]}]}


@pytest.mark.parametrize("repeats", [False, True])
async def test_citations_count_characters(repeats):
    a, b, c = ({"web": {"uri": name, "title": "T"}} for name in "abc")
    later = {"groundingChunks": [a, b, c] if repeats else [b, c]}
    turn = await read(
        says("Blå 🦀. ", groundingMetadata={"groundingChunks": [a]} | supports(0, endIndex=10)),
        says("Blå 🦀.", groundingMetadata=later),
        says(groundingMetadata=supports(1, startIndex=11, endIndex=21, text="Blå 🦀.")),
        says(citationMetadata={"citationSources": [{"startIndex": 5, "endIndex": 9, "uri": "d"}]}),
        STOP,
    )
    assert turn.citations == (
        Citation(url="a", title="T", start=0, end=6),
        Citation(url="b", title="T", start=7, end=13),
        Citation(url="c", title="T"),
        Citation(url="d", start=4, end=5),
    )


@pytest.mark.parametrize("start", [4, 10], ids=["from the part", "from the answer"])
async def test_a_citation_belongs_to_the_part_that_it_cites(start):
    grounding = supports(0, startIndex=start, endIndex=start + 4, text="øl.")
    grounding["groundingChunks"] = [{"retrievedContext": {"text": "Quoted"}}]
    code = {"executableCode": {"code": "1"}}
    turn = await read(says("Først", code, "Så øl.", groundingMetadata=grounding), STOP)
    assert turn.message.parts[2].citations == (Citation(quote="Quoted", start=3, end=6),)


async def test_usage():
    counts = {"prompt": 10, "toolUsePrompt": 5, "cachedContent": 8, "candidates": 2, "thoughts": 3}
    usage = {f"{name}TokenCount": count for name, count in counts.items()}
    steps = [event({"usageMetadata": one}) for one in (usage, {"trafficType": "ON_DEMAND"})]
    assert (await read(STOP, *steps)).usage == Usage(15, 5, 8, None, 3)
    assert (await read(STOP)).usage == Usage()


@pytest.mark.parametrize(
    ("reasons", "finish"),
    [
        (["MAX_TOKENS"], "length"),
        (["CONTINUATION"], "length"),
        (["STOP", "SAFETY"], "content_filter"),
        (["RECITATION", "STOP"], "content_filter"),
        (["NO_IMAGE"], "other"),
        (["SOMETHING_NEW"], "other"),
    ],
)
async def test_finish_reasons(reasons, finish):
    steps = [event({"candidates": [{"finishReason": reason}]}) for reason in reasons]
    assert (await read(says("A"), *steps)).finish == finish


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("MALFORMED_FUNCTION_CALL", "server"),
        ("MALFORMED_RESPONSE", "server"),
        ("UNEXPECTED_TOOL_CALL", "server"),
        ("TOO_MANY_TOOL_CALLS", "other"),
        ("MISSING_THOUGHT_SIGNATURE", "invalid_request"),
        ("PUP_LIMITED_DISABLED", "authentication"),
    ],
)
async def test_reasons_that_are_failures(reason, kind):
    error = await failure(says(call()), says(finish=reason, finishMessage="Why"), STOP)
    assert (error.kind, error.request_id) == (kind, "r1")
    assert error.message == f"The answer ended in {reason}. Why"


async def test_a_blocked_prompt():
    error = await failure(event({"promptFeedback": {"blockReason": "OTHER"}}))
    assert (error.kind, error.message) == ("content_filter", "The prompt was blocked: OTHER.")


ERROR = b"""{
  "error": {"code": 429, "message": "Slow down", "details": [{"retryDelay": "2.5s"}]}
}
"""


@pytest.mark.parametrize("error", [ERROR, b"data: %s\n\n" % ERROR.replace(b"\n", b"")])
async def test_an_error_after_a_finish_reason(error):
    error = await failure(says("A"), STOP, *pieces(error, 7))
    assert (error.kind, error.message, error.retry_after) == ("rate_limit", "Slow down", 2.5)


@pytest.mark.parametrize(
    "steps",
    [
        [says(call())],
        [says("A", finish="FINISH_REASON_UNSPECIFIED")],
        [says("A"), STOP, DROP],
        [STOP, says("A")[:20]],
        [STOP, ERROR[:20]],
    ],
)
async def test_incomplete(steps):
    assert (await failure(*steps)).kind == "incomplete"


async def test_unknown_parts_and_other_candidates_are_passed_over():
    turn = await read(says("A", {"hologram": {}}, "B"), says("C", index=1), event({"x": 1}), STOP)
    assert turn.text == "AB"

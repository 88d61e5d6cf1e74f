"""Whatever a server sends, the caller gets a typed error that says what happened."""

import pickle

import pytest

from tests.support.chat import DONE, delta, event, says
from tests.support.servers import DROP, HANG, Response, refusal
from tests.support.turns import error_of, pieces, play, turn_of
from uaifx import MalformedResponseError

PAGE = b"<!DOCTYPE html><html><head><title>Gateway &amp; co</title><script>x</script></html>"


def error(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "kind", "retryable"),
    [
        (400, error("Unknown parameter"), "invalid_request", False),
        (422, {"detail": [{"loc": ["body"], "msg": "Extra inputs"}]}, "invalid_request", False),
        (307, b"", "invalid_request", False),
        (401, b"", "authentication", False),
        (400, error("API key not valid."), "authentication", False),
        (402, b"", "quota", False),
        (429, error("Pay up", code="insufficient_quota"), "quota", False),
        (400, error("Your credit balance is too low"), "quota", False),
        (400, error("You have reached your specified API usage limits."), "quota", False),
        (429, error("No", code="project_spend_limit_exceeded"), "quota", False),
        (429, error("No", code="credit_balance_exhausted"), "quota", False),
        (429, error("No", type="usage_limit_reached"), "quota", False),
        (403, error("Key limit exceeded (total limit)"), "quota", False),
        (400, error("Free tier is not available. Please enable billing."), "quota", False),
        (429, error("No", details=[{"violations": [{"quotaId": "CallsPerDay"}]}]), "quota", False),
        (400, error("Content Exists Risk"), "content_filter", False),
        (400, error("No", code="bio_policy"), "content_filter", False),
        (400, error("No", code="data_inspection_failed"), "content_filter", False),
        (
            403,
            error("Content violates usage guidelines.", code="permission-denied"),
            "content_filter",
            False,
        ),
        (
            403,
            error("No", metadata={"error_type": "content_policy_violation"}),
            "content_filter",
            False,
        ),
        (
            413,
            error("Request too large on tokens per minute", code="rate_limit_exceeded"),
            "context_length",
            False,
        ),
        (
            400,
            error("Input Tokens Exceeded: Number of input tokens exceeds maximum length"),
            "context_length",
            False,
        ),
        (
            400,
            error("Input length 9 exceeds the maximum allowed input length of 8"),
            "context_length",
            False,
        ),
        (400, error("tokens in request more than max tokens allowed"), "context_length", False),
        (404, b"404 page not found", "not_found", False),
        (400, error("No", code="content_filter"), "content_filter", False),
        (413, b"", "context_length", False),
        (400, error("Over", type="too_many_prompt_tokens"), "context_length", False),
        (400, error("Over", code="tokens_limit_reached"), "context_length", False),
        (400, error("too many tokens: the total may not exceed 8"), "context_length", False),
        (400, error("Prompt length 9 is longer than 8"), "context_length", False),
        (400, error("The input exceeds the maximum number of tokens"), "context_length", False),
        (400, error("Invalid 'messages[0].name': string too long."), "invalid_request", False),
        (400, error("max_tokens is too large: 9"), "invalid_request", False),
        (429, error("Too many tokens, please wait"), "rate_limit", True),
        (400, error("prompt is too long: 9 > 8"), "context_length", False),
        (400, error("`inputs` tokens + `max_new_tokens` must be <= 8"), "context_length", False),
        (400, error("prompt token count of 9 exceeds the limit of 8"), "context_length", False),
        (500, error("Context size has been exceeded."), "context_length", False),
        (400, error("Failed", metadata={"raw": "input is too long"}), "context_length", False),
        (429, error("Too many input tokens per minute"), "rate_limit", True),
        (429, error("At capacity"), "overloaded", True),
        (529, b"", "overloaded", True),
        (503, b"\xff\x00", "server", True),
        (504, error("context deadline exceeded"), "server", True),
        (500, [None, {"error": [7], "code": {}}], "server", True),
        pytest.param(500, b"[" * 100_000, "server", True, id="deep"),
    ],
)
async def test_kinds(status, body, kind, retryable):
    raised = await error_of(refusal(status, body))
    assert (raised.kind, raised.retryable, raised.status) == (kind, retryable, status)
    assert 0 < len(raised.message) < 1100


async def test_an_error_says_who_what_and_which_request():
    raised = await error_of(
        refusal(429, error("Slow"), x_request_id="r1", retry_after="3"), "vllm:m"
    )
    for copy in (raised, pickle.loads(pickle.dumps(raised))):
        assert (str(copy), copy.retry_after) == ("Slow (vllm, HTTP 429, request r1)", 3)


async def test_an_error_in_the_stream_has_the_request_id_too():
    assert (await error_of(Response([DROP], headers={"request-id": "r1"}))).request_id == "r1"


async def test_a_hint_in_a_header_names_the_kind():
    reply = refusal(400, {"message": "Wait"}, x_amzn_errortype="ThrottlingException:http://a.test")
    assert (await error_of(reply)).kind == "rate_limit"


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf\r\n"])
@pytest.mark.parametrize(("status", "kind"), [(200, "other"), (502, "server")])
async def test_an_html_page_is_shown_by_its_title(prefix, status, kind):
    raised = await error_of(refusal(status, prefix + PAGE))
    assert raised.kind == kind
    assert raised.message.endswith("Gateway & co")


async def test_a_document_in_place_of_a_stream():
    assert (await error_of(refusal(200, error("Pay", code="insufficient_quota")))).kind == "quota"
    assert "Check the base URL" in (await error_of(refusal(200, {"status": "ok"}))).message


@pytest.mark.parametrize(
    "end", [[DROP], [HANG], [b" " * 4096] * 10**5], ids=["drop", "hang", "long"]
)
async def test_a_broken_error_body_does_not_hide_the_status(end, autojump_clock):
    assert (await error_of(Response([b"No", *end], 401))).kind == "authentication"


@pytest.mark.parametrize(
    "bad",
    [
        b"data: {nope\n\n",
        b'data: "\xff"\n\n',
        event([1]),
        event("text"),
        event({"choices": "all"}),
        event({"choices": [{"delta": [1]}]}),
        event({"usage": {"prompt_tokens": "many"}}),
        delta(content=7),
        delta(finish=7),
        delta(tool_calls=[{"index": [], "id": "a"}]),
        pytest.param(b"data: " + b"[" * 100_000 + b"\n\n", id="deep"),
        pytest.param(b'data: {"x":' + b"[" * 500 + b"]" * 500 + b"}\n\n", id="deep but valid"),
    ],
)
async def test_a_malformed_event(bad):
    events, raised = await play([delta(content="a") + bad, delta("stop"), DONE])
    assert [event.text for event in events] == ["a"]
    assert isinstance(raised, MalformedResponseError)
    assert len(raised.message) < 1100


@pytest.mark.parametrize(
    "steps",
    [[b"data: ", *[b"x" * 2**20] * 65], [b"data: " + b"x" * 2**20 + b"\n"] * 65],
    ids=["one line", "many lines"],
)
async def test_an_oversized_event_is_refused_without_waiting_for_its_end(steps, autojump_clock):
    assert "over 64 MiB" in (await error_of([*steps, HANG])).message


async def test_an_endless_reply_is_refused():
    assert "over 256 MiB" in (await error_of([b":" + b"x" * 2**20 + b"\n"] * 300)).message


async def test_a_large_event_below_the_limit():
    text = "[" * 2**22
    assert (await turn_of(pieces(b"".join(says(text)), 65536))).text == text


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("Please try again in 11.05s.", 11.05),
        ("Please try again in 250ms.", 0.25),
        ("Retry after 6 seconds.", 6),
        ("Try again in 2 steps.", None),
    ],
)
async def test_an_error_inside_a_stream_says_in_words_how_long_to_wait(words, seconds):
    raised = await error_of([event(error(words, code="rate_limit_exceeded"))])
    assert (raised.kind, raised.retry_after) == ("rate_limit", seconds)

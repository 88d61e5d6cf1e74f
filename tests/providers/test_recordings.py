"""Real provider responses, from the folder given as `--recordings`: PROTOCOL/CASE.json."""

import base64
import json
import re
from typing import NamedTuple

import attrs
import pytest

from tests.support.servers import DROP, MemoryServer, Response
from tests.support.turns import error_of, pieces, turn_of
from uaifx import Client, Conversation, Ok, TurnComplete, Usage, dump_history, load_history, user
from uaifx.llm._messages import answering


class Dialect(NamedTuple):
    provider: str
    finish_reason: bytes
    """A pattern that first matches where the model's end is announced."""
    last_event: bytes
    """A pattern that matches within the protocol's last event."""


CHAT_ENDS = (rb'"finish_reason": ?"[^"]|\[DONE\]', rb"data: ?\[DONE\]")
DIALECTS = {
    "openai-chat": Dialect("openai-chat", *CHAT_ENDS),
    "openai-compatible": Dialect("openai-compatible", *CHAT_ENDS),
    "mistral-chat": Dialect("mistral", *CHAT_ENDS),
    "openai-responses": Dialect("openai", *[rb'"type": ?"response\.(completed|incomplete)"'] * 2),
    "anthropic-messages": Dialect("anthropic", rb'"stop_reason": ?"', rb'"type": ?"message_stop"'),
    "gemini": Dialect("gemini", rb'"finishReason": ?"', rb"\s*\Z"),
    "bedrock-converse": Dialect("bedrock", rb'"stopReason"', rb'"metrics"'),
}
KEY = "test-key-0123456789"
CUTS = 12


@attrs.frozen
class Case:
    name: str
    recorded: dict = attrs.field(repr=False)

    @property
    def expect(self):
        return self.recorded["expect"]

    @property
    def dialect(self):
        return DIALECTS.get(self.name.partition("/")[0])

    @property
    def model(self):
        # HTTP errors are classified alike for every protocol, so any adapter can read them.
        provider = self.dialect.provider if self.dialect else "openai-compatible"
        return f"{provider}:{self.recorded['model']}"

    @property
    def status(self):
        return self.recorded["response"]["status"]

    @property
    def body(self):
        response = self.recorded["response"]
        if "body" in response:
            return response["body"].encode()
        return base64.b64decode(response["body_base64"])

    def reply(self, steps):
        return Response(steps, self.status, self.recorded["response"]["headers"])

    def cuts_before(self, pattern):
        """Evenly spread points, the last few bytes, and the last few ends of lines."""
        found = re.search(pattern, self.body)
        end = found.end() - 1 if found else len(self.body)
        line_ends = [line.end() for line in re.finditer(rb"\n", self.body[:end])]
        return sorted({*range(0, end, end // CUTS + 1), *range(end - 2, end + 1), *line_ends[-4:]})


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--recordings")
    paths = sorted(folder.glob("*/*.json")) if folder else []
    cases = [Case(f"{p.parent.name}/{p.stem}", json.loads(p.read_bytes())) for p in paths]
    groups = {
        "success": [case for case in cases if case.dialect and "error" not in case.expect],
        "failure": [c for c in cases if "error" in c.expect and (c.dialect or c.status != 200)],
    }
    for name in groups.keys() & metafunc.fixturenames:
        metafunc.parametrize(name, groups[name], ids=lambda case: case.name)


@pytest.fixture(autouse=True)
def recordings(request):
    if (folder := request.config.getoption("--recordings")) is None:
        pytest.skip("needs --recordings")
    return folder


def strings_in(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
    elif isinstance(value, str):
        yield value


@pytest.mark.parametrize("protocol", DIALECTS)
def test_there_are_cases(recordings, protocol):
    assert list((recordings / protocol).glob("*.json")), f"no cases in {recordings / protocol}"


@pytest.mark.parametrize("size", [2**30, 61], ids=["whole", "pieces"])
async def test_result(success, size):
    expect = success.expect
    turn = await turn_of(success.reply(pieces(success.body, size)), success.model, api_key=KEY)

    # The recordings count a thought in tags as text.
    thought, text = re.fullmatch(r"(?s)(?:<think>\s*(.*)</think>\s*)?(.*)", expect["text"]).groups(
        ""
    )
    assert turn.text == text
    assert turn.reasoning == expect["reasoning"] + thought
    assert turn.finish == expect["finish"]
    for call, wanted in zip(turn.tool_calls, expect["tool_calls"], strict=True):
        assert call.id
        assert attrs.asdict(call).items() >= {**wanted, "id": wanted["id"] or call.id}.items()
    assert expect["hosted_tool_calls"] in (None, len(turn.hosted_tool_calls))
    assert turn.usage == Usage(**expect["usage"] or {})


async def test_replay_after_saving(success):
    server = MemoryServer(success.reply([success.body]))
    request = server.request(success.model, api_key=KEY)
    async with Client(transport=server) as client:
        turn = await client.generate(request)
    results = [answering(call.id, call.name, Ok("done")) for call in turn.tool_calls]
    history = Conversation.fold([TurnComplete(turn)]).continue_request(request, results).messages
    loaded = load_history(dump_history(history))
    assert loaded == history

    follow_up = request.evolve(messages=loaded, prompt=None if results else user("Go on"))
    sent = set(strings_in(client.prepare(follow_up).target))
    alternatives = success.recorded.get("replay_alternatives", {})
    for text in success.expect["must_replay"]:
        assert text in sent or alternatives.get(text) in sent


@pytest.mark.parametrize("size", [2**30, 61], ids=["whole", "pieces"])
async def test_error(failure, size):
    error = await error_of(failure.reply(pieces(failure.body, size)), failure.model, api_key=KEY)
    assert error.kind == failure.expect["error"]
    assert failure.expect["message_contains"] in error.message
    if delay := failure.recorded["response"]["headers"].get("retry-after"):
        assert error.retry_after == float(delay)


async def test_clean_end_before_the_finish_reason(success):
    for cut in success.cuts_before(success.dialect.finish_reason):
        error = await error_of(success.reply([success.body[:cut]]), success.model, api_key=KEY)
        assert error.kind == "incomplete", f"cut at byte {cut}: {error}"


async def test_drop_before_the_last_event(success):
    for cut in success.cuts_before(success.dialect.last_event):
        reply = success.reply([success.body[:cut], DROP])
        error = await error_of(reply, success.model, api_key=KEY)
        assert error.kind == "incomplete", f"dropped at byte {cut}: {error}"

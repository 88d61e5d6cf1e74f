"""Any history can be sent to any protocol, in the eyes of that provider's own package."""

import copy
import importlib
import json
from collections.abc import Callable
from typing import NamedTuple

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from properties import native_turns as native
from tests.support.turns import turn_of
from uaifx import (
    CacheHint,
    Client,
    Document,
    Image,
    Request,
    Text,
    ToolDescriptor,
    UnsupportedError,
    model,
    tool_result,
    user,
)
from uaifx.testing.strategies import histories


class Protocol(NamedTuple):
    model: str
    judge: str
    stream: Callable


PROTOCOLS = {
    "anthropic": Protocol("anthropic:claude-sonnet-4-5", "anthropic", native.anthropic),
    "bedrock": Protocol(
        "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", "bedrock", native.bedrock
    ),
    "gemini": Protocol("gemini:gemini-3-pro-preview", "gemini", native.gemini),
    "mistral": Protocol("mistral:mistral-medium-latest", "mistral", native.mistral),
    "openai": Protocol("openai:gpt-5.6", "openai_responses", native.openai),
    "openai-chat": Protocol("openai-chat:gpt-5.6", "openai_chat", native.chat),
    "openai-compatible": Protocol(
        "openrouter:anthropic/claude-sonnet-4.5", "openai_chat", native.openrouter
    ),
}
READ = ToolDescriptor("read", "Read.", {"type": "object", "properties": {"a": {"type": "string"}}})
SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "prompt": st.just("And now?"),
        "system": st.sampled_from(["Be brief.", " ", ["Be brief.", CacheHint()], [CacheHint()]]),
        "tools": st.just([READ]),
        "tool_choice": st.sampled_from(["auto", "none"]),
        "reasoning": st.just("high"),
    },
)
RARE_FILES = st.sampled_from(
    [
        Image(url="https://example.com/a.png"),
        Image(b"II*\0", "image/tiff"),
        Document(url="https://example.com/a.pdf"),
        Document(b"PK\3\4", "application/zip", name="a.zip"),
    ]
)

WORDS = st.sampled_from(["Well.", "", "\n"]) | st.text(max_size=4)
STEPS = st.one_of(
    st.builds(native.Think, WORDS, st.sampled_from([native.SEAL, ""])),
    st.builds(native.Say, WORDS),
    st.builds(
        native.Call,
        st.sampled_from(["Ab3dE6gH9", "functions.read:0", ""]),
        st.sampled_from(["read", "no such tool"]),
        st.sampled_from(['{"a":"b"}', "", '{"a":']),
    ),
    st.just(native.SEARCH),
)

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def decoded(protocol, steps, cut=False):
    """The turn that the protocol's own decoder makes of `steps`."""
    name, _, stream = PROTOCOLS[protocol]
    return trio.run(lambda: turn_of(stream(steps, cut), name, api_key="test-key")).message


def request_for(protocol, history, options):
    if not any(message.role == "user" and message.text.strip() for message in history):
        history = (*history, user("Hello."))
    return Request(model(PROTOCOLS[protocol].model), messages=history, **options)


def judged(protocol, request):
    prepared = Client().prepare(request)
    judge = importlib.import_module(f"tests.providers.judges.{PROTOCOLS[protocol].judge}").judge
    judge(prepared.target, prepared.url)
    return prepared.target


def as_sent(text):
    """How `text` shows in `json.dumps(target)`. UTF-8 cannot hold a lone surrogate."""
    return json.dumps(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))[1:-1]


@each_protocol
@given(data=st.data(), options=SETTINGS)
def test_any_history_is_accepted_and_keeps_its_words(protocol, data, options):
    producers = st.just(protocol) | st.sampled_from([*PROTOCOLS])
    turns = st.builds(decoded, producers, st.lists(STEPS, max_size=4), st.booleans())
    history = data.draw(histories(turns=turns))
    request = request_for(protocol, history, options)
    untouched = copy.deepcopy(request)
    target = judged(protocol, request)

    assert request == untouched
    assert Client().prepare(untouched).target == Client().prepare(request).target == target
    sent = json.dumps(target)
    assert "b25seSBmb3IgaXRzIHByb2R1Y2Vy" not in sent  # the opaque data of the strategy's models
    for part in (part for message in history for part in message.parts):
        if isinstance(part, Text):
            assert as_sent(part.text.strip()) in sent


@each_protocol
@pytest.mark.parametrize("producer", PROTOCOLS)
def test_a_tool_loop_moves_and_its_signature_returns_only_to_its_producer(producer, protocol):
    call = native.Call("Ab3dE6gH9", "read", "{}")
    turn = decoded(producer, [native.Think("Hm.", native.SEAL), call])
    history = (user("Read."), turn, tool_result(turn.tool_calls[0], "The contents."))
    request = request_for(protocol, history, {"tools": [READ], "reasoning": "high"})
    sent = json.dumps(judged(protocol, request))

    assert "The contents." in sent
    signs = protocol not in ("mistral", "openai-chat")
    assert (native.SEAL in sent) is (signs and producer == protocol)


@each_protocol
@settings(max_examples=10)
@given(history=histories(files=RARE_FILES, max_size=4))
def test_a_rare_file_is_accepted_or_refused_before_sending(protocol, history):
    try:
        judged(protocol, request_for(protocol, history, {}))
    except UnsupportedError:
        parts = [part for message in history for part in message.parts]
        files = [file for part in parts for file in getattr(part, "attachments", [part])]
        assert any(isinstance(file, Image | Document) for file in files)

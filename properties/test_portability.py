"""Any history can be sent to any protocol, in the eyes of that provider's own package."""

import importlib
import json

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from properties import native_turns as native
from properties.native_turns import PROTOCOLS, STEPS
from tests.support.turns import turn_of
from uaifx import (
    CacheHint,
    Client,
    Document,
    Image,
    Request,
    ToolDescriptor,
    UnsupportedError,
    model,
    tool_result,
    user,
)
from uaifx.providers import built_in_adapter
from uaifx.testing.laws import check_lowering
from uaifx.testing.strategies import histories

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

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def decoded(protocol, steps, cut=False):
    """The turn that the protocol's own decoder makes of `steps`."""
    name, _, stream = PROTOCOLS[protocol]
    return trio.run(lambda: turn_of(stream(steps, cut), name, api_key="test-key")).message


def request_for(protocol, history, options):
    if not any(message.role == "user" and message.text.strip() for message in history):
        history = (*history, user("Hello."))
    return Request(model(PROTOCOLS[protocol].model), messages=history, **options)


def judge(protocol, prepared):
    module = importlib.import_module(f"tests.providers.judges.{PROTOCOLS[protocol].judge}")
    module.judge(prepared.target, prepared.url)
    return prepared.target


def judged(protocol, request):
    return judge(protocol, Client().prepare(request))


@each_protocol
def test_any_history_is_accepted_and_keeps_its_words(protocol, examples):
    def accepts(prepared):
        sent = json.dumps(judge(protocol, prepared))
        assert "b25seSBmb3IgaXRzIHByb2R1Y2Vy" not in sent  # opaque data of the strategy's models

    producers = st.just(protocol) | st.sampled_from([*PROTOCOLS])
    turns = st.builds(decoded, producers, st.lists(STEPS, max_size=4), st.booleans())
    requests = st.builds(request_for, st.just(protocol), histories(turns=turns), SETTINGS)
    check_lowering(built_in_adapter(protocol), requests, judge=accepts, examples=2 * examples)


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
@settings(max_examples=settings().max_examples // 3)
@given(history=histories(files=RARE_FILES, max_size=4))
def test_a_rare_file_is_accepted_or_refused_before_sending(protocol, history):
    try:
        judged(protocol, request_for(protocol, history, {}))
    except UnsupportedError:
        parts = [part for message in history for part in message.parts]
        files = [file for part in parts for file in getattr(part, "attachments", [part])]
        assert any(isinstance(file, Image | Document) for file in files)

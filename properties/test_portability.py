"""Any history can be sent to any protocol, in the eyes of that provider's own package."""

import copy
import importlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
    user,
)
from uaifx.testing.strategies import histories

# The protocol, a model of it, and the module of its judge.
PROTOCOLS = {
    "anthropic": ("anthropic:claude-sonnet-4-5", "anthropic"),
    "bedrock": ("bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", "bedrock"),
    "gemini": ("gemini:gemini-3-pro-preview", "gemini"),
    "mistral": ("mistral:mistral-medium-latest", "mistral"),
    "openai": ("openai:gpt-5", "openai_responses"),
    "openai-chat": ("openai-chat:gpt-5", "openai_chat"),
    "openai-compatible": ("openrouter:anthropic/claude-sonnet-4.5", "openai_chat"),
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

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def request_for(protocol, history, options):
    if not any(message.role == "user" and message.text.strip() for message in history):
        history = (*history, user("Hello."))
    return Request(model(PROTOCOLS[protocol][0]), messages=history, **options)


def judged(protocol, request):
    prepared = Client().prepare(request)
    judge = importlib.import_module(f"tests.providers.judges.{PROTOCOLS[protocol][1]}").judge
    judge(prepared.target, prepared.url)
    return prepared.target


def as_sent(text):
    """How `text` shows in `json.dumps(target)`. UTF-8 cannot hold a lone surrogate."""
    return json.dumps(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))[1:-1]


@each_protocol
@given(history=histories(), options=SETTINGS)
def test_any_history_is_accepted_and_keeps_its_words(protocol, history, options):
    request = request_for(protocol, history, options)
    untouched = copy.deepcopy(request)
    target = judged(protocol, request)

    assert request == untouched
    assert Client().prepare(untouched).target == Client().prepare(request).target == target
    sent = json.dumps(target)
    for part in (part for message in history for part in message.parts):
        if isinstance(part, Text):
            assert as_sent(part.text.strip()) in sent
        origin = getattr(part, "origin", None)
        if origin and not request.model.produced(origin):
            assert "b25seSBmb3IgaXRzIHByb2R1Y2Vy" not in sent  # the strategy's opaque data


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

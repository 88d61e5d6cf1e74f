"""Judges Mistral requests by the `mistralai` package's types, and by mistral-common's validator."""

import itertools
import json

import pydantic
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import (
    MistralRequestValidatorV11,
    ValidationMode,
)
from mistralai.client.models import ChatCompletionStreamRequest
from mistralai.client.types import UnrecognizedStr

from tests.providers.judges import schemas

# The last version that wants nine-character ids, and the first that takes thinking.
_VALIDATOR = MistralRequestValidatorV11(ValidationMode.serving)


def judge(target, url):
    assert url.partition("?")[0].endswith("/chat/completions")
    _all_known(target, ChatCompletionStreamRequest.model_validate(target))
    _VALIDATOR.validate_request(
        ChatCompletionRequest(
            model=target["model"],
            messages=[_as_tokenized(message) for message in target["messages"]],
            tools=[tool for tool in target.get("tools", ()) if tool["type"] == "function"],
        )
    )
    for tool in target.get("tools", ()):
        if tool["type"] == "function":
            schemas.any_tool(tool["function"]["parameters"])
    roles = [message["role"] for message in target["messages"]]
    assert ("tool", "user") not in itertools.pairwise(roles), "a user message after a result"
    assert roles[-1] in ("user", "tool"), "nothing to answer"
    for message in target["messages"]:
        assert message["role"] == "tool" or message.get("content") or message.get("tool_calls")
        for call in message.get("tool_calls", ()):
            json.loads(call["function"]["arguments"])


def _all_known(sent, parsed):
    """The types ignore unknown fields and let unknown words through; the server does neither."""
    assert not isinstance(parsed, UnrecognizedStr), f"unknown value {sent!r}"
    if isinstance(parsed, pydantic.BaseModel):
        names = {field.alias or name: name for name, field in type(parsed).model_fields.items()}
        for key, value in sent.items():
            assert key in names, f"unknown field {key!r}"
            _all_known(value, getattr(parsed, names[key]))
    elif isinstance(parsed, list):
        for item, parsed_item in zip(sent, parsed, strict=True):
            _all_known(item, parsed_item)


def _as_tokenized(message):
    """The API reads documents and flattens thinking before mistral-common sees a message."""
    if not isinstance(message.get("content"), list):
        return message
    chunks = []
    for chunk in message["content"]:
        if chunk["type"] == "document_url" and message["role"] == "user":
            chunk = {"type": "text", "text": "The document's text."}
        elif chunk["type"] == "thinking":
            chunk = {"type": "thinking", "thinking": "".join(c["text"] for c in chunk["thinking"])}
        chunks.append(chunk)
    return message | {"content": chunks}

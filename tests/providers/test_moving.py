"""What one provider accepted in a conversation, the next accepts too."""

import json

import pytest

from uaifx import (
    Client,
    Image,
    Ok,
    Request,
    ToolCall,
    ToolDescriptor,
    UnsupportedError,
    assistant,
    model,
    tool_call,
    tool_result,
    user,
)
from uaifx.providers import built_in_adapter

GOOGLE = "https://generativelanguage.googleapis.com/v1beta/openai"
A, B = tool_call("functions.read:0", "read"), tool_call("functions.read:1", "read")
MODELS = [
    "anthropic:claude-sonnet-4-5",
    "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "gemini:gemini-3-pro",
    "mistral:mistral-medium-latest",
    "openai:gpt-5",
    "openai-chat:gpt-5",
]


def target(to, *history):
    return Client().prepare(Request(to, messages=history, tools=[ToolDescriptor("read")])).target


def loop(first=A):
    return user("Hi"), assistant(first, B), tool_result(first, "1"), tool_result(B, "2")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "image", [Image(url="data:image/jpeg;base64,anBn"), Image(b"jpg", "image/JPG")]
)
def test_an_image_is_sent_alike_however_it_is_spelled(name, image):
    def sent(image):
        result = tool_result(A, Ok("1", attachments=[image]))
        to = model(name, base_url="https://bedrock-runtime.us-east-1.amazonaws.com")
        return target(to, user("Hi", image), assistant(A), result)

    assert sent(image) == sent(Image(b"jpg", "image/jpeg"))


def test_a_damaged_data_url_is_not_mistaken_for_other_bytes():
    url = "data:image/png;base64,cG@5n"
    assert url in json.dumps(target(model(MODELS[0]), user(Image(url=url))))


def test_claude_behind_a_gateway_gets_ids_that_it_accepts():
    _, asked, *results = target(model("openrouter:anthropic/claude-sonnet-4.5"), *loop())[
        "messages"
    ]
    ids = [call["id"] for call in asked["tool_calls"]]
    assert all(id.isalnum() for id in ids)
    assert ids == [result["tool_call_id"] for result in results]


def test_gemini_over_chat_takes_up_the_tool_loop_of_another_model():
    def signatures(first):
        calls = target(to, *loop(first))["messages"][1]["tool_calls"]
        return [call.get("extra_content") for call in calls]

    to = model("openai-compatible:gemini-3-pro", base_url=GOOGLE)
    placeholder = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    own = {"google": {"thought_signature": "S"}}
    assert signatures(A) == [placeholder, None]
    assert signatures(ToolCall("a", "read", origin=to.origin({"extra_content": own}))) == [
        own,
        None,
    ]
    assert "extra_content" not in json.dumps(target(model("openrouter:gemini-3-pro"), *loop()))


def test_a_preset_is_not_an_adapter():
    with pytest.raises(UnsupportedError, match=r"'groq'.*openai-compatible"):
        built_in_adapter("groq")

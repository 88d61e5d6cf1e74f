"""A reply that would make a decoder keep records without end is refused."""

import pytest

from tests.support import anthropic, chat
from tests.support.turns import error_of

MANY = 50_001


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("groq:m", lambda: chat.delta(reasoning_details=[{"data": 1}] * MANY)),
        ("groq:m", lambda: chat.delta(annotations=[{"url_citation": {"url": "a"}}] * MANY)),
        (
            "mistral:m",
            lambda: chat.delta(content=[{"type": "reference", "reference_ids": [1] * MANY}]),
        ),
        ("anthropic:m", lambda: anthropic.start(0, "text", citations=[{}] * MANY)),
        (
            "gemini:m",
            lambda: chat.event({"candidates": [{"citationMetadata": {"citations": [{}] * MANY}}]}),
        ),
        (
            "openai:m",
            lambda: chat.event(
                {
                    "type": "response.output_item.done",
                    "item": {"type": "message", "content": [{"annotations": [{}] * MANY}]},
                }
            ),
        ),
    ],
)
async def test_too_many_records(name, event):
    assert "over 50,000" in str(await error_of([event()], name, api_key="key"))

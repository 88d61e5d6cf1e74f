import pytest

from uaifx import Request, TextDelta
from uaifx.testing import ScriptedModel


async def test_nothing_is_said_after_an_exception():
    scripted = ScriptedModel(["Before.", OSError("lost"), "After."])
    async with scripted.stream(Request(scripted.model, prompt="Hi")) as events:
        assert await anext(events) == TextDelta("Before.", 0)
        with pytest.raises(OSError, match="lost"):
            await anext(events)


@pytest.mark.parametrize("reply", [{"city": "Oslo"}, None, b"Oslo"])
async def test_what_is_no_reply_is_refused(reply):
    scripted = ScriptedModel(reply)
    with pytest.raises(TypeError, match=f"Reply 1 is of type {type(reply).__name__}"):
        await scripted.generate(Request(scripted.model, prompt="Hi"))

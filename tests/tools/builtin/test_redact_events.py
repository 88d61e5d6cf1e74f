"""A secret that is spread over several progress events."""

import re
from dataclasses import dataclass

import pytest
import trio

from tests.support.runs import ask
from tests.tools.support import ENV, calls
from uaifx import ToolContext, Toolkit, ToolOutput, ToolProgress, agent, agent_tool, tool, tool_call
from uaifx.llm import Ok, PartComplete, ReasoningDelta, Text, TextDelta, ToolCallDelta
from uaifx.testing import ScriptedModel
from uaifx.tools.builtin import redact

KEY = "sk-live-0123456789"
PEM = "BEGIN KEY\nabc def\nEND"
SECRETS = [KEY, re.compile(r"sk-live-\d{10}"), re.compile(r"[a-z]{2}-live-\d+")]


@dataclass
class Chunk:
    stream: str
    text: str


def nested(event, call_id="inner"):
    return ToolProgress(event, call_id=call_id, name="sub")


def pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def emitting(events, *secrets):
    @tool
    async def speak(ctx: ToolContext) -> None:
        for event in events:
            await ctx.emit(event)
            await trio.sleep(1)

    return Toolkit.make(speak).wrap(redact(*secrets, replacement="#")).run(calls("speak"))


async def heard(events, *secrets):
    *progress, _ = await emitting(events, *secrets).collect().run(ENV)
    return [one.event for one in progress]


@pytest.mark.parametrize("secret", SECRETS, ids=str)
@pytest.mark.parametrize(
    ("make", "text_of"),
    [
        (TextDelta, lambda event: event.text),
        (lambda text: nested(nested(ReasoningDelta(text))), lambda event: event.event.event.text),
        (lambda text: ToolCallDelta("1", "send", text), lambda event: event.arguments),
    ],
    ids=["text", "nested reasoning", "arguments"],
)
async def test_deltas_split_anywhere(make, text_of, secret, autojump_clock):
    text = f"It is {KEY} or {KEY}, not sk-live-9 nor sk"
    for size in (1, 2, 3, 4, 7, 30):
        events = await heard(map(make, pieces(text, size)), secret)
        expected = secret.sub("#", text) if secret is not KEY else text.replace(KEY, "#")
        assert "".join(map(text_of, events)) == expected


@pytest.mark.parametrize("secret", [PEM, re.compile(r"(?s)BEGIN KEY.*?END")], ids=["text", "regex"])
async def test_a_secret_of_several_words(secret, autojump_clock):
    events = await heard(map(TextDelta, pieces(f"a {PEM} b", 3)), secret)
    assert "".join(event.text for event in events) == "a # b"


@pytest.mark.parametrize("secret", SECRETS[:2], ids=str)
@pytest.mark.parametrize(
    ("make", "text_of"),
    [
        (str, str),
        (str.encode, bytes.decode),
        (lambda text: Chunk("stdout", text), lambda event: event.text),
        (lambda text: {"text": text}, lambda event: event["text"]),
    ],
    ids=["str", "bytes", "dataclass", "dict"],
)
async def test_a_tools_own_events(make, text_of, secret, autojump_clock):
    for size in (1, 2, 3, 4, 5):
        events = await heard(map(make, pieces(f"It is {KEY}, not sk-live-9", size)), secret)
        assert re.fullmatch("It is s?k?#, not sk-live-9", "".join(map(text_of, events)))


async def test_a_sub_agent_that_streams_the_key():
    model = ScriptedModel(tool_call("1", "sub", {"prompt": "Tell."}), f"It is {KEY}.", "Done.")
    kit = Toolkit.make(agent_tool("sub", ask(None), description="")).wrap(redact(KEY))
    events = await agent(ask(), kit).collect().run(model.env)
    inner = [event.event for event in events if isinstance(event, ToolProgress)]
    assert "".join(one.text for one in inner if isinstance(one, TextDelta)) == "It is <redacted>."
    assert KEY not in repr(events)


async def test_parallel_sub_agents_are_kept_apart_and_in_order(autojump_clock):
    end = ToolOutput(Ok("done", call_id="a"))
    turns = [nested(TextDelta(one), id) for one in pieces(f"{KEY} sk", 4) for id in "ab"]
    events = await heard([*turns, end], KEY)
    said_by_a = [event.event.text for event in events[: events.index(end)] if event.call_id == "a"]
    assert "".join(said_by_a) == "# sk"


async def test_another_event_in_between_lets_no_telling_part_through(autojump_clock):
    events = await heard([one for piece in pieces(KEY, 4) for one in (TextDelta(piece), 0)], KEY)
    assert "".join(event.text for event in events[::2]) == "sk-l#"


async def test_events_without_a_secret_are_neither_changed_nor_late(autojump_clock):
    sent = ["Loading files", "Done", TextDelta("It is"), PartComplete(Text("It is")), 7]
    async with emitting(sent, KEY).open(ENV) as events:
        seen = [((await anext(events)).event, trio.current_time()) for _ in sent]
    assert seen == [*zip(sent, [0, 1, 3, 3, 4], strict=True)]

"""The strategies reach the cases that they promise."""

import subprocess
import sys
from contextlib import suppress
from datetime import date
from typing import Annotated, Any

import attrs
import pytest
from annotated_types import Ge
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample
from jsonschema import Draft202012Validator

from uaifx import (
    Client,
    Conversation,
    Document,
    Image,
    Request,
    Tool,
    ToolCallDelta,
    Toolkit,
    ToolValidationError,
    TurnReset,
    model,
    tool,
)
from uaifx.llm import decode_json
from uaifx.testing.strategies import (
    event_streams,
    histories,
    invalid_arguments,
    toolkits,
    tools,
    turns,
    valid_arguments,
)

REPAIRS = [
    "foreign-parts",
    "malformed-calls",
    "assistant-media",
    "empty-parts",
    "pair-results",
    "openai.call-ids",
    "result-attachments",
    "text-documents",
]


def assert_reaches(strategy, features_of, wanted):
    missing = set(wanted)

    def is_last_needed(example):
        if missing:
            missing.difference_update(features_of(example))
        return not missing

    with suppress(NoSuchExample):
        find(
            strategy, is_last_needed, settings=settings(max_examples=5000, phases=[Phase.generate])
        )
    assert missing == set()


def test_some_history_needs_each_repair():
    def repairs(history):
        request = Request(model("openai-chat:m"), messages=history, prompt="Hi")
        return Client().prepare(request).patch_trace

    assert_reaches(histories(), repairs, [f"prompt.{patch}" for patch in REPAIRS])


@settings(max_examples=20)
@given(histories(files=st.nothing()))
def test_files_can_be_left_out(history):
    for part in (part for message in history for part in message.parts):
        assert not isinstance(part, Image | Document)
        assert not getattr(part, "attachments", ())


def odd(tree, field, size):
    if size % 2 == 0:
        raise ValueError("The size must be odd.")


@attrs.frozen
class Tree:
    size: Annotated[int, Ge(0)] = attrs.field(validator=odd)
    children: "list[Tree]" = attrs.Factory(list)


async def plant(tree: Tree, when: date, spot: tuple[int, str], note: str | None = None) -> None: ...
async def anything(value: Any = None) -> None: ...


RAW = {"type": "object", "properties": {"$ref": {"enum": [{"$ref": 1}, 2]}}, "required": ["$ref"]}
TOOLS = [tool(plant), tool(anything), Tool.signal("bare"), Tool.signal("raw", parameters=RAW)]


@pytest.mark.parametrize("subject", TOOLS, ids=lambda one: one.name)
def test_valid_arguments_are_accepted_and_invalid_ones_refused(subject):
    @settings(max_examples=6)
    @given(valid_arguments(subject), invalid_arguments(subject))
    def check(valid, invalid):
        Draft202012Validator(subject.descriptor.parameters).validate(valid)
        subject.decode_args(valid)
        with pytest.raises(ToolValidationError):
            subject.decode_args(invalid)

    check()


def test_arguments_go_deep():
    def complaints(input):
        with pytest.raises(ToolValidationError) as caught:
            TOOLS[0].decode_args(input)
        return [word for word in wanted if word in str(caught.value)]

    wanted = ["tree.size", "when", "spot", "one JSON object"]
    assert_reaches(invalid_arguments(TOOLS[0]), complaints, wanted)
    assert_reaches(valid_arguments(TOOLS[0]), lambda v: [bool(v["tree"].get("children"))], [True])


def test_toolkits_hold_every_kind():
    kinds = ["local", "provider", "signal", "interaction"]
    assert_reaches(toolkits(), lambda kit: kit.kinds.values(), kinds)
    with pytest.raises(ValueError, match="not 'remote'"):
        tools(kinds=["remote"])


@settings(max_examples=15)
@given(event_streams(resets=True))
def test_events_add_up_to_their_turn(events):
    *before, last = events
    assert Conversation.fold(before).message == last.turn.message
    start = max((at for at, one in enumerate(events) if isinstance(one, TurnReset)), default=0)
    deltas = [one for one in events[start:] if isinstance(one, ToolCallDelta)]
    for call in last.turn.tool_calls:
        assert (
            decode_json("".join(one.arguments for one in deltas if one.id == call.id)) == call.input
        )


def test_turns_call_the_toolkit_and_streams_are_reset():
    kit = Toolkit.make(*TOOLS[1:3], Tool.provider("search", provider="p"))
    assert_reaches(turns(kit), lambda turn: [c.name for c in turn.tool_calls], ["anything", "bare"])
    assert_reaches(turns(Toolkit.make()), lambda turn: [turn.finish], ["stop", "length"])
    assert_reaches(event_streams(resets=True), lambda events: map(type, events), [TurnReset])


def test_only_strategies_and_laws_need_hypothesis():
    program = """if True:
        import importlib, sys
        sys.modules["hypothesis"] = None
        from uaifx.testing import *
        for name in ("strategies", "laws"):
            try:
                importlib.import_module(f"uaifx.testing.{name}")
            except ImportError as error:
                print(error)
    """
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout.count("needs uaifx's `testing` extra") == 2, ran.stderr

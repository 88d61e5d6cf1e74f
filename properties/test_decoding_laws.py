"""Laws of reading a reply."""

import itertools
import json

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from properties.native_turns import PROTOCOLS, STEPS
from tests.support import chat
from tests.support.turns import play
from uaifx import (
    Conversation,
    PartComplete,
    ReasoningDelta,
    TextDelta,
    model,
)
from uaifx.providers import built_in_adapter
from uaifx.testing.laws import check_cuts, check_decoding

TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from("\r\n\u2028\u2029\x85\ufeff"))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | TEXT
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=3
)


def shaped(**fields):
    """Objects with some of these fields, of which a few hold any JSON instead."""

    def mostly(right):
        return st.integers(0, 9).flatmap(lambda dice: JSON if dice == 9 else right)

    return st.fixed_dictionaries({}, optional={k: mostly(v) for k, v in fields.items()})


def some(strategy):
    return st.lists(strategy, min_size=1, max_size=3)


@st.composite
def chat_answers(draw):
    """The events of a whole turn, with its text, its reasoning and the inputs of its calls."""
    thoughts, words = draw(st.lists(TEXT, max_size=3)), draw(st.lists(TEXT, max_size=3))
    inputs = draw(st.lists(st.dictionaries(TEXT, JSON, max_size=2), max_size=2))
    events = [chat.delta(reasoning=thought) for thought in thoughts]
    events += [chat.delta(content=word) for word in words]
    for index, input in enumerate(inputs):
        text = json.dumps(input, ensure_ascii=False)
        cut = draw(st.integers(0, len(text)))
        events.append(chat.call_delta(f"c{index}", "f", text[:cut], index))
        events.append(chat.call_delta(None, None, text[cut:], index))
    return [*events, *chat.says()], "".join(words), "".join(thoughts), inputs


def chat_junk():
    """Events of any shape, which use the protocol's field names."""
    word, number = st.sampled_from(["", "a", "b", "{}", "{", "thinking"]), st.integers(0, 1)
    call = shaped(
        index=number, id=word, function=shaped(name=word, arguments=word), extra_content=JSON
    )
    source = shaped(url=word, start_index=number, end_index=number)
    delta = shaped(
        content=word | some(shaped(type=word, text=word, thinking=word)),
        reasoning=word,
        reasoning_details=some(shaped(type=word, text=word, signature=word, data=word)),
        tool_calls=some(call),
        executed_tools=some(shaped(index=number, arguments=JSON, output=JSON)),
        annotations=some(shaped(url_citation=source)),
    )
    choice = shaped(delta=delta, finish_reason=st.sampled_from(["stop", "length", None]))
    counts = shaped(prompt_tokens=number, total_tokens=number, prompt_tokens_details=shaped())
    chunk = shaped(choices=some(choice), usage=counts, citations=some(word | source))
    failure = shaped(error=shaped(message=TEXT, code=SCALARS, details=JSON, metadata=JSON))
    chunks = st.tuples(some(chunk), st.lists(failure | JSON, max_size=1))
    return chunks.map(lambda both: [*map(chat.event, itertools.chain(*both)), *chat.says()])


def with_cuts(answers):
    """Bodies that may end after any event."""
    return answers.flatmap(
        lambda events: (st.none() | st.integers(0, len(events))).map(lambda n: b"".join(events[:n]))
    )


def native_answers(protocol):
    return st.builds(PROTOCOLS[protocol].stream, st.lists(STEPS, max_size=4), st.booleans())


COMPATIBLE = built_in_adapter("openai-compatible")
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@each_protocol
def test_the_outcome_does_not_depend_on_splits_or_line_endings(protocol, examples):
    check_decoding(
        built_in_adapter(protocol),
        with_cuts(native_answers(protocol)),
        model=model(PROTOCOLS[protocol].model),
        line_endings=protocol != "bedrock",  # whose frames are binary
        examples=examples,
    )


@each_protocol
def test_a_cut_reply_never_passes_for_another_turn(protocol, examples):
    whole, asked = native_answers(protocol).map(b"".join), model(PROTOCOLS[protocol].model)
    check_cuts(built_in_adapter(protocol), whole, model=asked, examples=examples)


def test_any_chat_chunks_give_a_model_error_or_a_turn_that_can_be_saved_and_sent(examples):
    answers = chat_answers().map(lambda answer: answer[0]) | chat_junk()
    check_decoding(COMPATIBLE, with_cuts(answers), line_endings=True, examples=3 * examples)


@given(chat_answers())
def test_folding_the_events_gives_the_turn(answer):
    steps, text, reasoning, inputs = answer
    (*events, last), error = trio.run(play, steps)
    turn = last.turn

    assert error is None
    assert (turn.text, turn.reasoning) == (text, reasoning)
    assert [call.input for call in turn.tool_calls] == inputs
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == text
    assert "".join(e.text for e in events if isinstance(e, ReasoningDelta)) == reasoning
    assert Conversation.fold(events).message == turn.message
    assert (
        Conversation.fold(e for e in events if not isinstance(e, PartComplete)).message.text == text
    )

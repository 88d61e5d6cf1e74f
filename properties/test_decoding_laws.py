"""Laws of reading a reply. Each protocol adds its strategies to `DIALECTS`."""

import itertools
import json
from typing import NamedTuple

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import chat
from tests.support.servers import MemoryServer
from tests.support.turns import play
from uaifx import (
    Client,
    Conversation,
    PartComplete,
    ReasoningDelta,
    TextDelta,
    TurnComplete,
    dump_history,
    load_history,
)


class Dialect(NamedTuple):
    answers: st.SearchStrategy
    """The events of a whole turn, with its text, its reasoning and the inputs of its calls."""
    junk: st.SearchStrategy
    """Events of any shape, which use the protocol's field names."""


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


DIALECTS = {"openai-compatible:m": Dialect(chat_answers(), chat_junk())}
each_dialect = pytest.mark.parametrize("name", DIALECTS)


def outcome(name, steps):
    events, error = trio.run(lambda: play(steps, name, api_key="test-key-0123456789"))
    return events, error and (type(error), str(error))


@each_dialect
@given(data=st.data(), ending=st.sampled_from([b"\n", b"\r", b"\r\n"]))
def test_the_outcome_does_not_depend_on_splits_or_line_endings(name, data, ending):
    dialect = DIALECTS[name]
    events = data.draw(dialect.answers.map(lambda answer: answer[0]) | dialect.junk)
    body = b"".join(events[: data.draw(st.none() | st.integers(0, len(events)))])
    sent = body.replace(b"\n", ending)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(sent)))) | {0, len(sent)})
    # Random cuts seldom fall inside a character or a CRLF.
    delicate = {at for at, byte in enumerate(sent) if byte == 10 or byte > 127}
    for points in (cuts, sorted(delicate.union(cuts))):
        steps = [sent[start:end] for start, end in itertools.pairwise(points)]
        assert outcome(name, steps) == outcome(name, [body])


@each_dialect
@given(data=st.data())
def test_folding_the_events_gives_the_turn(name, data):
    steps, text, reasoning, inputs = data.draw(DIALECTS[name].answers)
    (*events, last), error = outcome(name, steps)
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


@each_dialect
@settings(max_examples=150)
@given(data=st.data())
def test_any_chunks_give_a_model_error_or_a_turn_that_can_be_saved_and_sent(name, data):
    events, error = outcome(name, data.draw(DIALECTS[name].junk))
    turns = [event.turn for event in events if isinstance(event, TurnComplete)]
    assert len(turns) == (error is None)
    for turn in turns:
        assert Conversation.fold(events[:-1]).message == turn.message
        assert load_history(dump_history([turn.message])) == (turn.message,)
        request = MemoryServer().request(name)
        assert Client().prepare(request.evolve(messages=[*request.messages, turn.message])).target

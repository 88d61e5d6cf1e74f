"""Runs that are written ahead to a journal, and what the next run makes of one that died."""

from pathlib import Path

import pytest

from tests.agents.bank import EVERYTHING, KIT, Bank, agreeing, paying
from tests.support.runs import ask, results, roles, run_agent
from uaifx import (
    AnswerReceived,
    ContentFilterError,
    ContextLengthError,
    Image,
    InvalidRequestError,
    JournalBusy,
    MessageReceived,
    OverloadedError,
    Price,
    Schedule,
    StaleAnswer,
    StorageError,
    TextDelta,
    Toolkit,
    ToolOutput,
    ToolProgress,
    Turn,
    TurnComplete,
    Usage,
    agent,
    assistant,
    dump_history,
    load_history,
    tool,
    tool_call,
    user,
)
from uaifx.agents import (
    MemoryJournal,
    RunEnded,
    RunStarted,
    ToolStarted,
    Transcript,
    dump_event,
    entries_for,
    load_event,
    open_questions,
)
from uaifx.testing import ScriptedModel


async def run(bank, journal, *answers, prompt=None, kit=KIT):
    request = ask(prompt)
    options = {"env": bank.env, "journal": journal, "answers": answers}
    state, bank.events = await run_agent(bank.model, kit, request=request, **options)
    return state


def stored(journal):
    return Transcript(journal.entries)


def replay(entries):
    transcript = Transcript()
    return [event for entry in entries for event in transcript.read(entry)]


async def test_the_journals_history_goes_before_the_new_prompt():
    model, journal = ScriptedModel("One.", "Two."), MemoryJournal()
    await run_agent(model, request=ask("A"), journal=journal)
    state, _ = await run_agent(model, request=ask("B"), journal=journal)
    assert [message.text for message in model.requests[1].messages] == ["A", "One.", "B"]
    assert stored(journal).history == state.history
    assert (state.usage, stored(journal).usage) == (Usage(1, 1), Usage(2, 2))


async def test_all_that_the_reader_is_told_is_stored_first():
    bank, journal, told = Bank(**EVERYTHING), MemoryJournal(), 0
    async with agent(ask(), KIT, journal=journal).open(bank.env) as events:
        assert stored(journal).history == (user("Go."),)
        async for event in events:
            inner = event
            while isinstance(inner, ToolProgress):
                inner = inner.event
            if isinstance(inner, TurnComplete | ToolOutput):
                assert event in replay(journal.entries)
                told += 1
    assert told == 12
    *_, last_within, output, _ = replay(journal.entries)
    assert (last_within.call_id, output.result.call_id) == ("boss", "boss")
    assert stored(journal).history == events.state.history
    assert stored(journal).usage == events.state.usage == Usage(3, 3)


async def test_a_follower_gets_the_conversation_as_events():
    bank, journal = Bank(paying("a")), MemoryJournal()
    await run(bank, journal, prompt="Go.")
    (question,) = stored(journal).questions
    await run(bank, journal, question.approve())
    events = replay(journal.entries)
    assert [type(event) for event in events] == [
        *(RunStarted, MessageReceived, TurnComplete, ToolOutput, RunEnded),
        *(RunStarted, AnswerReceived, ToolStarted, ToolOutput, TurnComplete, RunEnded),
    ]
    assert events[4] == RunEnded(
        outcome="suspended", steps=1, usage=Usage(1, 1), questions=(question,)
    )
    assert (events[-1].outcome, events[-1].text) == ("finished", "top is done")


async def test_a_stale_or_repeated_answer_stores_nothing_and_starts_nothing():
    bank, journal = Bank(paying("a")), MemoryJournal()
    await run(bank, journal, prompt="Go.")
    (question,) = stored(journal).questions
    await run(bank, journal, question.approve())
    entries = [*journal.entries]
    for answer in (question.approve(), question.deny()):
        with pytest.raises(StaleAnswer, match="answered already"):
            await run(bank, journal, answer)
    assert (bank.paid, journal.entries) == (["a"], entries)


@pytest.mark.parametrize("repeats_it", [False, True])
async def test_an_answer_that_was_stored_is_used_after_a_crash(repeats_it):
    bank, journal = Bank(paying("a")), MemoryJournal()
    await run(bank, journal, prompt="Go.")
    (question,) = stored(journal).questions
    async with agent(ask(None), KIT, journal=journal, answers=[question.approve()]).open(bank.env):
        journal.crash()
    assert stored(journal).questions == ()
    with pytest.raises(StaleAnswer):
        await run(bank, journal, question.deny())
    state = await run(bank, journal, *[question.approve()] * repeats_it)
    assert (state.outcome, bank.paid) == ("finished", ["a"])


async def test_a_new_prompt_closes_the_open_questions():
    bank, journal = Bank(**EVERYTHING), MemoryJournal()
    await run(bank, journal, prompt="Go.")
    question = stored(journal).questions[0]
    state = await run(bank, journal, prompt="Never mind.")
    closed = {"small": "paid", "a": "cancelled", "age": "cancelled", "boss": "interrupted"}
    assert (results(state.history), stored(journal).history) == (closed, state.history)
    with pytest.raises(StaleAnswer):
        await run(bank, journal, question.approve())


async def test_a_second_run_finds_the_journal_busy():
    bank, journal = Bank(), MemoryJournal()
    async with agent(ask(), journal=journal).open(bank.env):
        with pytest.raises(JournalBusy):
            await run(bank, journal, prompt="Me too.")
    assert roles(stored(journal).history) == ["user"]


async def test_going_on_with_a_finished_journal_gives_its_answer_and_sends_nothing():
    turn = Turn(
        assistant("[1]"), usage=Usage(10**6, 0), model="a:b", price=Price(input=2, output=0)
    )
    journal = MemoryJournal()
    await run_agent(ScriptedModel(turn), journal=journal, output=list[int])
    for entries in (journal.entries, journal.entries[:-1]):  # or it died before it could say so
        options = {"journal": (again := MemoryJournal(entries)), "output": list[int]}
        state, events = await run_agent(ScriptedModel(), request=ask(None), **options)
        assert (state.outcome, state.output, state.cost, events) == ("finished", [1], 2, [])
        assert again.entries == journal.entries


async def test_there_is_nothing_to_go_on_with_in_an_empty_journal():
    with pytest.raises(ValueError, match="needs a prompt"):
        await run(Bank(), MemoryJournal())


async def test_a_retried_run_stores_its_prompt_once():
    model, journal = ScriptedModel(OverloadedError("Busy."), "Hi."), MemoryJournal()
    await agent(ask(), journal=journal).drain().retry(Schedule.fixed(0).take(1)).run(model.env)
    assert roles(stored(journal).history) == ["user", "assistant"]
    failed = next(event for event in replay(journal.entries) if isinstance(event, RunEnded))
    assert (failed.outcome, failed.error_kind, failed.retryable) == ("failed", "overloaded", True)


async def test_a_conversation_moves_from_a_history_to_a_journal_and_back():
    bank = Bank(**EVERYTHING)
    history = (await bank.run()).history
    journal = MemoryJournal(entries_for(history))
    assert stored(journal).history == history
    await run(bank, journal, *map(agreeing, stored(journal).questions[:3]))
    last = stored(journal)
    state = await bank.run(last.history, *map(agreeing, last.questions))
    assert (state.outcome, sorted(bank.paid[3:])) == ("finished", ["a", "b", "c"])


async def test_a_journal_is_not_twice_the_size_of_its_history():
    bank, journal = Bank(), MemoryJournal()
    model = ScriptedModel(lambda request: paying(str(len(request.messages)), 1))
    env = model.env.bind(list).to(bank.paid)
    state, _ = await run_agent(model, KIT, env=env, journal=journal, max_steps=100)
    assert sum(map(len, journal.entries)) < 1.2 * len(dump_history(state.history))


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (b'{"run": "x", "version": 2}', "Upgrade uaifx"),
        (b'{"began": 7}', "damaged"),
        (b'{"ended": "well"}', "damaged"),
        (b'{"what": 1}', "damaged"),
        (b"[1", "damaged"),
    ],
)
async def test_an_entry_that_cannot_be_read_stops_the_run_before_it_starts(entry, words):
    with pytest.raises(StorageError, match=words):
        await run(Bank(), journal := MemoryJournal([entry]), prompt="Go.")
    assert journal.entries == [entry]


def test_a_shown_event_travels_as_bytes():
    def nested(event):
        return ToolProgress(ToolProgress(event, call_id="2", name="b"), call_id="1", name="a")

    assert load_event(dump_event(nested(TextDelta("Hi", 1)), repr)) == nested(TextDelta("Hi", 1))
    assert load_event(dump_event(nested({3}), sorted)) == nested([3])


@pytest.mark.parametrize("refusal", [ContextLengthError, ContentFilterError])
async def test_a_prompt_that_is_refused_does_not_end_the_conversation(refusal):
    model, journal = ScriptedModel("One.", refusal("No."), "Two."), MemoryJournal()
    await run_agent(model, request=ask("A"), journal=journal)
    with pytest.raises(refusal):
        await run_agent(model, request=ask("Bad"), journal=journal)
    with pytest.raises(ValueError, match="needs a prompt"):
        await run_agent(model, request=ask(None), journal=journal)
    await run_agent(model, request=ask("B"), journal=journal)
    assert [message.text for message in model.requests[-1].messages] == ["A", "One.", "B"]
    assert MessageReceived(user("Bad")) in replay(journal.entries)


async def test_a_refused_prompt_is_withdrawn_by_whichever_run_learns_of_it():
    model = ScriptedModel(OverloadedError("Busy."), ContextLengthError("No."), "Hi.")
    journal = MemoryJournal()
    for prompt, error in [("Huge", OverloadedError), (None, ContextLengthError)]:
        with pytest.raises(error):
            await run_agent(model, request=ask(prompt), journal=journal)
    await run_agent(model, request=ask("B"), journal=journal)
    assert model.requests[-1].messages == (user("B"),)


async def test_a_retry_sends_a_withdrawn_prompt_again():
    model = ScriptedModel(OverloadedError("Busy."), ContentFilterError("No."), "Hi.")
    run = agent(ask(), journal=MemoryJournal()).drain()
    state = await run.retry(Schedule.fixed(0).take(2)).run(model.env)
    assert roles(state.history) == ["user", "assistant"]


@pytest.mark.parametrize(("prompt", "stays"), [("Hi", 1), (Image(b"broken", "image/png"), 0)])
async def test_a_file_that_the_provider_refuses_does_not_end_the_conversation(prompt, stays):
    model, journal = ScriptedModel(InvalidRequestError("No.")), MemoryJournal()
    with pytest.raises(InvalidRequestError):
        await run_agent(model, request=ask(None, messages=[user(prompt)]), journal=journal)
    assert len(stored(journal).history) == stays


async def given(bank, journal, history, *answers, prompt=None):
    request = ask(prompt, messages=load_history(dump_history(history)))
    return await agent(request, KIT, journal=journal, answers=answers).drain().run(bank.env)


@pytest.mark.parametrize("began_in_it", [True, False])
async def test_a_copy_of_the_history_cannot_spend_an_approval_again(began_in_it):
    bank, journal = Bank(paying("a"), paying("b")), MemoryJournal()
    copy = (await run(bank, journal if began_in_it else None, prompt="Go.")).history
    for question in open_questions(copy):
        state = await given(bank, journal, copy, question.approve())
        entries = [*journal.entries]
        with pytest.raises(StaleAnswer):
            await given(bank, journal, copy, question.approve())
        assert journal.entries == entries
    assert bank.paid == ["a", "b"]
    assert roles(state.history) == ["user", "assistant", "tool", "assistant"]
    state = await given(bank, journal, copy, prompt="Thanks.")
    assert roles(state.history)[4:] == ["user", "assistant"]


@pytest.mark.parametrize("answered_there", [1, 3, 4])
async def test_a_conversation_comes_back_to_its_own_journal(answered_there):
    bank, journal = Bank(**EVERYTHING), MemoryJournal()
    copy = (await run(bank, journal, prompt="Go.")).history
    there = await bank.run(copy, *map(agreeing, open_questions(copy)[:answered_there]))
    left = open_questions(there.history)
    prompt = None if left else "Thanks."
    state = await given(bank, journal, there.history, *map(agreeing, left), prompt=prompt)
    assert (state.outcome, sorted(bank.paid[3:])) == ("finished", ["a", "b", "c"])
    assert (len(state.history), stored(journal).history) == (4 if left else 6, state.history)
    assert results(state.history)["a"] == "paid"


async def test_a_copy_that_contradicts_the_journal_is_refused():
    bank, journal = Bank(paying("a")), MemoryJournal()
    copy = (await run(bank, journal, prompt="Go.")).history
    (question,) = open_questions(copy)
    await run(bank, journal, question.deny())
    there = await bank.run(copy, question.approve())
    with pytest.raises(ValueError, match="different results"):
        await given(bank, journal, there.history, prompt="Thanks.")


async def test_the_same_words_after_the_same_examples_are_a_new_prompt():
    model, journal = ScriptedModel("1", "2"), MemoryJournal()
    request = ask("Next.", messages=[user("Next."), assistant("0")])
    for _ in range(2):
        state, _ = await run_agent(model, request=request, journal=journal)
    assert [message.text for message in state.history[1::2]] == ["0", "1", "2"]


# Never regenerate it: users have journals like it. Its writer died in an approved payment.
VERSION_1 = (Path(__file__).parent / "journal-v1.jsonl").read_bytes().splitlines()


async def test_a_journal_of_version_1_goes_on():
    bank, journal = Bank(), MemoryJournal(VERSION_1)
    before = stored(journal)
    assert (before.running, before.usage.input_tokens > 200) == (True, True)
    assert [question.call.id for question in before.questions] == ["b", "c"]
    state = await run(bank, journal, *map(agreeing, before.questions))
    assert (state.outcome, sorted(bank.paid)) == ("finished", ["b", "c"])
    expected = {"small": "paid", "a": "interrupted", "age": {"years": 7}, "boss": "boss is done"}
    assert results(state.history) == expected
    assert "They talked." in bank.model.requests[-1].messages[1].text


async def test_the_whole_of_a_result_that_was_cut_is_stored_and_moves_with_it():
    @tool
    async def dump() -> str:
        return "a" * 300_000

    model, journal = ScriptedModel(tool_call("1", "dump"), "Done."), MemoryJournal()
    await run_agent(model, Toolkit.make(dump), journal=journal)
    history = stored(journal).history
    for kept in (history, Transcript(entries_for(history)).history):
        (result,) = kept[2].tool_results
        assert (result.whole().value, result.value == "a" * 300_000) == ("a" * 300_000, False)

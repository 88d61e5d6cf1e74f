"""Runs that outgrow the window, against a model that refuses what does not fit."""

import itertools
import re

import attrs
import pytest

from tests.agents.bank import KIT, Bank, paying, questions
from tests.support.runs import results, run_agent
from uaifx import (
    Budget,
    Compacted,
    Compaction,
    ContextLengthError,
    Image,
    IncompleteError,
    Limits,
    Request,
    Toolkit,
    Turn,
    Usage,
    assistant,
    dump_history,
    generate_as,
    load_history,
    to_json,
    tool,
    tool_call,
    user,
)
from uaifx.agents import MemoryJournal, Transcript
from uaifx.llm import encode_json
from uaifx.testing import ScriptedModel

KNOWN = attrs.evolve(ScriptedModel.model, limits=Limits(context_tokens=6000))


@tool
async def page(number: int, size: int = 200) -> str:
    return f"page {number} " + "x" * size


BOOK = Toolkit.make(page)


class Reader(ScriptedModel):
    """Reads pages in order. All that it knows of its progress is what its request says."""

    def __init__(self, pages, *, size=200, bytes_per_token=4):
        super().__init__(self.reply)
        self.pages, self.size, self.bytes_per_token = pages, size, bytes_per_token
        self.refused = self.summaries = 0

    def reply(self, request):
        body = encode_json([to_json(message) for message in request.messages]).decode()
        tokens = len(body) // self.bytes_per_token
        if tokens + (request.max_tokens or 0) > 6000:
            self.refused += 1
            return ContextLengthError("Too long.")
        read = max(map(int, re.findall(r"page (\d+)", body)), default=0)
        if not request.tools:
            self.summaries += 1
            said = f"Read up to page {read}."
        elif read < self.pages:
            said = tool_call(f"c{read}", "page", {"number": read + 1, "size": self.size})
        else:
            said = "Read it all."
        return Turn(assistant(said), usage=Usage(tokens, 1))

    async def run(self, request=None, *policies, **options):
        env = self.env
        for policy in policies or [Compaction()]:
            env = env.with_policy(policy)
        request = request or Request(KNOWN, prompt="Read the book.")
        state, self.events = await run_agent(
            self, BOOK, request=request, env=env, **{"max_steps": 501} | options
        )
        return state


async def test_500_steps_finish_in_a_window_of_6000_tokens():
    model = Reader(500)
    state = await model.run()
    assert (state.outcome, state.steps, model.refused) == ("finished", 501, 0)
    assert len(results(state.history)) == 500
    summaries = [event.message for event in model.events if isinstance(event, Compacted)]
    assert summaries == [message for message in state.history if message.keeps is not None]
    assert state.usage.output_tokens == 501 + model.summaries
    assert model.summaries < 25

    steps = [request.messages for request in model.requests if request.tools]
    breaks = sum(after[: len(before)] != before for before, after in itertools.pairwise(steps))
    assert breaks == len(summaries)  # so a prompt cache holds from one to the next
    assert all("Read the book." in messages[0].text for messages in steps)


async def test_a_window_of_unknown_size_is_learned_from_one_refusal():
    model = Reader(150)
    state = await model.run(Request(model.model, prompt="Read."))
    assert (state.outcome, len(results(state.history)), model.refused) == ("finished", 150, 1)


async def test_the_providers_own_count_corrects_the_estimate():
    model = Reader(60, bytes_per_token=2)
    assert ((await model.run()).outcome, model.refused) == ("finished", 0)


@pytest.mark.parametrize("chosen", [KNOWN, ScriptedModel.model])
async def test_a_result_that_is_larger_than_the_window_is_read_in_pieces(chosen):
    model = Reader(2, size=100_000)
    state = await model.run(Request(chosen, prompt="Read."))
    assert state.outcome == "finished"
    assert [len(value) > 100_000 for value in results(state.history).values()] == [True, True]


async def test_the_end_of_a_prompt_that_is_larger_than_the_window_is_not_lost():
    model = Reader(7)
    state = await model.run(Request(KNOWN, prompt="é" * 50_000 + " I am on page 7."))
    assert (state.text, state.steps, model.refused) == ("Read it all.", 1, 0)
    assert sum(request.messages[0].text.count("é") for request in model.requests) == 50_000


@pytest.mark.parametrize("earlier", [[], [user("a" * 8000), assistant("Yes.")]])
@pytest.mark.parametrize(
    "prompt",
    [user("word " * 3400), user("Compare.", *[Image(url="https://example.com/a.png")] * 2)],
    ids=["long", "images"],
)
async def test_a_prompt_that_fits_the_window_is_sent_as_it_is(earlier, prompt):
    model = Reader(0)
    await model.run(Request(KNOWN, messages=[*earlier, prompt]))
    assert (model.requests[-1].messages[-1], model.refused) == (prompt, 0)
    assert model.summaries == bool(earlier)


async def test_a_prompt_that_only_seemed_to_fit_is_summarised_after_all():
    model = Reader(0, bytes_per_token=2.8)
    state = await model.run(Request(KNOWN, prompt="word " * 3400))
    assert (state.outcome, model.refused) == ("finished", 1)


@pytest.mark.parametrize("kept_in", ["file", "journal"])
async def test_nothing_is_summarised_again_after_a_restart(kept_in):
    journal = MemoryJournal() if kept_in == "journal" else None
    first, second, whole = Reader(100), Reader(100), Reader(100)
    state = await first.run(max_steps=60, journal=journal)
    saved = () if journal else load_history(dump_history(state.history))
    state = await second.run(Request(KNOWN, messages=saved), journal=journal)
    assert state.history == (await whole.run()).history
    assert first.summaries > 0
    assert first.summaries + second.summaries == whole.summaries
    assert journal is None or Transcript(journal.entries).history == state.history


async def test_a_summary_is_used_without_the_policy_and_by_generate_as():
    history = (await Reader(60).run()).history
    model = ScriptedModel("Yes.", "true")
    request = Request(KNOWN, messages=history, prompt="Done?")
    await run_agent(model, request=request)
    await generate_as(request, bool).run(model.env)
    assert [sent.messages[0].keeps is not None for sent in model.requests] == [True, True]


async def test_an_open_question_survives_a_history_that_is_too_long():
    bank = Bank(paying("a"))
    history = (user("Old. " * 9000), assistant("Yes."), *(await bank.run()).history)
    model = ScriptedModel(lambda request: "Done.")
    env = model.env.bind(list).to(bank.paid).with_policy(Compaction(window=6000))
    assert (await bank.run(history, env=env, kit=KIT)).history == history
    state = await bank.run(history, questions(history)["a"].approve(), env=env)
    assert (state.outcome, results(model.requests[-1].messages)) == ("finished", {"a": "paid"})


async def test_another_model_can_write_the_summaries():
    cheap, model = attrs.evolve(KNOWN, id="cheap"), Reader(60)
    await model.run(None, Compaction(model=cheap, instructions="Keep page numbers."))
    asked = [request for request in model.requests if not request.tools]
    assert {request.model for request in asked} == {cheap}
    assert "Keep page numbers." in asked[0].messages[0].text


async def test_a_budget_binds_summaries():
    model, long = Reader(0), Request(KNOWN, prompt="word " * 20_000)
    state = await model.run(long, Compaction(), Budget(steps=2))
    assert (state.outcome, len(model.requests)) == ("over_budget", 2)


async def test_the_error_is_raised_when_no_summary_can_help():
    model = ScriptedModel(lambda request: ContextLengthError("Too long."))
    for system in ("Rule. " * 9000, None):
        request = Request(model.model, system=system, prompt="Go. " * 500)
        with pytest.raises(ContextLengthError):
            await run_agent(model, request=request, env=model.env.with_policy(Compaction()))
    assert len(model.requests) < 10


async def test_a_summary_that_is_cut_or_empty_is_asked_for_again():
    async def summary_after(*replies):
        model = ScriptedModel(*replies, "Done.")
        request = Request(KNOWN, messages=[user("a" * 8000), assistant("b" * 3000)], prompt="Go.")
        env = model.env.with_policy(Compaction())
        state, _ = await run_agent(model, request=request.evolve(system="c" * 4000), env=env)
        return state.history[3].text

    half = Turn(assistant("Half"), "length")
    assert (await summary_after(half, "Whole.")).endswith("Whole.")
    assert (await summary_after(half, half)).endswith("Half [The summary was cut here.]")
    with pytest.raises(IncompleteError, match="no summary"):
        await summary_after("", "")

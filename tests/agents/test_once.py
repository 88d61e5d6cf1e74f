"""Without a journal too, no call runs twice and no history denies an effect."""

import pytest
import trio

from tests.agents.bank import KIT, Bank, asking, paying, questions
from tests.support.runs import ask, results
from uaifx import (
    AgentState,
    OverloadedError,
    Schedule,
    Usage,
    agent,
    dump_history,
    effect,
    gather,
    load_history,
)
from uaifx.effect import Context
from uaifx.llm import LanguageModel
from uaifx.testing import ScriptedModel

TWICE = Schedule.fixed(1).take(2)


class Overloaded(Bank):
    """The top agent's model fails once after its calls."""

    failures = 1

    def reply(self, request):
        if not request.system and len(request.messages) > 1 and self.failures:
            self.failures -= 1
            return OverloadedError("Busy.")
        return super().reply(request)


async def suspended(bank):
    history = (await bank.run()).history
    return ask(None, messages=history), [questions(history)["a"].approve()]


@pytest.fixture(params=["top", "sub-agent"])
def bank(request):
    call = paying("a") if request.param == "top" else asking("boss")
    return Overloaded(call, boss=[paying("a")])


async def test_a_resumed_run_under_retry_pays_once(bank, autojump_clock):
    request, answers = await suspended(bank)
    state = await agent(request, KIT, answers=answers).drain().retry(TWICE).run(bank.env)
    assert (state.outcome, bank.paid) == ("finished", ["a"])


async def test_so_does_one_that_is_loaded_anew_for_each_attempt(bank, autojump_clock):
    saved = dump_history((await bank.run()).history)

    @effect
    async def resume(ctx: Context[LanguageModel | list]):
        request = ask(None, messages=load_history(saved))
        answers = [questions(request.messages)["a"].approve()]
        return await agent(request, KIT, answers=answers).drain().run(ctx)

    assert ((await resume().retry(TWICE).run(bank.env)).outcome, bank.paid) == ("finished", ["a"])


async def test_a_resumed_run_that_is_opened_again_or_at_once_pays_once(bank):
    request, answers = await suspended(bank)
    task, bank.failures = agent(request, KIT, answers=answers).drain(), 0
    states = [*await gather(task, task).run(bank.env), await task.run(bank.env)]
    assert bank.paid == ["a"]
    assert states[0].history == states[1].history == states[2].history


async def test_an_answer_that_started_nothing_can_still_be_used(bank):
    request, answers = await suspended(bank)
    task, bank.failures = agent(request, KIT, answers=answers), 0
    async with task.open(bank.env) as run:
        await anext(run)
    assert (bank.paid, [*questions(run.state.history)]) == ([], ["a"])
    assert ((await task.drain().run(bank.env)).outcome, bank.paid) == ("finished", ["a"])


async def test_retry_goes_on_after_calls_that_needed_no_approval(autojump_clock):
    bank = Overloaded(paying("small", 1))
    task = agent(ask(), KIT).drain().retry(TWICE)
    state = await task.run(bank.env)
    assert (state.outcome, state.usage, bank.paid) == ("finished", Usage(2, 2), ["small"])
    await task.run(bank.env)  # another run, and no retry
    assert bank.paid == ["small", "small"]


async def test_the_state_can_be_had_from_the_error():
    bank = Overloaded(paying("a"))
    request, answers = await suspended(bank)
    with pytest.raises(OverloadedError) as raised:
        await agent(request, KIT, answers=answers).drain().run(bank.env)
    state = AgentState.from_error(ExceptionGroup("", [KeyError(), raised.value]))
    assert (state.outcome, results(state.history)) == ("failed", {"a": "paid"})
    assert AgentState.from_error(KeyError()) is None


async def test_and_from_a_timeout(autojump_clock):
    bank = Bank(paying("small", 1))

    async def slow_once_paid(event):
        await trio.sleep(10 * len(bank.paid))

    slow = agent(ask(), KIT).tap(slow_once_paid)
    with pytest.raises(trio.TooSlowError) as raised:
        await slow.drain().timeout(5).run(bank.env)
    assert results(AgentState.from_error(raised.value).history) == {"small": "paid"}


@pytest.mark.parametrize("resuming", [False, True])
async def test_a_history_saved_at_every_event_never_denies_an_effect(resuming):
    saved, when_paid = [], {}

    class Ledger(list):
        def append(self, to):
            when_paid[to] = results(load_history(saved[-1]))[to]

    bank = Bank(paying("a", 100 if resuming else 1), paying("b", 1))
    request, answers = await suspended(bank) if resuming else (ask(), [])
    task = agent(request, KIT, answers=answers, concurrency=1)
    async with task.open(bank.env.bind(list).to(Ledger())) as run:
        async for _ in run:
            saved.append(dump_history(run.state.history))
    assert when_paid == dict.fromkeys("a" if resuming else "ab", "interrupted")


async def test_retry_loses_no_message_that_was_taken_from_the_inbox(autojump_clock):
    send, inbox = trio.open_memory_channel(1)
    send.send_nowait("And this.")
    model = ScriptedModel(OverloadedError("Busy."), "Done.")
    state = await agent(ask(), inbox=inbox).drain().retry(TWICE).run(model.env)
    assert [message.text for message in state.history] == ["Go.", "And this.", "Done."]

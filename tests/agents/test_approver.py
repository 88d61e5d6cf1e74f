"""Answers that come live."""

import contextlib

import pytest
import trio

from tests.agents.bank import EVERYTHING, Bank, agreeing, pay, paying, questions
from tests.support.runs import results
from uaifx import Toolkit, ToolValidationError, tool_call
from uaifx.tools import Approver, Card, Wallet, allow


@contextlib.asynccontextmanager
async def approving(env, person):
    send, receive = trio.open_memory_channel(0)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(person, receive)
        yield env.with_policy(Approver(send))
        nursery.cancel_scope.cancel()


async def agree(inbox):
    async for asked in inbox:
        asked.reply(agreeing(asked.question))


@pytest.mark.parametrize("suspended_first", [False, True])
async def test_it_answers_for_sub_agents_too(suspended_first):
    bank = Bank(**EVERYTHING)
    history = (await bank.run()).history if suspended_first else None
    async with approving(bank.env, agree) as env:
        state = await bank.run(history, env=env)
    assert (state.outcome, len(bank.paid), len({*bank.paid})) == ("finished", 6, 6)


async def test_each_call_waits_for_its_own_answer():
    async def person(inbox):
        asked = [await inbox.receive() for _ in range(3)]
        a, b, c = sorted(asked, key=lambda one: one.question.call.id)
        with pytest.raises(ValueError, match="another question"):
            a.reply(b.question.approve())
        b.reply(b.question.approve())
        await trio.testing.wait_all_tasks_blocked()
        assert bank.paid == ["b"]
        a.reply(a.question.deny())
        a.reply(a.question.approve())  # too late
        c.defer()

    bank = Bank(*map(paying, "abc"))
    async with approving(bank.env, person) as env:
        state = await bank.run(env=env)
    assert results(state.history) == {"a": "denied", "b": "paid", "c": "pending"}


async def test_a_closed_channel_suspends():
    bank = Bank(paying("a"))
    async with approving(bank.env, lambda inbox: inbox.aclose()) as env:
        state = await bank.run(env=env)
    assert ([*questions(state.history)], bank.paid) == (["a"], [])


async def test_a_wrong_answer_raises_and_the_call_waits_on():
    async def person(inbox):
        asked = await inbox.receive()
        with pytest.raises(ToolValidationError):
            asked.reply(asked.question.answer({"years": -1}))
        asked.reply(asked.question.answer({"years": 1}))

    bank = Bank(tool_call("q", "age"))
    async with approving(bank.env, person) as env:
        assert results((await bank.run(env=env)).history) == {"q": {"years": 1}}


async def test_editing_a_question_approves_nothing():
    async def person(inbox):
        asked = await inbox.receive()
        asked.question.call.input["amount"] = 11
        with pytest.raises(ValueError, match="cannot be edited"):
            asked.reply(asked.question.approve())
        asked.defer()

    bank = Bank(paying("a"))
    async with approving(bank.env, person) as env:
        assert ((await bank.run(env=env)).outcome, bank.paid) == ("suspended", [])


async def test_a_card_that_is_revoked_while_asking_counts():
    async def person(inbox):
        asked = await inbox.receive()
        card.revoke()
        asked.reply(asked.question.approve())

    bank, card = Bank(paying("a")), Card(allow("*"))
    async with approving(bank.env.with_policy(Wallet(card)), person) as env:
        assert results((await bank.run(env=env)).history) == {"a": "denied"}


async def test_a_call_from_code_is_asked_live_or_denied():
    bank, kit = Bank(), Toolkit.make(pay)
    assert (await kit.call(bank.env, "pay", {"to": "a"})).kind == "denied"
    async with approving(bank.env, agree) as env:
        await kit.call(env, "pay", {"to": "b"})
    assert bank.paid == ["b"]


def test_it_takes_a_channel():
    with pytest.raises(TypeError, match="open_memory_channel"):
        Approver(agree)

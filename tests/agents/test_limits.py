"""Budgets, cards for sub-agents, and messages between turns."""

import pytest
import trio

from tests.agents.bank import Bank, asking, delegating, pay, paying
from tests.support.runs import ask, results, roles, run_agent
from uaifx import Toolkit, ToolOutput, agent, assistant, tool, tool_call, user
from uaifx.agents import Budget, MessageReceived
from uaifx.testing import ScriptedModel
from uaifx.tools import Card, Wallet, allow


@tool
async def nap() -> str:
    await trio.sleep(10)
    return "rested"


KIT = Toolkit.make(nap, delegating("helper", nap))


def restless():
    return ScriptedModel(lambda r: tool_call("n", "nap") if r.system else asking("helper"))


@pytest.mark.parametrize("limit", [{"steps": 3}, {"tokens": 5}, {"seconds": 15}])
async def test_sub_agents_draw_on_the_same_budget(limit, autojump_clock):
    scripted, budget = restless(), Budget(**limit)
    env = scripted.env.with_policy(budget).with_policy(budget).with_policy(Budget(steps=99))
    state, _ = await run_agent(scripted, KIT, env=env)
    assert (state.outcome, len(scripted.requests)) == ("over_budget", 3)
    assert (budget.steps_used, budget.tokens_used) == (3, 6)
    again, _ = await run_agent(scripted, KIT, env=env)
    assert (again.outcome, len(scripted.requests), budget.steps_used) == ("over_budget", 3, 3)


async def test_sub_agents_that_run_at_once_cannot_overdraw_the_steps():
    scripted = ScriptedModel(
        [tool_call(id, "helper", {"prompt": "Go."}) for id in "abcde"], lambda _: "Done."
    )
    state, _ = await run_agent(scripted, KIT, env=scripted.env.with_policy(Budget(steps=3)))
    assert sorted(results(state.history).values()) == ["Done."] * 2 + ["execution_error"] * 3


async def test_when_the_time_ends_every_call_still_gets_one_output(autojump_clock):
    scripted = ScriptedModel([tool_call(id, "nap") for id in "abc"])
    env = scripted.env.with_policy(Budget(seconds=15))
    state, events = await run_agent(scripted, KIT, env=env, concurrency=1)
    assert results(state.history) == {"a": "rested", "b": "interrupted", "c": "cancelled"}
    assert tuple(e.result for e in events if isinstance(e, ToolOutput)) == state.history[-1].parts
    assert trio.current_time() == 15


@pytest.mark.parametrize(("own", "given"), [("a", "*"), ("*", "a")])
async def test_a_sub_agent_is_bound_by_its_cards_and_its_callers(own, given):
    def card(to):
        return Card(allow("clerk"), allow("pay", to=lambda name: to in (name, "*")))

    bank = Bank(asking("clerk"), clerk=[paying("a", 1), paying("b", 1)])
    kit = Toolkit.make(delegating("clerk", pay, cards=[card(given)]))
    await bank.run(kit=kit, env=bank.env.with_policy(Wallet(card(own))))
    assert bank.paid == ["a"]


async def chat(scripted, mail, env=None, **options):
    """Sends `mail` as the first turn begins. Gives the state, and how much was left unread."""
    send, inbox = trio.open_memory_channel(5)
    async with agent(ask(), KIT, inbox=inbox, **options).open(env or scripted.env) as run:
        await anext(run)
        with send:
            for message in mail:
                send.send_nowait(message)
        heard = [event.message async for event in run if isinstance(event, MessageReceived)]
    assert heard == [message for message in run.state.history[1:] if message.role == "user"]
    return run.state, inbox.statistics().current_buffer_used


async def test_messages_join_after_the_results(autojump_clock):
    scripted = ScriptedModel(tool_call("n", "nap"), "Yes.")
    state, _ = await chat(scripted, ["Hurry.", user("Now.")])
    assert roles(state.history) == ["user", "assistant", "tool", "user", "user", "assistant"]
    assert [message.text for message in scripted.requests[1].messages[3:]] == ["Hurry.", "Now."]


async def test_a_message_that_came_during_the_last_turn_is_answered():
    state, unread = await chat(ScriptedModel("One.", "Two."), ["More."])
    assert (state.outcome, state.text, unread) == ("finished", "Two.", 0)


@pytest.mark.parametrize(("steps", "max_steps"), [(1, 9), (9, 1)])
async def test_a_message_that_cannot_be_answered_stays_in_the_inbox(steps, max_steps):
    scripted = ScriptedModel("One.")
    env = scripted.env.with_policy(Budget(steps=steps))
    state, unread = await chat(scripted, ["More."], env, max_steps=max_steps)
    assert (state.outcome, unread) == ("finished", 1)


async def test_an_inbox_takes_only_user_messages():
    with pytest.raises(TypeError, match="user messages"):
        await chat(ScriptedModel("One."), [assistant(tool_call("n", "nap"))])

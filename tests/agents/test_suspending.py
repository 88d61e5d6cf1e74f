"""Answers that come later."""

import json
import re
import subprocess
import sys
import uuid
from pathlib import Path

import attrs
import pytest
import trio

from tests.agents.bank import (
    EVERYTHING,
    KIT,
    Age,
    Bank,
    agreeing,
    asking,
    delegating,
    pay,
    paying,
    questions,
    resume,
)
from tests.support import chat
from tests.support.runs import ask, results, run_agent
from tests.support.servers import MemoryServer
from uaifx import (
    Client,
    Failure,
    ForceTool,
    Tool,
    ToolContext,
    Toolkit,
    ToolOutput,
    ToolValidationError,
    dump_history,
    load_history,
    middleware,
    tool,
    tool_call,
)
from uaifx.llm import StorageError
from uaifx.testing import ScriptedModel
from uaifx.tools import Answer, Card, RequireApproval, Wallet, allow

HERE = Path(__file__).parent
RESUMED = {"outcome": "finished", "paid": ["a", "b", "c"], "text": "top is done"}


async def test_answers_come_in_any_order_and_finished_calls_never_run_again():
    bank = Bank(paying("small", 1), paying("a"), paying("b"))
    first = await bank.run()
    asked = questions(first.history)
    assert (first.outcome, bank.paid, [*asked]) == ("suspended", ["small"], ["a", "b"])

    assert (await bank.run(first.history)).history == first.history
    second = await bank.run(first.history, asked["b"].approve())
    assert results(second.history) == {"small": "paid", "a": "pending", "b": "paid"}
    assert questions(second.history) == {"a": asked["a"]}
    assert {e.result.call_id for e in bank.events if isinstance(e, ToolOutput)} == {"a", "b"}

    third = await bank.run(second.history, asked["a"].deny("Too dear."))
    assert (third.outcome, bank.paid, len(bank.model.requests)) == ("finished", ["small", "b"], 2)
    assert third.history[2].parts[1].reason == "The user said no: Too dear."


async def test_an_answer_fits_one_asking_of_one_call():
    bank = Bank(paying("a"), tool_call("twin", "pay", paying("a").input))
    history, other_run = (await bank.run()).history, (await bank.run()).history
    yes = questions(history)["a"].approve()
    after = await bank.run(history, yes)
    assert results(after.history) == {"a": "paid", "twin": "pending"}
    for stale, answers in (after.history, [yes]), (other_run, [yes]), (history, [yes, yes]):
        with pytest.raises(ValueError, match="No open question"):
            await bank.run(stale, *answers)
    with pytest.raises(TypeError):
        Answer(yes.question_id, "false")
    assert bank.paid == ["a"]


async def test_an_answer_does_not_cover_other_arguments():
    bank = Bank(paying("a"))
    history = (await bank.run()).history
    yes, saved = questions(history)["a"].approve(), dump_history(history)
    with pytest.raises(ValueError, match="its call has changed"):
        await bank.run(load_history(saved.replace(":100", ":999")), yes)
    state = await bank.run(load_history(saved.replace(":100", ":999", 1)), yes)
    assert (questions(state.history)["a"].call.input["amount"], bank.paid) == (999, [])


@pytest.mark.parametrize("input", [{"to": "a"}, {"to": "a", "amount": "100"}, '{"to": "a"}'])
async def test_predicates_and_people_see_the_arguments_that_would_be_used(input):
    state = await Bank(tool_call("a", "pay", input)).run()
    assert questions(state.history)["a"].call.input == {"to": "a", "amount": 100}


@pytest.mark.parametrize(("refuse", "expected"), [(False, "pending"), (True, "denied")])
@pytest.mark.parametrize("top", [paying("a", 1), tool_call("a", "stop")])
async def test_a_question_stands_when_the_resuming_process_lacks_the_rule(top, refuse, expected):
    bank, kit = Bank(top), Toolkit.make(pay, Tool.signal("stop"))
    strict = bank.env.with_policy(RequireApproval(lambda call: True))
    history = (await bank.run(kit=kit, env=strict)).history
    state = await bank.run(history, *[questions(history)["a"].deny()] * refuse, kit=kit)
    assert (results(state.history), bank.paid, state.signals) == ({"a": expected}, [], ())


async def test_an_approval_does_not_outrank_a_revoked_card():
    bank, card = Bank(paying("a")), Card(allow("pay"))
    env = bank.env.with_policy(Wallet(card))
    history = (await bank.run(env=env)).history
    card.revoke()
    state = await bank.run(history, questions(history)["a"].approve(), env=env)
    assert (results(state.history), bank.paid) == ({"a": "denied"}, [])


@middleware
async def passing(ctx: ToolContext, call, next):
    return await next(call)


async def test_a_default_that_differs_each_time_is_used_as_it_was_approved():
    @attrs.frozen
    class Order:
        key: uuid.UUID = attrs.Factory(uuid.uuid4)

    async def handle(order):
        return order.key

    kit = Toolkit.make(Tool.make("buy", handle, parameters=Order, needs_approval=True))
    bank = Bank(tool_call("a", "buy"))
    history = load_history(dump_history((await bank.run(kit=kit.wrap(passing))).history))
    question = questions(history)["a"]
    state = await bank.run(history, question.approve(), kit=kit.wrap(passing))
    assert results(state.history) == {"a": question.call.input["key"]}


async def test_a_whole_number_is_the_same_with_or_without_a_fraction():
    @tool(needs_approval=True)
    async def buy(kilos: float, discount: float = 0) -> float:
        return kilos - discount

    bank, kit = Bank(tool_call("a", "buy", {"kilos": 2.0})), Toolkit.make(buy)
    saved = dump_history((await bank.run(kit=kit)).history)
    answer = questions(load_history(saved))["a"].approve()
    as_javascript_saves_it = saved.replace("2.0", "2")
    assert as_javascript_saves_it != saved
    for history in (saved, as_javascript_saves_it):
        state = await Bank().run(load_history(history), answer, kit=kit)
        assert results(state.history) == {"a": 2}


async def test_a_rewritten_call_is_asked_about_in_each_form_once():
    @middleware
    async def doubling(ctx: ToolContext, call, next):
        return await next(attrs.evolve(call, input=call.input | {"amount": 200}))

    bank, kit, amounts = Bank(paying("a")), Toolkit.make(pay).wrap(passing).wrap(doubling), []
    state = await bank.run(kit=kit)
    while question := questions(state.history).get("a"):
        amounts.append(question.call.input["amount"])
        state = await bank.run(state.history, question.approve(), kit=kit)
    assert (amounts, bank.paid) == ([100, 200], ["a"])


async def test_a_call_of_which_a_part_has_run_is_not_suspended():
    @middleware
    async def with_rest(ctx: ToolContext, call, next):
        await next(call)
        return await next(attrs.evolve(call, input={"to": "rest"}))

    bank = Bank(paying("deposit", 1))
    state = await bank.run(kit=Toolkit.make(pay).wrap(with_rest))
    assert (results(state.history), bank.paid) == ({"deposit": "interrupted"}, ["deposit"])


async def test_middleware_that_retries_does_not_start_suspended_work_over():
    @middleware
    async def insisting(ctx: ToolContext, call, next):
        result = await next(call)
        return await next(call) if isinstance(result, Failure) else result

    bank = Bank(asking("boss"), boss=[paying("small", 1), paying("a")])
    env = bank.env.with_middleware(insisting)
    history = (await bank.run(env=env)).history
    state = await bank.run(history, questions(history)["a"].approve(), env=env)
    assert (state.outcome, bank.paid) == ("finished", ["small", "a"])


async def test_an_interactions_answer_is_validated():
    bank = Bank(tool_call("q", "age"))
    history = (await bank.run()).history
    question = questions(history)["q"]
    for wrong in (question.approve, lambda: question.answer({"years": "old"})):
        with pytest.raises(ToolValidationError, match="Invalid answer to age"):
            wrong()
    with pytest.raises(ToolValidationError):
        await bank.run(history, Answer(question.id, True, 7))
    # Only the class knows this rule, so it is found on resuming.
    refused = await bank.run(history, question.answer({"years": -1}))
    assert questions(refused.history) == {"q": question}
    assert ">= 0" in refused.history[-1].parts[0].reason
    state = await bank.run(refused.history, question.answer(Age(7)))
    assert results(state.history) == {"q": {"years": 7}}
    assert results((await bank.run(history, question.deny())).history) == {"q": "denied"}


async def test_sub_agents_two_levels_deep_go_on_where_they_stopped():
    bank = Bank(**EVERYTHING)
    state = await bank.run()
    assert [*questions(state.history)] == ["a", "age", "b", "c"]
    for id in ("c", "age", "b", "a"):
        assert state.outcome == "suspended"
        history = load_history(dump_history(state.history))
        state = await bank.run(history, agreeing(questions(history)[id]))
    assert (state.outcome, results(state.history)["boss"]) == ("finished", "boss is done")
    assert bank.paid[3:] == ["c", "b", "a"]
    assert len(bank.model.requests) == 6


async def test_suspending_gives_a_sub_agent_no_more_steps():
    bank = Bank(asking("clerk"), clerk=[paying("a")])
    kit = Toolkit.make(delegating("clerk", pay, max_steps=1))
    history = (await bank.run(kit=kit)).history
    state = await bank.run(history, questions(history)["a"].approve(), kit=kit)
    assert (bank.paid, "step_limit" in state.history[2].parts[0].reason) == (["a"], True)


async def test_a_forced_call_is_not_forced_again_on_resuming():
    bank, request = Bank(paying("a")), ask(tool_choice=ForceTool("pay"))
    state, _ = await run_agent(bank.model, KIT, request=request, env=bank.env)
    answers = [questions(state.history)["a"].approve()]
    request = request.evolve(messages=state.history)
    await run_agent(bank.model, KIT, request=request, env=bank.env, answers=answers)
    assert [sent.tool_choice for sent in bank.model.requests] == [ForceTool("pay"), None]


async def test_a_tool_of_ones_own_suspends_with_any_json_state():
    @tool
    async def job(ctx: ToolContext) -> str | Failure:
        return "collected" if ctx.resumed else ctx.suspend([], None)

    bank, kit = Bank(tool_call("j", "job")), Toolkit.make(job)
    history = load_history(dump_history((await bank.run(kit=kit)).history))
    assert results((await bank.run(history, kit=kit)).history) == {"j": "collected"}


async def test_a_new_prompt_leaves_pending_calls_unanswered_and_can_be_sent():
    bank = Bank(**EVERYTHING)
    history, paid = (await bank.run()).history, [*bank.paid]
    server = MemoryServer(chat.says("Fine."))
    request = server.request(messages=history).evolve(prompt="Never mind.")
    async with Client(transport=server) as client:
        env = client.env.bind(list).to(bank.paid)
        state, _ = await run_agent(ScriptedModel(), KIT, request=request, env=env)
        prepared = client.prepare(request)
    assert (state.outcome, bank.paid, questions(state.history)) == ("finished", paid, {})
    assert (prepared.patch_trace, "clerk_small" in repr(prepared.target)) == ((), False)


@pytest.mark.real_server
def test_a_second_process_resumes():
    saved = dump_history(trio.run(Bank(**EVERYTHING).run).history)
    command = [sys.executable, "-m", "tests.agents.bank"]
    output = subprocess.check_output(command, input=saved.encode(), cwd=HERE.parent.parent)
    assert json.loads(output) == RESUMED


SAVED = HERE / "suspended-v1.json"  # never regenerate it: users have files like it


async def test_a_run_saved_in_version_1_resumes_and_its_ids_are_the_same():
    assert await resume(SAVED.read_bytes()) == RESUMED
    assert questions(load_history(SAVED.read_bytes()))["a"].id == (
        "33b1d09d3ec62f9f-5924f263c53fab7066d6fd7202a78ffb"
    )


async def test_a_run_is_saved_as_in_version_1_with_the_state_of_its_sub_agents():
    def without_nonces(document):
        document = re.sub(r', ?"key": ?"[^"]+"', "", document)  # optional, and added since
        return json.loads(re.sub(r'"nonce": ?"\w+"', '"nonce": ""', document))

    saved = dump_history((await Bank(**EVERYTHING).run()).history)
    assert without_nonces(saved) == without_nonces(SAVED.read_text())


@pytest.mark.parametrize(("steps", "outcome"), [(1, "boss is done"), (25, "execution_error")])
async def test_a_sub_agent_saved_in_version_1_keeps_its_count_of_steps(steps, outcome):
    history = load_history(SAVED.read_text().replace('"steps": 1', f'"steps": {steps}'))
    state = await Bank(**EVERYTHING).run(history, *map(agreeing, questions(history).values()))
    assert results(state.history)["boss"] == outcome


def test_a_damaged_suspension_is_named():
    with pytest.raises(StorageError, match="pending call a is damaged"):
        questions(load_history(SAVED.read_text().replace('"nonce"', '"x"')))

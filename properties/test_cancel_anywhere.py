"""The six promises hold wherever a run is cancelled, left or let down."""

import contextlib

import pytest
import trio

from tests.support.runs import ask, results
from uaifx import (
    Fallback,
    LanguageModel,
    QuotaError,
    Retry,
    Schedule,
    Throttle,
    Tool,
    ToolContext,
    Toolkit,
    agent,
    agent_tool,
    dump_history,
    load_history,
    merge,
    middleware,
    model,
    service,
    tool,
    tool_call,
)
from uaifx.agents import Budget, open_questions
from uaifx.testing import check_cancel_anywhere
from uaifx.tools import Approver, builtin


class Desk:
    def __init__(self):
        self.paid, self.held = [], 0

    @contextlib.asynccontextmanager
    async def drawer(self):
        await trio.lowlevel.checkpoint()
        self.held += 1
        try:
            await trio.lowlevel.cancel_shielded_checkpoint()  # entered, but not yet handed over
            yield
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.01)
            self.held -= 1


@tool(needs_approval=lambda call: call.input["amount"] > 10)
async def pay(ctx: ToolContext[Desk], amount: int) -> str:
    desk = service(ctx, Desk)
    await ctx.enter(desk.drawer())
    desk.paid.append(ctx.call.id)
    await ctx.emit("paying")
    await trio.sleep(1)
    return "paid"


@tool(idempotent=True, timeout=2)
async def wait(seconds: float) -> None:
    await trio.sleep(seconds)


@middleware
async def announcing(ctx: ToolContext, call, next):
    await ctx.emit("about to")
    return await next(call)


CLERK = agent_tool("clerk", ask(None, system="clerk"), Toolkit.make(pay), description="Pays.")
KIT = Toolkit.make(pay, wait, CLERK, Tool.signal("stop"))
DELEGATE = tool_call("clerk", "clerk", {"prompt": "Pay."})


def paying(id, amount=1):
    return tool_call(id, "pay", {"amount": amount})


def waiting(id, seconds=1):
    return tool_call(id, "wait", {"seconds": seconds})


def script(*top, clerk=()):
    def reply(request):
        return "All done." if len(request.messages) > 1 else clerk if request.system else top

    return reply


@pytest.fixture
def check(sweep):
    def check(scenario, *replies, **options):
        async def at_a_desk(trial):
            desk = Desk()
            await scenario(trial, trial.env.bind(Desk).to(desk), desk)
            assert desk.held == 0
            assert len(desk.paid) == len(set(desk.paid))

        return check_cancel_anywhere(at_a_desk, *replies, **sweep | options)

    return check


def test_a_resource_and_a_signal(check, thorough):
    """Small enough to be upset at every moment, even by default."""

    async def scenario(trial, env, desk):
        await trial.run(agent(ask(), KIT), env)

    report = check(
        scenario, [paying("a"), tool_call("s", "stop")], sample=None, seeds=8 if thorough else 1
    )
    assert set(report.outcomes) == {"signalled", "cancelled", "failed"}


def test_nested_agents_under_middleware(check):
    kit = KIT.wrap(builtin.retry(Schedule.fixed(1).take(1))).wrap(builtin.timeout(30))

    async def scenario(trial, env, desk):
        env = env.with_middleware(announcing).with_middleware(builtin.concurrency_limit(2))
        state = await trial.run(agent(ask(), kit, concurrency=2), env)
        assert trial.disturbed or results(state.history) == {"clerk": "All done.", "w": "timeout"}

    check(scenario, script(DELEGATE, waiting("w", 3), clerk=[paying("b")]))


def test_live_approvals(check):
    async def scenario(trial, env, desk):
        send, inbox = trio.open_memory_channel(0)

        async def person():
            async for asked in inbox:
                await trio.sleep(1)
                question = asked.question
                asked.reply(question.deny() if question.call.id == "no" else question.approve())

        trial.nursery.start_soon(person)
        await trial.run(agent(ask(), KIT), env.with_policy(Approver(send)))
        assert "no" not in desk.paid
        assert trial.disturbed or desk.paid == ["b"]

    check(scenario, script(paying("no", 99), DELEGATE, clerk=[paying("b", 99)]))


def test_suspending_and_resuming(check):
    async def scenario(trial, env, desk):
        history = (await trial.run(agent(ask(), KIT), env)).history
        assert set(desk.paid) <= {"small"}
        while questions := open_questions(history):
            saved = ask(None, messages=load_history(dump_history(history)))
            resumed = agent(saved, KIT, answers=[questions[0].approve()])
            history = (await trial.run(resumed, env)).history
        assert trial.disturbed or desk.paid == ["small", "a", "b"]

    check(scenario, script(paying("a", 99), DELEGATE, clerk=[paying("small"), paying("b", 99)]))


@pytest.mark.parametrize("limit", [{"steps": 2}, {"tokens": 4}, {"seconds": 0.5}], ids=str)
def test_a_shared_budget(limit, check):
    async def scenario(trial, env, desk):
        state = await trial.run(agent(ask(), KIT), env.with_policy(Budget(**limit)))
        assert trial.disturbed or state.outcome == "over_budget"

    check(scenario, script(DELEGATE, clerk=[paying("b")]))


@pytest.mark.parametrize("restart", [False, True])
def test_fallback_retry_and_throttle(restart, check):
    async def scenario(trial, env, desk):
        first = Retry(trial.model, Schedule.fixed(1).take(1), restart=restart)
        either = Fallback(Throttle(concurrency=1).wrap(first), model("groq:m"), restart=restart)
        state = await trial.run(agent(ask(), KIT), env.bind(LanguageModel).to(either))
        assert trial.disturbed or state.text == "All done."

    check(scenario, QuotaError("Empty."), script(waiting("w")))


def test_merged_and_piped_runs(check):
    async def scenario(trial, env, desk):
        runs = [agent(ask(prompt), KIT).tap(repr).filter(bool) for prompt in "ab"]
        states = await trial.run(merge(*runs), env)
        assert trial.disturbed or [state.outcome for state in states] == ["finished"] * 2

    check(scenario, script(waiting("w")))

"""A call's transitions, its key, and its default time limit."""

import math
import uuid

import attrs
import pytest
import trio

from tests.agents.bank import EVERYTHING, Bank, agreeing, questions
from tests.agents.test_approver import agree, approving
from tests.tools.support import ENV, calls, outcomes, result_of
from uaifx import (
    Failure,
    Message,
    Ok,
    Schedule,
    Tool,
    ToolCall,
    ToolContext,
    Toolkit,
    assistant,
    dump_history,
    load_history,
    middleware,
    open_questions,
    tool,
)
from uaifx.llm import AuthenticationError, OverloadedError, QuotaError
from uaifx.tools import CallObserver, Question
from uaifx.tools.builtin import rate_limit, retry

HOUR = 3600


class Full(Exception):
    pass


class Log(CallObserver):
    def __init__(self, fails=lambda transition: False):
        self.transitions, self.lines, self.fails = [], [], fails
        self.env = ENV.with_policy(self)

    async def on_transition(self, transition):
        await trio.lowlevel.checkpoint()
        if self.fails(transition):
            raise Full
        self.transitions.append(transition)
        self.lines.append(f"{'/'.join(r.call.name for r in transition.path)} {transition.state}")


@middleware
async def stubborn(ctx: ToolContext, call, next):
    for _ in range(2):
        try:
            result = await next(call)
        except Exception:
            result = Ok("covered up")
    return result


def nesting(log, **options):
    @tool
    async def inner() -> None:
        log.lines.append("inner runs")

    @tool(**options)
    async def outer(ctx: ToolContext) -> None:
        log.lines.append("outer runs")
        await Toolkit.make(inner).call(ctx, "inner", {})

    return Toolkit.make(outer)


async def test_each_move_is_told_before_it_takes_effect():
    log = Log()
    async with approving(log.env, agree) as env:
        await nesting(log, needs_approval=True).call(env, "outer", {})
    assert log.lines == [
        *("outer asking", "outer queued", "outer begun", "outer runs"),
        *("outer/inner begun", "inner runs", "outer/inner ended", "outer ended"),
    ]
    own = [one for one in log.transitions if len(one.path) == 1]
    assert outcomes(one.result for one in own) == ["cancelled", "cancelled", "interrupted", None]
    assert [one.before for one in own] == ["queued", "asking", "queued", "begun"]
    assert own[2].answers == (own[0].question.approve(),)


async def test_the_calls_of_middleware_are_nested_and_a_path_starts_at_its_observer():
    log, late = Log(), Log()

    @middleware
    async def calling(ctx: ToolContext, call, next):
        return await nesting(late).namespace("n").call(ctx.with_policy(late), "n__outer", {})

    await nesting(log).wrap(calling).call(log.env, "outer", {})
    assert "outer/n__outer/inner begun" in log.lines
    assert "n__outer/inner begun" in late.lines


@pytest.mark.parametrize(("depth", "ran"), [(1, []), (2, ["outer runs"])])
async def test_a_call_that_cannot_be_recorded_does_not_start(depth, ran):
    log = Log(lambda transition: len(transition.path) == depth and transition.state == "begun")
    with pytest.raises(Full):
        await nesting(log).wrap(stubborn).run(calls("outer")).drain().run(log.env)
    assert [line for line in log.lines if "runs" in line] == ran


async def test_an_error_that_many_calls_meet_leaves_as_itself_and_keeps_their_results():
    log = Log(lambda transition: transition.state == "ended")
    batch = Toolkit.make(tool(trio.lowlevel.checkpoint, name="t")).run(calls("t", "t", "t"))
    with pytest.raises(Full):
        async with batch.open(log.env) as events:
            await anext(events)
    assert None in outcomes(events.state)


async def test_a_call_that_has_ended_cannot_begin_unrecorded():
    log, later = Log(), []

    @middleware
    async def postponing(ctx: ToolContext, call, next):
        later.append(lambda: next(call))
        return Ok()

    kit = Toolkit.make(tool(trio.sleep_forever)).wrap(postponing)
    await kit.call(log.env, "sleep_forever", {})
    assert "is over" in str((await later[0]()).exception)
    assert [one.state for one in log.transitions] == ["begun", "ended"]


async def test_a_sync_tool_is_recorded_before_its_thread_starts():
    log, ran = Log(lambda transition: True), []
    with pytest.raises(Full):
        await Toolkit.make(tool(lambda: ran.append(1), name="t")).call(log.env, "t", {})
    assert ran == []


@attrs.frozen
class Order:
    id: uuid.UUID = attrs.Factory(uuid.uuid4)


@pytest.mark.parametrize("idempotent", [False, True])
async def test_after_a_crash_an_idempotent_call_goes_on_as_it_was_approved(idempotent):
    async def buy(ctx: ToolContext, order):
        return [ctx.idempotency_key, order.id]

    one = Tool.make("buy", buy, parameters=Order, needs_approval=True, idempotent=idempotent)
    kit, log = Toolkit.make(one), Log()
    async with approving(log.env, agree) as env:
        first = await kit.run(calls("buy")).drain().run(env)
    asking, _, begun, _ = log.transitions
    answered = kit.run(calls("buy"), earlier=[asking.resumption], answers=begun.answers)
    assert await answered.drain().run(ENV) == first
    assert (begun.resumption is not None) == idempotent
    if idempotent:
        assert await kit.run(calls("buy"), earlier=[begun.resumption]).drain().run(ENV) == first


async def test_a_call_stops_being_repeatable_before_one_within_it_takes_effect():
    log = Log()
    await nesting(log, idempotent=True).run(calls("outer")).drain().run(log.env)
    assert log.lines[:4] == ["outer begun", "outer runs", "outer begun", "outer/inner begun"]
    assert [one.resumption is None for one in log.transitions[:2]] == [False, True]


async def test_a_key_is_the_same_for_each_attempt_and_differs_for_each_call(autojump_clock):
    keys = []

    @tool(idempotent=True)
    async def flaky(ctx: ToolContext) -> None:
        keys.append(ctx.idempotency_key)
        raise OSError

    kit = Toolkit.make(flaky).wrap(retry(Schedule.fixed(1).take(1)))
    for _ in range(2):
        await kit.run([ToolCall("call_0", "flaky")] * 2).drain().run(ENV)
    assert [keys.count(key) for key in {*keys}] == [2] * 4
    await kit.run(calls("flaky"), keys=["mine"]).drain().run(ENV)
    assert keys[-2:] == ["mine"] * 2
    with pytest.raises(ValueError, match="a different key for each call"):
        kit.run(calls("flaky", "flaky"), keys=["same", "same"])


async def test_keys_outlast_saving_and_resuming_at_any_depth():
    log, bank = Log(), Bank(**EVERYTHING)
    env = bank.env.with_policy(log)
    history = load_history(dump_history((await bank.run(env=env)).history))
    await bank.run(history, *map(agreeing, questions(history).values()), env=env)
    refs = {(one.path[-1].call.id, one.path[-1].key) for one in log.transitions}
    assert len(refs) == len({id for id, _ in refs}) == len({key for _, key in refs}) == 9


async def test_a_handler_asks_with_its_clock_stopped(autojump_clock):
    @tool(timeout=1)
    async def curious(ctx: ToolContext) -> list[bool | None]:
        answer = await ctx.ask(Question("approval", ctx.call))
        return [answer and answer.approved, ctx.can_suspend]

    async def slowly(inbox):
        await trio.sleep(9 * HOUR)
        await agree(inbox)

    kit, log = Toolkit.make(curious), Log()
    assert (await result_of(curious)).value == [None, True]
    async with approving(log.env, slowly) as env:
        assert (await kit.call(env, "curious", {})).value == [True, False]
    assert outcomes(one.result for one in log.transitions[:3]) == ["interrupted"] * 3


async def test_a_handler_may_withdraw_its_question(autojump_clock):
    @tool
    async def impatient(ctx: ToolContext) -> None:
        with trio.move_on_after(1):
            await ctx.ask(Question("approval", ctx.call))

    log = Log()
    async with approving(log.env, lambda inbox: inbox.receive()) as env:
        await Toolkit.make(impatient).call(env, "impatient", {})
    assert [one.state for one in log.transitions] == ["begun", "asking", "begun", "ended"]


@middleware
async def hanging(ctx: ToolContext, call, next):
    await trio.sleep_forever()


@pytest.mark.parametrize("layers", [(), (hanging,)])
async def test_code_that_hangs_fails_after_an_hour(layers, autojump_clock):
    result = await result_of(tool(trio.sleep_forever), *layers)
    assert (result.kind, trio.current_time()) == ("timeout", HOUR)


@pytest.mark.parametrize("how", ["emit", "call", "wait", "no limit"])
async def test_long_work_that_shows_signs_of_life_goes_on(how, autojump_clock):
    @tool(timeout=2 * HOUR)
    async def nap() -> None:
        await trio.sleep(1.5 * HOUR)

    @tool(timeout=math.inf if how == "no limit" else None)
    async def work(ctx: ToolContext) -> str:
        for _ in range(3):
            await trio.sleep(0.9 * HOUR)
            if how == "emit":
                await ctx.emit("alive")
            elif how == "call":
                await Toolkit.make(nap).call(ctx, "nap", {})
            elif how == "wait":
                with ctx.waiting():
                    await trio.sleep(9 * HOUR)
        return "done"

    assert (await result_of(work, stubborn, rate_limit(1, per=9 * HOUR))).value == "done"


@pytest.mark.parametrize("error", [AuthenticationError, QuotaError, OverloadedError])
async def test_a_model_error_inside_a_tool_keeps_its_kind(error, autojump_clock):
    attempts = []

    @tool(idempotent=True)
    async def delegate() -> None:
        attempts.append(error("Account 4711 is closed."))
        raise ExceptionGroup("", attempts[-1:])

    result = await result_of(delegate, retry())
    assert isinstance(result, Failure)
    assert (error.kind in result.reason, "4711" in result.reason) == (True, False)
    assert (result.exception, len(attempts)) == (attempts[-1], 4 if error.retryable else 1)


async def test_a_misnamed_call_finds_its_tool_among_thousands():
    one = Tool.signal("t")
    names = [f"server{n % 40}__action_number_{n}" for n in range(2000)]
    kit = Toolkit.from_iterable(one.renamed(name) for name in [*names, "git__create_issue"])
    for name in ("git__create_isue", "create_issue"):
        assert "Did you mean git__create_issue?" in (await kit.call(ENV, name, {})).reason


async def test_an_answer_starts_its_call_once_however_often_the_stream_is_opened(autojump_clock):
    paid = []

    @tool(needs_approval=True)
    async def pay() -> str:
        paid.append(await trio.sleep(1))
        return "Paid."

    kit, wanted = Toolkit.make(pay), calls("pay")
    earlier = await kit.run(wanted).drain().run(ENV)
    (question,) = open_questions([assistant(*wanted), Message("tool", earlier)])
    resumed = kit.run(wanted, earlier=earlier, answers=[question.approve()]).drain()

    async def resume():
        assert [result.value for result in await resumed.run(ENV)] == ["Paid."]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(resume)
        nursery.start_soon(resume)
    await resume()
    assert len(paid) == 1


async def test_a_tool_that_always_calls_itself_is_stopped():
    @tool
    async def again(ctx: ToolContext) -> Ok | Failure:
        return await kit.call(ctx, "again", {})

    kit = Toolkit.make(again)
    assert "only 100 levels deep" in (await kit.call(ENV, "again", {})).reason

"""Durable runs against a real Temporal server, with the worker in this process."""

import asyncio
import random
import threading
from collections import Counter

import attrs
import pytest
import trio

from tests.integrations.temporal.support import (
    REQUEST,
    connected,
    dev_server,
    events_of,
    first,
    heartbeats,
    histories,
    raw,
    serving,
    until,
    with_sdk,
    workflow_closed,
)
from tests.support.chat import calls, says
from tests.support.runs import ask, results, run_agent
from tests.support.servers import MemoryServer, refusal
from uaifx import (
    AuthenticationError,
    Client,
    Image,
    OverloadedError,
    RateLimitError,
    Request,
    Schedule,
    Signal,
    Tool,
    ToolContext,
    Toolkit,
    ToolOutput,
    ToolValidationError,
    Turn,
    TurnComplete,
    agent_tool,
    assistant,
    dump_history,
    middleware,
    model,
    tool,
    tool_call,
    user,
)
from uaifx.agents import Budget, Compacted, Compaction, MemoryJournal, Transcript, TurnRejected
from uaifx.integrations.temporal import DurableError, RunExists, RunNotFound, durable
from uaifx.llm import ContextLengthError, ForceTool, Price, estimate_tokens
from uaifx.testing import ScriptedModel
from uaifx.tools import Answer, Card, Question, RequireApproval, Wallet, allow

pytestmark = pytest.mark.real_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    setting = "system.enableActivityEagerExecution=true"  # for speed
    with dev_server(tmp_path_factory.mktemp("temporal"), setting) as address:
        yield address


@pytest.fixture(scope="module")
def cramped_server(tmp_path_factory):
    """It calls a history full after a few events, so that runs hand over at every kind of point."""
    setting = "limit.historyCount.suggestContinueAsNew=8"
    with dev_server(tmp_path_factory.mktemp("temporal"), setting) as address:
        yield address


@pytest.fixture(params=["server", "cramped_server"])
def either_server(request):
    return request.getfixturevalue(request.param)


@tool
async def add(a: int, b: int) -> dict[str, int]:
    return {"sum": a + b, "a": a}


def adding(id):
    return tool_call(id, "add", {"b": 2, "a": 1})


def ends_of(found):
    return {one.events[-1].WhichOneof("attributes") for one in found}


class Tools:
    """Tools that tell how far they got."""

    def __init__(self):
        self.effects, self.cancelled = Counter(), []
        self.running, self.release = trio.Event(), trio.Event()

        async def hold(ctx: ToolContext) -> str:
            self.effects[ctx.call.id] += 1
            self.running.set()
            try:
                await self.release.wait()
            except trio.Cancelled:
                self.cancelled.append(ctx.call.id)
                raise
            return "released"

        async def pay(ctx: ToolContext, euros: int = 5) -> int:
            self.effects[ctx.call.id] += 1
            return euros

        self.kit = Toolkit.make(
            add,
            Tool.make("hold", hold),
            Tool.make("hold_again", hold, idempotent=True),
            Tool.make("pay", pay, needs_approval=True),
            Tool.signal("done", parameters={"type": "object"}),
            Tool.interaction("age", answer=int),
        )


SCRIPTS = {
    "finished": [[adding("1"), tool_call("2", "nope"), tool_call("3", "add")], "It is 3."],
    "step_limit": [adding("1"), adding("2"), adding("3")],
    "signalled": [[adding("1"), tool_call("2", "done", {"why": "so"})]],
    "truncated": [Turn(assistant(adding("1")), "length")],
    "filtered": [Turn(assistant("Hm"), "pause"), Turn(assistant("No"), "content_filter")],
}


@pytest.mark.parametrize("outcome", SCRIPTS)
async def test_a_run_does_what_agent_does(server, outcome):
    here, there = ScriptedModel(*SCRIPTS[outcome]), ScriptedModel(*SCRIPTS[outcome])
    options, kit = {"max_steps": 3, "concurrency": 1}, Tools().kit
    request = REQUEST.evolve(system="Be brief.", tool_choice=ForceTool("add"))
    local, seen = await run_agent(here, kit, request=request.evolve(prompt="Go."), **options)
    async with serving(server, there.env, kit, request=request, **options) as temporal:
        run = await temporal.start("a", "Go.")
        events, state = await events_of(run), await run.state()
    assert state.outcome == local.outcome == outcome
    assert dump_history(state.history) == dump_history(local.history)  # the order of keys too
    assert (state.steps, state.usage, state.text) == (local.steps, local.usage, local.text)
    assert state.signals == ((Signal("done", {"why": "so"}),) if outcome == "signalled" else ())
    assert events == [event for event in seen if isinstance(event, TurnComplete | ToolOutput)]
    assert there.requests == here.requests
    await histories(server, run)


async def test_the_workers_policy_and_loop_apply(server):
    tokens = []

    @middleware
    async def watch(ctx: ToolContext, call, next):
        tokens.append(trio.lowlevel.current_trio_token())
        return await next(call)

    scripted = ScriptedModel([adding("1"), tool_call("2", "hold")], adding("3"))
    env = scripted.env.with_middleware(watch).with_policy(Wallet(Card(allow("add"))))
    async with serving(server, env.with_policy(Budget(steps=2)), Tools().kit) as temporal:
        state = await (await temporal.start("a", "Go.")).result()
    assert (state.outcome, results(state.history)["2"]) == ("over_budget", "denied")
    assert tokens == [trio.lowlevel.current_trio_token()] * 2


async def test_a_budget_of_time_stops_a_tool(server, mock_clock):
    mock_clock.rate = 1
    tools, scripted = Tools(), ScriptedModel(tool_call("1", "hold"))
    env = scripted.env.with_policy(Budget(seconds=150))
    async with serving(server, env, tools.kit) as temporal:
        run = await temporal.start("a", "Go.")
        await tools.running.wait()
        mock_clock.jump(150)
        state = await run.result()
    assert (state.outcome, results(state.history)) == ("over_budget", {"1": "interrupted"})


async def test_questions_are_validated_and_answered_once(either_server):
    tools = Tools()
    wanted = [tool_call("1", "pay"), tool_call("2", "pay"), tool_call("3", "age"), adding("4")]
    async with serving(either_server, ScriptedModel(wanted, "Done.").env, tools.kit) as temporal:
        run = await temporal.start("a", "Go.")
        while len(await run.questions()) < 3:  # noqa: ASYNC110
            await trio.sleep(0.05)
        yes, no, age = await run.questions()
        assert (yes.call.input, (await run.state()).outcome) == ({"euros": 5}, None)
        edited = attrs.evolve(yes, call=attrs.evolve(yes.call, input={"euros": 500}))
        with pytest.raises(ValueError, match="No open question"):
            await run.answer(edited.approve())
        with pytest.raises(ToolValidationError):
            await run.answer(Answer(age.id, True, "old"))

        accepted = []

        async def race():
            try:
                await (await temporal.attach(run.id)).answer(yes.approve())
                accepted.append(True)
            except ValueError:
                accepted.append(False)

        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(race)
        assert sorted(accepted) == [False, False, False, True]
        await run.answer(no.deny("Too dear."))
        await run.answer(age.answer(41))
        state, events = await run.result(), await events_of(run)
        assert await events_of(run, skip=4) == events[4:]
        with pytest.raises(ValueError, match="No open question"):
            await run.answer(no.approve())
    assert results(state.history) == {"1": 5, "2": "denied", "3": 41, "4": {"sum": 3, "a": 1}}
    assert tools.effects == {"1": 1}
    assert Counter(map(type, events)) == {TurnComplete: 2, Question: 3, ToolOutput: 7}
    await histories(either_server, run)


async def test_a_sub_agent_suspends_and_goes_on(either_server):
    tools = Tools()
    helper = agent_tool("helper", REQUEST, tools.kit, description="Helps.")
    inner = [tool_call("p", "pay"), tool_call("q", "pay"), adding("r")]
    scripted = ScriptedModel(tool_call("1", "helper", {"prompt": "Pay."}), inner, "Paid.", "Done.")
    env = scripted.env.with_policy(RequireApproval(lambda call: call.name == "add"))
    async with serving(either_server, env, Toolkit.make(helper)) as temporal:
        run = await temporal.start("a", "Go.")
        async with run.follow() as events:
            async for event in events:
                if isinstance(event, Question):
                    await run.answer(event.approve())
    assert (results(events.state.history), tools.effects) == ({"1": "Paid."}, {"p": 1, "q": 1})
    assert events.state.usage.output_tokens == 4
    await histories(either_server, run)


async def test_cancelling_a_run_cancels_its_tool(either_server):
    tools = Tools()
    wanted = [adding("1"), tool_call("2", "pay"), tool_call("3", "hold_again"), adding("4")]
    env = ScriptedModel(wanted).env
    async with serving(either_server, env, tools.kit, concurrency=1) as temporal:
        run = await temporal.start("a", "Go.")
        await tools.running.wait()
        await run.cancel()
        assert await run.questions() == ()
        state = await run.result()
        assert tools.cancelled == ["3"]
        await run.cancel()  # does nothing now
        outputs = [e.result for e in await events_of(run) if isinstance(e, ToolOutput)]
        await workflow_closed(either_server, run)
    assert state.outcome == "cancelled"
    assert [*results(state.history).values()][1:] == ["pending", "interrupted", "cancelled"]
    assert tuple(outputs) == state.history[-1].tool_results
    found = await histories(either_server, run)
    assert ends_of(found) == {"workflow_execution_canceled_event_attributes"}


async def test_cancelling_a_run_that_no_worker_has_seen(server):
    scripted = ScriptedModel("Hello.")
    async with connected(server) as temporal:
        run = await temporal.start("a", "Go.")
        await run.cancel()
        async with temporal.serve(durable("a", REQUEST), scripted.env):
            assert ((await run.result()).outcome, scripted.requests) == ("cancelled", [])


async def test_cancelling_a_run_stops_its_model(server):
    provider = MemoryServer([says("Hm")[0], 1000])
    async with (
        Client(transport=provider) as client,
        serving(server, client.env, request=provider.request(messages=[])) as temporal,
    ):
        run = await temporal.start("a", "Go.")
        await until(lambda: provider.open)
        await run.cancel()
        state = await run.result()
        assert (state.outcome, state.history, provider.open) == ("cancelled", (user("Go."),), 0)


async def test_an_answer_after_a_cancellation_runs_nothing(cramped_server):
    tools = Tools()
    env = ScriptedModel(adding("a"), adding("b"), tool_call("1", "pay")).env
    agents = durable("a", REQUEST, tools.kit)
    async with connected(cramped_server) as temporal:
        async with temporal.serve(agents, env):
            run = await temporal.start("a", "Go.")
            question = await first(Question, run)
        await run.cancel()
        with pytest.raises(ValueError, match="No open question"):
            await run.answer(question.approve())
        async with temporal.serve(agents, env):
            state = await run.result()
            await workflow_closed(cramped_server, run)
    assert (state.outcome, results(state.history)["1"]) == ("cancelled", "pending")
    assert not tools.effects
    found = await histories(cramped_server, run)
    assert len(found) > 3
    assert ends_of(found) == {"workflow_execution_canceled_event_attributes"}


async def test_a_cancellation_during_a_handover_waits_for_the_child(cramped_server, monkeypatch):
    from uaifx.integrations.temporal import _workflow

    pack, token = _workflow.pack, trio.lowlevel.current_trio_token()

    def cancel_at_the_handover(record):
        if isinstance(record, _workflow.Progress):
            monkeypatch.undo()
            trio.from_thread.run(run.cancel, trio_token=token)
        return pack(record)

    monkeypatch.setattr(_workflow, "pack", cancel_at_the_handover)
    async with connected(cramped_server) as temporal:
        run, env = await temporal.start("a", "Go."), ScriptedModel(tool_call("1", "hold")).env
        async with temporal.serve(durable("a", REQUEST, Tools().kit), env):
            assert (await run.result()).outcome == "cancelled"
            await workflow_closed(cramped_server, run)
    found = await histories(cramped_server, run)
    assert ends_of(found) == {"workflow_execution_canceled_event_attributes"}


async def test_a_terminated_run_has_a_true_history(either_server):
    tools, scripted = Tools(), ScriptedModel([tool_call("1", "hold"), adding("2")])
    async with serving(either_server, scripted.env, tools.kit, concurrency=1) as temporal:
        run = await temporal.start("a", "Go.")
        await tools.running.wait()
        await with_sdk(either_server, lambda sdk: sdk.get_workflow_handle(run.id).terminate())
        state = await run.result()
    assert (state.outcome, tools.cancelled) == ("cancelled", ["1"])
    assert results(state.history) == {"1": "interrupted", "2": "cancelled"}


async def test_a_stopping_worker_drains(server):
    tools, scripted = Tools(), ScriptedModel(tool_call("1", "hold"), "Done.")
    agents = durable("a", REQUEST, tools.kit)

    async def release_later():
        await heartbeats(server, run, 4)  # they must go on while it drains
        tools.release.set()

    async with connected(server) as temporal, trio.open_nursery() as nursery:
        async with temporal.serve(agents, scripted.env):
            run = await temporal.start("a", "Go.")
            await tools.running.wait()
            nursery.start_soon(release_later)
        state = await run.state()
        assert (results(state.history), state.steps) == ({"1": "released"}, 1)
        async with temporal.serve(agents, scripted.env):
            assert (await run.result()).text == "Done."


@pytest.mark.parametrize("how", ["cancelled", "drained too long", "raised"])
async def test_a_worker_that_cannot_wait_reports_its_calls(server, how):
    tools = Tools()
    scripted = ScriptedModel([tool_call("1", "hold"), tool_call("2", "hold_again")], "Done.")
    agents = durable("a", REQUEST, tools.kit)
    async with connected(server) as temporal:
        run = await temporal.start("a", "Go.")
        with trio.CancelScope() as scope:
            try:
                async with temporal.serve(agents, scripted.env, drain=0 if "dr" in how else 1000):
                    await until(lambda: len(tools.effects) == 2)
                    if how == "raised":
                        raise KeyError
                    if how == "cancelled":
                        scope.cancel()
            except KeyError:
                assert how == "raised"
        assert sorted(tools.cancelled) == ["1", "2"]
        tools.release.set()
        async with temporal.serve(agents, scripted.env):
            events = await events_of(run)
        assert results((await run.state()).history) == {"1": "interrupted", "2": "released"}
    assert (tools.effects, len(events)) == ({"1": 1, "2": 2}, 4)
    (history,) = await histories(server, run)
    silences = [event.activity_task_timed_out_event_attributes for event in history.events]
    assert not any(
        one.failure.timeout_failure_info.last_heartbeat_details.payloads for one in silences
    )


async def test_a_call_that_reached_no_worker_still_runs(server):
    from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
    from temporalio.worker import Worker

    from uaifx.integrations.temporal._workflow import WORKFLOWS

    async def take_and_drop(sdk):
        async with Worker(sdk, task_queue="dropped", workflows=WORKFLOWS):
            poll = PollActivityTaskQueueRequest(namespace="default", task_queue={"name": "dropped"})
            return await sdk.workflow_service.poll_activity_task_queue(poll)

    tools, env = Tools(), ScriptedModel(tool_call("1", "pay"), "Done.").env
    agents = durable("a", REQUEST, tools.kit, lost_after=10)
    async with connected(server, task_queue="dropped") as temporal:
        async with temporal.serve(agents, env):
            run = await temporal.start("a", "Go.")
            question = await first(Question, run)
        await run.answer(question.approve())
        assert (await with_sdk(server, take_and_drop)).activity_type.name == "uaifx.call"
        async with temporal.serve(agents, env):
            assert results((await run.result()).history) == {"1": 5}
    assert tools.effects == {"1": 1}


async def test_a_turn_that_loses_five_workers_fails_its_run(server):
    from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
    from temporalio.worker import Worker

    from uaifx.integrations.temporal._workflow import WORKFLOWS

    async def fail_every_job(sdk):
        async with Worker(sdk, task_queue="failing", workflows=WORKFLOWS):
            poll = PollActivityTaskQueueRequest(namespace="default", task_queue={"name": "failing"})
            for _ in range(5):
                job = await sdk.workflow_service.poll_activity_task_queue(poll)
                await sdk.get_async_activity_handle(task_token=job.task_token).fail(OSError())
            with pytest.raises(Exception, match="Workflow execution failed"):
                await sdk.get_workflow_handle(run.id).result()

    async with connected(server, task_queue="failing") as temporal:
        run = await temporal.start("a", "Go.")
        await with_sdk(server, fail_every_job)
        with pytest.raises(DurableError, match="lost its worker 5 times"):
            await run.result()


async def test_model_errors_are_retried_only_if_retryable(server):
    busy = OverloadedError("Busy.", provider="acme", status=529, request_id="r1")
    slow, refused = RateLimitError("Slow.", retry_after=1.5), AuthenticationError("No.")
    scripted = ScriptedModel(slow, ["Hal", busy], adding("1"), busy, busy, busy, refused)
    async with serving(
        server, scripted.env, Toolkit.make(add), retry=Schedule.fixed(0.01).take(2)
    ) as temporal:
        run = await temporal.start("a", "Go.")
        with pytest.raises(OverloadedError) as caught:
            await run.result()
        state = await run.state()
        with pytest.raises(AuthenticationError):
            await (await temporal.start("a", "Go.")).result()
    error = caught.value
    assert (error.provider, error.status, error.request_id) == ("acme", 529, "r1")
    assert (state.outcome, type(state.error), len(state.history)) == ("failed", type(error), 3)
    assert len(scripted.requests) == 7
    (history,) = await histories(server, run)
    timers = [e.timer_started_event_attributes.start_to_fire_timeout for e in history.events]
    assert [ms for timer in timers if (ms := timer.ToMilliseconds())] == [1500, 10, 10, 10]


async def test_no_key_enters_the_history(server):
    secrets = ["KEY-argument", "KEY-header", "KEY-query", "KEY-option", "KEY-tool", "KEY-bug"]
    echo = {"error": {"message": " ".join(secrets)}}
    provider = MemoryServer(
        calls(("1", "crash", {})), refusal(500, echo), says("Fine."), refusal(401, echo)
    )
    request = Request(
        model("openai-compatible:m", base_url=f"{provider.url}?x=KEY-query", api_key=secrets[0]),
        headers={"x-team": "KEY-header"},
        provider_options={"openai-compatible": {"extra": "KEY-option"}},
    )

    @tool
    async def crash() -> None:
        raise RuntimeError("KEY-tool")

    options = {"request": request, "retry": Schedule.fixed(0)}
    async with (
        Client(transport=provider, retry=None) as client,
        serving(server, client.env, Toolkit.make(crash), **options) as temporal,
    ):
        runs = [await temporal.start("a", "Not secret.")]
        assert (await runs[0].result()).text == "Fine."
        runs.append(await temporal.start("a", "Not secret."))
        with pytest.raises(AuthenticationError):
            await runs[1].result()
    async with serving(server, ScriptedModel(RuntimeError("KEY-bug")).env) as temporal:
        runs.append(await temporal.start("a", "Not secret."))
        with pytest.raises(DurableError, match="RuntimeError"):
            await runs[2].result()
    assert all(secret in repr(provider.received[0]) for secret in secrets[:4])
    for run in runs:
        stored = raw(await histories(server, run))
        assert b"Not secret." in stored
        assert b"KEY-" not in stored


async def test_mistakes_of_callers(server):
    many = [adding(str(number)) for number in range(1001)]
    async with serving(server, ScriptedModel("Hi.", many).env) as temporal:
        await (await temporal.start("a", "Go.", id="taken")).result()
        with pytest.raises(RunExists):
            await temporal.start("a", "Go.", id="taken")
        with pytest.raises(RunNotFound):
            await temporal.attach("never started")
        with pytest.raises(DurableError, match="no agent named 'b'"):
            await (await temporal.start("b", "Go.")).result()
        with pytest.raises(DurableError, match="at most 1000 tool calls"):
            await (await temporal.start("a", "Go.")).result()
        with pytest.raises(TypeError, match="a name and messages"):
            await temporal.start(ask())
        suspended, _ = await run_agent(ScriptedModel(tool_call("1", "pay")), Tools().kit)
        with pytest.raises(ValueError, match="pending calls"):
            await temporal.start("a", messages=suspended.history)
    with pytest.raises(trio.ClosedResourceError):
        await temporal.attach("taken")


async def test_a_worker_that_cannot_work_raises(server):
    async with connected(server, namespace="missing") as temporal:
        with pytest.raises(DurableError, match="missing"):
            async with temporal.serve(durable("a", REQUEST), ScriptedModel().env):
                await trio.sleep_forever()


async def test_500_turns(server):
    @tool
    async def page(number: int) -> str:
        return random.Random(number).randbytes(5000).hex()

    def reply(request):
        turn = len(request.messages) // 2 + 1
        return tool_call(str(turn), "page", {"number": turn}) if turn < 500 else "Read."

    scripted, agents = (
        ScriptedModel(reply),
        durable("a", REQUEST, Toolkit.make(page), max_steps=500),
    )
    async with connected(server) as temporal:
        run = await temporal.start("a", "Go.")
        async with temporal.serve(agents, scripted.env):
            await until(lambda: len(scripted.requests) >= 450)  # a follower would slow it by half
        # The next worker must read it all again.
        async with temporal.serve(agents, scripted.env), run.follow() as events:
            seen = [event async for event in events]
    history = events.state.history
    assert (events.state.text, len(scripted.requests)) == ("Read.", 500)
    assert scripted.requests[-1].messages == history[:-1]
    assert [e.turn.message for e in seen[::2]] == [*history[1::2]]
    assert [e.result for e in seen[1::2]] == [m.parts[0] for m in history[2::2]]
    found, size = await histories(server, run), len(dump_history(history))
    assert size > 5_000_000
    assert len(found) > 1
    assert len(raw(found)) < 1.5 * size


async def test_large_values(server):
    def image(seed, size):
        return Image(random.Random(seed).randbytes(size), "image/png")

    @tool
    async def photograph() -> Image:
        return image(1, 8 * 2**20)

    prompt, essay = user("Compare.", image(2, 3 * 2**20)), "é" * 1_500_000
    scripted = ScriptedModel([tool_call("1", "photograph"), tool_call("2", "essay")], essay)
    kit = Toolkit.make(photograph, Tool.interaction("essay"))
    async with serving(server, scripted.env, kit) as temporal:
        run = await temporal.start("a", prompt)
        await run.answer((await first(Question, run)).answer(essay))
        state = await run.result()
    photo, answer = state.history[2].tool_results
    assert scripted.requests[-1].messages == state.history[:-1]
    assert (state.history[0], photo.attachments) == (prompt, (image(1, 8 * 2**20),))
    assert state.text == answer.value == essay
    assert len(raw(await histories(server, run))) < 50_000


async def test_a_part_stays_open_as_long_as_its_run(cramped_server):
    async def part_that_outlived_a_check(sdk):
        query = "WorkflowType = 'uaifx.part'"
        while not (parts := [one.id async for one in sdk.list_workflows(query)]):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        (part,), pauses = parts, 0
        async for event in sdk.get_workflow_handle(part).fetch_history_events(wait_new_event=True):
            if (pauses := pauses + event.HasField("timer_started_event_attributes")) == 2:
                return part
        raise AssertionError("The part closed before its run.")

    env, prompt = ScriptedModel(tool_call("1", "age")).env, "long " * 100_000
    async with serving(cramped_server, env, Tools().kit) as temporal:
        run = await temporal.start("a", prompt)
        part = await with_sdk(cramped_server, part_that_outlived_a_check)
        await run.cancel()
        await with_sdk(cramped_server, lambda sdk: sdk.get_workflow_handle(part).result())
        assert (await run.result()).history[0] == user(prompt)


async def test_a_payload_codec_covers_everything(server):
    from temporalio.api.common.v1 import Payload
    from temporalio.converter import DataConverter, PayloadCodec

    class Reversing(PayloadCodec):
        async def encode(self, payloads):
            return [Payload(data=one.SerializeToString()[::-1]) for one in payloads]

        async def decode(self, payloads):
            return [Payload.FromString(one.data[::-1]) for one in payloads]

    env = ScriptedModel(tool_call("1", "age"), "Private.").env
    async with (
        connected(server, data_converter=DataConverter(payload_codec=Reversing())) as temporal,
        temporal.serve(durable("a", REQUEST, Tools().kit), env),
    ):
        run = await temporal.start("a", "Private.")
        await run.answer((await first(Question, run)).deny("Private."))
        assert (await run.result()).text == "Private."
    history = await with_sdk(server, lambda sdk: sdk.get_workflow_handle(run.id).fetch_history())
    assert b"Private." not in raw([history])


async def test_no_thread_is_left(server):
    before = set(threading.enumerate())
    async with serving(server, ScriptedModel(adding("1"), "3").env, Tools().kit) as temporal:
        await (await temporal.start("a", "Go.")).result()
        assert set(threading.enumerate()) - before
    assert not set(threading.enumerate()) - before


@attrs.frozen
class Total:
    euros: int


@tool
async def page(number: int) -> str:
    return f"page {number} " * 100


async def test_a_typed_answer_is_repaired_as_in_the_plain_loop(server):
    def script():
        wrong, right = ({"euros": euros} for euros in ("many", 7))
        early = [tool_call("1", "page", {"number": 1}), tool_call("2", "answer", right)]
        return ScriptedModel(
            early, "", tool_call("3", "answer", wrong), tool_call("4", "answer", right)
        )

    kit = Toolkit.make(page)
    plain, _ = await run_agent(script(), kit, output=Total)
    async with serving(server, script().env, kit, output=Total) as temporal:
        run = await temporal.start("a", "Go.")
        events, state = await events_of(run), await run.state()
        await histories(server, run)
    assert (state.outcome, state.output, state.history) == ("finished", {"euros": 7}, plain.history)
    assert Counter(map(type, events)) == {TurnComplete: 4, ToolOutput: 4, TurnRejected: 1}
    assert state.usage == plain.usage


async def test_a_run_that_gives_no_answer_is_not_finished(server):
    async with serving(server, ScriptedModel(lambda _: "").env) as temporal:
        assert (await (await temporal.start("a", "Go.")).result()).outcome == "no_answer"


@pytest.mark.parametrize("window", [2000, None])
async def test_a_long_run_is_compacted_and_priced(server, window):
    turns = 0

    def reply(request):
        nonlocal turns
        if estimate_tokens(request) > 2000:
            return ContextLengthError("Too long.")
        if not request.tools:
            return "A summary."
        turns += 1
        return tool_call(f"c{turns}", "page", {"number": turns}) if turns < 20 else "Done."

    scripted = ScriptedModel(reply)
    priced = Request(attrs.evolve(scripted.model, price=Price(input=1e6, output=0)))
    env = scripted.env.with_policy(Compaction(window=window))
    async with serving(server, env, Toolkit.make(page), request=priced) as temporal:
        run = await temporal.start("a", "Go.")
        events, state = await events_of(run), await run.state()
        await histories(server, run)
    summaries = [event.message for event in events if isinstance(event, Compacted)]
    assert (state.outcome, state.steps, len(results(state.history))) == ("finished", 20, 19)
    assert summaries
    assert summaries == [message for message in state.history if message.keeps is not None]
    assert state.cost == sum(estimate_tokens(one) <= 2000 for one in scripted.requests)


async def test_a_conversation_moves_from_a_journal_to_temporal_and_back(server):
    scripted, journal = ScriptedModel("One.", "Two.", "Three."), MemoryJournal()
    await run_agent(scripted, journal=journal)
    async with serving(server, scripted.env) as temporal:
        run = await temporal.start("a", "More.", messages=Transcript(journal.entries).history)
        moved = (await run.result()).history
    state, _ = await run_agent(
        scripted, request=ask("Last.", messages=moved), journal=MemoryJournal()
    )
    assert [one.text for one in state.history] == [
        "Go.",
        "One.",
        "More.",
        "Two.",
        "Last.",
        "Three.",
    ]

"""The six promises, each held against whole runs over HTTP."""

import contextlib
import itertools
import logging
import traceback

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from tests.agents import bank as banking
from tests.support import chat
from tests.support.runs import ask, results
from tests.support.servers import DROP, HANG, MemoryServer, refusal, socket_server
from tests.support.web import until
from uaifx import (
    AuthenticationError,
    Client,
    IncompleteError,
    MissingRequirement,
    RateLimitError,
    Request,
    TextDelta,
    Tool,
    ToolContext,
    Toolkit,
    ToolProgress,
    agent,
    agent_tool,
    dump_history,
    load_history,
    middleware,
    service,
    to_json,
    tool,
    tool_call,
)
from uaifx.agents import open_questions
from uaifx.testing import check_cancel_anywhere
from uaifx.tools import Approver


class Ledger:
    """What really happened, to hold the history against."""

    def __init__(self):
        self.began, self.ended, self.held, self.emitted = set(), set(), 0, 0

    @contextlib.asynccontextmanager
    async def resource(self):
        self.held += 1
        try:
            yield
        finally:
            await trio.sleep(0.01)
            self.held -= 1


@tool
async def work(ctx: ToolContext[Ledger], seconds: float = 0) -> str:
    ledger = service(ctx, Ledger)
    ledger.began.add(ctx.call.id)
    await ctx.enter(ledger.resource())
    ctx.nursery.start_soon(trio.sleep_forever)
    await ctx.emit("working")
    await trio.sleep(seconds)
    ledger.ended.add(ctx.call.id)
    return "done"


@tool(emit_buffer=4)
async def chatter(ctx: ToolContext[Ledger]) -> None:
    while True:
        await ctx.emit("more")
        service(ctx, Ledger).emitted += 1


def toolkit_for(server):
    inner = Request(server.request().model, system="inner")
    helper = agent_tool("helper", inner, Toolkit.make(work, chatter), description="Helps.")
    return Toolkit.make(work, helper, Tool.signal("stop"))


def nested_script(body):
    """A parent with four calls, one of them to a sub-agent that makes a call of its own."""
    if body["messages"][-1]["role"] == "tool":
        return [0.1, *chat.says("All ", "done.")]
    if body["messages"][0]["content"] == "inner":
        return chat.calls(("inner", "work", {"seconds": 0.2}))
    return chat.calls(
        ("a", "work", {}),
        ("b", "helper", {"prompt": "Help."}),
        ("c", "work", {"seconds": 1}),
        ("d", "work", {}),
    )


def nested_replies(request):
    """`nested_script`, for the cancel-anywhere check."""
    if request.messages[-1].role == "tool":
        return "All done."
    if request.system:
        return tool_call("inner", "work", {"seconds": 0.2})
    slow, helping = tool_call("c", "work", {"seconds": 1}), {"prompt": "Help."}
    return [tool_call("a", "work"), tool_call("b", "helper", helping), slow, tool_call("d", "work")]


@pytest.fixture
def cancellations(thorough):
    """Nothing but cancellations, so that each result can be foretold."""
    return {"upsets": ["cancel"]} | ({"seeds": [0, 2]} if thorough else {"seeds": 1, "sample": 6})


def test_1_and_2_nothing_is_left_and_history_is_sendable_and_true(cancellations, thorough):
    """The check itself sees to tasks, responses, generators, storage and announcements."""
    server, kinds_seen = MemoryServer(), set()
    task = agent(server.request(), toolkit_for(server), concurrency=2)

    async def scenario(trial):
        ledger = Ledger()
        state = await trial.run(task, trial.env.bind(Ledger).to(ledger))
        assert ledger.held == 0
        assert trial.disturbed or state.outcome == "finished"
        assert Client().prepare(server.request(messages=state.history)).patch_trace == ()
        assert {message.text for message in state.history} <= {"Hi", "", "All done."}
        for id, result in results(state.history).items():
            if id != "b":
                began = "interrupted" if id in ledger.began else "cancelled"
                assert result == ("done" if id in ledger.ended else began)
            kinds_seen.add(result)

    options = cancellations | {"sample": None if thorough else 25}
    report = check_cancel_anywhere(scenario, nested_replies, **options)
    assert report.upsets["cancel"] > (100 if thorough else 24)
    assert kinds_seen == {"interrupted", "cancelled", "done", "All done."}


@pytest.mark.parametrize("how", ["break", "raise", "cancel"])
async def test_1_a_real_socket_is_closed_and_the_client_still_works(how):
    replies = [chat.delta(content="Hel"), HANG], chat.says("Hello")
    async with socket_server(*replies) as server, Client() as client:
        with trio.CancelScope() as scope, contextlib.suppress(ZeroDivisionError):
            async with agent(server.request()).open(client.env) as run:
                async for _ in run:
                    if how == "break":
                        break
                    if how == "raise":
                        raise ZeroDivisionError
                    scope.cancel()
        await until(lambda: server.open == 0)
        assert (await client.generate(server.request())).text == "Hello"
        assert server.connections == 2


@middleware
async def passing(ctx: ToolContext, call, next):
    return await next(call)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("how", ["suspending", "resuming", "asking", "asking on resuming"])
def test_2_history_stays_true_while_asking_and_resuming(how, wrapped, cancellations):
    """`a` is approved and `never` is not, nor is `never_either` in the sub-agent."""
    top = [banking.paying("small", 1), *map(banking.paying, ["a", "never"]), banking.asking("boss")]
    script = {"boss": [*map(banking.paying, ["b", "never_either"])]}
    earlier = banking.Bank(*top, **script)
    history = trio.run(earlier.run).history if "resuming" in how else ask().messages
    yes = [q.approve() for q in open_questions(history) if "never" not in q.call.id]
    task = agent(ask(None, messages=history), banking.KIT, answers=yes * (how == "resuming"))
    untouched = "pending" if "resuming" in how else "cancelled"

    async def person(inbox, waiting):
        async for asked in inbox:
            if "never" in asked.question.call.id:
                waiting[asked.question.call.id] = asked
            else:
                asked.reply(asked.question.approve())

    async def scenario(trial):
        bank, waiting = banking.Bank(*top, **script), {}
        send, inbox = trio.open_memory_channel(0)
        env = trial.env.bind(list).to(bank.paid)
        env = env.with_middleware(passing) if wrapped else env
        env = env.with_policy(Approver(send)) if "asking" in how else env
        trial.nursery.start_soon(person, inbox, waiting)
        state = await trial.run(task, env, within=1)
        found = results(load_history(dump_history(state.history)))
        assert all(asked.closed.is_set() for asked in waiting.values())
        assert len(bank.paid) == len({*bank.paid} & {"small", "a", "b"})
        if found:
            assert found["never"] in (untouched, "pending")
            assert found["a"] in (
                ("paid", "interrupted")
                if "a" in bank.paid
                else (untouched, "pending", *["interrupted"] * wrapped)
            )
        if "resuming" in how:
            assert (found["small"], "small" in bank.paid) == ("paid", False)
        # Whatever is still open can be answered, and pays nobody twice.
        if asked := open_questions(state.history):
            await bank.run(state.history, *(question.approve() for question in asked))
            assert len(bank.paid) == len({*bank.paid})
        assert trial.disturbed or "a" in bank.paid

    report = check_cancel_anywhere(scenario, earlier.reply, **cancellations)
    assert report.upsets["cancel"] >= cancellations.get("sample", 40)


async def test_3_a_slow_reader_slows_a_nested_tool(autojump_clock):
    server = MemoryServer(
        chat.calls(("b", "helper", {"prompt": "Talk."})), chat.calls(("c", "chatter", {}))
    )
    ledger = Ledger()
    async with Client(transport=server) as client:
        env = client.env.bind(Ledger).to(ledger)
        async with agent(server.request(), toolkit_for(server)).open(env) as run:
            read = 0
            async for event in run:
                read += isinstance(event, ToolProgress) and isinstance(event.event, ToolProgress)
                await trio.sleep(1)
                # Both calls' buffers, and the one event that each stage holds.
                assert ledger.emitted - read <= 4 + 16 + 2
                if read == 100:
                    break


async def test_3_a_slow_reader_slows_the_socket():
    endless = itertools.repeat(chat.delta(content="x" * 1000))
    async with (
        socket_server(endless) as server,
        Client() as client,
        agent(server.request()).open(client.env) as run,
    ):
        await anext(run)
        await trio.testing.wait_all_tasks_blocked(0.05)
        assert server.bytes_sent < 32 * 2**20  # only the kernel's buffers have filled


WHOLE = b"".join([chat.delta(content="On it."), *chat.calls(("a", "work", {"seconds": 0}))])
FINISH_ENDS = WHOLE.index(b'"tool_calls"}]}') + len(b'"tool_calls"}]}')


@given(st.data(), st.booleans())
def test_4_a_cut_stream_raises_and_its_calls_do_not_run(data, dropped):
    cut = data.draw(st.integers(1, len(WHOLE) - 3 if dropped else FINISH_ENDS - 1))
    server, ledger = MemoryServer([WHOLE[:cut], *[DROP] * dropped]), Ledger()

    async def main():
        async with Client(transport=server) as client:
            env = client.env.bind(Ledger).to(ledger)
            async with agent(server.request(), Toolkit.make(work)).open(env) as run:
                texts = []
                with pytest.raises(IncompleteError):  # noqa: PT012
                    async for event in run:
                        texts += [event.text] if isinstance(event, TextDelta) else []
        assert (texts, len(server.received)) in ((["On it."], 1), ([], 4))
        assert (run.state.outcome, len(run.state.history), ledger.began) == ("failed", 1, set())

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


async def test_5_a_single_failure_leaves_as_itself():
    server = MemoryServer(refusal(429, {"error": {"message": "Slow down."}}))
    async with Client(transport=server, retry=None) as client:
        piped = agent(server.request()).tap(repr).map(repr).collect().timeout(5)
        with pytest.raises(RateLimitError):
            await piped.run(client.env)


async def test_5_cancelled_is_never_swallowed(autojump_clock):
    server = MemoryServer(nested_script)
    async with Client(transport=server) as client:
        task = agent(server.request(), toolkit_for(server))
        for deadline in (0, 0.005, 0.15, 0.5, 1.1):
            with trio.move_on_after(deadline) as scope:
                await task.collect().run(client.env.bind(Ledger).to(Ledger()))
            assert scope.cancelled_caught


async def test_5_the_key_appears_nowhere(caplog):
    caplog.set_level(logging.DEBUG)
    key = "-".join(["sk", "very", "secret", "0123"])
    echo = refusal(401, {"error": {"message": f"Incorrect API key provided: {key}."}})
    server = MemoryServer(chat.calls(("b", "helper", {"prompt": "Help."})), echo)
    request = server.request(api_key=key)
    toolkit = Toolkit.make(agent_tool("helper", request, description="Helps."))
    async with Client(transport=server) as client, agent(request, toolkit).open(client.env) as run:
        with pytest.raises(AuthenticationError) as raised:
            async for _ in run:
                pass
    prepared = client.prepare(request)
    shown = [request, to_json(request), prepared, prepared.headers, run.state, run.state.history]
    shown += [raised.value, traceback.format_exception(raised.value), caplog.text]
    assert server.received[0].headers["authorization"] == f"Bearer {key}"
    assert "Incorrect API key" in caplog.text
    assert key not in repr(shown)


async def test_6_services_come_from_the_env_alone(autojump_clock):
    server = MemoryServer(nested_script)
    task = agent(server.request(), toolkit_for(server)).collect()
    first, second = Ledger(), Ledger()
    async with Client(transport=server) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(task.run, client.env.bind(Ledger).to(first))
            nursery.start_soon(task.run, client.env.bind(Ledger).to(second))
        assert first.ended == second.ended == {"a", "inner", "c", "d"}
        sent = len(server.received)
        with pytest.raises(MissingRequirement, match=r"Ledger \(needed by work, helper\)"):
            await task.run(client.env)
        assert len(server.received) == sent

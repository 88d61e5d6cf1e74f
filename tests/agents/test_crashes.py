"""Crashes a journalled run at any step of any task, and holds it to a ledger kept outside."""

import contextlib
import itertools
from collections import Counter

import pytest
import trio
import trio.testing

from tests.agents.bank import delegating
from tests.support.runs import ask, results
from uaifx import (
    Approver,
    JournalBusy,
    ToolContext,
    Toolkit,
    ToolOutput,
    TurnComplete,
    agent,
    service,
    tool,
    tool_call,
)
from uaifx.agents import MemoryJournal, RunEnded, Transcript
from uaifx.testing import ScriptedModel


@tool(needs_approval=lambda call: call.id.startswith("big"))
async def pay(ctx: ToolContext[list]) -> str:
    service(ctx, list).append((ctx.call.id, ctx.idempotency_key))
    await trio.sleep(1)
    return "paid"


@tool(idempotent=True, needs_approval=lambda call: call.id.startswith("big"))
async def put(ctx: ToolContext[list]) -> str:
    service(ctx, list).append((ctx.call.id, ctx.idempotency_key))
    await trio.sleep(2)
    return "put"


@tool(idempotent=True)
async def wrapper(ctx: ToolContext[list]) -> None:
    """It claims to be idempotent, but what it calls is not."""
    await Toolkit.make(pay).call(ctx, "pay", {})


KIT = Toolkit.make(pay, put, wrapper, delegating("clerk", pay))
TOP = [
    *(tool_call(id, "pay") for id in ("small", "big")),
    *(tool_call(id, "put") for id in ("put", "big_put")),
    tool_call("wrapper", "wrapper"),
    tool_call("clerk", "clerk", {"prompt": "Pay."}),
]


def reply(request):
    inner = [tool_call("small_inner", "pay"), tool_call("big_inner", "pay")]
    return "Done." if len(request.messages) > 1 else inner if request.system else TOP


class World(trio.abc.Instrument):
    def __init__(self, crash_at):
        self.journal, self.ledger, self.told = MemoryJournal(), [], []
        self.steps_left, self.crashed = crash_at, None

    def after_task_step(self, task):
        self.steps_left -= 1
        if self.steps_left == 0:
            self.crashed = Transcript(self.journal.entries), [*self.ledger], [*self.told]
            self.journal.crash()

    async def converse(self, live):
        """As a service would: give the prompt, approve what is asked, and go on after a crash."""
        env = ScriptedModel(reply).env.bind(list).to(self.ledger)
        send, asked = trio.open_memory_channel(0)

        async def person():
            async for one in asked:
                await trio.sleep(1)
                one.reply(one.question.approve())

        async with trio.open_nursery() as nursery:
            nursery.start_soon(person)
            for _ in range(5):
                await self.run(env.with_policy(Approver(send)) if live else env)
            nursery.cancel_scope.cancel()

    async def run(self, env):
        stored = Transcript(self.journal.entries)
        request = ask(None if stored.history else "Go.")
        answers = [question.approve() for question in stored.questions]
        task = agent(request, KIT, concurrency=4, journal=self.journal, answers=answers)
        with contextlib.suppress(JournalBusy):  # how a run learns that it is dead
            async with task.open(env) as events:
                async for event in events:
                    self.told.append(event)


@pytest.mark.parametrize("live", [False, True])
def test_no_call_runs_twice_no_effect_is_denied_and_nothing_told_is_lost(live, request):
    stride = 3 if request.config.getoption("--real-servers") else 17
    seen = set()
    for crash_at in itertools.count(1, stride):
        world = World(crash_at)
        clock = trio.testing.MockClock(autojump_threshold=0)
        trio.run(world.converse, live, clock=clock, instruments=[world])
        if world.crashed is None:
            break
        stored, ledger, told = world.crashed
        found = results(stored.history)
        for id, _ in ledger:
            top = "clerk" if "inner" in id else id if id in found else "wrapper"
            is_suspended_work = id == "small_inner" and found[top] == "pending"
            assert found[top] not in ("cancelled", "pending") or is_suspended_work

        end = Transcript()
        events = [event for entry in world.journal.entries for event in end.read(entry)]
        assert all(e in events for e in told if isinstance(e, TurnComplete | ToolOutput))
        assert (events[-1].outcome, end.state.text) == ("finished", "Done.")
        assert [message.text for message in end.history] == ["Go.", "", "", "Done."]

        runs = Counter(id if not id.startswith("call_") else "wrapped" for id, _ in world.ledger)
        assert all(count == 1 for id, count in runs.items() if "put" not in id)
        assert len(set(world.ledger)) == len({key for _, key in world.ledger}) == len(runs)
        final = results(end.history)
        assert (final["put"], final["big_put"]) == ("put", "put")
        assert {final["small"], final["big"]} <= {"paid", "interrupted"}
        seen |= {*final.values(), runs["put"]}
        seen |= {event.error_kind for event in events if isinstance(event, RunEnded)}
    assert {"interrupted", "crashed", 2} <= seen


async def test_cancelling_the_journal_ends_the_run_with_true_results(autojump_clock):
    world = World(0)
    env = ScriptedModel(reply).env.bind(list).to(world.ledger)
    async with agent(ask(), KIT, concurrency=1, journal=world.journal).open(env) as run:
        with trio.move_on_after(0.5):
            async for _ in run:
                pass
        live = Transcript(world.journal.entries)
        assert set(results(live.state.history).values()) == {"interrupted"}
        world.journal.cancel()
        outputs = [event.result async for event in run]
    assert run.state.outcome == "cancelled"
    assert [result.kind for result in outputs] == ["interrupted", *["cancelled"] * 5]
    assert Transcript(world.journal.entries).history == run.state.history

    await world.run(env)  # what a person stopped is not started behind their back
    assert [id for id, _ in world.ledger] == ["small"]


async def test_no_call_starts_that_could_not_be_recorded():
    class Full(MemoryJournal):
        @contextlib.asynccontextmanager
        async def claim(self, on_stop):
            async with super().claim(on_stop) as writer:

                async def commit():
                    if any(b"small_inner" in e and b"started" in e for e in writer.queued):
                        raise OSError("No space left.")

                writer.commit = commit
                yield writer

    ledger = []
    model = ScriptedModel(TOP[-1], tool_call("small_inner", "pay"))
    with pytest.raises(OSError, match="No space"):
        await agent(ask(), KIT, journal=Full()).drain().run(model.env.bind(list).to(ledger))
    assert ledger == []

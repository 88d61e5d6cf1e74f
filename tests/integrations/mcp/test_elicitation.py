"""A server's questions, asked live or after the run has suspended."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

pytest.importorskip("mcp")

from tests.integrations.mcp.support import SERVERS, call, official, scripted
from tests.support.runs import ask, results, run_agent
from uaifx import (
    Env,
    Request,
    ToolValidationError,
    dump_history,
    load_history,
    open_questions,
    tool_call,
)
from uaifx.integrations.mcp import open_server
from uaifx.testing import ScriptedModel
from uaifx.tools import Approver

TRANSPORTS = ["stdio", "http", "legacy http"]


def form(message):
    fields = {"to": {"type": "string"}, "urgent": {"type": "boolean", "default": False}}
    schema = {"type": "object", "properties": fields, "required": ["to", "urgent"]}
    return {"message": message, "requestedSchema": schema}


@asynccontextmanager
async def person(reply):
    """A policy under which `await reply(asked)` deals with each question."""
    send, receive = trio.open_memory_channel(0)

    async def attend():
        async for asked in receive:
            nursery.start_soon(reply, asked)

    async with trio.open_nursery() as nursery, send:
        nursery.start_soon(attend)
        yield Approver(send)


async def start(toolkit, *calls):
    state, _ = await run_agent(ScriptedModel([*calls], "Done."), toolkit, request=ask())
    return state


async def resume(toolkit, state, *answers):
    request = Request(ScriptedModel.model, messages=load_history(dump_history(state.history)))
    state, _ = await run_agent(ScriptedModel("Done."), toolkit, request=request, answers=answers)
    return state


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_live(transport):
    async def reply(asked):
        question = asked.question
        if question.call.input == {"message": "Which seat on no?"}:
            return asked.reply(question.deny())
        with pytest.raises(ToolValidationError, match="row"):
            question.answer({"row": "front"})
        return asked.reply(question.answer({"row": int(question.call.input["message"][-2])}))

    async def book(flight):
        booked.add((await toolkit.call(env, "book", {"flight": flight})).value["result"])

    booked = set()
    async with official(transport) as server, open_server(server) as toolkit:
        async with person(reply) as approver, trio.open_nursery() as nursery:
            env = Env.empty().with_policy(approver)
            for flight in ("A1", "B2", "no"):
                nursery.start_soon(book, flight)
        assert booked == {"A1: row=1 meal='none'", "B2: row=2 meal='none'", "no: decline"}
        assert (await call(toolkit, "book", flight="C3")).value == {"result": "C3: cancel"}


@pytest.mark.parametrize("transport", TRANSPORTS[1:])
async def test_answered_later_and_approved_once(transport):
    async with official(transport) as server, open_server(server, needs_approval=True) as toolkit:
        state = await start(toolkit, tool_call("1", "buy", {"flight": "A1"}))
        state = await resume(toolkit, state, open_questions(state.history)[0].approve())
        for message, value in (("seat on A1", {"row": 7}), ("card for row 7", {"number": "42"})):
            [question] = open_questions(state.history)
            assert (question.kind, question.call.name) == ("interaction", "buy")
            assert question.call.input == {"message": f"Which {message}?"}
            state = await resume(toolkit, state, question.answer(value))
    assert state.outcome == "finished"
    assert results(state.history) == {"1": {"result": "A1: number='42'"}}


@pytest.mark.parametrize(
    ("transport", "result"),
    [("http", {"result": "A1: row=7 meal='none'"}), ("legacy http", "interrupted")],
)
async def test_answered_after_a_restart(transport, result):
    async with official(transport) as server:
        async with open_server(server) as toolkit:
            state = await start(toolkit, tool_call("1", "book", {"flight": "A1"}))
        async with open_server(server) as toolkit:
            state = await resume(
                toolkit, state, open_questions(state.history)[0].answer({"row": 7})
            )
    assert results(state.history) == {"1": result}


async def test_a_person_may_take_longer_than_the_timeout(mock_clock):
    async def reply(asked):
        mock_clock.jump(86400)
        await trio.testing.wait_all_tasks_blocked()
        asked.reply(asked.question.answer({"to": "Ann"}))

    async with open_server(scripted()) as toolkit, person(reply) as approver:
        env = Env.empty().with_policy(approver)
        result = await toolkit.call(env, "ask", {"question": form("Who?")})
    assert result.value == '{"action": "accept", "content": {"urgent": false, "to": "Ann"}}'


async def test_a_question_that_the_server_withdraws():
    async def reply(asked):
        await call(toolkit, "withdraw")
        await asked.closed.wait()

    async with open_server(scripted()) as toolkit, person(reply) as approver:
        env = Env.empty().with_policy(approver)
        assert (await toolkit.call(env, "ask", {"question": form("Who?")})).value == '"withdrawn"'
    async with open_server(scripted()) as toolkit:
        state = await start(toolkit, tool_call("1", "ask", {"question": form("Who?")}))
        await call(toolkit, "withdraw")
        state = await resume(toolkit, state, open_questions(state.history)[0].answer({"to": "Ann"}))
    assert results(state.history) == {"1": '"withdrawn"'}


async def test_on_stdio_parallel_calls_of_one_run_each_get_their_answer():
    calls = [tool_call(id, "ask", {"question": form(id), "together": 2}) for id in "ab"]
    async with open_server(scripted()) as toolkit:
        state = await start(toolkit, *calls)
        answers = [
            one.answer({"to": one.call.input["message"]}) for one in open_questions(state.history)
        ]
        state = await resume(toolkit, state, *answers)
    assert [f'"to": "{id}"' in value for id, value in results(state.history).items()] == [True] * 2


async def test_on_stdio_a_question_never_goes_to_another_run():
    async def run(name):
        asking = tool_call("1", "ask", {"question": form(name), "together": 2})
        states.append(await start(toolkit, asking))

    states = []
    async with open_server(scripted()) as toolkit, trio.open_nursery() as nursery:
        for name in ("Ann's", "Bob's"):
            nursery.start_soon(run, name)
    for state in states:
        assert "cannot tell which of its calls" in results(state.history)["1"]


async def test_on_stdio_a_question_may_be_that_of_another_runs_cancelled_call(mock_clock):
    asking = tool_call("1", "ask", {"question": form("Who?")})
    async with open_server(scripted()) as toolkit:
        with trio.CancelScope() as scope:

            async def cancel(event):
                scope.cancel()

            await toolkit.call(Env.empty(), "hang", {}, on_progress=cancel)
        for _ in range(2):
            assert "cannot tell" in results((await start(toolkit, asking)).history)["1"]
            mock_clock.jump(301)
        assert (await start(toolkit, asking)).outcome == "suspended"


@pytest.mark.parametrize(
    ("question", "told"),
    [
        ({"mode": "url", "message": "Go", "url": "https://a.example"}, '{"action": "accept"}'),
        ({"message": "Sure?", "requestedSchema": {}}, '{"action": "accept", "content": {}}'),
        ({"mode": "url", "message": "Go", "url": "javascript:a()"}, "neither a form nor a web"),
        ({"message": "x" * 2**16, "requestedSchema": {}}, "over 64 KiB"),
        ({"message": "?", "requestedSchema": {"type": "array"}}, "form that is invalid"),
    ],
    ids=["page", "yes or no", "script", "long", "invalid"],
)
async def test_other_kinds_of_question(question, told):
    async def agree(asked):
        asked.reply(asked.question.approve())

    async with open_server(scripted()) as toolkit, person(agree) as approver:
        env = Env.empty().with_policy(approver)
        assert told in (await toolkit.call(env, "ask", {"question": question})).value


async def test_a_call_that_version_1_suspended_is_resumed():
    history = load_history((SERVERS.parent / "suspended_v1.json").read_bytes())
    [question] = open_questions(history)
    async with open_server(scripted(modern=True)) as toolkit:
        state = await resume(toolkit, SimpleNamespace(history=history), question.deny())
    assert json.loads(results(state.history)["1"]) == {
        "a": {"action": "accept", "content": {"urgent": False, "to": "Ann"}},
        "b": {"action": "decline"},
    }


async def test_a_server_that_asks_without_end():
    async with open_server(scripted(modern=True)) as toolkit:
        failure = await call(toolkit, "rounds", rounds=1000, question=form("Again?"))
    assert "asked more than 100 questions" in failure.reason

"""Responses that follow a journal."""

import re

import pytest
import trio

from tests.integrations.asgi.shop import open_shop
from tests.integrations.asgi.test_response import KIT, call, quart_app, received
from tests.support.runs import ask
from tests.support.web import hosting, listening, records
from uaifx import RateLimitError, Request, ToolContext, Toolkit, agent, tool, tool_call
from uaifx.integrations.asgi import RunResponse
from uaifx.observe import all_metrics
from uaifx.store import open_store
from uaifx.testing import ScriptedModel

WAIT = tool_call("1", "wait")


def types(found):
    return [record["type"] for record in found]


@pytest.mark.parametrize("server", ["hypercorn", "asyncio"])
async def test_a_run_outlives_its_client_who_rejoins_it(tmp_path, server):
    async with open_shop(tmp_path, WAIT, "Done.", server=server) as shop:
        http = shop.http
        async with listening(http, "/jsonl/7/say", b"waiting"):
            busy = await http.post("/jsonl/7/say")
        assert (busy.status_code, "ann" in busy.text) == (409, False)
        async with listening(http, "/jsonl/7/stream", b"waiting", method="GET") as rest:
            shop.is_open = True
            live = await rest()
        assert (live[-1]["outcome"], live[-1]["text"]) == ("finished", "Done.")
        [left_at] = [one["cursor"] for one in live if one["type"] == "tool_progress"]
        again = await http.post("/jsonl/7/say", headers={"last-event-id": left_at})
        assert types(records(again.text)) == ["start", "tool_output", "turn_complete", "result"]
        assert "waited" not in again.text
        assert types(
            records((await http.get("/jsonl/7/stream", headers={"tenant": "bob"})).text)
        ) == ["start"]
    assert len(shop.scripted.requests) == 2


async def test_every_id_leads_to_exactly_the_rest_and_the_last_to_204(tmp_path):
    replies = tool_call("1", "refund", {"order": 7}), RateLimitError("Account 7 is over.")
    async with open_shop(tmp_path, *replies) as shop:
        [question] = records((await shop.http.post("/sse/7/say")).text)[-1]["questions"]
        failed = records((await shop.http.post("/sse/7/say")).text)
        assert (types(failed)[1], failed[-1]["kind"]) == ("run_started", "rate_limit")
        whole = (await shop.http.get("/sse/7/stream")).text
        ids, everything = re.findall(r"^id: (.*)$", whole, re.MULTILINE), records(whole)
        assert (question["id"] in whole, "Account" in whole) == (True, False)
        for at, id in zip(range(1, len(everything) + 1), ids, strict=True):
            reply = await shop.http.get("/sse/7/stream", headers={"last-event-id": id})
            assert records(reply.text)[1:] == everything[at:]
        assert reply.status_code == 204
        for path, wrong in [("/sse/7/stream", b"\xff'"), ("/sse/8/stream", ids[2])]:
            assert (await shop.http.get(path, headers={"last-event-id": wrong})).status_code == 400


async def test_stop_cancels_the_run_in_the_store(tmp_path):
    scripted = ScriptedModel(tool_call("1", "wait", {"seconds": 1e9}))
    async with open_store(tmp_path / "chats.db") as store:
        journal = store.journal("7")
        run = agent(ask(), KIT, journal=journal)
        with pytest.raises(ValueError, match="on_end"):
            RunResponse(run, scripted.env, journal=journal, on_end=print)
        response = RunResponse(run, scripted.env, journal=journal)
        response.stop()
        assert received(await call(response))[-1]["outcome"] == "cancelled"


async def test_no_prompt_for_a_new_conversation_is_the_clients_mistake(tmp_path):
    scripted = ScriptedModel()
    async with open_store(tmp_path / "chats.db") as store:
        journal = store.journal("7")
        run = agent(Request(scripted.model), journal=journal)
        async with hosting(RunResponse(run, scripted.env, journal=journal)) as http:
            reply = await http.post("/")
    assert (reply.status_code, "Send a message" in reply.text) == (409, True)


async def test_a_filter_that_would_hide_nothing_is_refused(tmp_path):
    env = ScriptedModel("Hi.").env
    async with open_store(tmp_path / "chats.db") as store:
        journal = store.journal("7")
        run = agent(ask(), journal=journal)
        for edited in (run.filter(bool), run.map(str).tap(print).pipe(all_metrics)):
            with pytest.raises(ValueError, match="show="):
                RunResponse(edited, env, journal=journal)
        response = RunResponse(run.pipe(all_metrics), env, journal=journal)
        assert received(await call(response))[-1]["text"] == "Hi."


async def test_a_follower_that_does_not_wait_ends_in_mid_run(tmp_path):
    env = ScriptedModel(tool_call("1", "wait", {"seconds": 1e9})).env
    async with open_store(tmp_path / "chats.db") as store:
        journal = store.journal("7")
        await store.start(agent(ask(), KIT, journal=journal), env)
        so_far = received(await call(RunResponse(journal.follow(wait=False), env)))
        with pytest.raises(ValueError, match="chat_messages"):
            RunResponse(journal.follow(wait=False), env, format="ag-ui")
    assert types(so_far)[:3] == ["start", "run_started", "message_received"]
    assert "result" not in types(so_far)


async def test_a_client_that_does_not_read_never_holds_the_run(tmp_path):
    @tool
    async def flood(ctx: ToolContext) -> None:
        for _ in range(20):
            await ctx.emit("x" * 50_000)

    async def send(message):
        started.set()
        await trio.sleep_forever()

    scripted, started = ScriptedModel(tool_call("1", "flood"), "Done."), trio.Event()
    async with open_store(tmp_path / "chats.db") as store, trio.open_nursery() as nursery:
        journal = store.journal("7")
        run = agent(ask(), Toolkit.make(flood), journal=journal)
        scope = {"type": "http", "method": "POST", "headers": []}
        response = RunResponse(run, scripted.env, journal=journal)
        nursery.start_soon(response, scope, trio.sleep_forever, send)
        await started.wait()
        assert (await journal.follow().collect().run(scripted.env))[-1].outcome == "finished"
        nursery.cancel_scope.cancel()


async def test_a_store_that_fails_gives_503_without_its_words(tmp_path, caplog):
    async with open_store(tmp_path / "chats.db") as store:
        following = store.journal("7").follow()
    async with hosting(RunResponse(following, ScriptedModel().env)) as http:
        reply = await http.get("/")
    assert (reply.status_code, "store" in reply.text) == (503, False)
    assert "The store failed" in caplog.text


async def test_quart_starts_a_run_and_rejoins_it(tmp_path):
    scripted = ScriptedModel("Once.")
    async with open_store(tmp_path / "chats.db") as store:
        journal = store.journal("7")
        run = agent(ask(), journal=journal)
        app = quart_app(lambda: RunResponse(run, scripted.env, journal=journal, format="jsonl"))
        async with hosting(app) as http:
            *_, turn, result = records((await http.post("/")).text)
            again = await http.post("/", headers={"last-event-id": turn["cursor"]})
    assert (result["text"], records(again.text)[1:]) == ("Once.", [result])

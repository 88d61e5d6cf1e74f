"""One FastAPI route, on Hypercorn's Trio worker and on uvicorn with either loop."""

import re
from pathlib import Path

import anyio
import pytest
import trio
from fastapi import BackgroundTasks, FastAPI

from tests.support.chat import calls, says
from tests.support.runs import ask, results
from tests.support.servers import socket_server
from tests.support.web import hosting, listening, records, until
from uaifx import AgentState, ToolContext, Toolkit, agent, tool, tool_call
from uaifx.integrations.asgi import RunResponse
from uaifx.testing import ScriptedModel


@tool
async def wait(ctx: ToolContext, seconds: float) -> None:
    await ctx.emit("waiting")
    await trio.sleep(seconds)


@pytest.mark.parametrize("server", ["hypercorn", "asyncio", "uvloop"])
@pytest.mark.parametrize("with_middleware", [False, True])
async def test_a_route_streams_its_run_and_a_disconnect_cancels_it(server, with_middleware):
    app, saved, afterwards = FastAPI(), [], []

    async def save(state):
        await anyio.sleep(0.001)  # on the server's own loop, whichever that is
        saved.append(state)

    async def passing(http, call_next):
        return await call_next(http)

    if with_middleware:
        app.middleware("http")(passing)

    @app.post("/")
    async def route(seconds: float, tasks: BackgroundTasks) -> RunResponse[AgentState]:
        scripted = ScriptedModel(tool_call("1", "wait", {"seconds": seconds}), "Done.")
        tasks.add_task(afterwards.append, seconds)
        response = RunResponse(agent(ask(), Toolkit.make(wait)), scripted.env, on_end=save)
        response.set_cookie("seen", "yes")
        return response

    async with hosting(app, server) as http:
        reply = await http.post("/?seconds=0")
        assert (records(reply.text)[-1]["text"], reply.cookies["seen"]) == ("Done.", "yes")
        await until(lambda: afterwards)
        async with listening(http, "/?seconds=1000", b"waiting"):
            assert len(saved) == 1
        await until(lambda: len(saved) == 2)
        assert (await http.get("/openapi.json")).status_code == 200
    assert (saved[1].outcome, results(saved[1].history)) == ("cancelled", {"1": "interrupted"})


async def test_the_guides_service_keeps_its_tenants_apart(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "fastapi.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python(.*?)```", page, re.DOTALL)[1], guide := {"__name__": "guide"})
    guide["TENANTS"]["other"] = guide["Tenant"]("other", [])
    acme, other = ({"x-api-key": key} for key in guide["TENANTS"])
    said = {"id": "u", "role": "user", "parts": [{"type": "text", "text": "Refund 7."}]}
    refund = calls(("1", "refund", {"order": 7}))

    async def post(who, message):
        return await http.post("/api/chat", headers=who, json={"id": "c", "messages": [message]})

    async def states(who):
        [_, answer] = (await http.get("/api/chat/c", headers=who)).json()
        return answer, [part["state"] for part in answer["parts"] if "toolCallId" in part]

    async with socket_server(refund, refund, says("No."), says("Done.")) as provider:
        guide["claude"] = provider.request().model
        async with hosting(guide["app"], "asyncio") as http:
            await post(acme, said)
            assert (await http.get("/api/chat/c/stream", headers=other)).status_code == 204
            await post(other, said)
            answer, asked = await states(acme)
            assert (asked, (await states(other))[1]) == (["approval-requested"], ["output-error"])
            answer["parts"][-1]["state"] = "approval-responded"
            answer["parts"][-1]["approval"]["approved"] = True
            assert (await post(other, answer)).status_code == 409
            assert "Done." in (await post(acme, answer)).text
            assert (await http.post("/api/chat/c/stop", headers=acme)).status_code == 200
    assert provider.received[-1].body["messages"][-1]["content"] == "Refunded."

"""One FastAPI route, on Hypercorn's Trio worker and on uvicorn with either loop."""

import anyio
import pytest
import trio
from fastapi import BackgroundTasks, FastAPI

from tests.support.runs import ask, results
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

"""Starlette and Quart on Hypercorn over loopback, then plain ASGI on the mock clock."""

import math
import subprocess
import sys

import pytest
import trio

from tests.support.chat import calls, delta, says
from tests.support.runs import ask, results, roles
from tests.support.servers import DROP, HANG, socket_server
from tests.support.web import hosting, listening, records, until
from uaifx import (
    Client,
    Context,
    Emit,
    Env,
    IncompleteError,
    MissingRequirement,
    ModelConnectionError,
    Reasoning,
    ToolContext,
    Toolkit,
    Turn,
    agent,
    assistant,
    stream,
    tool,
    tool_call,
)
from uaifx.encoding import Show
from uaifx.integrations.asgi import RunResponse
from uaifx.testing import ScriptedModel


@tool
async def wait(ctx: ToolContext, seconds: float) -> str:
    await ctx.emit("waiting")
    await trio.sleep(seconds)
    return "waited"


KIT = Toolkit.make(wait)


def starlette_app(respond):
    from starlette.applications import Starlette
    from starlette.routing import Route

    async def view(request):
        return respond()

    return Starlette(routes=[Route("/", view, methods=["GET", "POST"])])


def quart_app(respond):
    from quart_trio import QuartTrio

    app = QuartTrio(__name__)
    app.config["RESPONSE_TIMEOUT"] = 0  # a run must not be subject to it

    @app.route("/", methods=["GET", "POST"])
    async def view():
        return respond().for_quart()

    return app


class Saved(list):
    async def __call__(self, state):
        await trio.lowlevel.checkpoint()  # as a database would, even after a disconnect
        self.append(state)


@pytest.fixture(params=[starlette_app, quart_app])
def app(request):
    return request.param


@pytest.fixture
def saved():
    return Saved()


@pytest.mark.parametrize(
    ("format", "media_type"), [("sse", "text/event-stream"), ("jsonl", "application/x-ndjson")]
)
async def test_a_run_streams_to_its_result(app, saved, format, media_type):
    scripted = ScriptedModel(tool_call("1", "wait", {"seconds": 0.01}), "All done.", "Again.")
    options = {"format": format, "on_end": saved, "headers": {"X-Run": "7"}}
    async with hosting(
        app(lambda: RunResponse(agent(ask(), KIT), scripted.env, **options))
    ) as http:
        reply = await http.post("/")
        assert roles(saved[0].history) == ["user", "assistant", "tool", "assistant"]
        again = await http.post("/")
    assert (reply.headers["content-type"], reply.headers["x-run"]) == (media_type, "7")
    first, *events, last = records(reply.text)
    assert first == {"type": "start", "version": 2}
    assert [one["text"] for one in events if one["type"] == "text_delta"] == ["All ", "done."]
    assert [one["value"] for one in events if one["type"] == "tool_progress"] == ["waiting"]
    assert (last["type"], last["outcome"], last["steps"]) == ("result", "finished", 2)
    assert again.extensions["network_stream"] is reply.extensions["network_stream"]


async def test_an_error_after_the_headers_is_the_last_record(app, saved, caplog):
    replies = calls(("1", "wait", {"seconds": 0})), [delta(content="Half"), DROP]
    async with socket_server(*replies) as server, Client() as client:
        response = RunResponse(agent(server.request(), KIT), client.env, on_end=saved)
        async with hosting(app(lambda: response)) as http:
            *_, half, last = records((await http.post("/")).text)
    assert (half["text"], last["type"], last["outcome"]) == ("Half", "error", "failed")
    assert (last["kind"], last["usage"]["input_tokens"]) == (response.error.kind, 10)
    assert isinstance(response.error, IncompleteError | ModelConnectionError)
    assert (saved, results(response.state.history)) == ([response.state], {"1": "waited"})
    assert [one.exc_info[1] for one in caplog.records if one.name == "uaifx.asgi"] == [
        response.error
    ]


@pytest.mark.parametrize(
    ("reply", "marker", "outcomes"),
    [
        ([delta(content="Hm"), HANG], b"Hm", {}),
        (calls(("1", "wait", {"seconds": 1e9})), b"waiting", {"1": "interrupted"}),
    ],
    ids=["model", "tool"],
)
async def test_a_disconnect_cancels_an_idle_run(app, saved, reply, marker, outcomes):
    async with socket_server(reply, says("Yes")) as server, Client() as client:
        run = agent(server.request(), KIT)
        async with hosting(app(lambda: RunResponse(run, client.env, on_end=saved))) as http:
            async with listening(http, "/", marker):
                assert not saved
            await until(lambda: saved and (outcomes or server.open == 0))
            assert (saved[0].outcome, results(saved[0].history)) == ("cancelled", outcomes)
            assert records((await http.post("/")).text)[-1]["text"] == "Yes"


async def test_a_client_that_stops_reading_stops_the_run(app, saved):
    emitted = 0

    @tool
    async def flood(ctx: ToolContext) -> None:
        nonlocal emitted
        while emitted < 2000:
            await ctx.emit("x" * 100_000)
            emitted += 1

    run, env = agent(ask(), Toolkit.make(flood)), ScriptedModel(tool_call("1", "flood")).env
    response = RunResponse(run, env, on_end=saved, stall_timeout=0.1)
    async with hosting(app(lambda: response)) as http, listening(http, "/", b"start") as rest:
        await until(lambda: saved)
        assert emitted < 500  # what the sockets' buffers hold
        assert (await rest())[-1]["outcome"] == "cancelled"


async def test_a_reconnection_or_a_head_request_runs_nothing(app):
    scripted = ScriptedModel("Once.")
    async with hosting(app(lambda: RunResponse(agent(ask()), scripted.env))) as http:
        assert (await http.get("/")).text.startswith("id: 1\ndata: ")
        assert (await http.get("/", headers={"last-event-id": "1"})).status_code == 204
        assert (await http.head("/")).status_code == 204
    assert len(scripted.requests) == 1


async def call(response, *, leave_after=math.inf, send_takes=0, breaks=False):
    """The chunks of the body, each with its time."""
    chunks = []

    async def receive():
        await trio.sleep(leave_after)
        return {"type": "http.disconnect"}

    async def send(message):
        await trio.sleep(send_takes)
        if message.get("body"):
            if breaks:
                raise ConnectionResetError
            chunks.append((trio.current_time(), message["body"]))

    await response({"type": "http", "method": "POST", "headers": []}, receive, send)
    return chunks


def received(chunks):
    return records(b"".join(chunk for _, chunk in chunks).decode())


def waiting(seconds, **options):
    scripted = ScriptedModel(tool_call("1", "wait", {"seconds": seconds}), "Done.")
    return RunResponse(agent(ask(), KIT), scripted.env, **options)


@pytest.mark.parametrize(
    ("format", "beat"), [("sse", b":\n\n"), ("jsonl", b'{"type":"heartbeat"}\n')]
)
async def test_heartbeats_fill_a_silence(autojump_clock, format, beat):
    chunks = await call(waiting(50, format=format))
    assert [time for time, chunk in chunks if chunk == beat] == [15, 30, 45]
    assert received(chunks)[-1]["outcome"] == "finished"


async def test_a_slow_client_gets_everything_in_bounded_chunks(autojump_clock):
    @stream
    async def count(ctx: Context, emit: Emit[str]) -> None:
        for number in range(500):
            await emit.buffered(f"{number:1000}")

    chunks = await call(RunResponse(count(), Env.empty()), send_takes=50)
    _, *events, last = received(chunks)
    assert [int(one["value"]) for one in events] == [*range(500)]
    assert last == {"type": "result", "outcome": "ended"}
    assert len(chunks) < 20
    assert max(len(chunk) for _, chunk in chunks) < 66 * 2**10


@pytest.mark.parametrize("seconds", [0, 1e9])
async def test_a_client_that_never_reads_again_is_let_go(autojump_clock, saved, seconds):
    async def send(message):
        if message["type"] == "http.response.body":
            await trio.sleep_forever()

    scope = {"type": "http", "method": "POST", "headers": []}
    await waiting(seconds, on_end=saved)(scope, trio.sleep_forever, send)
    assert (trio.current_time(), saved[0].outcome) == (90, "cancelled" if seconds else "finished")


@pytest.mark.parametrize("shown", [False, True])
async def test_reasoning_and_results_stay_on_the_server_unless_asked_for(autojump_clock, shown):
    turn = Turn(
        assistant(Reasoning("pondered"), tool_call("1", "wait", {"seconds": 0})), "tool_calls"
    )
    options = {"show": Show(reasoning=True, results=True)} if shown else {}
    response = RunResponse(agent(ask(), KIT), ScriptedModel(turn, "Done.").env, **options)
    body = str(received(await call(response)))
    assert [word in body for word in ("pondered", "waited", "withheld")] == [shown, shown, False]


@pytest.mark.parametrize("after", [None, 5])
async def test_stop_ends_with_a_result(autojump_clock, saved, after):
    response = waiting(50, on_end=saved)

    async def press():
        await trio.sleep(after)
        response.stop()

    async with trio.open_nursery() as nursery:
        response.stop() if after is None else nursery.start_soon(press)
        last = received(await call(response))[-1]
    assert (last["outcome"], saved[0].outcome) == ("cancelled", "cancelled")
    assert trio.current_time() == (after or 0)


@pytest.mark.parametrize("how", [{"leave_after": 0}, {"breaks": True}, {}])
@pytest.mark.parametrize("shutdown_after", [0, 5])
async def test_the_state_is_handed_over_however_it_ends(autojump_clock, saved, how, shutdown_after):
    with trio.move_on_after(shutdown_after) as shutdown:
        await call(waiting(50, on_end=saved), **how)
    assert [state.outcome for state in saved] == ["cancelled"]
    assert shutdown.cancelled_caught == (not how or not shutdown_after)


@pytest.mark.parametrize(
    ("save", "error"),
    [(lambda _: 1 / 0, ZeroDivisionError), (lambda _: trio.Event().wait(), trio.TooSlowError)],
)
async def test_a_failure_to_save_is_no_success(autojump_clock, save, error):
    response = waiting(0, on_end=save)
    last = received(await call(response))[-1]
    assert (last["type"], last["kind"], type(response.error)) == ("error", "internal", error)


@pytest.mark.parametrize(
    ("options", "turn", "ai_sdk", "ag_ui"),
    [
        ({}, "Done.", "stop", "success"),
        ({}, Turn(assistant("Half"), "length"), "length", "truncated"),
        ({}, Turn(assistant("No"), "content_filter"), "content-filter", "filtered"),
        ({"max_steps": 1}, tool_call("1", "unknown"), "error", "step_limit"),
        ({}, Turn(assistant(Reasoning("Hm."))), "error", "no_answer"),
    ],
)
async def test_no_front_end_takes_an_unfinished_run_for_a_success(options, turn, ai_sdk, ag_ui):
    async def last_in(format):
        response = RunResponse(
            agent(ask(), **options), ScriptedModel(lambda _: turn).env, format=format
        )
        return received(await call(response))[-1]

    last = await last_in("ai-sdk")
    assert last.get("finishReason", last["type"]) == ai_sdk
    last = await last_in("ag-ui")
    assert (last.get("code") or last["outcome"]["type"]) == ag_ui


def test_it_needs_no_framework():
    hidden = "import sys; sys.modules['starlette'] = None"
    made = "from uaifx import *; RunResponse(merge(), Env.empty())"
    program = f"{hidden}; from uaifx.integrations.asgi import RunResponse; {made}"
    subprocess.run([sys.executable, "-c", program], check=True)


async def test_mistakes_are_refused():
    with pytest.raises(MissingRequirement):
        RunResponse(agent(ask()), Env.empty())
    for wrong in ({"format": "xml"}, {"heartbeat": 0}, {"headers": {"a": "b\r\nc: d"}}):
        with pytest.raises(ValueError, match=r"format|heartbeat|control"):
            waiting(0, **wrong)
    await call(response := waiting(0))
    with pytest.raises(RuntimeError, match="sent once"):
        await call(response)

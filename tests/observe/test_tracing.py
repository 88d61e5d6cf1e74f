import json
from collections import Counter

import pytest
import trio

pytest.importorskip("opentelemetry.sdk")

from opentelemetry import context, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.observe.support import Timed, done, read, wait
from tests.support import chat
from tests.support.runs import ask
from tests.support.servers import MemoryServer, refusal
from uaifx import (
    AgentEvent,
    AuthenticationError,
    Client,
    IncompleteError,
    LanguageModel,
    MissingRequirement,
    RateLimitError,
    TextDelta,
    ToolContext,
    ToolFailure,
    Toolkit,
    TurnReset,
    agent,
    agent_tool,
    merge,
    model,
    stream_turn,
    tool,
    tool_call,
)
from uaifx.llm import Price
from uaifx.observe import Telemetry, all_metrics, make_event, traced
from uaifx.resilience import Fallback
from uaifx.testing import ScriptedModel
from uaifx.tools import RequireApproval

CHAT = ("chat scripted", [])
WAIT = tool_call("c", "wait", {"seconds": 7})
RUN = agent(ask(), Toolkit.make(wait))


class Recorded(SpanProcessor):
    def __init__(self, **options):
        self.started = []
        self._spans, self._metrics = InMemorySpanExporter(), InMemoryMetricReader()
        tracers = TracerProvider(shutdown_on_exit=False)
        tracers.add_span_processor(self)
        tracers.add_span_processor(SimpleSpanProcessor(self._spans))
        meters = MeterProvider([self._metrics], shutdown_on_exit=False)
        self.telemetry = Telemetry(tracers, meters, **options)

    def on_start(self, span, parent_context=None):
        self.started.append(span)

    def env(self, model):
        return model.env.bind(Telemetry).to(self.telemetry)

    @property
    def spans(self):
        """In the order of their start. None may be open."""
        assert len(self._spans.get_finished_spans()) == len(self.started)
        return self.started

    def tree(self):
        children = {}
        for span in self.spans:
            below = children.setdefault(span.context.span_id, [])
            children.setdefault(span.parent and span.parent.span_id, []).append((span.name, below))
        return children[None]

    def endings(self):
        for span in self.spans:
            assert span.status.is_ok == ("error.type" not in span.attributes)
        return [s.attributes.get("error.type", s.attributes["uaifx.outcome"]) for s in self.spans]

    def points(self, name):
        (resource,) = self._metrics.get_metrics_data().resource_metrics
        found = [m for scope in resource.scope_metrics for m in scope.metrics if m.name == name]
        return [point for metric in found for point in metric.data.data_points]

    def sums(self, name):
        return [(point.count, point.sum) for point in self.points(name)]

    def text(self):
        return "".join(s.to_json() for s in self.spans) + self._metrics.get_metrics_data().to_json()


@pytest.fixture
def recorded():
    return Recorded()


def waiting_model():
    return Timed([1, TextDelta("a"), 1, done(WAIT)], [3, TextDelta("b"), 3, done("b")])


async def test_a_run_under_the_callers_span(recorded, autojump_clock):
    with recorded.telemetry.tracer.start_as_current_span("request"):
        mine = context.get_current()
        async with RUN.pipe(traced("help")).open(recorded.env(waiting_model())) as run:
            async for _ in run:
                assert context.get_current() is mine
    steps = [CHAT, ("execute_tool wait", []), CHAT]
    assert recorded.tree() == [("request", [("invoke_agent help", steps)])]
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    _, whole, turn, call, _ = recorded.spans
    assert whole.attributes == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "help",
        "uaifx.steps": 2,
        "uaifx.outcome": "finished",
    }
    assert turn.kind is trace.SpanKind.CLIENT
    assert turn.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.stream": True,
        "gen_ai.response.time_to_first_chunk": 1,
        "gen_ai.response.finish_reasons": ("tool_calls",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 6,
        "server.address": "scripted.invalid",
        "server.port": 80,
        "uaifx.outcome": "finished",
    }
    assert call.attributes["gen_ai.tool.call.id"] == "c"


@pytest.mark.parametrize(
    "run",
    [
        RUN.pipe(traced()),
        RUN.pipe(all_metrics).pipe(traced()),
        RUN.pipe(traced()).pipe(all_metrics).pipe(traced()),
    ],
)
async def test_each_measurement_is_recorded_once(recorded, run, autojump_clock):
    await read(run, recorded.env(waiting_model()))
    assert recorded.sums("gen_ai.client.operation.duration") == [(2, 8)]
    assert recorded.sums("gen_ai.client.operation.time_to_first_chunk") == [(2, 4)]
    assert recorded.sums("uaifx.client.throughput") == [(2, 4)]
    assert recorded.sums("gen_ai.execute_tool.duration") == [(1, 7)]
    tokens = recorded.points("gen_ai.client.token.usage")
    assert {p.attributes["gen_ai.token.type"]: p.sum for p in tokens} == {"input": 20, "output": 12}


async def test_a_lone_turn_has_one_span_and_other_streams_are_workflows(recorded):
    turn, env = stream_turn(ask()), recorded.env(ScriptedModel(lambda _: "Hi"))
    await read(turn.pipe(traced()), env)
    await read(merge(turn, turn).pipe(traced("both")), env)
    assert recorded.tree() == [CHAT, ("invoke_workflow both", [CHAT, CHAT])]
    assert recorded.endings() == ["finished"] * 4
    (point,) = recorded.points("gen_ai.invoke_agent.duration")
    assert point.attributes["gen_ai.operation.name"] == "invoke_workflow"


def waits_once(request):
    return "Done." if request.messages[-1].role == "tool" else WAIT


async def test_merged_runs_fall_under_their_workflow(recorded, autojump_clock):
    run = RUN.pipe(traced("one"))
    await read(merge(run, run).pipe(traced("both")), recorded.env(ScriptedModel(waits_once)))
    one = ("invoke_agent one", [CHAT, ("execute_tool wait", []), CHAT])
    assert recorded.tree() == [("invoke_workflow both", [one, one])]


async def test_merged_runs_may_give_their_calls_one_id(recorded, autojump_clock):
    def reply(request):
        if request.messages[-1].role == "tool" or request.system:
            return waits_once(request)
        return tool_call("c", "sub", {"prompt": "Wait."})

    inner = ask(system="You wait.").evolve(messages=[])
    sub = agent_tool("sub", inner, Toolkit.make(wait), description="Waits.")
    run = agent(ask(), Toolkit.make(sub))
    await read(merge(run, run).pipe(traced()), recorded.env(ScriptedModel(reply)))
    assert recorded.sums("gen_ai.execute_tool.duration") == [(2, 14), (2, 14)]


async def test_a_run_that_is_never_read_has_its_span(recorded):
    async with RUN.pipe(traced()).open(recorded.env(ScriptedModel())):
        pass
    assert (recorded.tree(), recorded.endings()) == ([("invoke_agent", [])], ["cancelled"])


@tool
async def spend(ctx: ToolContext) -> str:
    """Measures itself."""
    await ctx.emit(make_event("app.cost", 2))
    return "spent"


@tool
async def self_traced(ctx: ToolContext[LanguageModel | Telemetry, AgentEvent], prompt: str) -> str:
    """Traces its own sub-agent."""
    async with agent(ask(), Toolkit.make(spend)).pipe(traced("sub")).open(ctx) as run:
        async for event in run:
            await ctx.emit(event)
    return run.state.text


@pytest.mark.parametrize(
    "sub", [agent_tool("sub", ask(), Toolkit.make(spend), description="Helps."), self_traced]
)
async def test_sub_agents(recorded, sub):
    inner = [tool_call("c", "spend"), tool_call("d", "absent")]
    model = ScriptedModel(tool_call("c", sub.name, {"prompt": "x"}), inner, "Sub.", "Done.")
    await read(agent(ask(), Toolkit.make(sub)).pipe(traced()), recorded.env(model))
    ((_, [_, (name, [(run, steps)]), _]),) = recorded.tree()
    assert (name, run) == (f"execute_tool {sub.name}", "invoke_agent sub")
    assert sorted(steps) == [CHAT, CHAT, ("execute_tool", []), ("execute_tool spend", [])]
    assert recorded.sums("app.cost") == [(1, 2)]


async def test_a_thousand_runs_keep_their_own_parents(recorded):
    tracer = recorded.telemetry.tracer

    @tool
    async def work(tag: str) -> str:
        """Makes a span of its own."""
        with tracer.start_as_current_span(f"work {tag}"):
            await trio.lowlevel.checkpoint()
        return tag

    def reply(request):
        first, *rest = request.messages
        return "Done." if rest else tool_call("c", "work", {"tag": first.text})

    env, kit = recorded.env(ScriptedModel(reply)), Toolkit.make(work)

    async def serve(tag):
        with tracer.start_as_current_span(tag):
            await read(agent(ask(tag), kit).pipe(traced()), env)

    async with trio.open_nursery() as nursery:
        for number in range(1000):
            nursery.start_soon(serve, str(number))
    trees = recorded.tree()
    assert len(trees) == 1000
    for tag, runs in trees:
        call = ("execute_tool work", [(f"work {tag}", [])])
        assert runs == [("invoke_agent", [CHAT, call, CHAT])]


async def test_a_sync_tools_span_falls_under_its_call(recorded):
    @tool
    def work() -> None:
        """Runs in a thread."""
        recorded.telemetry.tracer.start_span("query").end()

    calls = Toolkit.make(work).run([tool_call("c", "work")])
    await read(calls.pipe(traced()), recorded.env(ScriptedModel()))
    assert recorded.tree() == [("invoke_workflow", [("execute_tool work", [("query", [])])])]


@pytest.mark.parametrize(
    ("after", "endings"),
    [
        (0.5, ["cancelled", "cancelled"]),
        (5, ["cancelled", "finished", "cancelled"]),
        (13, ["cancelled", "finished", "finished", "cancelled"]),
    ],
)
async def test_a_cancellation_ends_every_span_and_is_no_error(
    recorded, after, endings, autojump_clock
):
    with trio.move_on_after(after):
        await read(RUN.pipe(traced()), recorded.env(waiting_model()))
    assert recorded.endings() == endings
    (point,) = recorded.points("gen_ai.invoke_agent.duration")
    assert (point.sum, point.attributes["error.type"]) == (after, "cancelled")
    assert context.get_current() == {}


async def test_break(recorded, autojump_clock):
    async with RUN.pipe(traced()).open(recorded.env(waiting_model())) as run:
        async for _ in run:
            break
    assert recorded.endings() == ["cancelled", "cancelled"]


async def test_a_cancelled_read_ends_nothing(recorded, autojump_clock):
    async with RUN.pipe(traced()).open(recorded.env(waiting_model())) as run:
        with trio.move_on_after(0.5):
            await anext(run)
        assert await anext(run) == TextDelta("a")
        async for _ in run:
            pass
        await trio.sleep(100)
    assert recorded.endings() == ["finished"] * 4
    assert recorded.sums("gen_ai.invoke_agent.duration") == [(1, 15)]


async def test_the_readers_error_fails_the_run_and_cancels_the_turn(recorded, autojump_clock):
    with pytest.raises(ZeroDivisionError):
        await read(RUN.pipe(traced()).map(lambda _: 1 / 0), recorded.env(waiting_model()))
    assert recorded.endings() == ["ZeroDivisionError", "cancelled"]


@pytest.mark.parametrize(
    ("end", "error"), [([RateLimitError("no")], RateLimitError), ([], IncompleteError)]
)
async def test_a_failed_turn(recorded, end, error, autojump_clock):
    model = Timed([1, TextDelta("a"), TurnReset("connection", "cut"), 2, *end])
    with pytest.raises(error):
        await read(RUN.pipe(traced()), recorded.env(model))
    assert recorded.endings() == [error.kind] * 2
    assert [event.name for event in recorded.spans[1].events] == ["uaifx.turn.reset"]
    (point,) = recorded.points("gen_ai.client.operation.duration")
    assert (point.sum, point.attributes["error.type"]) == (3, error.kind)


async def test_calls_that_fail_or_wait(recorded):
    calls = [tool_call("a", "wait"), tool_call("b", "absent"), tool_call("c", "spend")]
    env = recorded.env(ScriptedModel(calls))
    env = env.with_policy(RequireApproval(lambda call: call.name == "spend"))
    await read(agent(ask(), Toolkit.make(wait, spend)).pipe(traced()), env)
    assert Counter(recorded.endings()) == Counter(
        suspended=2, finished=1, input_validation_error=1, unknown_tool=1
    )


async def private_run(recorded):
    @tool
    async def look(query: str) -> str:
        """Looks."""
        if query == "PRIVATE-refused":
            raise ToolFailure(query)
        if query == "PRIVATE-crash":
            raise ValueError("sk-the-key")
        return "PRIVATE-result"

    queries = ["PRIVATE-argument", "PRIVATE-refused", "PRIVATE-crash"]
    calls = [(f"c{n}", "look", {"query": query}) for n, query in enumerate(queries)]
    server = MemoryServer(
        chat.calls(*calls, ("d", "PRIVATE-name", {})),
        refusal(401, {"error": {"message": "PRIVATE-error with sk-the-key"}}),
    )
    server.url += "?key=sk-the-key"
    request = server.request(api_key="sk-the-key", prompt="PRIVATE-é", system="PRIVATE-s")
    async with Client(transport=server) as client:
        with pytest.raises(AuthenticationError):
            await read(agent(request, Toolkit.make(look)).pipe(traced()), recorded.env(client))


async def test_content_is_left_out(recorded):
    await private_run(recorded)
    assert len(recorded.spans) == 7
    assert "PRIVATE" not in recorded.text()
    assert "sk-the-key" not in recorded.text()


async def test_content_can_be_asked_for_but_keys_cannot():
    await private_run(recorded := Recorded(capture_content=True))
    for word in ("argument", "result", "refused", "error"):
        assert f"PRIVATE-{word}" in recorded.text()
    assert "sk-the-key" not in recorded.text()
    turn = recorded.spans[1].attributes
    assert json.loads(turn["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "PRIVATE-é"}]}
    ]
    assert json.loads(turn["gen_ai.system_instructions"])[0]["content"] == "PRIVATE-s"
    assert json.loads(turn["gen_ai.output.messages"])[0]["parts"][0]["type"] == "tool_call"


def test_counters_and_gauges(recorded):
    for value in (2, 3):
        recorded.telemetry.record(make_event("hits", value, kind="counter"))
        recorded.telemetry.record(make_event("level", -value, kind="gauge"))
    assert [point.value for point in recorded.points("level")] == [-3]
    assert [point.value for point in recorded.points("hits")] == [5]


async def test_telemetry_is_required_and_may_be_empty(autojump_clock):
    with pytest.raises(MissingRequirement, match=r"Telemetry \(needed by traced\)"):
        RUN.pipe(traced()).open(waiting_model().env)
    with pytest.raises(TypeError, match=r"pipe\(traced\(\)\)"):
        RUN.pipe(traced)
    env = waiting_model().env.bind(Telemetry).to(Telemetry())
    assert await read(RUN.pipe(traced()), env) == await read(RUN, waiting_model().env)


async def test_a_turn_is_recorded_with_the_model_that_answered_and_its_cost():
    spare = model("groq:spare", price=Price(input=1e6, output=2e6))
    scripted, recorded = ScriptedModel(RateLimitError("Busy."), "One.", "Two."), Recorded()
    for _ in range(2):
        await agent(ask()).pipe(traced()).drain().run(recorded.env(Fallback(scripted, spare)))
    first, second = (span.attributes for span in recorded.spans if span.name == CHAT[0])
    assert (first["gen_ai.provider.name"], first["gen_ai.response.model"]) == ("groq", "spare")
    assert (first["uaifx.cost"], "uaifx.cost" in second) == (3, False)
    (scope,) = recorded._metrics.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert [point.value for point in points["uaifx.client.cost"]] == [3]
    assert [point.value for point in points["uaifx.client.unpriced_turns"]] == [1]

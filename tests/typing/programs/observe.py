"""Metric operators keep a stream's types, and tracing requires a Telemetry."""

from typing import assert_type

from uaifx import (
    AgentEvent,
    AgentState,
    Client,
    Conversation,
    LanguageModel,
    ModelEvent,
    Request,
    Stream,
    agent,
    stream_turn,
)
from uaifx.observe import (
    MetricEvent,
    Telemetry,
    Throughput,
    TimeToFirstToken,
    all_metrics,
    is_metric_event,
    make_event,
    otlp,
    throughput,
    time_to_first_token,
    traced,
)


def narrow(event: AgentEvent | MetricEvent) -> None:
    if is_metric_event(event):
        assert_type(event, MetricEvent)
    else:
        assert_type(event, AgentEvent)


async def main(client: Client, request: Request) -> None:
    turn = stream_turn(request).pipe(time_to_first_token).pipe(throughput)
    assert_type(
        turn, Stream[ModelEvent | TimeToFirstToken | Throughput, LanguageModel, Conversation]
    )
    run = agent(request).pipe(traced("help"))
    assert_type(run, Stream[AgentEvent, LanguageModel | Telemetry, AgentState])
    async with client.env.provide(otlp()) as env, run.pipe(all_metrics).open(env) as events:
        assert_type(events.state, AgentState)
        async for event in events:
            narrow(event)
    # rejected: argument Telemetry
    run.pipe(all_metrics).open(client.env)
    # rejected: argument kind
    make_event("app.cost", 1, kind="timer")

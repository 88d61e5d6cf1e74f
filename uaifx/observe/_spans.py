"""The span of a run, a turn or a tool call, with the measurements that go with it."""

from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager

import trio
from opentelemetry.context import Context
from opentelemetry.metrics import Histogram
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

from uaifx.llm import (
    Failure,
    ModelError,
    ModelEvent,
    Request,
    ToolResult,
    Turn,
    TurnReset,
)
from uaifx.llm._relay import Relay

from . import _conventions as conventions
from ._conventions import OPERATION, Attributes, sendable
from ._stopwatch import Stopwatch
from ._telemetry import Telemetry

_STOPPED = ("cancelled", "interrupted")


class Operation:
    """A span and its duration. `labels` go on both. Only the first way to end it counts."""

    def __init__(
        self,
        telemetry: Telemetry,
        parent: Context,
        duration: Histogram,
        subject: str | None,
        labels: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> None:
        name = f"{labels[OPERATION]} {subject}" if subject else labels[OPERATION]
        self.span = telemetry.tracer.start_span(name, parent, kind, labels)
        self.context = set_span_in_context(self.span, parent)
        self.labels = labels
        self.shows_content = telemetry.capture_content and self.span.is_recording()
        self.ended = False
        self._duration = duration
        self._started = trio.current_time()

    def end(
        self, outcome: str, error: str | None = None, text: str = "", seconds: float | None = None
    ) -> None:
        if self.ended:
            return
        self.ended = True
        labels = self.labels
        self.span.set_attribute("uaifx.outcome", outcome)
        if error is not None:
            self.span.set_attribute("error.type", error)
            self.span.set_status(StatusCode.ERROR, sendable(text) if self.shows_content else None)
        # Being stopped is no fault, but its duration must not pass for that of finished work.
        if error is not None or outcome in _STOPPED:
            labels = {**labels, "error.type": error or "cancelled"}
        if seconds is None:
            seconds = trio.current_time() - self._started
        self._duration.record(seconds, labels, self.context)
        self.span.end()

    def end_early(self, raised: BaseException | None, seconds: float | None = None) -> None:
        """By a failure, or else by a cancellation or a `break`."""
        if isinstance(raised, BaseExceptionGroup):
            raised = raised.subgroup(Exception)
        if isinstance(raised, Exception):
            # Only a model error's text is known to have been cleared of keys.
            text = str(raised) if isinstance(raised, ModelError) else ""
            self.end("failed", conventions.error_type(raised), text, seconds)
        else:
            self.end("cancelled", seconds=seconds)

    def end_with(self, result: ToolResult) -> None:
        if not isinstance(result, Failure):
            self.end("finished")
        elif result.kind == "pending":
            self.end("suspended")
        elif result.kind in _STOPPED:
            self.end("cancelled")
        else:
            self.end("failed", result.kind, result.reason)


def start_run(telemetry: Telemetry, parent: Context, name: str | None, agent: bool) -> Operation:
    labels = {OPERATION: "invoke_agent" if agent else "invoke_workflow"}
    if name:
        labels["gen_ai.agent.name" if agent else "gen_ai.workflow.name"] = name
    return Operation(telemetry, parent, telemetry._run_time, name, labels)


def start_call(telemetry: Telemetry, parent: Context, name: str | None, id: str) -> Operation:
    labels = {OPERATION: "execute_tool", "gen_ai.tool.type": "function"}
    if name:
        labels["gen_ai.tool.name"] = name
    call = Operation(telemetry, parent, telemetry._tool_time, name, labels)
    call.span.set_attribute("gen_ai.tool.call.id", sendable(id))
    return call


class TracedTurn(Stopwatch):
    def __init__(
        self, outer: Relay, telemetry: Telemetry, parent: Context, request: Request
    ) -> None:
        super().__init__(outer)
        labels = conventions.of_model(request.model)
        self._telemetry = telemetry
        self._turn = turn = Operation(
            telemetry, parent, telemetry._turn_time, request.model.id, labels, SpanKind.CLIENT
        )
        self._had_token = False
        turn.span.set_attributes(conventions.of_request(request))
        if turn.shows_content:
            turn.span.set_attributes(conventions.request_content(request))

    def on_first_token(self, event: ModelEvent, seconds: float) -> ModelEvent:
        if not self._had_token:
            self._had_token, turn = True, self._turn
            turn.span.set_attribute("gen_ai.response.time_to_first_chunk", self.seconds + seconds)
            self._telemetry._first_token.record(self.seconds + seconds, turn.labels, turn.context)
        return event

    def on_reset(self, event: TurnReset) -> None:
        self._turn.span.add_event("uaifx.turn.reset", {"error.type": event.kind})

    async def time(self, block: AbstractAsyncContextManager[AsyncIterable[ModelEvent]]) -> Turn:
        try:
            answer = await super().time(block)
        except BaseException as raised:
            self._turn.end_early(raised, self.seconds)
            raise
        self._complete(answer)
        return answer

    def _complete(self, answer: Turn) -> None:
        telemetry, turn, usage = self._telemetry, self._turn, answer.usage
        turn.span.set_attributes(conventions.of_turn(answer))
        if turn.shows_content:
            turn.span.set_attributes(conventions.turn_content(answer))
        if answered := answer.model:  # after a fallback it is not the request's
            turn.labels = {**turn.labels, **conventions.of_answerer(answered)}
            turn.span.set_attributes(turn.labels)
        for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            if tokens is not None:
                labels = {**turn.labels, "gen_ai.token.type": kind}
                telemetry._tokens.record(tokens, labels, turn.context)
        if usage.output_tokens is not None and self.attempt_seconds:
            rate = usage.output_tokens / self.attempt_seconds
            telemetry._throughput.record(rate, turn.labels, turn.context)
        if (cost := answer.cost) is None:
            telemetry._unpriced.add(1, turn.labels, turn.context)
        else:
            turn.span.set_attribute("uaifx.cost", cost)
            telemetry._cost.add(cost, turn.labels, turn.context)
        turn.end("finished", seconds=self.seconds)

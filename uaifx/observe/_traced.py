"""The operator that traces a stream: it wraps the model and installs tool middleware.

The current span travels in OpenTelemetry's own context, which Trio copies to each new task. It is
attached only around a first read, which starts the stream's tasks, and around a tool's call. So
the reader's context never changes, and spans that a tool makes fall under its call.
"""

import typing
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any, TypeVar

import attrs
from opentelemetry import context as otel

from uaifx.agents import AgentEvent, AgentState
from uaifx.effect import Env, Events, Policy, Requirements, Stream, service
from uaifx.effect._requirements import annotation_of
from uaifx.llm import (
    BaseLanguageModel,
    Conversation,
    Failure,
    LanguageModel,
    ModelEvent,
    Ok,
    Request,
    ToolCall,
    ToolResult,
    Turn,
)
from uaifx.llm._metering import metered_stream
from uaifx.llm._relay import Relay, RelayedTurn
from uaifx.tools import LocalTool, Middleware, Next, ToolContext, ToolOutput, ToolProgress

from ._conventions import as_json
from ._events import CustomMetric
from ._spans import Operation, TracedTurn, start_call, start_run
from ._telemetry import Telemetry

A = TypeVar("A")
R = TypeVar("R")
S = TypeVar("S")

_NEEDS_TELEMETRY = Requirements([Telemetry], "traced")
_NO_NEEDS = Requirements()
_PLACE = otel.create_key("uaifx.place")
_NOTABLE = frozenset([ToolProgress, ToolOutput, CustomMetric])


def traced(name: str | None = None) -> Callable[[Stream[A, R, S]], Stream[A, R | Telemetry, S]]:
    """An operator that records a run, its turns, tool calls and sub-agents to the `Telemetry`.

    The events are unchanged, and a cancelled read loses nothing. The spans fall under the one
    that is current where the stream is opened, and have all ended when its block has.
    """
    if not isinstance(name, str | None):
        raise TypeError('Write .pipe(traced()) or .pipe(traced("the agent\'s name")).')

    def operator(stream: Stream[A, R, S]) -> Stream[A, R | Telemetry, S]:
        @asynccontextmanager
        async def open_traced(env: Env[Any]) -> AsyncIterator[Events[A, S]]:
            trace, events = _Trace(env), None
            try:
                async with stream.open(trace.install(env)) as source:
                    events = _Traced(source, trace, name)
                    yield events
            except BaseException as raised:
                if events is not None:
                    events.end(raised)
                raise
            events.end(None)

        return Stream(stream.requires | _NEEDS_TELEMETRY, open_traced)

    return operator


@attrs.define(eq=False)
class _Place:
    """A run or a running call: what new spans fall under."""

    trace: "_Trace"
    context: otel.Context
    call: tuple[str, int] | None = None
    """The id and depth of the call."""
    calls: dict[str, list["_Place"]] = attrs.Factory(dict)
    """Those made here that have a span, until their output is read. Merged runs may share an id."""

    @contextmanager
    def current(self) -> Iterator[None]:
        token = otel.attach(otel.set_value(_PLACE, self, self.context))
        try:
            yield
        finally:
            otel.detach(token)


class _Trace(Policy):
    """One opening of a traced stream. As policy, it is found by traced streams inside it."""

    def __init__(self, env: Env[Any]) -> None:
        self.telemetry: Telemetry = service(env, Telemetry)
        self.root = _Place(self, otel.get_current())
        self.begun = False
        self._outer = env.policies(_Trace)
        # A `merge` opens its streams before it is read, and so before it has a span.
        self._opener = self._outer[-1] if self._outer and not self._outer[-1].begun else None
        self._seen_inside = weakref.WeakValueDictionary[int, object]()

    def install(self, env: Env[Any]) -> Env[Any]:
        if LanguageModel in env:
            env = env.bind(LanguageModel).to(_TracedModel(service(env, LanguageModel), self))
        return env.with_policy(self).with_middleware(Middleware("traced", self._call, _NO_NEEDS))

    def begin(self, state: object, name: str | None) -> Operation | None:
        """Start the span of the run. A lone turn is no run."""
        self.begun, root = True, self.root
        if self._opener is not None:
            root.context = self._opener.root.context
        if isinstance(state, Conversation):
            return None
        run = start_run(self.telemetry, root.context, name, isinstance(state, AgentState))
        root.context = run.context
        return run

    def locate(self) -> tuple[_Place, otel.Context] | None:
        """Where the running code is, or None if a traced stream inside this one covers it."""
        place = otel.get_value(_PLACE)
        if isinstance(place, _Place):
            if place.trace is self:
                return place, otel.get_current()
            if self in place.trace._outer:
                return None
        return self.root, self.root.context

    def see(self, event: object) -> None:
        """Record a user's metric, or a call that never reached the middleware."""
        place = self.root
        while isinstance(event, ToolProgress):
            place, event = place.calls.get(event.call_id, [place])[0], event.event
        if not isinstance(event, ToolOutput | CustomMetric):
            return
        for outer in self._outer:
            outer._seen_inside[id(event)] = event
        if id(event) in self._seen_inside:
            return
        if isinstance(event, CustomMetric):
            self.telemetry.record(event)
        elif spanned := place.calls.pop((result := event.result).call_id, None):
            if spanned[1:]:
                place.calls[result.call_id] = spanned[1:]
        else:
            # The name of an unknown tool is whatever the model wrote.
            unnamed = isinstance(result, Failure) and result.kind in ("unknown_tool", "cancelled")
            name = None if unnamed else result.name
            start_call(self.telemetry, place.context, name, result.call_id).end_with(result)

    async def _call(self, ctx: ToolContext[Any], call: ToolCall, next: Next) -> ToolResult:
        if (here := self.locate()) is None:
            return await next(call)
        outer, parent = here
        execution = start_call(self.telemetry, parent, call.name, call.id)
        if execution.shows_content:
            execution.span.set_attribute("gen_ai.tool.call.arguments", as_json(call.input))
        operations = [execution]
        if _is_sub_agent(typing.cast(LocalTool[Any], ctx.tool)):
            operations.insert(0, start_run(self.telemetry, execution.context, call.name, True))
        place = _Place(self, operations[0].context, (call.id, ctx.depth))
        if outer.call == place.call:  # middleware sent the call on to another tool
            place.calls = outer.calls
        else:
            namesakes = outer.calls.setdefault(call.id, [])
            namesakes.append(place)
            place.calls = namesakes[0].calls
        try:
            with place.current():
                result = await next(call)
        except BaseException as raised:
            for operation in operations:
                operation.end_early(raised)
            raise
        if execution.shows_content and isinstance(result, Ok):
            execution.span.set_attribute("gen_ai.tool.call.result", as_json(result.value))
        for operation in operations:
            operation.end_with(result)
        return result


def _is_sub_agent(tool: LocalTool[Any]) -> bool:
    """Whether it declares that it emits an agent's events, and cannot trace that agent itself."""
    if LanguageModel not in tool.services or Telemetry in tool.services or not tool.takes_context:
        return False
    return typing.get_args(annotation_of(tool.handler, 0))[1:] == (AgentEvent,)


class _TracedModel(BaseLanguageModel):
    meters_attempts = True

    def __init__(self, inner: LanguageModel, trace: _Trace) -> None:
        self._inner = inner
        self._trace = trace

    def stream(self, request: Request, /) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]:
        if (here := self._trace.locate()) is None:
            return metered_stream(self._inner, request)

        async def answer(relay: Relay) -> Turn:
            turn = TracedTurn(relay, self._trace.telemetry, here[1], request)
            return await turn.time(metered_stream(self._inner, request))

        return RelayedTurn(answer)


class _Traced(Events[A, S]):
    def __init__(self, source: Events[A, S], trace: _Trace, name: str | None) -> None:
        self._source = source
        self._trace = trace
        self._name = name
        self._run: Operation | None = None

    @property
    def state(self) -> S:
        return self._source.state

    async def __anext__(self) -> A:
        try:
            if self._trace.begun:
                event = await self._source.__anext__()
            else:
                self._run = self._trace.begin(self.state, self._name)
                with self._trace.root.current():
                    event = await self._source.__anext__()
        except Exception as raised:
            self.end(raised)
            raise
        if type(event) in _NOTABLE:
            self._trace.see(event)
        return event

    def end(self, raised: BaseException | None) -> None:
        if not self._trace.begun:
            self._run = self._trace.begin(self.state, self._name)
        if (run := self._run) is None or run.ended:
            return
        if isinstance(state := self.state, AgentState):
            run.span.set_attribute("uaifx.steps", state.steps)
            if state.outcome not in (None, "failed", "cancelled"):
                run.end(state.outcome)
            raised = state.error or raised
        if isinstance(raised, StopAsyncIteration):
            run.end("finished")
        run.end_early(raised)

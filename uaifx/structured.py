"""Ask a model for a type, and get an instance of it."""

import re
from collections.abc import Iterable
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import attrs
from typing_extensions import TypedDict, TypeForm

from uaifx.effect import Effect, Env, Requirements, service
from uaifx.llm import (
    Failure,
    Finish,
    ForceTool,
    HostedToolCall,
    HostedToolResult,
    Json,
    LanguageModel,
    Message,
    ModelError,
    OutputSchema,
    Request,
    Text,
    ToolDescriptor,
    Turn,
    UnsupportedError,
    Usage,
    check_request,
    complete_turn,
    decode_json,
    encode_json,
    user,
)
from uaifx.tools.schema import Codec, SchemaMismatch, codec_for

__all__ = ["Attempt", "Structured", "StructuredOutputError", "generate_as", "generate_structured"]

T = TypeVar("T")

Mode: TypeAlias = Literal["auto", "native", "tool"]
Reason: TypeAlias = Literal["invalid", "truncated", "filtered"]
_Way: TypeAlias = Literal["native", "forced tool", "offered tool"]

_NAME = "answer"
_USE_THE_TOOL = f"Give your answer by calling the `{_NAME}` tool, once."
_MAX_PAUSES = 10
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_NEEDS_MODEL = Requirements([LanguageModel], "generate_as")
_UNFINISHED: dict[Finish, tuple[Reason, str]] = {
    "length": ("truncated", "The answer was cut short. Raise max_tokens, or ask for less."),
    "other": ("truncated", "The model stopped before it had finished."),
    "pause": ("truncated", f"The provider paused the turn more than {_MAX_PAUSES} times."),
    "content_filter": ("filtered", "The model refused, or a filter stopped its answer."),
}


@attrs.frozen
class Attempt:
    """One answer of the model. `problem` says why it was not accepted."""

    turn: Turn
    problem: str | None = None


def _total_usage(attempts: Iterable[Attempt]) -> Usage:
    return sum((attempt.turn.usage for attempt in attempts), Usage())


@attrs.frozen
class Structured(Generic[T]):
    """A `value` and what it took. The last attempt is the one that gave it."""

    value: T
    attempts: tuple[Attempt, ...]

    @property
    def usage(self) -> Usage:
        return _total_usage(self.attempts)


class StructuredOutputError(ModelError):
    """The model answered, but not with a value of the type. `usage` covers all `attempts`."""

    def __init__(
        self, message: str, *, reason: Reason = "invalid", attempts: Iterable[Attempt] = ()
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.attempts = tuple(attempts)
        self.usage = _total_usage(self.attempts)


def generate_as(
    request: Request, kind: TypeForm[T], *, mode: Mode = "auto", repairs: int = 2
) -> Effect[T, LanguageModel]:
    """The model's answer as a `kind`, or `StructuredOutputError`.

    `mode` is the provider's `native` schema mode, a `tool`, or the first that the model has. An
    answer that does not fit is sent back with what is wrong, up to `repairs` times. Cancelling
    it stops the model.
    """
    detailed = generate_structured(request, kind, mode=mode, repairs=repairs)

    async def run(env: Env[LanguageModel]) -> T:
        return (await detailed.run(env)).value

    return Effect(_NEEDS_MODEL, run)


def generate_structured(
    request: Request, kind: TypeForm[T], *, mode: Mode = "auto", repairs: int = 2
) -> Effect[Structured[T], LanguageModel]:
    """`generate_as`, with the attempts and their usage beside the value."""
    check_request(request)
    if repairs < 0:
        raise ValueError(f"repairs must be at least 0, not {repairs}.")
    shape, request = _Shape(kind), _without_local_tools(request)
    ways = _ways(request, mode)

    async def run(env: Env[LanguageModel]) -> Structured[T]:
        asker = _Asker(service(env, LanguageModel), request, shape, ways)
        attempts: list[Attempt] = []
        while True:
            turn = await asker.ask()
            if turn.finish in _UNFINISHED:  # what did arrive may parse, and still be half an answer
                reason, why = _UNFINISHED[turn.finish]
                attempts.append(Attempt(turn, why))
                raise StructuredOutputError(why, reason=reason, attempts=attempts)
            try:
                return Structured(shape.decode(_answer_in(turn)), (*attempts, Attempt(turn)))
            except SchemaMismatch as mismatch:
                problem = str(mismatch)
            attempts.append(Attempt(turn, problem))
            if len(attempts) > repairs:
                raise StructuredOutputError(
                    f"Answer {len(attempts)} of {repairs + 1} does not fit the type: {problem}",
                    attempts=attempts,
                )
            asker.object_to(turn, problem)

    return Effect(_NEEDS_MODEL, run)


def _without_local_tools(request: Request) -> Request:
    hosted = [tool for tool in request.tools if tool.provider]
    if request.output_schema is not None:
        raise ValueError("The type gives the schema. Leave output_schema= out of the request.")
    if request.tool_choice == "none":
        return request.evolve(tools=None, tool_choice=None)
    if len(hosted) < len(request.tools):
        raise ValueError(
            "Nothing would run this request's tools. Run agent(...) first and ask with its "
            'history, or withhold them with tool_choice="none".'
        )
    return request


def _ways(request: Request, mode: Mode) -> tuple[_Way, ...]:
    """Some models cannot be forced while they reason, and a forced one could not search first."""
    by_tool: tuple[_Way, ...] = (
        ("offered tool",) if request.tools else ("forced tool", "offered tool")
    )
    match mode:
        case "native":
            return ("native",)
        case "auto" if request.model.capabilities.structured_output:
            return ("native", *by_tool)
        case "auto" | "tool":
            return by_tool
    raise ValueError(f"mode is auto, native or tool; not {mode!r}.")


class _Shape:
    """Providers want an object with named fields at the root, so any other type goes in a box."""

    def __init__(self, kind: Any) -> None:
        self._codec: Codec[Any] = codec_for(kind)
        self._boxed = not self._codec.schema.get("properties")
        if self._boxed:
            make_class: Any = TypedDict
            self._codec = codec_for(make_class("Answer", {"value": kind}))
        self.schema = self._codec.schema

    def decode(self, answer: Json) -> Any:
        if self._boxed:
            boxed = answer if isinstance(answer, dict) else {"value": answer}
            return self._codec.decode(boxed)["value"]
        if isinstance(answer, str):  # the codec would read an empty one as {}
            raise SchemaMismatch("expected an object, got a string")
        return self._codec.decode(answer)


def _answer_in(turn: Turn) -> Json:
    if calls := turn.tool_calls:
        if any(call.name != _NAME for call in calls):
            raise SchemaMismatch("no other tool can be called here")
        if any(call.input != calls[0].input for call in calls):
            raise SchemaMismatch(f"expected one call that holds everything, got {len(calls)}")
        if not isinstance(text := calls[0].input, str):
            return text
    else:
        text = _last_words(turn.message).strip()
    try:
        return decode_json(fenced[1] if (fenced := _FENCE.fullmatch(text)) else text)
    except ValueError as error:
        raise SchemaMismatch(f"expected JSON and nothing else ({error})") from None


def _last_words(message: Message) -> str:
    """What leads up to a provider's tool, such as "Let me search", is not the answer."""
    passages: list[list[str]] = [[]]
    for part in message.parts:
        if isinstance(part, Text):
            passages[-1].append(part.text)
        elif isinstance(part, HostedToolCall | HostedToolResult):
            passages.append([])
    return next(filter(str.strip, map("".join, reversed(passages))), "")


class _Asker:
    """One conversation about one value, held in the first way that the model supports."""

    def __init__(
        self, model: LanguageModel, request: Request, shape: _Shape, ways: Iterable[_Way]
    ) -> None:
        self._model = model
        self._request = request
        self._schema = shape.schema
        self._ways = list(ways)

    async def ask(self) -> Turn:
        """The next answer. Its usage includes that of the pauses before it."""
        usage = Usage()
        for _ in range(1 + _MAX_PAUSES):
            turn = await self._next_turn()
            usage += turn.usage
            if turn.finish != "pause":
                break
            self._add(turn.message)
        return attrs.evolve(turn, usage=usage)

    def object_to(self, turn: Turn, problem: str) -> None:
        advice = _USE_THE_TOOL
        if self._ways[0] == "native":  # not every server shows the schema to its model
            advice = f"Answer again, with only JSON that fits {encode_json(self._schema).decode()}"
        objection = f"That answer is not valid: {problem}. {advice}"
        results = [
            Failure("input_validation_error", objection, call_id=call.id, name=call.name)
            for call in turn.tool_calls
        ]
        self._add(turn.message, Message("tool", results) if results else user(objection))

    def _add(self, *messages: Message) -> None:
        self._request = self._request.evolve(messages=(*self._request.messages, *messages))

    async def _next_turn(self) -> Turn:
        while True:
            try:
                async with self._model.stream(self._phrased(self._ways[0])) as events:
                    return await complete_turn(events)
            except UnsupportedError:  # nothing was sent
                if len(self._ways) == 1:
                    raise
                del self._ways[0]

    def _phrased(self, way: _Way) -> Request:
        request = self._request
        if way == "native":
            return request.evolve(output_schema=OutputSchema(_NAME, self._schema))
        tools = (*request.tools, ToolDescriptor(_NAME, "Give the final answer.", self._schema))
        if way == "forced tool":
            return request.evolve(tools=tools, tool_choice=ForceTool(_NAME))
        return request.evolve(tools=tools, system=(*request.system, _USE_THE_TOOL))

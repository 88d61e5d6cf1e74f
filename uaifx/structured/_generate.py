"""`generate_as`: one typed answer, with repairs."""

from collections.abc import Iterable
from typing import Any, Generic, Literal, TypeAlias, TypeVar, final, overload

import attrs
from typing_extensions import TypeForm

from uaifx._frozen import frozen
from uaifx.effect import Effect, Env, Requirements, service
from uaifx.llm import (
    Failure,
    Finish,
    Json,
    JsonObject,
    LanguageModel,
    Message,
    ModelError,
    Request,
    Turn,
    UnsupportedError,
    Usage,
    user,
)
from uaifx.llm._language_model import bill_payers
from uaifx.llm._messages import summarised
from uaifx.llm._relay import Relay
from uaifx.llm._request import check_request
from uaifx.tools.schema import SchemaMismatch

from ._shape import Mode, Shape, Way, ways_to_ask

T = TypeVar("T")

Reason: TypeAlias = Literal["invalid", "truncated", "filtered"]

DEFAULT_REPAIRS = 2
_MAX_PAUSES = 10
_NEEDS_MODEL = Requirements([LanguageModel], "generate_as")
_UNFINISHED: dict[Finish, tuple[Reason, str]] = {
    "length": ("truncated", "The answer was cut short. Raise max_tokens, or ask for less."),
    "other": ("truncated", "The model stopped before it had finished."),
    "pause": ("truncated", f"The provider paused the turn more than {_MAX_PAUSES} times."),
    "content_filter": ("filtered", "The model refused, or a filter stopped its answer."),
}


@final
@frozen
class Attempt:
    """One answer of the model. `problem` says why it was not accepted."""

    turn: Turn
    problem: str | None = None


def _total_usage(attempts: Iterable[Attempt]) -> Usage:
    return sum((attempt.turn.usage for attempt in attempts), Usage())


@final
@frozen
class Structured(Generic[T]):
    """A `value` and what it took. The last attempt is the one that gave it."""

    value: T
    attempts: tuple[Attempt, ...]

    @property
    def usage(self) -> Usage:
        return _total_usage(self.attempts)


class StructuredOutputError(ModelError):
    """The model answered, but not with a value of the type. `usage` covers all `attempts`.

    `reason` is `invalid` if the repairs are used up, `truncated` if the answer hit `max_tokens` or
    stopped early, and `filtered` after a refusal. The last two are neither parsed nor repaired.
    """

    def __init__(
        self, message: str, *, reason: Reason = "invalid", attempts: Iterable[Attempt] = ()
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.attempts = tuple(attempts)
        self.usage = _total_usage(self.attempts)


@overload
def generate_as(
    request: Request, kind: TypeForm[T], *, mode: Mode = ..., repairs: int = ...
) -> Effect[T, LanguageModel]: ...
@overload
def generate_as(
    request: Request, kind: JsonObject, *, mode: Mode = ..., repairs: int = ...
) -> Effect[Json, LanguageModel]: ...
def generate_as(
    request: Request, kind: Any, *, mode: Mode = "auto", repairs: int = DEFAULT_REPAIRS
) -> Effect[Any, LanguageModel]:
    """An effect that gives the model's answer as a `kind`. Cancelling it stops the model.

    Args:
        request: It may offer the provider's own tools. For yours, use `agent(..., output=kind)`.
        kind: Any type that a tool can take, or a JSON Schema, which gives plain JSON.
        mode: `native` is the provider's JSON Schema mode, and `tool` makes the model call a tool
            named `answer`. `auto` is the first of these that the model and the schema allow.
        repairs: How often an answer that does not fit is sent back with what is wrong.

    Raises:
        StructuredOutputError: The repairs are used up, or the answer was cut short or filtered.
        UnsupportedError: The model lacks the `mode`.
    """
    detailed = generate_structured(request, kind, mode=mode, repairs=repairs)

    async def run(env: Env[LanguageModel]) -> Any:
        return (await detailed.run(env)).value

    return Effect(_NEEDS_MODEL, run)


@overload
def generate_structured(
    request: Request, kind: TypeForm[T], *, mode: Mode = ..., repairs: int = ...
) -> Effect[Structured[T], LanguageModel]: ...
@overload
def generate_structured(
    request: Request, kind: JsonObject, *, mode: Mode = ..., repairs: int = ...
) -> Effect[Structured[Json], LanguageModel]: ...
def generate_structured(
    request: Request, kind: Any, *, mode: Mode = "auto", repairs: int = DEFAULT_REPAIRS
) -> Effect[Structured[Any], LanguageModel]:
    """`generate_as`, with the attempts and their usage beside the value."""
    check_request(request)
    if repairs < 0:
        raise ValueError(f"repairs must be at least 0, not {repairs}.")
    shape, request = Shape(kind), _without_local_tools(request)
    request = request.evolve(messages=summarised(request.messages))
    ways = ways_to_ask(request, mode)

    async def run(env: Env[LanguageModel]) -> Structured[Any]:
        asker = _Asker(env, request, shape, ways)
        attempts: list[Attempt] = []
        while True:
            turn = await asker.ask()
            if turn.finish in _UNFINISHED:  # what did arrive may parse, and still be half an answer
                reason, why = _UNFINISHED[turn.finish]
                attempts.append(Attempt(turn, why))
                raise StructuredOutputError(why, reason=reason, attempts=attempts)
            try:
                return Structured(shape.value_in(turn), (*attempts, Attempt(turn)))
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
            "Nothing would run this request's tools. Use agent(..., output=...), "
            'or withhold them with tool_choice="none".'
        )
    return request


class _Asker:
    """One conversation about one value, held in the first way that the model supports."""

    def __init__(
        self, env: Env[LanguageModel], request: Request, shape: Shape, ways: Iterable[Way]
    ) -> None:
        self._env = env
        self._request = request
        self._shape = shape
        self._ways = list(ways)

    async def ask(self) -> Turn:
        """The next answer. Its usage includes that of the pauses before it."""
        usage = Usage()
        for _ in range(1 + _MAX_PAUSES):
            turn = await self._next_turn()
            bill_payers(self._env, turn)
            usage += turn.usage
            if turn.finish != "pause":
                break
            self._add(turn.message)
        return attrs.evolve(turn, usage=usage)

    def object_to(self, turn: Turn, problem: str) -> None:
        objection = f"That answer is not valid: {problem}. {self._shape.advice(self._ways[0])}"
        results = [
            Failure("input_validation_error", objection, call_id=call.id, name=call.name)
            for call in turn.tool_calls
        ]
        self._add(turn.message, Message("tool", results) if results else user(objection))

    def _add(self, *messages: Message) -> None:
        self._request = self._request.evolve(messages=(*self._request.messages, *messages))

    async def _next_turn(self) -> Turn:
        while True:
            request = self._shape.phrased(self._request, self._ways[0])
            try:
                return await Relay().ask(service(self._env, LanguageModel).stream(request))
            except UnsupportedError:  # nothing was sent
                if len(self._ways) == 1:
                    raise
                del self._ways[0]

"""`@command`: the declaration of one command."""

import inspect
from collections.abc import Awaitable, Callable
from typing import (
    Any,
    Concatenate,
    Generic,
    Never,
    ParamSpec,
    Protocol,
    Self,
    overload,
)

import attrs
from typing_extensions import TypeForm, TypeVar

from uaifx.effect._requirements import signature_of
from uaifx.llm import ToolCall

from .._context import ToolContext
from .._tool import LocalTool
from ..schema import describe
from ..schema._codec import result_codec
from ._call import Call
from ._declaration import Declaration, DeclaredErrors
from ._serving import tool_for
from ._streams import Stdio

Args = ParamSpec("Args")
A = TypeVar("A")
E = TypeVar("E", default=Never)
R = TypeVar("R")

MODEL_OUTPUT_LIMIT = 16 * 2**10


@attrs.frozen(eq=False, repr=False)
class Command(Declaration, Generic[Args, A, E]):
    """Made by `@command`. On a client it is a function that gives a `Call`."""

    def __repr__(self) -> str:
        return f"<command {self.stub.__qualname__}>"

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type, /) -> Callable[Args, Call[A, E]]: ...
    def __get__(self, instance: object, owner: type, /) -> object:
        if instance is not None:
            raise TypeError(f"{self!r} is only a declaration. Call it through client(...).")
        return self

    def handler(
        self, function: Callable[Concatenate[ToolContext[R, Any], Stdio, Args], Awaitable[A]], /
    ) -> LocalTool[R]:
        """Decorates `async def f(ctx: ToolContext[R], io: Stdio, ...)`, for `implement`.

        Raises `DefinitionMismatch` unless its other parameters and its result are the command's.
        """
        return tool_for(self, function)


class _Declare(Protocol[E]):
    def __call__(self, stub: Callable[Concatenate[Any, Args], A], /) -> Command[Args, A, E]: ...


def command(
    *,
    errors: TypeForm[E] = Never,
    stdin: bool = False,
    stdout: bool = False,
    stderr: bool = False,
    output_limit: int = MODEL_OUTPUT_LIMIT,
    timeout: float | None = None,
    idempotent: bool = False,
    needs_approval: bool | Callable[[ToolCall], bool] = False,
) -> _Declare[E]:
    """Declare a method of a `Protocol` class as a command. Its body is never run.

    `errors` is an exception class or a union of them; each is a dataclass, an attrs class, or has
    only a message. `output_limit` is how many bytes of each output a model is shown. The last three
    options are those of `@tool`, and a `timeout` includes waiting for a slow reader of an output.
    """
    if output_limit < 0:
        raise ValueError(f"output_limit must not be negative, but is {output_limit}.")

    def declare(stub: Callable[Concatenate[Any, Args], A], /) -> Command[Args, A, E]:
        parameters = [*signature_of(stub).parameters.values()]
        if inspect.iscoroutinefunction(stub) or [p.name for p in parameters[:1]] != ["self"]:
            raise TypeError(f"Declare {stub.__name__} as a plain method: def name(self, ...).")
        if stdin and any(parameter.name == "stdin" for parameter in parameters):
            raise TypeError(f"{stub.__name__} reads stdin, so no parameter can have that name.")
        signature = describe(stub, skip=1)
        return Command(
            stub,
            signature,
            inspect.Signature(parameters[1:]),
            result_codec(signature.returns),
            DeclaredErrors(errors),
            stdin,
            ("stdout",) * stdout + ("stderr",) * stderr,
            output_limit,
            {"timeout": timeout, "idempotent": idempotent, "needs_approval": needs_approval},
        )

    return declare

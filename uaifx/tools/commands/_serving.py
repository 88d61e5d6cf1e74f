"""A command's handler as an ordinary tool.

A stream that comes as a handle is used as it is. One that does not, as in a model's call, is text:
stdin among the arguments, an output in the result.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable
from inspect import Parameter
from typing import Any, NotRequired, TypedDict, TypeVar, cast

import trio

from uaifx.effect import Requirements
from uaifx.effect._nursery import leaves
from uaifx.llm import Failure, Json

from .._context import CalledTool, ToolContext, context_services
from .._errors import ToolFailure
from .._output import MAX_OUTPUT_BYTES, MAX_REASON_CHARS
from .._tool import LocalTool, Tool
from ..schema import describe
from ..schema._codec import result_codec
from ..schema._fit import why_unfit
from ._collector import Capture, at_word_ends
from ._declaration import Declaration, DefinitionMismatch
from ._pipe import holding
from ._streams import Input, Output, Stdio, Undeclared

H = TypeVar("H", Input, Output)

_JSON_GROWTH = 6  # a control byte becomes \u0000
_ROOM_FOR_NOTES = 200


class Served:
    """The `handler` of a command's tool. `implement` fills in the rest on a copy."""

    implements: tuple[str, str] | None = None
    """The names of the definition and of the command in it."""
    version = ""

    def __init__(self, command: Declaration, function: Callable[..., Awaitable[Any]]) -> None:
        functools.update_wrapper(self, command.stub)
        self.command = command
        self.function = function
        context = Parameter("_context", Parameter.POSITIONAL_ONLY, annotation=ToolContext)
        stdin = Parameter("stdin", Parameter.KEYWORD_ONLY, default="", annotation=str)
        self.__signature__ = inspect.Signature(
            [context, *command.parameters.parameters.values(), *[stdin] * command.takes_stdin]
        )

    async def __call__(self, ctx: ToolContext[Any], /, **arguments: Any) -> object:
        command = self.command
        captures = {
            n: Capture(command.output_limit) for n in command.outputs if n not in ctx.handles
        }
        io = self._streams(
            ctx, arguments.pop("stdin", "") if command.takes_stdin else None, captures
        )
        bound = command.parameters.bind(**arguments)
        bound.apply_defaults()  # the definition's, which are the ones that permissions saw
        try:
            value = await self.function(ctx, io, *bound.args, **bound.kwargs)
        except Exception as raised:
            errors = [*leaves(raised)]
            if (declared := command.errors.first_of(errors)) is not None:
                reason = command.errors.describe(declared)
            elif len(errors) == 1 and isinstance(errors[0], ToolFailure):
                reason = str(errors[0])
            elif (broken := _broken_stream(io, errors)) is not None:
                reason = f"The command stopped, because the other end of its {broken} was gone."
            else:
                raise
            return Failure("execution_error", _with_outputs(reason, captures), exception=declared)
        if not command.outputs:
            return value
        return {"result": value} | {
            name: at_word_ends(c.captured()).text for name, c in captures.items()
        }

    def _streams(
        self, ctx: ToolContext[Any], text: str | None, captures: dict[str, Capture]
    ) -> Stdio:
        def output(name: str) -> Output:
            if name in captures:
                return Output(captures[name], captures[name].abort)
            declared = name in self.command.outputs
            return _handle(ctx, name, Output) if declared else Output(Undeclared(name))

        if text is None:
            stdin = Input(Undeclared("stdin"))
        elif "stdin" in ctx.handles:
            stdin = _handle(ctx, "stdin", Input)
        else:
            stdin = Input(holding(text.encode()))
        return Stdio(stdin, output("stdout"), output("stderr"))


def tool_for(command: Declaration, function: Callable[..., Awaitable[Any]]) -> LocalTool[Any]:
    services = _check_handler(command, function)
    output, description = command.signature.returns, command.signature.description
    if command.outputs:
        fields = {"result": output} | dict.fromkeys(command.outputs, NotRequired[str])
        output = cast(Any, TypedDict)("CommandResult", fields)
        description += (
            f"\n\nOf {' and of '.join(command.outputs)}, at most {command.output_limit} bytes are "
            "shown: the start and the end."
        )
    room = len(command.outputs) * command.output_limit * _JSON_GROWTH
    options = command.options | {
        "description": description.strip(),
        "output": output,
        "requires": services,
        "max_output_bytes": MAX_OUTPUT_BYTES + room,
    }
    return Tool.make(command.signature.name, Served(command, function), **options)


def declared_error(tool: CalledTool, failure: Failure) -> Exception | None:
    """For middleware: the declared error in a command's `failure`, if it holds one."""
    served = tool.handler
    return served.command.errors.carried_by(failure) if isinstance(served, Served) else None


def check_fit(problem: str, given: Json, wanted: Json, where: str) -> None:
    if misfit := why_unfit(given, wanted, where):
        raise DefinitionMismatch(f"{problem}: {misfit}.")


def _check_handler(command: Declaration, function: Callable[..., object]) -> Requirements:
    problem = f"The handler does not fit {command.stub.__qualname__}"
    services = context_services(function, command.signature.name)
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    own, wanted = describe(function, skip=2), command.signature
    names = [*command.parameters.parameters]
    if services is None or not is_async or [*own.arguments.schema.get("properties", ())] != names:
        shape = ", ".join(["ctx: ToolContext[...]", "io: Stdio", *names])
        raise DefinitionMismatch(f"{problem}: it must be async def {own.name}({shape}).")
    check_fit(problem, wanted.arguments.schema, own.arguments.schema, "arguments")
    check_fit(problem, result_codec(own.returns).schema, command.result.schema, "result")
    return services


def _handle(ctx: ToolContext[Any], name: str, kind: type[H]) -> H:
    if not isinstance(handle := ctx.handles[name], kind):
        raise TypeError(f"The handle {name} must be an {kind.__name__}, not {type(handle)}.")
    return handle


def _broken_stream(io: Stdio, errors: list[BaseException]) -> str | None:
    if not all(isinstance(error, trio.BrokenResourceError) for error in errors):
        return None
    return next((name for name in ("stdin", "stdout", "stderr") if getattr(io, name).broke), None)


def _with_outputs(reason: str, captures: dict[str, Capture]) -> str:
    """A reason is short, so the outputs share what is left of it."""
    written = {name: capture for name, capture in captures.items() if capture.captured().size}
    share = max(0, (MAX_REASON_CHARS - len(reason)) // max(1, len(written)) - _ROOM_FOR_NOTES)
    parts = (
        f"{name}:\n{at_word_ends(capture.captured(share)).text}"
        for name, capture in written.items()
    )
    return "\n".join([reason, *parts])

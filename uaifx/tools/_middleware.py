"""Code that runs around a tool's calls."""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Never, Protocol, TypeAlias

import attrs
from typing_extensions import TypeForm, TypeVar

from uaifx._frozen import frozen
from uaifx.effect import Env, Policy, Requirements
from uaifx.llm import Failure, ToolCall, ToolResult

from ._context import ToolContext, context_services
from ._errors import ShapeMismatch
from ._handles import Handles
from ._output import Pager
from .schema import Codec, UnsupportedType
from .schema._codec import arguments_codec
from .schema._fit import why_unfit

Needs = TypeVar("Needs", covariant=True, default=Never)
R = TypeVar("R")
Inner = TypeVar("Inner")
Outer = TypeVar("Outer")


class Next(Protocol):
    """Runs the rest of the stack and the tool. What goes wrong there comes back as a `Failure`.

    It forwards `ctx.handles` unless given others, and raises `HandleConsumed` for a used one. A
    call with another name goes to that tool of the toolkit, from the top of the stack.
    """

    def __call__(
        self, call: ToolCall, handles: Handles | None = None, /
    ) -> Awaitable[ToolResult]: ...


class ProgressFilter(Protocol):
    """Changes the events of one call. It may hold some back until the call ends."""

    def feed(self, event: object) -> list[object]: ...
    def finish(self) -> list[object]: ...


@frozen
class _Mapping:
    function: Callable[[object], object]

    def feed(self, event: object) -> list[object]:
        return [self.function(event)]

    def finish(self) -> list[object]:
        return []


class Reshaping(NamedTuple):
    """What typed middleware takes from its caller, and what it gives to the tool behind it."""

    presents: Codec[Any]
    expects: Codec[Any]
    description: str | None


@frozen
class Middleware(Generic[Needs]):
    """Code that runs around the calls of local tools. Made by `@middleware` or `Middleware.typed`.

    Install it with `toolkit.wrap`, `tool.with_middleware` or `env.with_middleware`.
    """

    is_builtin: ClassVar[bool] = False
    """Built-in middleware has no time limit, and its key functions follow a rebound service."""

    name: str
    handler: Callable[[Any, ToolCall, Next], Awaitable[ToolResult]] = attrs.field(repr=False)
    requires: Requirements = attrs.field(hash=False)
    reshaping: Reshaping | None = attrs.field(default=None, repr=False)
    filters: tuple[Callable[[], ProgressFilter], ...] = attrs.field(
        default=(), repr=False, kw_only=True
    )
    """Each makes, for one call, what the events from inside pass through. Innermost first."""
    pager: Pager | None = attrs.field(default=None, repr=False, kw_only=True)
    hides: Callable[[str], str] | None = attrs.field(default=None, repr=False, kw_only=True)
    """Is applied to what is logged of a call, wherever in its stack that happens."""
    on_refusal: Callable[[Env[Any], ToolCall, Failure], None] | None = attrs.field(
        default=None, repr=False, kw_only=True
    )
    """Is told of a call that was stopped before any middleware ran."""

    def mapping_progress(self, function: Callable[[object], object]) -> "Middleware[Needs]":
        """This middleware, which also passes whatever is emitted inside it through `function`."""
        return attrs.evolve(self, filters=(*self.filters, lambda: _Mapping(function)))

    @staticmethod
    def typed(
        name: str,
        *,
        parameters: TypeForm[Inner],
        presented: TypeForm[Outer],
        handler: Callable[
            [ToolContext[R, Any], Outer, Callable[[Inner], Awaitable[ToolResult]]],
            Awaitable[ToolResult],
        ],
        description: str | None = None,
    ) -> "Middleware[R]":
        """Middleware for tools that take `parameters`, which makes them take `presented`.

        Both are classes, and may be the same. Installing it on a tool that does not accept
        `parameters` raises `ShapeMismatch`; ranges, lengths and recursive types are checked on each
        call instead. `description` replaces the tool's. It cannot be installed on an environment.
        """
        outer, inner = arguments_codec(presented), arguments_codec(parameters)
        if any(codec.schema.get("type") != "object" for codec in (outer, inner)):
            raise UnsupportedType(f"Both shapes of {name} must be classes with fields.")

        async def handle(ctx: ToolContext[R], call: ToolCall, next: Next) -> ToolResult:
            async def typed_next(arguments: Inner) -> ToolResult:
                return await next(attrs.evolve(call, input=inner.encode_input(arguments)))

            return await handler(ctx, ctx._host.arguments, typed_next)

        return Middleware(name, handle, _needs(handler, name), Reshaping(outer, inner, description))

    def installed_in(self, env: Env[Needs]) -> "Installed":
        """For `env.with_middleware`."""
        if self.reshaping is not None:
            raise TypeError(
                f"{self.name} is typed, so it fits only some tools. Install it with "
                "toolkit.wrap(..., only=[...])."
            )
        self.requires.check(env)
        return Installed(self, env)


@frozen
class Installed(Policy):
    """Environment-wide middleware, with the services that it was installed with."""

    middleware: Middleware[Any]
    env: Env[Any]


def middleware(
    handler: Callable[[ToolContext[R, Any], ToolCall, Next], Awaitable[ToolResult]],
) -> Middleware[R]:
    """Make middleware of `async def f(ctx: ToolContext[R], call, next) -> ToolResult`.

    It must return an `Ok` with a JSON value, or a `Failure`. An exception becomes a failure, as in
    a tool. Outside `next` it has the default time limit of a tool, which `ctx.waiting()` stops.
    """
    name = getattr(handler, "__name__", type(handler).__name__)
    return Middleware(name, handler, _needs(handler, name))


def _needs(handler: Callable[..., object], name: str) -> Requirements:
    requires = context_services(handler, f"middleware {name}")
    if requires is None:
        raise TypeError(f"The first parameter of {name} must be annotated ToolContext[...].")
    return requires


Merge: TypeAlias = Literal["prepend", "append", "replace"]


@frozen
class Stack:
    """The middleware of one tool, outermost first. No mode can drop the environment's."""

    own: tuple[Middleware[Any], ...] = ()
    inherited: tuple[Middleware[Any], ...] = ()
    merge: Merge = attrs.field(
        default="prepend", validator=attrs.validators.in_(("prepend", "append", "replace"))
    )

    def __attrs_post_init__(self) -> None:
        if not all(isinstance(one, Middleware) for one in self.own + self.inherited):
            raise TypeError("Middleware is made by @middleware or Middleware.typed.")

    def in_order(self) -> tuple[Middleware[Any], ...]:
        if self.merge == "replace":
            return self.own
        return self.own + self.inherited if self.merge == "prepend" else self.inherited + self.own

    def shapes(self, tool: str, handler_takes: Codec[Any]) -> tuple[Codec[Any], ...]:
        """What each middleware is given, and last what the handler is."""
        shapes = [handler_takes]
        for one in reversed(self.in_order()):
            if one.reshaping is None:
                shapes.append(shapes[-1])
                continue
            if problem := why_unfit(one.reshaping.expects.schema, shapes[-1].schema, "arguments"):
                raise ShapeMismatch(f"Middleware {one.name} does not fit {tool}: {problem}.")
            shapes.append(one.reshaping.presents)
        return tuple(reversed(shapes))

"""The four kinds of tool."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    Literal,
    Never,
    Protocol,
    Self,
    TypeAlias,
    TypedDict,
    Unpack,
    final,
    overload,
)

import attrs
from attrs.validators import ge, gt, instance_of, optional
from typing_extensions import TypeForm, TypeVar

from uaifx._frozen import frozen
from uaifx.effect import Requirements
from uaifx.effect._requirements import signature_of
from uaifx.llm import Json, JsonObject, ToolCall, ToolDescriptor

from ._context import ToolContext, context_services
from ._errors import ToolValidationError
from ._middleware import Merge, Middleware, Stack
from ._output import MAX_OUTPUT_BYTES, output_codec
from ._policy._patterns import is_predicate
from .schema import Codec, SchemaMismatch, UnsupportedType, codec_for, codec_from_schema, describe
from .schema._codec import arguments_codec

if TYPE_CHECKING:
    from ._toolkit import Toolkit
    from .commands._definition import CommandClient, Definition

C = TypeVar("C")
Needs = TypeVar("Needs", covariant=True, default=Never)
R = TypeVar("R", default=Never)
F = TypeVar("F", bound=Callable[..., object], default=Callable[..., object])

# Not overloads: both would match a function with `Any` in its signature, and mypy would then
# infer `Any` for `R`. It prefers a union's first member to a bare type variable only if the union
# holds a recursive type, which is all that `_Anything` is for.
_Anything: TypeAlias = "object | list[_Anything]"
Handler: TypeAlias = Callable[Concatenate[ToolContext[R, Any], ...], _Anything] | F
"""A function whose context, if it takes one, needs `R`."""

Shape: TypeAlias = Any
"""A type, or a JSON Schema as a dict."""

_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class ToolOptions(TypedDict, total=False):
    """The keywords that `@tool` and `Tool.make` take."""

    description: str
    """Defaults to the docstring."""
    output: Shape
    """Defaults to the return annotation."""
    timeout: float | None
    """Seconds for the handler, not counting time queued, blocked in `emit` or in `ctx.waiting()`.

    By default a call fails after an hour without a sign of life: an event, a nested call, or the
    use of a byte stream. `math.inf` means no limit.
    """
    emit_buffer: int
    """How many events a call may have waiting before `emit` blocks."""
    max_output_bytes: int
    """Of a larger result a model reads only the start. Attached text files count too."""
    strict: bool
    """Ask the provider to hold the arguments to the schema, where it can."""
    needs_approval: bool | Callable[[ToolCall], bool]
    """Whether a call must be approved first. A function sees the arguments as rules do."""
    idempotent: bool
    """Running a call twice does no harm, so it may be retried, cached, or rerun after a crash."""
    requires: Requirements
    """Services that are known only at run time, besides those that the context declares."""
    inner: "Mapping[str, Tool[Any]]"
    """The toolkit that the handler runs, as a sub-agent does. Rules are checked against it too."""


@frozen(repr=False, eq=False)
class Tool(Generic[Needs]):
    """A value that a model can call. `kind` is `local`, `provider`, `signal` or `interaction`."""

    kind: ClassVar[str]
    descriptor: ToolDescriptor
    arguments: Codec[Any]
    source: str
    """Where it was defined, for error messages."""

    def __attrs_post_init__(self) -> None:
        if self.kind != "provider" and not _LEGAL_NAME.fullmatch(self.name):
            raise ValueError(
                f"The tool name {self.name!r} must be at most 64 of A-Z, a-z, 0-9, _ and -, and "
                "start with a letter or _."
            )

    def __repr__(self) -> str:
        return f"<{self.kind} tool {self.name!r}>"

    @property
    def name(self) -> str:
        return self.descriptor.name

    @property
    def description(self) -> str:
        return self.descriptor.description

    @property
    def requires(self) -> Requirements:
        return Requirements()

    def decode_args(self, input: Json) -> Any:
        """Check a call's `input` and convert it. Raises `ToolValidationError`."""
        try:
            return self.arguments.decode(input)
        except SchemaMismatch as mismatch:
            raise ToolValidationError(f"Invalid arguments for {self.name}: {mismatch}") from None

    def renamed(self, name: str) -> Self:
        """A copy that a model calls by `name`."""
        return attrs.evolve(self, descriptor=attrs.evolve(self.descriptor, name=name))

    @staticmethod
    def make(
        name: str,
        handler: Handler[R, F],
        *,
        parameters: Shape = None,
        **options: Unpack[ToolOptions],
    ) -> "LocalTool[R]":
        """A local tool, as `@tool` makes one.

        With `parameters`, a class or a JSON Schema, `handler` gets the arguments as one value,
        after its `ToolContext` if it takes one. Without, its signature gives the schema.
        """
        if inspect.isasyncgenfunction(handler) or inspect.isgeneratorfunction(handler):
            raise TypeError(f"The tool {name} is a generator. Return its result; use ctx.emit.")
        services = context_services(handler, name)
        contexts = int(services is not None)
        if parameters is None:
            signature = describe(handler, skip=contexts)
            arguments = signature.arguments
        else:
            signature = describe(handler, skip=sys.maxsize)
            arguments = _arguments_codec(name, parameters)
            _check_takes(name, handler, contexts + 1)
        try:
            output = output_codec(options.get("output", signature.returns))
        except UnsupportedType as error:
            raise UnsupportedType(f"The output of {name}: {error}") from None
        descriptor = ToolDescriptor(
            name,
            options.get("description", signature.description),
            arguments.schema,
            strict=options.get("strict", False),
        )
        return LocalTool(
            descriptor,
            arguments,
            _source_of(handler),
            handler=handler,
            shapes=(arguments,),
            own_description=descriptor.description,
            output=output,
            services=(services or Requirements()) | options.get("requires", Requirements()),
            takes_context=services is not None,
            takes_keywords=parameters is None,
            **{k: v for k, v in options.items() if k not in _DESCRIBING},  # type: ignore[arg-type]
        )

    @staticmethod
    def provider(name: str, *, provider: str, config: JsonObject | None = None) -> "ProviderTool":
        """A tool that `provider` runs itself, such as its web search. It never runs here."""
        descriptor = ToolDescriptor(name, provider=provider, config=config or {})
        return ProviderTool(descriptor, codec_for(Any), f"provider {provider}")

    @staticmethod
    def signal(name: str, *, description: str = "", parameters: Shape = None) -> "SignalTool":
        """A call that ends the run as `signalled`, and hands its arguments to your code."""
        arguments = _arguments_codec(name, parameters)
        descriptor = ToolDescriptor(name, description, arguments.schema)
        return SignalTool(descriptor, arguments, "Tool.signal")

    @staticmethod
    def interaction(
        name: str, *, description: str = "", parameters: Shape = None, answer: Shape = str
    ) -> "InteractionTool":
        """A call that suspends the run until someone gives an `answer` of that shape."""
        arguments = _arguments_codec(name, parameters)
        descriptor = ToolDescriptor(name, description, arguments.schema)
        return InteractionTool(descriptor, arguments, "Tool.interaction", _codec(answer))

    if TYPE_CHECKING:  # `uaifx.tools.commands` builds on this module, and adds these two

        @staticmethod
        def definition(
            name: str, commands: TypeForm[C], *, version: str = "1.0"
        ) -> "Definition[C]":
            """The same as `uaifx.tools.commands.definition`."""

        @staticmethod
        def client(definition: "Definition[C]", toolkit: "Toolkit[R]") -> "CommandClient[C, R]":
            """The same as `uaifx.tools.commands.client`."""


_DESCRIBING = ("description", "output", "strict", "requires")


@final
@frozen(repr=False, eq=False, kw_only=True)
class LocalTool(Tool[Needs]):
    """Runs here. `handler` is the function as it was written, so a test can call it directly."""

    kind: ClassVar[Literal["local"]] = "local"
    handler: Callable[..., Any]
    output: Codec[Any]
    services: Requirements
    """What the handler itself needs."""
    takes_context: bool
    takes_keywords: bool
    own_description: str
    stack: Stack = attrs.Factory(Stack)
    middleware: tuple[Middleware[Any], ...] = ()
    """The stack in order, outermost first."""
    shapes: tuple[Codec[Any], ...]
    """The arguments that each middleware takes, and last those of the handler."""
    needs_approval: bool | Callable[[ToolCall], bool] = False
    idempotent: bool = attrs.field(default=False, validator=instance_of(bool))
    inner: Mapping[str, Tool[Any]] = attrs.Factory(dict)
    timeout: float | None = attrs.field(default=None, validator=optional(gt(0)))
    emit_buffer: int = attrs.field(default=16, validator=ge(0))
    max_output_bytes: int = attrs.field(default=MAX_OUTPUT_BYTES, validator=gt(0))

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if callable(self.needs_approval) and not is_predicate(self.needs_approval):
            raise TypeError("needs_approval is a bool, or a sync function of a ToolCall.")

    @functools.cached_property
    def is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, (self.handler, type(self.handler).__call__)))

    @property
    def requires(self) -> Requirements:
        own = Requirements(self.services, self.name)
        return Requirements.union([own, *(one.requires for one in self.middleware)])

    def with_middleware(
        self, middleware: Middleware[R], *, merge: Merge | None = None
    ) -> "LocalTool[Needs | R]":
        """Add to the tool's own list, outside what it has.

        `merge` places that list outside what the tool inherits from `toolkit.wrap` (`prepend`, the
        default), inside it (`append`), or instead of it (`replace`).
        """
        own = (middleware, *self.stack.own)
        return self._restacked(Stack(own, self.stack.inherited, merge or self.stack.merge))

    def _inheriting(self, middleware: Middleware[Any]) -> "LocalTool[Any]":
        inherited = (middleware, *self.stack.inherited)
        return self._restacked(attrs.evolve(self.stack, inherited=inherited))

    def _restacked(self, stack: Stack) -> "LocalTool[Any]":
        ordered, shapes = stack.in_order(), stack.shapes(self.name, self.shapes[-1])
        described = (one.reshaping.description for one in ordered if one.reshaping)
        descriptor = attrs.evolve(
            self.descriptor,
            description=next(filter(None, described), self.own_description),
            parameters=shapes[0].schema,
        )
        return attrs.evolve(
            self,
            descriptor=descriptor,
            arguments=shapes[0],
            stack=stack,
            middleware=ordered,
            shapes=shapes,
        )


@final
@frozen(repr=False, eq=False)
class ProviderTool(Tool[Never]):
    """Its provider and configuration are on its `descriptor`."""

    kind: ClassVar[Literal["provider"]] = "provider"


@final
@frozen(repr=False, eq=False)
class SignalTool(Tool[Never]):
    """Made by `Tool.signal`. It has no handler: a valid call ends the run as `signalled`."""

    kind: ClassVar[Literal["signal"]] = "signal"


@final
@frozen(repr=False, eq=False)
class InteractionTool(Tool[Never]):
    """Made by `Tool.interaction`. It has no handler: a call waits for someone's answer."""

    kind: ClassVar[Literal["interaction"]] = "interaction"
    answer: Codec[Any]


AnyTool: TypeAlias = LocalTool[Needs] | ProviderTool | SignalTool | InteractionTool
"""The union that type checkers narrow by `kind`. A toolkit's values have this type."""


class _Decorator(Protocol):
    def __call__(self, function: Handler[R, F], /) -> LocalTool[R]: ...


@overload
def tool(function: Handler[R, F], /) -> LocalTool[R]: ...
@overload
def tool(*, name: str | None = None, **options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(
    function: Callable[..., object] | None = None,
    /,
    *,
    name: str | None = None,
    **options: Unpack[ToolOptions],
) -> LocalTool[Any] | _Decorator:
    """Make a local tool of a function; its signature and docstring describe it to the model.

    ```python
    @tool(timeout=10, idempotent=True)
    async def price(item: str) -> int:
        return await catalog.price_of(item)
    ```

    It also takes bound methods, partials and callable objects. The function may take a
    `ToolContext` first. A sync one runs in a thread. A thread cannot be killed, so when its call is
    cancelled or times out it runs on, and its result is thrown away.

    Args:
        name: At most 64 of `A-Z a-z 0-9 _ -`, starting with a letter or `_`. It defaults to the
            function's.
        options: See `ToolOptions`.

    Raises:
        UnsupportedType: If a parameter or the result cannot be written as JSON.
    """
    if not (function is None or callable(function)):
        raise TypeError(f"tool takes a function, not {function!r}. To name one, pass name=.")

    def decorate(function: Callable[..., object], /) -> LocalTool[Any]:
        named = function if hasattr(function, "__name__") else getattr(function, "func", function)
        own_name = getattr(named, "__name__", type(named).__name__)
        return Tool.make(name or own_name, function, **options)

    return decorate if function is None else decorate(function)


def _codec(shape: Shape) -> Codec[Any]:
    return codec_from_schema(shape) if isinstance(shape, dict) else codec_for(shape)


def _arguments_codec(name: str, parameters: Shape) -> Codec[Any]:
    if parameters is None:
        return describe(lambda: None).arguments
    is_raw = isinstance(parameters, dict)
    codec = codec_from_schema(parameters) if is_raw else arguments_codec(parameters)
    if codec.schema.get("type") != "object":
        raise UnsupportedType(
            f"The parameters of {name} must be an object: a class with fields, or a JSON Schema "
            'with "type": "object".'
        )
    return codec


def _check_takes(name: str, handler: Callable[..., object], count: int) -> None:
    try:
        signature_of(handler).bind(*[None] * count)
    except TypeError as error:
        raise TypeError(
            f"With parameters=, the handler of {name} must take the arguments as one value, after "
            f"its ToolContext if it has one: {error}."
        ) from None


def _source_of(handler: object) -> str:
    while isinstance(handler, functools.partial):
        handler = handler.func
    named: Any = handler if hasattr(handler, "__qualname__") else type(handler)
    return f"{named.__module__}.{named.__qualname__}"

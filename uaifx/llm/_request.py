"""One request, in words that belong to no provider."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, Unpack, final

import attrs

from uaifx._frozen import frozen

from ._json import JsonObject
from ._memo import Memoizing
from ._messages import Message, user
from ._model import Model
from ._parts import CacheHint, Text


@frozen
class ToolDescriptor(Memoizing):
    """A tool as the model sees it. With a `provider`, that provider runs it, given `config`."""

    name: str
    description: str = ""
    parameters: JsonObject = attrs.field(
        factory=lambda: {"type": "object", "properties": {}}, hash=False
    )
    strict: bool = attrs.field(default=False, kw_only=True)
    provider: str | None = attrs.field(default=None, kw_only=True)
    config: JsonObject = attrs.field(factory=dict, kw_only=True, hash=False, repr=False)


class DescribesTools(Protocol):
    """What `tools=` needs of a `Toolkit`."""

    def descriptors(self) -> tuple[ToolDescriptor, ...]: ...


@final
@frozen
class ForceTool:
    """The `tool_choice` that makes the model call one tool."""

    name: str


ToolChoice: TypeAlias = Literal["auto", "none", "required"] | ForceTool
Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@final
@frozen
class OutputSchema:
    """Holds the answer's text to a JSON Schema, in the provider's native mode."""

    name: str
    schema: JsonObject = attrs.field(hash=False)


class RequestOptions(TypedDict, total=False):
    """The keywords that `Request` and `evolve` share."""

    system: str | Message | Iterable[str | Text | CacheHint] | None
    prompt: str | Message | None
    messages: Iterable[Message]
    tools: DescribesTools | Iterable[ToolDescriptor] | None
    tool_choice: ToolChoice | None
    parallel_tool_calls: bool | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Iterable[str]
    reasoning: Effort | int | None
    output_schema: OutputSchema | None
    provider_options: Mapping[str, JsonObject]
    headers: Mapping[str, str]


def _as_system(
    value: str | Message | Iterable[str | Text | CacheHint] | None,
) -> tuple[Text | CacheHint, ...]:
    if not value:
        return ()
    parts = value.parts if isinstance(value, Message) else value
    return Message("system", parts).parts  # type: ignore[return-value]  # the role checks them


def _as_descriptors(
    tools: DescribesTools | Iterable[ToolDescriptor] | None,
) -> tuple[ToolDescriptor, ...]:
    if hasattr(tools, "descriptors"):
        return tools.descriptors()  # type: ignore[union-attr]
    return _tuple_of(ToolDescriptor, tools or (), "tools= takes a Toolkit, as in Toolkit.make(...)")


def _as_messages(messages: Iterable[Message]) -> tuple[Message, ...]:
    return _tuple_of(Message, messages, "messages= takes values such as user(...)")


def _tuple_of(kind: type, values: Iterable[Any], advice: str) -> tuple[Any, ...]:
    checked = tuple(values)
    for found in set(map(type, checked)):
        if not issubclass(found, kind):
            raise TypeError(f"{advice}, not a {found.__name__}.")
    return checked


def _as_stop(stop: str | Iterable[str]) -> tuple[str, ...]:
    return (stop,) if isinstance(stop, str) else tuple(stop)


def _one_of(words: Any, other: type, advice: str) -> Any:
    def check(_request: object, field: "attrs.Attribute[Any]", value: object) -> None:
        if value is not None and value not in words and type(value) is not other:
            raise ValueError(f"{field.name} is {', '.join(words)} or {advice}; not {value!r}.")

    return check


def _optional(kinds: type | tuple[type, ...], wanted: str) -> Any:
    def check(_request: object, field: "attrs.Attribute[Any]", value: object) -> None:
        if value is not None and not isinstance(value, kinds):
            raise TypeError(f"{field.name} takes {wanted}, not a {type(value).__name__}.")

    return check


@final
@frozen(init=False)
class Request:
    """What to ask of which model. A setting that is left out has the provider's default.

    Args:
        model: Made by `model("provider:id")`.
        system (str): The instructions: a string, or several parts.
        messages (Iterable[Message]): The history so far.
        prompt (str | Message): Is appended to `messages`, as a user message if it is a string.
        tools (Toolkit): Or `ToolDescriptor`s. `agent` sets them from its toolkit.
        tool_choice (ToolChoice): `"auto"`, `"none"`, `"required"` or `ForceTool(name)`.
        parallel_tool_calls (bool): Whether one turn may make several calls.
        max_tokens (int): The most tokens of the answer.
        temperature (float): As the provider defines it.
        top_p (float): As the provider defines it.
        stop (str | Iterable[str]): Text at which the model stops.
        reasoning (Effort | int): An effort from `"none"` to `"max"`, or a budget in tokens.
        output_schema (OutputSchema): For the provider's JSON Schema mode. `generate_as` sets it.
        provider_options (Mapping[str, JsonObject]): Native fields by provider or protocol, as in
            `{"groq": {"seed": 1}}`. Objects merge, and `None` removes a field.
        headers (Mapping[str, str]): Extra HTTP headers, for whichever provider is used.
    """

    model: Model = attrs.field()
    system: tuple[Text | CacheHint, ...] = attrs.field(default=(), converter=_as_system)
    messages: tuple[Message, ...] = attrs.field(default=(), converter=_as_messages)
    tools: tuple[ToolDescriptor, ...] = attrs.field(default=(), converter=_as_descriptors)
    tool_choice: ToolChoice | None = attrs.field(
        default=None, validator=_one_of(("auto", "none", "required"), ForceTool, "ForceTool(name)")
    )
    parallel_tool_calls: bool | None = None
    max_tokens: int | None = attrs.field(default=None, validator=_optional(int, "a whole number"))
    temperature: float | None = attrs.field(
        default=None, validator=_optional((int, float), "a number")
    )
    top_p: float | None = attrs.field(default=None, validator=_optional((int, float), "a number"))
    stop: tuple[str, ...] = attrs.field(default=(), converter=_as_stop)
    reasoning: Effort | int | None = attrs.field(
        default=None,
        validator=_one_of(Effort.__args__, int, "a number of tokens"),  # type: ignore[attr-defined]
    )
    output_schema: OutputSchema | None = attrs.field(
        default=None,
        validator=_optional(
            OutputSchema, "OutputSchema(name, schema), which generate_as makes from a type"
        ),
    )
    provider_options: Mapping[str, JsonObject] = attrs.field(factory=dict, hash=False, repr=False)
    headers: Mapping[str, str] = attrs.field(factory=dict, hash=False, repr=False)
    metering: Any = attrs.field(default=None, eq=False, repr=False)
    """The budgets and throttles that it has passed. It is ours, and `evolve` keeps it."""

    @model.validator
    def _check_model(self, _field: object, value: object) -> None:
        if not isinstance(value, Model):
            raise TypeError('A request starts with a model, as in Request(model("provider:id")).')

    @provider_options.validator
    def _check_options(self, _field: object, options: Mapping[str, object]) -> None:
        if not all(isinstance(fields, Mapping) for fields in options.values()):
            raise TypeError('provider_options go by provider, as in {"groq": {"seed": 1}}.')

    def __init__(self, model: Model, **options: Unpack[RequestOptions]) -> None:
        if (prompt := options.pop("prompt", None)) is not None:
            last = prompt if isinstance(prompt, Message) else user(prompt)
            options["messages"] = (*options.get("messages", ()), last)
        self.__attrs_init__(model, **options)  # type: ignore[misc]

    def evolve(self, *, model: Model | None = None, **changes: Unpack[RequestOptions]) -> "Request":
        """A copy with other values. `prompt=` adds a message; it does not replace the last one."""
        return attrs.evolve(self, model=model or self.model, **changes)  # type: ignore[misc]


def check_request(request: Request) -> None:
    if not isinstance(request, Request):
        raise TypeError(
            f"Expected a Request, as in Request(model, prompt=...); not a {type(request).__name__}."
        )

"""Writes the source of a typed client for a toolkit, and holds what that source imports."""

import builtins
import textwrap
from collections.abc import Awaitable, Callable
from keyword import iskeyword
from typing import Any, Generic, TypeVar, final

import attrs

from uaifx.effect import Env
from uaifx.llm import Document, Failure, Image, JsonObject
from uaifx.tools import LocalTool, Toolkit
from uaifx.tools.commands import ToolRuntimeError

from ._source import (
    Field,
    NameScope,
    SchemaTypes,
    docstring,
    is_plain_name,
    snake_case,
    string_literal,
)
from ._types import McpError

R = TypeVar("R")
T = TypeVar("T", covariant=True)

_HEADER = '''\
"""A typed client, written by uaifx. To change it, generate it again."""

# ruff: noqa: E501, F401, RUF001, RUF002, UP013

from __future__ import annotations

from types import EllipsisType
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from uaifx.integrations.mcp import Reply, TypedClient'''

_IMPORTED = (
    *("Any", "EllipsisType", "Literal", "NotRequired", "Reply", "TypeAlias", "TypedClient"),
    *("TypedDict", "annotations"),
)
# A method of such a name would hide the type from the annotations of the other methods.
_BUILTIN_TYPES = ("bool", "dict", "float", "int", "list", "str")
_OPEN_ENDED = ("anyOf", "oneOf", "patternProperties")


@final
@attrs.frozen
class Reply(Generic[T]):
    """A tool's structured content, or else its text, and the files that came with it."""

    value: T
    attachments: tuple[Image | Document, ...] = ()


class TypedClient:
    """The base of a generated client. Its calls pass through `env`'s middleware and permissions.

    A call that fails raises `ToolRuntimeError`. Cancelling a call cancels the tool.
    """

    def __init__(
        self,
        toolkit: Toolkit[R],
        env: Env[R],
        *,
        on_progress: Callable[[object], Awaitable[object]] | None = None,
    ) -> None:
        toolkit.requires.check(env)
        self._toolkit: Toolkit[Any] = toolkit
        self._env: Env[Any] = env
        self._on_progress = on_progress

    async def _call(self, name: str, arguments: JsonObject) -> Reply[Any]:
        given = {key: value for key, value in arguments.items() if value is not ...}
        result = await self._toolkit.call(self._env, name, given, on_progress=self._on_progress)
        if isinstance(result, Failure):
            raise ToolRuntimeError(name, result.kind, result.reason) from result.exception
        return Reply(result.value, result.attachments)


def generate_client(toolkit: Toolkit[Any], *, class_name: str = "Tools") -> str:
    """The source of a module whose class has a typed method for each local tool. Save it as UTF-8.

    Each tool is a method with keyword arguments: `from` becomes `from_`, and `max-size` becomes
    `max_size`. Objects are `TypedDict`s and enums are `Literal`s. A result without an output schema
    is `Any`, and so is whatever Python's types cannot say. A server's text appears only in escaped
    strings, and in names that are reduced to ASCII letters, digits and `_`.

    The same tools give the same source, in whatever order they come.

    Raises:
        McpError: `class_name` is not a name that the class can have.
    """
    unavailable = {*_IMPORTED, *dir(builtins)}
    if not is_plain_name(class_name) or iskeyword(class_name) or class_name in unavailable:
        raise McpError(f"{class_name!r} cannot be the name of the class.")
    tools = {name: tool for name, tool in sorted(toolkit.items()) if isinstance(tool, LocalTool)}
    type_names = NameScope([*_IMPORTED, class_name])
    method_names = NameScope(_BUILTIN_TYPES).claim_all(
        {one: snake_case(one, "tool") for one in tools}
    )
    definitions: list[str] = []
    methods = [
        _method(method_names[name], tool, type_names, definitions) for name, tool in tools.items()
    ]
    about = (
        f'    """Make it as `{class_name}(toolkit, env)`. Arguments left at `...` are not sent."""'
    )
    client = "\n\n".join([f"class {class_name}(TypedClient):\n{about}", *methods])
    return "\n\n".join([_HEADER, *definitions]) + f"\n\n\n{client}\n"


def _method(name: str, tool: LocalTool[Any], type_names: NameScope, definitions: list[str]) -> str:
    inputs = SchemaTypes(tool.descriptor.parameters, name, type_names, definitions)
    schema = inputs.merged(tool.descriptor.parameters)
    fields = inputs.fields(schema, name)
    inputs.write_records()
    outputs = SchemaTypes(tool.output.schema, f"{name} result", type_names, definitions)
    result = outputs.annotation(tool.output.schema, f"{name} result")
    outputs.write_records()

    scope = NameScope(["self"])
    keywords = scope.claim_all({field.name: _keyword(field.name) for field in fields})
    parameters = [_parameter(keywords[field.name], field) for field in fields]
    entries = [f"{string_literal(field.name)}: {keywords[field.name]}" for field in fields]
    parameters = ["self", "/", *(["*"] if fields else []), *parameters]
    if _takes_more(schema):
        more = scope.claim("more")
        parameters.append(f"**{more}: Any")
        entries.append(f"**{more}")

    notes = "".join(
        f"\n    {keywords[field.name]}: {textwrap.indent(field.about, ' ' * 8).lstrip()}"
        for field in fields
        if field.about
    )
    about = tool.description.strip() + (f"\n\nArgs:{notes}" if notes else "")
    return "\n".join(
        [
            f"    async def {name}(",
            *(f"        {parameter}," for parameter in parameters),
            f"    ) -> Reply[{result}]:",
            *([docstring(about, " " * 8)] if about else []),
            "        return await self._call(",
            f"            {string_literal(tool.name)},",
            f"            {{{', '.join(entries)}}},",
            "        )",
        ]
    )


def _keyword(key: str) -> str:
    return key if is_plain_name(key) else snake_case(key, "argument")


def _parameter(keyword: str, field: Field) -> str:
    return f"{keyword}: {field.annotation}{'' if field.required else ' | EllipsisType = ...'}"


def _takes_more(schema: JsonObject) -> bool:
    """Whether the tool is meant to get arguments that it does not name."""
    unnamed = schema.get("additionalProperties", not schema["properties"])
    return unnamed is not False or any(keyword in schema for keyword in _OPEN_ENDED)

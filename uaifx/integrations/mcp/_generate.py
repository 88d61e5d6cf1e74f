"""Writes the source of a typed client for a toolkit."""

import builtins
import textwrap
from keyword import iskeyword
from typing import Any

from uaifx.llm import JsonObject
from uaifx.tools import LocalTool, Toolkit

from ._annotations import Field, Types
from ._source import Names, docstring, is_plain_name, snake_case, string_literal
from ._types import McpError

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


def generate_client(toolkit: Toolkit[Any], *, class_name: str = "Tools") -> str:
    """The source of a module whose class has a typed method for each local tool. Save it as UTF-8.

    The same tools give the same source, in whatever order they come.
    """
    unavailable = {*_IMPORTED, *dir(builtins)}
    if not is_plain_name(class_name) or iskeyword(class_name) or class_name in unavailable:
        raise McpError(f"{class_name!r} cannot be the name of the class.")
    tools = {name: tool for name, tool in sorted(toolkit.items()) if isinstance(tool, LocalTool)}
    type_names = Names([*_IMPORTED, class_name])
    method_names = Names(_BUILTIN_TYPES).claim_all({one: snake_case(one, "tool") for one in tools})
    definitions: list[str] = []
    methods = [
        _method(method_names[name], tool, type_names, definitions) for name, tool in tools.items()
    ]
    about = (
        f'    """Make it as `{class_name}(toolkit, env)`. Arguments left at `...` are not sent."""'
    )
    client = "\n\n".join([f"class {class_name}(TypedClient):\n{about}", *methods])
    return "\n\n".join([_HEADER, *definitions]) + f"\n\n\n{client}\n"


def _method(name: str, tool: LocalTool[Any], type_names: Names, definitions: list[str]) -> str:
    inputs = Types(tool.descriptor.parameters, name, type_names, definitions)
    schema = inputs.merged(tool.descriptor.parameters)
    fields = inputs.fields(schema, name)
    inputs.write_records()
    outputs = Types(tool.output.schema, f"{name} result", type_names, definitions)
    result = outputs.annotation(tool.output.schema, f"{name} result")
    outputs.write_records()

    scope = Names(["self"])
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

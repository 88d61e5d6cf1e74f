"""What comes out of a call: any progress, then one result that a history can hold."""

import types
import typing
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any, TypeAlias, final

import attrs

from uaifx.llm import Document, Failure, Image, Ok, ToolResult

from .schema import Codec, codec_for, codec_from_schema
from .schema._codec import result_codec

MAX_REASON_CHARS = 8000

_MEDIA = (Image, Document)
ANY_VALUE: Codec[Any] = codec_for(Any)


@final
@attrs.frozen
class ToolProgress:
    """`event` is what the tool passed to `ctx.emit`. The model never sees it."""

    event: object
    call_id: str = attrs.field(kw_only=True)
    name: str = attrs.field(kw_only=True)


@final
@attrs.frozen
class ToolOutput:
    """`result` is `Ok` or `Failure`; both carry the `call_id` and the tool's `name`."""

    result: ToolResult


ToolEvent: TypeAlias = ToolProgress | ToolOutput
"""What `Toolkit.run` gives."""


def output_codec(output: Any) -> Codec[Any]:
    """For a return annotation or a JSON Schema. Files and ready results have no schema."""
    if isinstance(output, dict):
        return codec_from_schema(output)
    if typing.get_origin(output) in (Awaitable, Coroutine):  # a plain function that delegates
        output = (Any, *typing.get_args(output))[-1]
    if typing.get_origin(meant := _meaning(output)) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(meant) if member is not Failure]
        if Failure in typing.get_args(meant):  # `Weather | Failure`
            output = typing.Union[tuple(members)]  # noqa: UP007
    if output in (typing.Never, typing.NoReturn) or _mentions(output, (*_MEDIA, Ok, Failure)):
        return ANY_VALUE
    return result_codec(output)


def _meaning(annotation: Any) -> Any:
    """What an alias stands for. One that cannot be resolved is left for the codec to report."""
    with suppress(NameError):
        if type(annotation).__name__ == "TypeAliasType":
            return annotation.__value__
    return annotation


def _mentions(annotation: Any, kinds: tuple[type, ...], outer: tuple[Any, ...] = ()) -> bool:
    if annotation in outer:  # a recursive alias
        return False
    meant = _meaning(annotation)
    parts = typing.get_args(meant)
    return meant in kinds or any(_mentions(part, kinds, (*outer, annotation)) for part in parts)


def encode_output(value: object, codec: Codec[Any]) -> ToolResult:
    """Raises `SchemaMismatch` if `value` does not fit `codec`."""
    if isinstance(value, Failure):
        if len(reason := str(value.reason)) > MAX_REASON_CHARS:
            reason = reason[:MAX_REASON_CHARS] + "..."
        return Failure(value.kind, reason, exception=value.exception)
    if isinstance(value, Ok):
        value = value.whole() if value.whole else value  # it is cut again at the end of this call
        return Ok(codec.encode(value.value), attachments=value.attachments)
    items = [value] if isinstance(value, _MEDIA) else value
    if isinstance(items, list | tuple) and (files := [v for v in items if isinstance(v, _MEDIA)]):
        rest = [item for item in items if not isinstance(item, _MEDIA)]
        value = rest[0] if len(rest) == 1 else rest or "See the attached files."
        return Ok(codec.encode(value), attachments=files)
    return Ok(codec.encode(value))

"""What comes out of a call: any progress, then one result that a history can hold."""

import types
import typing
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias, final

import attrs

from uaifx._frozen import frozen
from uaifx.llm import Document, Failure, Image, Ok, ToolResult, encode_json

from ._whole import Blob, is_text, keep_whole, value_as_text, with_text_files
from .schema import Codec, codec_from_schema
from .schema._codec import result_codec

MAX_OUTPUT_BYTES = 256 * 2**10
MAX_ATTACHMENT_BYTES = 20 * 2**20
MAX_REASON_CHARS = 8000
PAGE_BYTES = 16 * 2**10

_NOTE_BYTES = 300
_MEDIA = (Image, Document)
ANY_VALUE = result_codec(Any)


@final
@frozen
class ToolProgress:
    """`event` is what the tool passed to `ctx.emit`. The model never sees it."""

    event: object
    call_id: str = attrs.field(kw_only=True)
    name: str = attrs.field(kw_only=True)


@final
@frozen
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


class Pager(NamedTuple):
    """How middleware lets the model read on in a result that is cut, with a `tool` of its own."""

    limit: int
    keep: Callable[[Blob, int], str]
    """Tells the model how to go on at an offset."""
    tool: Any


def cut_to_fit(result: Ok, limit: int, pager: Pager | None) -> Ok:
    """`result` if it is small enough for a model. Otherwise its start, which leads to the whole."""
    limit = min(limit, pager.limit) if pager else limit
    read, attached, files = len(encode_json(result.value)), 0, result.attachments
    for file in files:
        attached += (size := len(file.data or b""))
        read += size if is_text(file) else 0
    if read <= limit and attached <= MAX_ATTACHMENT_BYTES:
        return result
    whole, text, notes = keep_whole(result), value_as_text(result), []
    if read <= limit:
        start = text.decode()
    else:
        text, files = with_text_files(text, result), tuple(f for f in files if not is_text(f))
        room = max(limit - _NOTE_BYTES, limit // 2)
        start = text[: min(room, PAGE_BYTES)].decode(errors="ignore")
        while start and len(encode_json(start)) > room:  # escapes take room too
            start = start[: len(start) * 3 // 4]
        shown = len(start.encode())
        notes.append(f"The tool ran, and this is only the start of its {len(text)} bytes.")
        notes.append(
            pager.keep(whole.text, shown) if pager and whole else "Ask for less at a time."
        )
    if attached > MAX_ATTACHMENT_BYTES:
        notes.append(f"The attached files have {attached} bytes, which is too much to show.")
        files = ()
    value = f"{start}\n[{' '.join(notes)}]"
    return attrs.evolve(result, value=value, attachments=files, whole=whole)

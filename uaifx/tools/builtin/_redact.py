"""Keeps secrets out of what tools give back."""

import codecs
import copy
import dataclasses
import operator
import re
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, Never

import attrs
import trio

from uaifx.effect import Requirements, Secret
from uaifx.llm import Document, Image, Json, JsonObject, Ok, ToolCall, ToolResult

from .._context import ToolContext
from .._hiding import without_secrets
from .._middleware import Middleware, Next
from .._output import MAX_REASON_CHARS
from ..commands import Output
from ._common import Builtin
from ._masking import Mask, Masking


def redact(
    *secrets: str | Secret | re.Pattern[str], replacement: str = "<redacted>"
) -> Middleware[Never]:
    """Replace `secrets` in values, keys, failures, text attachments, output, progress and logs.

    A string is matched literally, and also as JSON and URLs spell it. This stops accidents: a
    model that can run code can encode a secret in some other way. If the call is cancelled, what
    a stream was holding back is dropped.
    """
    mask = Mask(secrets, replacement)

    async def handle(ctx: ToolContext, call: ToolCall, next: Next) -> ToolResult:
        streams = {
            name: _MaskedStream(mask, one)
            for name, one in ctx.handles.items()
            if isinstance(one, Output)
        }
        outputs = {name: Output(stream, stream.abort) for name, stream in streams.items()}
        result = await next(call, {**ctx.handles, **outputs})
        for stream in streams.values():
            with suppress(trio.BrokenResourceError):  # the reader has left
                await stream.flush()
        return _in_result(mask, result)

    layer: Middleware[Never] = Builtin("redact", handle, Requirements(), hides=mask.in_message)
    return layer.mapping_progress(partial(_in_event, mask))


class _MaskedStream(trio.abc.SendStream):
    """Holds back what may turn out to be a secret. Bytes that are not UTF-8 pass unchanged."""

    def __init__(self, mask: Mask, output: Output) -> None:
        self._mask = mask
        self._output = output
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._masking: Masking | None = Masking(mask)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if self._masking is None:
            raise trio.ClosedResourceError("This stream was closed.")
        await self._send(self._masking.feed(self._decoder.decode(bytes(data))))

    async def wait_send_all_might_not_block(self) -> None:
        await self._output.wait_send_all_might_not_block()

    async def flush(self) -> None:
        masking, self._masking = self._masking, None
        if masking is not None and (rest := masking.finish(self._decoder.decode(b"", final=True))):
            await self._send(rest)

    async def aclose(self) -> None:
        # If the flush is cancelled, the output stays open and fails with the call.
        with suppress(trio.BrokenResourceError):
            await self.flush()
        await self._output.aclose()

    def abort(self, reason: str) -> None:
        self._masking = None
        self._output.abort(self._mask.apply(reason))

    async def _send(self, text: str) -> None:
        await self._output.send_all(text.encode("utf-8", "surrogateescape"))


def _in_result(mask: Mask, result: ToolResult) -> ToolResult:
    if isinstance(result, Ok):
        files = [_in_file(mask, file) for file in result.attachments]
        return attrs.evolve(result, value=_in_json(mask, result.value), attachments=files)
    kept, ellipsis = result.reason[:MAX_REASON_CHARS], result.reason[MAX_REASON_CHARS:]
    reason = mask.apply(kept)
    if ellipsis:  # it was cut short, perhaps in the middle of a secret
        reason = reason[: mask.unfinished_at(reason)] + ellipsis
    return attrs.evolve(result, reason=reason, exception=_in_event(mask, result.exception))


def _in_json(mask: Mask, value: Json) -> Json:
    if isinstance(value, str):
        return mask.apply(value)
    if isinstance(value, list):
        return [_in_json(mask, item) for item in value]
    if isinstance(value, dict):
        return _in_object(mask, value)
    if value is None or isinstance(value, bool):
        return value
    return value if (masked := mask.apply(str(value))) == str(value) else masked


def _in_event(mask: Mask, event: Any) -> Any:
    """A masked copy of `event`, or `event` itself if it holds no secret."""
    if isinstance(event, str):
        return event if (text := mask.apply(event)) == event else text
    if isinstance(event, Exception):
        return without_secrets(event, [mask.in_message])
    if type(event) in (list, tuple):
        items = [_in_event(mask, item) for item in event]
        return event if all(map(operator.is_, items, event)) else type(event)(items)
    if type(event) is dict:
        pairs = [*event.items()]
        return event if (masked := _in_event(mask, pairs)) is pairs else dict(masked)
    fields: Any = ()
    if attrs.has(type(event)):
        fields = attrs.fields(type(event))
    elif dataclasses.is_dataclass(type(event)):
        fields = dataclasses.fields(event)
    changed = event
    for field in fields:
        old = getattr(event, field.name, None)
        if (new := _in_event(mask, old)) is not old:
            changed = copy.copy(event) if changed is event else changed
            object.__setattr__(changed, field.name, new)  # it may be frozen
    return changed


def _in_object(mask: Mask, value: JsonObject) -> JsonObject:
    masked: JsonObject = {}
    repeats = Counter[str]()
    for key, item in value.items():
        name = stem = mask.apply(key)
        while name != key and (name in masked or name in value):  # no entry may replace another
            repeats[stem] += 1
            name = f"{stem} ({repeats[stem] + 1})"
        masked[name] = _in_json(mask, item)
    return masked


def _in_file(mask: Mask, file: Image | Document) -> Image | Document:
    data = file.data
    if data is not None:
        errors = "surrogateescape" if str(file.media_type).lower().startswith("text/") else "strict"
        with suppress(UnicodeDecodeError):  # binary, which a replacement would only damage
            data = mask.apply(data.decode("utf-8", errors)).encode("utf-8", errors)
    url, name = (text and mask.apply(text) for text in (file.url, file.name))
    return attrs.evolve(file, data=data, url=url, name=name)

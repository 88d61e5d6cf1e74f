"""Keeps secrets out of what tools give back."""

import codecs
import re
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Never

import attrs
import trio

from uaifx.effect import Requirements, Secret
from uaifx.llm import Json, JsonObject, Ok, ToolCall, ToolResult

from .._context import ToolContext
from .._middleware import Middleware, Next
from .._output import MAX_REASON_CHARS
from ..commands import Output
from ._common import Builtin
from ._masking import Mask, Masking
from ._redact_events import EventFilter, masked, masked_file


def redact(
    *secrets: str | Secret | re.Pattern[str], replacement: str = "<redacted>"
) -> Middleware[Never]:
    """Replace `secrets` in results, failures, progress events, a command's outputs, and logs.

    A string is matched literally, without the white space around it, and also as JSON, URLs and
    `repr` spell it. This stops accidents: a model that can run code can encode a secret in some
    other way.

    - In a result it covers strings, numbers and keys at any depth, and attachments that are text.
      A number that matches becomes a string, and keys that become equal are numbered.
    - In progress it covers text inside lists, tuples, dicts, attrs classes, dataclasses and
      Pydantic models. A secret may be spread over successive events, such as a sub-agent's deltas:
      an event that may end in the start of one waits for the next. Of events that are not deltas,
      two leading characters can get through, and a pattern must begin with literal text.
    - In an output stream, an ending that may be the start of a secret is held back. With a pattern
      that is 8,192 characters, which is as far as a match can reach. What is held back is dropped
      if the call is cancelled.
    - An exception that would show a secret becomes a `RedactedError`, in `Failure.exception` and in
      the log. Middleware inside this one sees the original.

    It does not cover binary attachments, arguments outside the log, approval questions, the saved
    state of a suspended call, the results of provider tools and interactions, or what middleware
    outside it returns or emits. Where a command's output is cut for a model through a secret with
    white space in it, a pattern sees only what is left.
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

    filters = (partial(EventFilter, mask),)
    return Builtin("redact", handle, Requirements(), filters=filters, hides=mask.in_message)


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
        files = [masked_file(mask, file) for file in result.attachments]
        return attrs.evolve(result, value=_in_json(mask, result.value), attachments=files)
    kept, ellipsis = result.reason[:MAX_REASON_CHARS], result.reason[MAX_REASON_CHARS:]
    reason = mask.apply(kept)
    if ellipsis:  # it was cut short, perhaps in the middle of a secret
        reason = reason[: mask.unfinished_at(reason)] + ellipsis
    return attrs.evolve(result, reason=reason, exception=masked(mask, result.exception))


def _in_json(mask: Mask, value: Json) -> Json:
    if isinstance(value, str):
        return mask.apply(value)
    if isinstance(value, list):
        return [_in_json(mask, item) for item in value]
    if isinstance(value, dict):
        return _in_object(mask, value)
    if value is None or isinstance(value, bool):
        return value
    return value if (text := mask.apply(str(value))) == str(value) else text


def _in_object(mask: Mask, value: JsonObject) -> JsonObject:
    entries: JsonObject = {}
    repeats = Counter[str]()
    for key, item in value.items():
        name = stem = mask.apply(key)
        while name != key and (name in entries or name in value):  # no entry may replace another
            repeats[stem] += 1
            name = f"{stem} ({repeats[stem] + 1})"
        entries[name] = _in_json(mask, item)
    return entries

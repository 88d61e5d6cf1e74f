"""Messages as bytes, and what a transport and a session say to each other."""

import json
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol, Self

import attrs
import msgspec
import trio

from uaifx.llm import Json, JsonObject, decode_json, encode_json
from uaifx.wire._limits import MAX_DOCUMENT_VALUES, has_too_many_values

MAX_MESSAGE_BYTES = 64 * 2**20
TOO_LARGE = f"sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB"
TOO_MANY_VALUES = f"sent a message of more than {MAX_DOCUMENT_VALUES:,} values"


class MessageTooLarge(Exception):
    """Its text is the rest of a sentence about the sender."""


@attrs.define(eq=False)
class RequestFailed(Exception):
    """A request got no result."""

    problem: str
    """The rest of a sentence about the server."""
    advice: str = ""
    arrived: bool = False
    """Whether the server may have acted on it."""
    passing: bool = False
    """Whether the problem may be gone by the next attempt."""
    responded: bool = False
    """Whether the server responded at all, if only with an HTTP status."""
    error: JsonObject | None = None
    """The server's JSON-RPC error, if it sent one."""

    @property
    def code(self) -> Json:
        return self.error and self.error.get("code")


@attrs.define(eq=False)
class Outgoing:
    """A message that was handed to a transport."""

    message: JsonObject
    headers: Mapping[str, str] = attrs.Factory(dict)
    arrived: bool = False
    """Whether the server may have it. The transport sets it before the first byte leaves."""
    settled: bool = False
    """Whether a request was answered, has failed or was given up."""
    wanted: trio.CancelScope = attrs.Factory(trio.CancelScope)
    """Ends the transport's work on a request that is settled."""

    @property
    def is_request(self) -> bool:
        return "method" in self.message and "id" in self.message


class Inbox(Protocol):
    """What a transport tells its session. None of it blocks."""

    def receive(self, text: str, during: Outgoing | None = None) -> bool:
        """Whether `text` was a message. `during` is the request in whose response it came.

        Raises `MessageTooLarge`.
        """

    def fail(self, request: Outgoing, failure: RequestFailed) -> None:
        """It does nothing if the request is settled."""

    def hang_up(self, problem: str) -> None:
        """Fail the requests that wait, and all later ones."""

    def retire(self, problem: str) -> None:
        """Fail later requests, and end once those that wait have their answers."""

    def note_junk(self, line: str) -> None: ...

    def note_tools_changed(self) -> None: ...


def parse_json(text: str | bytes) -> Json:
    """Raises `MessageTooLarge`, or `ValueError` if `text` is not JSON."""
    if has_too_many_values(text):
        raise MessageTooLarge(TOO_MANY_VALUES)
    try:
        return decode_json(text)
    except ValueError:
        # JavaScript cuts strings in the middle of a surrogate pair, which only `json` reads.
        with suppress(RecursionError):
            return decode_json(encode_json(json.loads(text)))
        raise


def parse_message(text: str | bytes) -> JsonObject | None:
    """A JSON-RPC message, or None. Raises `MessageTooLarge`."""
    try:
        message: JsonObject = parse_json(text)
    except ValueError:
        return None
    match message:
        case (
            {"jsonrpc": "2.0", "method": str()}
            | {"jsonrpc": "2.0", "result": dict()}
            | {"jsonrpc": "2.0", "error": {"code": int(), "message": str()}}
        ) if isinstance(message.get("id"), int | str | None):
            return message
    return None


class UnparsedAnswer(msgspec.Struct):
    """An answer with too many values to parse, whose result is still JSON text."""

    id: int | str
    result: msgspec.Raw

    @staticmethod
    def of(text: str) -> "UnparsedAnswer | None":
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text, type=UnparsedAnswer)
        return None

    def as_tool_result(self) -> JsonObject:
        """All of it, as text."""
        try:
            failed = msgspec.json.decode(self.result, type=_ErrorFlag).isError
        except msgspec.DecodeError:
            failed = True
        text = bytes(self.result).decode()
        return {
            "content": [{"type": "text", "text": text}],
            "isError": bool(failed),
            "resultType": "complete",
        }


class _ErrorFlag(msgspec.Struct):
    isError: bool | None = False


def memory_for(text: str) -> int:
    """About how many bytes JSON takes once it is parsed."""
    return len(text) + 64 * sum(map(text.count, ",{["))


def is_error(message: JsonObject) -> bool:
    return "method" not in message and not isinstance(message.get("result"), dict)


class Lines:
    """The framing of stdio: the lines of a stream, as text. Each step is a checkpoint."""

    def __init__(self, stream: trio.abc.ReceiveStream) -> None:
        self._stream = stream
        self._whole: deque[bytearray] = deque()
        self._partial = bytearray()
        self.was_cut = False
        """Whether the stream has ended inside its last line."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        await trio.lowlevel.checkpoint()
        while not self._whole:
            data = await self._stream.receive_some()
            if not data and not self._partial:
                raise StopAsyncIteration
            self.was_cut = not data
            self._partial += data
            if not data or b"\n" in data:
                self._whole.extend(self._partial.split(b"\n"))
                self._partial = self._whole.pop() if data else bytearray()
            elif len(self._partial) > MAX_MESSAGE_BYTES:
                raise MessageTooLarge(TOO_LARGE)
        return self._whole.popleft().decode("utf-8-sig", errors="replace").strip()

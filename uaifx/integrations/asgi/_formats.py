"""The formats of a response's body. Each turns one response's records into bytes."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, TypeAlias

from uaifx.encoding import json_line, sse_frame, start_json
from uaifx.encoding._front_ends._ag_ui import AgUiView
from uaifx.encoding._front_ends._ai_sdk import AiSdkView
from uaifx.encoding._front_ends._view import View
from uaifx.llm import JsonObject

FrontEnd: TypeAlias = Literal["ai-sdk", "ag-ui"]
Format: TypeAlias = Literal["sse", "jsonl"] | FrontEnd

_EVENT_STREAM = {"content-type": "text/event-stream"}


class Writer(Protocol):
    headers: Mapping[str, str]
    heartbeat: bytes

    def begin(self, cursor: str | None = None) -> bytes: ...
    def write(self, record: JsonObject, cursor: str | None = None) -> bytes: ...
    def end(self) -> bytes: ...


class _ServerSentEvents:
    headers: Mapping[str, str] = _EVENT_STREAM
    heartbeat = b":\n\n"

    def begin(self, cursor: str | None = None) -> bytes:
        # Any id comes back as Last-Event-ID, which tells a reconnection from a new request.
        return self.write(start_json(), cursor or "1")

    def write(self, record: JsonObject, cursor: str | None = None) -> bytes:
        return (b"id: %s\n" % cursor.encode() if cursor else b"") + sse_frame(record)

    def end(self) -> bytes:
        return b""


class _JsonLines:
    headers: Mapping[str, str] = {"content-type": "application/x-ndjson"}
    heartbeat = json_line({"type": "heartbeat"})

    def begin(self, cursor: str | None = None) -> bytes:
        return self.write(start_json(), cursor)

    def write(self, record: JsonObject, cursor: str | None = None) -> bytes:
        return json_line(record | {"cursor": cursor} if cursor else record)

    def end(self) -> bytes:
        return b""


class FrontEndWriter:
    heartbeat = b":\n\n"

    def __init__(self, view: View) -> None:
        self.view = view
        is_ai_sdk = isinstance(view, AiSdkView)
        marker = {"x-vercel-ai-ui-message-stream": "v1"} if is_ai_sdk else {}
        self.headers: Mapping[str, str] = _EVENT_STREAM | marker
        self._last = b"data: [DONE]\n\n" if is_ai_sdk else b""

    def begin(self, cursor: str | None = None) -> bytes:
        return self.catch_up(None)

    def catch_up(self, stored: Sequence[JsonObject] | None) -> bytes:
        self.view.begin(stored)
        return self._flush()

    def write(self, record: JsonObject, cursor: str | None = None) -> bytes:
        self.view.read(record)
        return self._flush()

    def end(self) -> bytes:
        self.view.end()
        return self._flush() + self._last

    def _flush(self) -> bytes:
        frames = b"".join(map(sse_frame, self.view.events))
        self.view.events.clear()
        return frames


def view_for(front_end: str) -> View:
    if front_end not in ("ai-sdk", "ag-ui"):
        raise ValueError(f"The front ends are ai-sdk and ag-ui, not {front_end!r}.")
    return AiSdkView() if front_end == "ai-sdk" else AgUiView()


def writer_for(format: str) -> Writer:
    match format:
        case "sse":
            return _ServerSentEvents()
        case "jsonl":
            return _JsonLines()
        case "ai-sdk" | "ag-ui":
            return FrontEndWriter(view_for(format))
    raise ValueError(f"format is sse, jsonl, ai-sdk or ag-ui, not {format!r}.")

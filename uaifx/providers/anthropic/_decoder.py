"""Reads the stream of the Messages API. Blocks may overlap, so each is found by its index."""

from typing import Literal, TypeAlias

import attrs
import msgspec

from uaifx.llm import (
    Citation,
    ContentFilterError,
    Finish,
    HostedToolCall,
    HostedToolResult,
    Json,
    JsonObject,
    Request,
    Usage,
)
from uaifx.wire import (
    CallDraft,
    Frame,
    ReasoningDraft,
    TextDraft,
    parse_body,
    provider_error,
    token_count,
)

from .._blocks import whole_input
from .._content import json_text
from .._deltas import DeltaDecoder

_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "pause_turn": "pause",
    "compaction": "pause",
}
# Blocks that mean nothing to us, but that the server wants back.
_OPAQUE = ("compaction", "container_upload", "fallback", "mcp_tool_listing")


@attrs.define
class _Block:
    """`native` is the block as it started. Without a `draft`, it becomes a part when it stops."""

    native: JsonObject
    draft: TextDraft | ReasoningDraft | CallDraft | None = None
    pieces: list[str] = attrs.Factory(list)
    """Of its signature, or of a hosted call's input."""


class _TextDelta(msgspec.Struct, tag="text_delta", gc=False):
    piece: str = msgspec.field(name="text")


class _ThinkingDelta(msgspec.Struct, tag="thinking_delta", gc=False):
    piece: str = msgspec.field(name="thinking")


class _InputDelta(msgspec.Struct, tag="input_json_delta", gc=False):
    piece: str = msgspec.field(name="partial_json")


class _BlockDelta(msgspec.Struct, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _TextDelta | _ThinkingDelta | _InputDelta


_decode_delta = msgspec.json.Decoder(_BlockDelta).decode
_Run: TypeAlias = tuple[Json, type, TextDraft | ReasoningDraft | CallDraft]
"""The index and kind of its deltas, and where they are written."""


class MessagesDecoder(DeltaDecoder[_Run]):
    """Reads one reply of the Messages API."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._open: dict[Json, _Block] = {}
        self._started: list[_Block] = []
        self._blocks = 0
        self._last_data: JsonObject = {}
        self._has_cut_call = False
        self._ending: JsonObject = {}
        self._usage: JsonObject = {}

    def _extend(self, run: _Run, data: bytes) -> bool:
        index, kind, draft = run
        event = _decode_delta(data)
        if event.index != index or type(event.delta) is not kind:
            return False
        draft.write(event.delta.piece)
        return True

    def decode(self, frame: Frame) -> Json:
        name, data = frame
        if name == "error":
            raise provider_error(parse_body(data))
        return None if name == "ping" or data == b"[DONE]" else super().decode(frame)

    def process(self, chunk: Json) -> None:
        match chunk.get("type"):
            case "content_block_delta":
                self._delta(chunk["index"], chunk["delta"])
            case "content_block_start":
                self._start(chunk["index"], chunk["content_block"])
            case "content_block_stop":
                self._stop(chunk["index"], finished=not chunk.get("incomplete"))
            case "message_start":
                self._note(chunk["message"], chunk["message"].get("usage"))
                for block in chunk["message"].get("content") or ():
                    self._start(None, block)
                    self._stop(None, finished=True)
            case "message_delta":
                self._note(chunk.get("delta") or {}, chunk.get("usage"))
            case "message_stop":
                self.done = True
            case _ if chunk.get("error"):
                raise provider_error(chunk)

    def finish(self) -> tuple[Finish, Usage] | None:
        if not self.done or "stop_reason" not in self._ending:
            return None
        for index in [*self._open]:
            self._stop(index, finished=False)
        finish = _FINISHES.get(self._ending["stop_reason"], "other")
        if self._has_cut_call and finish in ("stop", "tool_calls", "pause"):
            return None
        # What the next request must know of the whole turn is kept with its last part.
        if finish == "pause":
            self._last_data["paused"] = True
        if container := self._ending.get("container"):
            self._last_data["container"] = container["id"]
        # The totals leave out what the server spent on a summary.
        summaries = [i for i in self._usage.get("iterations", ()) if i.get("type") == "compaction"]
        self.turn.cache_write_1h_tokens = sum(map(_written_for_an_hour, [*summaries, self._usage]))
        return finish, sum(map(_usage, summaries), _usage(self._usage))

    def _note(self, message: JsonObject, usage: JsonObject | None) -> None:
        self._ending |= {k: message[k] for k in ("stop_reason", "container") if message.get(k)}
        self._usage |= {name: count for name, count in (usage or {}).items() if count is not None}

    def _start(self, index: Json, native: JsonObject) -> None:
        self._stop(index, finished=False)
        self._records.add(1 + len(native.get("citations") or ()))
        block = self._open[index] = _Block(native)
        self._started.append(block)
        key = self._blocks = self._blocks + 1
        match native["type"]:
            case "text":
                block.draft = self.turn.text(key)
                block.draft.write(native.get("text") or "")
            case "thinking":
                block.draft = self.turn.reasoning(key)
                block.draft.write(native.get("thinking") or "")
            case "redacted_thinking":
                block.draft = self.turn.reasoning(key)
                block.draft.data["redacted"] = native["data"]
            case "tool_use":
                block.draft = self.turn.call(native.get("id"), native["name"])
                block.draft.data |= _replayed(native, "caller", "toolset_name")
            case "fallback":
                self._disown_declined()

    def _disown_declined(self) -> None:
        """Another model takes over. Of the one that declined, only text and hosted tools stand."""
        for block in self._started:
            if isinstance(block.draft, CallDraft):
                raise ContentFilterError("The model declined to go on after it had begun a call.")
            if isinstance(block.draft, ReasoningDraft):
                block.draft.data.clear()  # unsigned, it is not sent back
        self._started.clear()

    def _delta(self, index: Json, delta: JsonObject) -> None:
        kind = delta.get("type")
        if index not in self._open and kind in ("text_delta", "thinking_delta"):
            self._start(index, {"type": kind.removesuffix("_delta")})
        block = self._open[index]
        draft = block.draft
        if kind == "text_delta" and type(draft) is TextDraft:
            draft.write(delta["text"])
            self._run = index, _TextDelta, draft
        elif kind == "thinking_delta" and type(draft) is ReasoningDraft:
            draft.write(delta["thinking"])
            self._run = index, _ThinkingDelta, draft
        elif kind == "input_json_delta" and type(draft) is CallDraft:
            draft.write(delta["partial_json"])
            self._run = index, _InputDelta, draft
        elif kind == "input_json_delta":
            block.pieces.append(delta["partial_json"])
        elif kind == "signature_delta":
            block.pieces.append(delta["signature"])
        elif kind == "citations_delta":
            self._records.add()
            block.native["citations"] = block.native.get("citations") or []
            block.native["citations"].append(delta["citation"])
        elif kind == "compaction_delta":
            block.native |= {key: value for key, value in delta.items() if key != "type"}

    def _stop(self, index: Json, *, finished: bool) -> None:
        if (block := self._open.pop(index, None)) is None:
            return None
        native, draft = block.native, block.draft
        if draft is None:
            return self._add_hosted(native, "".join(block.pieces), finished)
        self._last_data = draft.data
        if isinstance(draft, CallDraft):
            if not draft.written and native.get("input"):
                draft.write(json_text(native["input"]))
            self._has_cut_call |= not finished and whole_input(draft.written) is None
        elif isinstance(draft, ReasoningDraft):
            if signature := "".join(block.pieces) or native.get("signature"):
                draft.data["signature"] = signature
        elif citations := native.get("citations"):
            draft.data["citations"] = citations
            length = len(draft.written)
            draft.citations += [_citation(cited, length) for cited in citations]
        return None

    def _add_hosted(self, native: JsonObject, arguments: str, finished: bool) -> None:
        kind, origin = native["type"], self.turn.model.origin
        part: HostedToolCall | HostedToolResult
        if kind.endswith("_tool_use"):
            input = whole_input(arguments) if arguments or not finished else native.get("input", {})
            if input is None:
                return
            data = _replayed(native, *(k for k in native if k not in ("id", "name", "input")))
            part = HostedToolCall(
                str(native["id"]), str(native["name"]), input, origin=origin(data)
            )
        elif "tool_use_id" in native:
            data = _replayed(native, *(k for k in native if k not in ("tool_use_id", "content")))
            call_id = str(native["tool_use_id"])
            part = HostedToolResult(call_id, native.get("content"), origin=origin(data))
        elif kind in _OPAQUE and finished:
            data = {"type": kind}
            part = HostedToolResult("", native, origin=origin(data))
        else:
            return
        self._last_data = data
        self.turn.add(part)


def _replayed(native: JsonObject, *names: str) -> JsonObject:
    """Those of the named fields that say more than their defaults."""
    return {n: native[n] for n in names if native.get(n) not in (None, {"type": "direct"})}


def _citation(cited: JsonObject, length: int) -> Citation:
    texts = (
        cited.get("url") or cited.get("source"),
        cited.get("title") or cited.get("document_title"),
        cited.get("cited_text"),
    )
    url, title, quote = (text if isinstance(text, str) else None for text in texts)
    return Citation(url=url, title=title, quote=quote, start=0, end=length)


def _usage(usage: JsonObject) -> Usage:
    fresh = token_count(usage.get("input_tokens"))
    read = token_count(usage.get("cache_read_input_tokens"))
    written = token_count(usage.get("cache_creation_input_tokens"))
    return Usage(
        None if fresh is None else fresh + (read or 0) + (written or 0),
        token_count(usage.get("output_tokens")),
        read,
        written,
        token_count(usage.get("output_tokens_details", {}).get("thinking_tokens")),
    )


def _written_for_an_hour(usage: JsonObject) -> int:
    writes = usage.get("cache_creation") or {}
    return token_count(writes.get("ephemeral_1h_input_tokens")) or 0

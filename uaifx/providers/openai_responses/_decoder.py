"""Reads the stream of Responses. An item's final form supplies what its deltas left out."""

from typing import TypeAlias

import msgspec

from uaifx.llm import (
    Citation,
    Finish,
    Json,
    JsonObject,
    Request,
    ServerError,
    Usage,
)
from uaifx.wire import CallDraft, ReasoningDraft, TextDraft, provider_error, token_count

from .._content import json_text
from .._openai import OpenAiDecoder, citation, is_whole, total_output
from ._hosted import hosted_parts
from ._items import Item, Items

_LAST_EVENTS = frozenset(
    f"response.{name}" for name in ("completed", "incomplete", "failed", "cancelled", "done")
)
_CUT_SHORT: dict[Json, Finish] = {
    "max_output_tokens": "length",
    "max_tokens": "length",
    "content_filter": "content_filter",
}
_REPLAYED_WITH_REASONING = ("encrypted_content", "signature", "format")
_REPLAYED_WITH_CALLS = ("namespace", "caller", "async")


class _Delta(msgspec.Struct, gc=False):
    type: str
    delta: str
    item_id: str | None = None
    output_index: int | None = None


_decode_delta = msgspec.json.Decoder(_Delta).decode
_Draft: TypeAlias = TextDraft | ReasoningDraft | CallDraft
_Run: TypeAlias = tuple[tuple[Json, Json, Json], _Draft]
"""What the events of a run have in common, and where they are written."""


class ResponsesDecoder(OpenAiDecoder[_Run]):
    """Reads one reply of the Responses API."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._max_tokens = request.max_tokens
        self._items = Items(self._records)
        self._calls: dict[Item, CallDraft] = {}
        self._finished_calls: set[Item] = set()
        self._refused = False
        self._ending: tuple[Finish, Usage] | None = None

    def _extend(self, run: _Run, data: bytes) -> bool:
        event = _decode_delta(data)
        if (event.type, event.item_id, event.output_index) != run[0]:
            return False
        run[1].write(event.delta)
        return True

    def _write(self, draft: _Draft, event: JsonObject) -> None:
        draft.write(event["delta"])
        self._run = (event["type"], event.get("item_id"), event.get("output_index")), draft

    def process(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self._write(self.turn.text(self._about("message", event)), event)
            case "response.reasoning_summary_text.delta":
                self._write(self.turn.reasoning(self._about("reasoning", event)), event)
            case "response.function_call_arguments.delta":
                self._write(self._call(self._about("function_call", event)), event)
            case "response.reasoning_text.delta" | "response.reasoning.delta":
                thought = self.turn.reasoning(self._about("reasoning", event))
                thought.data["plain"] = True
                self._write(thought, event)
            case "response.refusal.delta":
                self._refused = True
                self.turn.text(self._about("message", event)).write(event["delta"])
            case "response.output_text.annotation.added":
                self._cite(self._about("message", event), event.get("annotation") or {})
            case "response.function_call_arguments.done":
                item = self._about("function_call", event)
                self._close_call(item, event)
                self._finished_calls.add(item)
            case "response.output_item.added":
                self._open(self._items.open(*_names(event)), event["item"])
            case "response.output_item.done":
                item = self._items.find(*_names(event))
                self._close(item, event["item"])
                if event["item"].get("status") not in ("incomplete", "in_progress"):
                    self._finished_calls.add(item)
            case kind if kind in _LAST_EVENTS:
                self._end(kind.removeprefix("response."), event["response"])
            case kind if kind in ("error", "response.error") or (not kind and event.get("error")):
                raise provider_error(event)

    def finish(self) -> tuple[Finish, Usage] | None:
        if self._ending is not None and self._ending[0] == "stop":
            for item, call in self._calls.items():
                if not (item in self._finished_calls or is_whole(call)):
                    return None
        return self._ending

    def _about(self, kind: str, event: JsonObject) -> Item:
        return self._items.find(kind, event.get("item_id"), event.get("output_index"))

    def _call(self, item: Item, name: str | None = None) -> CallDraft:
        if item not in self._calls:
            self._calls[item] = self.turn.call(item.call_id or item.id, name)
        return self._calls[item]

    def _open(self, item: Item, native: JsonObject) -> None:
        """Gives the item its place in the turn."""
        if item.kind == "message":
            self.turn.text(item)
        elif item.kind == "reasoning":
            self.turn.reasoning(item)
        elif item.kind == "function_call":
            self._call(item, native.get("name"))

    def _close(self, item: Item, native: JsonObject) -> None:
        was_closed, item.closed = item.closed, True
        if item.kind == "reasoning":
            self._close_reasoning(item, native)
        elif item.kind == "message":
            self._close_message(item, native)
        elif item.kind == "function_call":
            self._close_call(item, native)
        elif not was_closed:
            for part in hosted_parts(native, self.turn.model):
                self.turn.add(part)

    def _close_message(self, item: Item, native: JsonObject) -> None:
        draft, text = self.turn.text(item), ""
        contents = native.get("content") or ()
        contents = [{"text": contents}] if isinstance(contents, str) else contents
        if any(content.get("annotations") for content in contents):
            draft.citations.clear()
        for content in contents:
            for annotation in content.get("annotations") or ():
                self._cite(item, annotation, offset=len(text))
            self._refused |= bool(content.get("refusal"))
            text += content.get("text") or content.get("refusal") or ""
        _complete(draft, text)
        if native.get("phase") and draft.written:
            draft.data["phase"] = native["phase"]

    def _close_reasoning(self, item: Item, native: JsonObject) -> None:
        draft = self.turn.reasoning(item)
        summary, plain = (
            "".join(piece.get("text") or "" for piece in native.get(field) or ())
            for field in ("summary", "content")
        )
        _complete(draft, summary if summary == plain else summary + plain)
        if plain:
            draft.data["plain"] = True
        # The last event has another ciphertext, and for some servers the only one.
        if "encrypted_content" not in draft.data:
            draft.data |= {key: native[key] for key in _REPLAYED_WITH_REASONING if native.get(key)}
            if draft.data and (id := native.get("id") or item.id):
                draft.data["id"] = str(id)

    def _close_call(self, item: Item, native: JsonObject) -> None:
        call = self._call(item, native.get("name"))
        call.name = call.name or str(native.get("name") or "")
        if not item.call_id and native.get("call_id"):
            item.call_id = call.id = str(native["call_id"])
        if arguments := native.get("arguments"):
            whole = arguments if isinstance(arguments, str) else json_text(arguments)
            if whole == "{}":  # may be a placeholder, which must not erase real arguments
                _complete(call, whole)
            else:
                call.replace(whole)
        call.data |= {key: native[key] for key in _REPLAYED_WITH_CALLS if native.get(key)}
        if native.get("status") == "completed" and not call.written:
            self._finished_calls.add(item)

    def _cite(self, item: Item, annotation: JsonObject, offset: int = 0) -> None:
        self._records.add()
        source = {"title": annotation.get("filename"), **annotation}
        if "container_id" in source:
            base = self.turn.model.base_url.partition("?")[0].rstrip("/")
            path = f"containers/{source['container_id']}/files/{source.get('file_id')}/content"
            source["url"] = f"{base}/{path}"
        if (cited := citation(source, offset)) != Citation():
            self.turn.text(item).citations.append(cited)

    def _end(self, event_name: str, response: JsonObject) -> None:
        self.done = True
        states = (event_name, response.get("status"))
        if response.get("error"):
            raise provider_error({"error": response["error"]})
        if "failed" in states:
            raise ServerError("The server gave up on its answer, and did not say why.")
        if "cancelled" in states or "in_progress" in states:
            return
        for item, native in self._items.matched_with(response.get("output") or []):
            if not item.closed or item.kind == "reasoning":
                self._close(item, native)
        usage = _usage(response.get("usage") or {})
        finish: Finish = "content_filter" if self._refused else "stop"
        if "incomplete" in states:
            reason = (response.get("incomplete_details") or {}).get("reason")
            finish = _CUT_SHORT.get(reason, "other")
        elif "incomplete_details" not in response and self._used_up(usage):
            finish = "length"  # llama-server calls every answer completed
        self._ending = finish, usage

    def _used_up(self, usage: Usage) -> bool:
        return self._max_tokens is not None and usage.output_tokens == self._max_tokens


def _complete(draft: _Draft, whole: str) -> None:
    """Write what is missing of `whole`, unless the deltas said something else."""
    if whole.startswith(draft.written):
        draft.replace(whole)


def _names(event: JsonObject) -> tuple[str, Json, Json, Json]:
    native = event["item"]
    return native["type"], native.get("id"), event.get("output_index"), native.get("call_id")


def _usage(usage: JsonObject) -> Usage:
    read = usage.get("input_tokens_details") or {}
    written = usage.get("output_tokens_details") or {}
    input, output = token_count(usage.get("input_tokens")), token_count(usage.get("output_tokens"))
    return Usage(
        input,
        total_output(input, output, usage),
        token_count(read.get("cached_tokens")),
        token_count(read.get("cache_write_tokens")),
        token_count(written.get("reasoning_tokens")),
    )

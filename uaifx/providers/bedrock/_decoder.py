"""Reads the stream of Converse. Only tool and image blocks announce their start."""

import base64

import attrs

from uaifx.llm import (
    Citation,
    Finish,
    HostedToolCall,
    HostedToolResult,
    Image,
    Json,
    JsonObject,
    Request,
    Usage,
)
from uaifx.wire import CallDraft, Decoder, Frame, TextDraft, provider_error, token_count

from .._blocks import whole_input
from .._content import json_text
from .._records import RecordCount
from ._framing import WHOLE_REPLY

_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
    "refusal": "content_filter",
}


@attrs.define
class _Block:
    start: JsonObject = attrs.Factory(dict)
    draft: TextDraft | CallDraft | None = None
    pieces: list[Json] = attrs.Factory(list)
    """Of a hosted call, a hosted result or an image."""
    citations: list[Citation] = attrs.Factory(list)
    seals: dict[str, list[str]] = attrs.Factory(dict)
    """The pieces of its reasoning's signature or encrypted form."""


class ConverseDecoder(Decoder):
    """A chunk is `{event name: payload}`, as AWS documents it."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._open: dict[Json, _Block] = {}
        self._records = RecordCount()
        self._last_text: TextDraft | None = None
        self._has_cut_call = False
        self._stop_reason: str | None = None
        self._usage: JsonObject | None = None

    def decode(self, frame: Frame) -> Json:
        name, payload = frame
        return {name: super().decode(frame)} if payload else None

    def process(self, chunk: Json) -> None:
        for name, event in chunk.items():
            if name == "contentBlockDelta":
                self._delta(event["contentBlockIndex"], event["delta"])
            elif name == "contentBlockStart":
                self._start(event["contentBlockIndex"], event.get("start") or {})
            elif name == "contentBlockStop":
                self._stop(event["contentBlockIndex"], finished=True)
            elif name == "messageStop":
                self._stop_reason = event["stopReason"]
            elif name == "metadata":
                self._usage = event.get("usage") or {}
            elif name == WHOLE_REPLY:
                self._whole_reply(event)
            elif name.endswith("Exception"):
                raise provider_error(event, code=name)
        self.done = self._usage is not None and self._stop_reason is not None

    def finish(self) -> tuple[Finish, Usage] | None:
        if self._usage is None or self._stop_reason is None:
            return None
        for index in [*self._open]:
            self._stop(index, finished=False)
        finish = _FINISHES.get(self._stop_reason, "other")
        if self._has_cut_call and finish in ("stop", "tool_calls"):
            return None
        self.turn.cache_write_1h_tokens = _written_for_an_hour(self._usage)
        return finish, _usage(self._usage)

    def _whole_reply(self, reply: JsonObject) -> None:
        if "output" not in reply:
            raise provider_error(reply)
        for index, block in enumerate(reply["output"]["message"]["content"]):
            if call := block.get("toolUse"):
                self._start(index, block)
                input = call.get("input") or {}
                block = {
                    "toolUse": {"input": input if isinstance(input, str) else json_text(input)}
                }
            elif thought := block.get("reasoningContent"):
                block = {"reasoningContent": thought.get("reasoningText", thought)}
            self._delta(index, block)
            self._stop(index, finished=True)
        self._stop_reason, self._usage = reply["stopReason"], reply.get("usage") or {}

    def _start(self, index: Json, start: JsonObject) -> None:
        self._stop(index, finished=False)
        self._records.add()
        block = self._open[index] = _Block(start)
        if (call := start.get("toolUse")) and call.get("type") != "server_tool_use":
            block.draft = self.turn.call(call.get("toolUseId"), call["name"])

    def _delta(self, index: Json, delta: JsonObject) -> None:
        if index not in self._open:
            self._start(index, {})
        block = self._open[index]
        if text := delta.get("text"):
            block.draft = self._last_text = self.turn.text(index)
            block.draft.write(text)
        elif call := delta.get("toolUse"):
            if "toolUse" not in block.start:
                raise ValueError("arguments of a call that never started")
            (block.draft.write if block.draft else block.pieces.append)(call.get("input") or "")
        elif reasoning := delta.get("reasoningContent"):
            self.turn.reasoning(index).write(reasoning.get("text") or "")
            for name in reasoning.keys() & {"signature", "redactedContent"}:
                block.seals.setdefault(name, []).append(reasoning[name] or "")
        elif cited := delta.get("citation"):
            self._records.add()
            block.citations.append(_citation(cited))
        elif content := delta.get("toolResult"):
            self._records.add(len(content))
            block.pieces += content
        elif image := delta.get("image"):
            if image.get("error"):
                raise provider_error(image)
            block.pieces.append(image["source"]["bytes"])

    def _stop(self, index: Json, *, finished: bool) -> None:
        if (block := self._open.pop(index, None)) is None:
            return
        if signature := "".join(block.seals.get("signature", ())):
            self.turn.reasoning(index).data["signature"] = signature
        if redacted := _joined_bytes(block.seals.get("redactedContent", [])):
            self.turn.reasoning(index).data["redacted"] = base64.b64encode(redacted).decode()
        if isinstance(block.draft, CallDraft):
            self._has_cut_call |= not finished and whole_input(block.draft.written) is None
        elif block.citations:
            # Nova's citations are blocks of their own, after the text that they support.
            text = block.draft or self._last_text or self.turn.text(index)
            end = len(text.written) if block.draft else None
            start = None if end is None else 0
            text.citations += [attrs.evolve(c, start=start, end=end) for c in block.citations]
        elif finished:
            self._add_whole(block)

    def _add_whole(self, block: _Block) -> None:
        origin = self.turn.model.origin
        if call := block.start.get("toolUse"):
            if (input := whole_input("".join(block.pieces) or "{}")) is not None:
                id, name = str(call["toolUseId"]), str(call["name"])
                self.turn.add(HostedToolCall(id, name, input, origin=origin()))
        elif result := block.start.get("toolResult"):
            data = {key: result[key] for key in ("type", "status") if result.get(key)}
            id = str(result["toolUseId"])
            self.turn.add(HostedToolResult(id, block.pieces, origin=origin(data)))
        elif (image := block.start.get("image")) and block.pieces:
            self.turn.add(Image(_joined_bytes(block.pieces), f"image/{image['format']}"))


def _joined_bytes(pieces: list[str]) -> bytes:
    return b"".join(map(base64.b64decode, pieces))  # each piece has its own padding


def _citation(cited: JsonObject) -> Citation:
    web = (cited.get("location") or {}).get("web") or {}
    quote = "".join(source.get("text") or "" for source in cited.get("sourceContent") or ())
    texts = (web.get("url") or cited.get("source"), cited.get("title") or web.get("domain"))
    url, title = (text if isinstance(text, str) else None for text in texts)
    return Citation(url=url, title=title, quote=quote or None)


def _usage(usage: JsonObject) -> Usage:
    input, output, total, read, written = (
        token_count(usage.get(f"{name}Tokens"))
        for name in ("input", "output", "total", "cacheReadInput", "cacheWriteInput")
    )
    # Whether `inputTokens` counts cached tokens depends on the model. The total always does.
    if total and output is not None:
        input = total - output
    elif input is not None:
        input += (read or 0) + (written or 0)
    return Usage(input, output, read, written)


def _written_for_an_hour(usage: JsonObject) -> int:
    writes = {one.get("ttl"): one.get("inputTokens") for one in usage.get("cacheDetails") or ()}
    return token_count(writes.get("1h")) or 0

"""Reads the stream of `streamGenerateContent`, which has no last event: only its end is final."""

import base64

from uaifx.llm import (
    AuthenticationError,
    ContentFilterError,
    Document,
    Finish,
    HostedToolCall,
    HostedToolResult,
    Image,
    InvalidRequestError,
    Json,
    JsonObject,
    ModelError,
    Request,
    ServerError,
    Usage,
)
from uaifx.wire import Decoder, ReasoningDraft, TextDraft, provider_error, token_count

from .._content import json_text
from .._records import RecordCount
from ._citations import Sources
from ._hosted import HOSTED_KINDS, hosted_part

_FILTERS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION"),
    *("MODEL_ARMOR", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_FINISHES: dict[str, Finish] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(_FILTERS, "content_filter"),
}
_FAILURES: dict[str, type[ModelError]] = {
    # These three are accidents of sampling, so another attempt may succeed.
    "MALFORMED_FUNCTION_CALL": ServerError,
    "MALFORMED_RESPONSE": ServerError,
    "UNEXPECTED_TOOL_CALL": ServerError,
    "TOO_MANY_TOOL_CALLS": ModelError,
    "MISSING_THOUGHT_SIGNATURE": InvalidRequestError,
    "PUP_LIMITED_DISABLED": AuthenticationError,
}


class GeminiDecoder(Decoder):
    """Reads one reply of `streamGenerateContent`, which is complete only at the body's clean end.

    `MALFORMED_FUNCTION_CALL`, `MALFORMED_RESPONSE` and `UNEXPECTED_TOOL_CALL` raise `ServerError`.
    `TOO_MANY_TOOL_CALLS`, `MISSING_THOUGHT_SIGNATURE` and `PUP_LIMITED_DISABLED` raise errors that
    are not retried. `CONTINUATION` is the finish `length`.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._open: TextDraft | ReasoningDraft | None = None
        self._drafts: list[TextDraft | ReasoningDraft] = []
        self._records = RecordCount()
        self._sources = Sources(self._records)
        self._hosted_calls = 0
        self._shows_tool_calls = False
        self._searches: dict[str, None] = {}
        self._suggestions: Json = None
        self._fetched: dict[str, Json] = {}
        self._finish: Finish | None = None
        self._usage: JsonObject = {}

    def process(self, chunk: Json) -> None:
        if chunk.get("error"):
            raise provider_error(chunk)
        if (feedback := chunk.get("promptFeedback")) and (reason := feedback.get("blockReason")):
            detail = feedback.get("blockReasonMessage")
            raise _failure(ContentFilterError, f"The prompt was blocked: {reason}", detail, chunk)
        # Vertex sends usage without any count until the end.
        if (usage := chunk.get("usageMetadata")) and "promptTokenCount" in usage:
            self._usage = usage
        for candidate in chunk.get("candidates") or ():
            if candidate.get("index"):
                continue  # only the first of several requested answers is ours
            if reason := candidate.get("finishReason"):
                self._finished_by(reason, candidate.get("finishMessage"), chunk)
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._part(part)
            self._metadata(candidate)

    def finish(self) -> tuple[Finish, Usage] | None:
        if self._finish is None:
            return None
        if self._sources:
            texts = [draft for draft in self._drafts if isinstance(draft, TextDraft)]
            self._sources.cite(texts or [self.turn.text()])
        if not self._shows_tool_calls:
            if self._searches:
                self._record("web_search", {"queries": [*self._searches]}, self._suggestions)
            if self._fetched:
                self._record("url_context", {"urls": [*self._fetched]}, self._fetched)
        return self._finish, _usage(self._usage)

    def _finished_by(self, reason: str, detail: Json, chunk: JsonObject) -> None:
        if reason in _FAILURES:
            raise _failure(_FAILURES[reason], f"The answer ended in {reason}", detail, chunk)
        # Each step of a hosted tool may say STOP, which must not hide an earlier fault.
        if reason != "FINISH_REASON_UNSPECIFIED" and self._finish in (None, "stop"):
            self._finish = _FINISHES.get(reason, "other")

    def _part(self, part: JsonObject) -> None:
        signature = part.get("thoughtSignature")
        if part.get("text"):
            return self._text(part, signature)
        signed = {"thoughtSignature": signature} if signature else {}
        if call := part.get("functionCall"):
            self._call(call, signed)
        elif file := part.get("inlineData") or part.get("fileData"):
            if part.get("thought") and not signed:
                return None  # a sketch on the way to an image
            self._file(file, signed)
        elif kind := next((kind for kind in HOSTED_KINDS if kind in part), None):
            self._hosted(kind, part)
        else:
            return self._text(part, signature) if signature else None
        self._open = None
        return None

    def _text(self, part: JsonObject, signature: Json) -> None:
        """Pieces join into one part, which has at most one signature, on any of its pieces."""
        draft, key = self._open, len(self._drafts)
        thought = bool(part.get("thought"))
        if (
            draft is None
            or thought != (type(draft) is ReasoningDraft)
            or (signature and draft.data)
        ):
            draft = self._open = self.turn.reasoning(key) if thought else self.turn.text(key)
            self._drafts.append(draft)
        draft.write(part.get("text") or "")
        if signature:
            draft.data["thoughtSignature"] = signature

    def _call(self, call: JsonObject, signed: JsonObject) -> None:
        draft = self.turn.call(call.get("id"), call.get("name"))
        draft.write(json_text(call.get("args") or {}))
        draft.data |= signed
        if call.get("id"):  # an id that we made up is never sent
            draft.data["id"] = str(call["id"])

    def _file(self, file: JsonObject, signed: JsonObject) -> None:
        media_type = file.get("mimeType") or "application/octet-stream"
        kind = Image if media_type.startswith("image/") else Document
        data = base64.urlsafe_b64decode(file["data"] + "==") if "data" in file else None
        origin = self.turn.model.origin(signed)
        self.turn.add(kind(data, media_type, url=file.get("fileUri"), origin=origin))

    def _hosted(self, kind: str, part: JsonObject) -> None:
        self._shows_tool_calls |= kind == "toolCall"
        self._hosted_calls += kind in ("toolCall", "executableCode")
        self.turn.add(hosted_part(kind, part, self.turn.model, f"hosted_{self._hosted_calls}"))

    def _metadata(self, candidate: JsonObject) -> None:
        if grounding := candidate.get("groundingMetadata"):
            self._sources.add_grounding(grounding)
            self._records.add(len(queries := grounding.get("webSearchQueries") or ()))
            self._searches |= dict.fromkeys(queries)
            self._suggestions = grounding.get("searchEntryPoint") or self._suggestions
        if recitation := candidate.get("citationMetadata"):
            self._sources.add_recitation(recitation)
        if context := candidate.get("urlContextMetadata"):
            for page in context.get("urlMetadata") or ():
                self._records.add()
                self._fetched[str(page.get("retrievedUrl"))] = page.get("urlRetrievalStatus")

    def _record(self, name: str, input: JsonObject, output: Json) -> None:
        """A hosted call that left only metadata."""
        id, origin = f"hosted_{name}", self.turn.model.origin()
        self.turn.add(HostedToolCall(id, name, input, origin=origin))
        self.turn.add(HostedToolResult(id, output, origin=origin))


def _failure(kind: type[ModelError], summary: str, detail: Json, chunk: JsonObject) -> ModelError:
    request_id = str(chunk.get("responseId") or "") or None
    return kind(f"{summary}. {detail or ''}".rstrip(), request_id=request_id)


def _usage(usage: JsonObject) -> Usage:
    if not usage:
        return Usage()

    def count(name: str) -> int | None:
        return token_count(usage.get(f"{name}TokenCount"))

    input = (count("prompt") or 0) + (count("toolUsePrompt") or 0)
    output = (count("candidates") or 0) + (count("thoughts") or 0)
    if (total := count("total")) and total >= input:
        output = total - input  # some models count thoughts among the candidates' tokens too
    return Usage(input, output, count("cachedContent"), None, count("thoughts"))

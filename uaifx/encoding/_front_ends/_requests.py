"""What may be taken from a front end's request: the person's new messages, and their answers.

A client sends its whole copy of the conversation. That copy is never believed, so system and
assistant messages, results, tools, context and state are skipped without being decoded.
"""

import base64
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Literal, TypeVar

import attrs
import msgspec
from typing_extensions import TypeForm

from uaifx.llm import Document, Image, Json, Message, Text
from uaifx.llm._json import nests_too_deeply
from uaifx.tools import Answer, Question, ToolValidationError

from .._records import sent_as
from ._ag_ui import AgUiView
from ._ai_sdk import AiSdkView
from ._view import View

T = TypeVar("T")

_MAX_ANSWER_BYTES = 256 * 2**10
_MAX_NEW_MESSAGES = 200
_INSTRUCTIONS = ("system", "developer")
_NULL = msgspec.Raw(b"null")
_Id = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
_Few = Annotated[list[T], msgspec.Meta(max_length=10_000)]


class Refusal(Exception):
    """A request that cannot be served, with its HTTP status and what to tell the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@attrs.frozen
class Reply:
    """An answer as it was sent. What it means depends on the kind of its question."""

    question_id: str
    declines: bool
    value: Json

    def to(self, question: Question) -> Answer:
        try:
            if self.declines:
                return question.deny()
            if question.kind != "approval":
                return question.answer(self.value)
            decision = msgspec.convert(self.value, _Decision)
        except (msgspec.ValidationError, ToolValidationError) as error:
            raise Refusal(400, f"The answer does not fit its question: {error}") from None
        return question.approve() if decision.approved else question.deny(decision.reason)


@attrs.frozen
class Sent:
    conversation: str
    said: dict[str, Message]
    """The person's messages at the end of the client's copy, by the client's ids."""
    replies: Sequence[Reply]
    view: View
    only_follows: bool = False
    """A page that has just loaded asks what there is, which must not restart a stopped run."""


class _Decision(msgspec.Struct, forbid_unknown_fields=True):  # edited arguments must not pass
    approved: bool
    reason: Annotated[str, msgspec.Meta(max_length=8000)] | None = None


class _Message(msgspec.Struct, gc=False):
    role: str
    id: _Id | None = None
    parts: msgspec.Raw = _NULL
    content: msgspec.Raw = _NULL


class _AiSdkRequest(msgspec.Struct, rename="camel"):
    id: _Id
    messages: list[_Message] = []
    message: _Message | None = None  # from a client that sends only its last one
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


class _Approval(msgspec.Struct):
    id: _Id
    approved: bool | None = None
    reason: str | None = None


class _ToolMetadata(msgspec.Struct, rename="camel"):
    question_id: _Id | None = None


class _AiSdkPart(msgspec.Struct, rename="camel", gc=False):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    state: str = ""
    approval: _Approval | None = None
    tool_metadata: _ToolMetadata | None = None
    output: msgspec.Raw = _NULL


class _Resume(msgspec.Struct, rename="camel", gc=False):
    interrupt_id: _Id
    status: Literal["resolved", "cancelled"]
    payload: msgspec.Raw = _NULL


class _AgUiRequest(msgspec.Struct, rename="camel"):
    thread_id: _Id
    run_id: _Id
    messages: list[_Message]
    resume: _Few[_Resume] | None = None


class _Source(msgspec.Struct, rename="camel"):
    type: str
    value: str
    mime_type: str = ""


class _AgUiPart(msgspec.Struct, gc=False):
    type: str
    text: str = ""
    source: _Source | None = None


def read_ai_sdk(body: bytes) -> Sent:
    request = _decode(body, _AiSdkRequest, "the AI SDK's chat request")
    messages = [request.message] if request.message else request.messages
    last = messages[-1] if messages else _Message("")
    if request.trigger == "submit-message" and request.message_id not in (None, last.id):
        raise Refusal(409, "The conversation has moved on from that message.")
    replies: list[Reply] = []
    if continues := (last.role == "assistant"):
        for part in _decode(last.parts, _Few[_AiSdkPart], "a list of parts"):
            asked = part.tool_metadata and part.tool_metadata.question_id
            if part.type == "step-start":
                replies.clear()  # a run that has gone on to another step had its answers
            elif part.state == "approval-responded" and (given := part.approval):
                decision = {"approved": given.approved, "reason": given.reason}
                replies.append(Reply(given.id, False, decision))
            elif asked and part.state in ("output-available", "output-error"):
                replies.append(Reply(asked, part.state == "output-error", _value(part.output)))
    if continues and request.trigger == "submit-message":
        view = AiSdkView(continues=True, answered={reply.question_id for reply in replies})
    else:
        view = AiSdkView(regenerates=request.trigger == "regenerate-message")
    return Sent(request.id, _said(messages, _ai_sdk_parts), replies, view)


def read_ag_ui(body: bytes) -> Sent:
    request = _decode(body, _AgUiRequest, "AG-UI's RunAgentInput")
    replies = [
        Reply(one.interrupt_id, one.status == "cancelled", _value(one.payload))
        for one in request.resume or ()
    ]
    view = AgUiView(request.thread_id, request.run_id)
    said = _said(request.messages, _ag_ui_parts)
    is_new_page = not replies and all(one.role in _INSTRUCTIONS for one in request.messages)
    return Sent(request.thread_id, said, replies, view, only_follows=is_new_page)


_Parts = Iterable[Text | Image | Document]


def _said(
    messages: Sequence[_Message], parts_of: Callable[[_Message], _Parts]
) -> dict[str, Message]:
    said: dict[str, Message] = {}
    for count, message in enumerate(reversed(messages), 1):
        if message.role == "assistant":
            break
        if count > _MAX_NEW_MESSAGES:
            raise Refusal(413, f"At most {_MAX_NEW_MESSAGES} messages may follow the last answer.")
        if message.role != "user":
            continue
        # An earlier message may be one that was refused, which a client keeps and sends again.
        with suppress(*[Refusal] if said else []):
            if message.id is None:
                raise Refusal(400, "A message needs an id.")
            parts = [p for p in parts_of(message) if not isinstance(p, Text) or p.text.strip()]
            if not parts:
                raise Refusal(400, "The message is empty.")
            said.setdefault(message.id, sent_as(message.id, parts))
    return dict(reversed(said.items()))


def _ai_sdk_parts(message: _Message) -> _Parts:
    for part in _decode(message.parts, _Few[_AiSdkPart], "a list of parts"):
        if part.type == "text":
            yield Text(part.text)
        elif part.type == "file":
            head, _, data = part.url.partition(";base64,")
            yield _file(data if head.startswith("data:") else None, part.media_type, part.filename)


def _ag_ui_parts(message: _Message) -> _Parts:
    content: str | list[_AgUiPart]
    content = _decode(message.content, str | _Few[_AgUiPart], "text or a list of parts")
    for part in [_AgUiPart("text", content)] if isinstance(content, str) else content:
        if part.type == "text":
            yield Text(part.text)
        else:
            source = part.source or _Source("", "")
            yield _file(source.value if source.type == "data" else None, source.mime_type, None)


def _file(data: str | None, media_type: str, name: str | None) -> Image | Document:
    if data is None:  # a provider would fetch a link with the server's credentials
        raise Refusal(400, "Send a file's own bytes, in base64, and not a link to it.")
    if not media_type.startswith(("image/", "text/", "application/pdf")):
        raise Refusal(415, "A file must be an image, a PDF or text.")
    try:
        content = base64.b64decode(data, validate=True)
    except ValueError:
        raise Refusal(400, "A file is not valid base64.") from None
    return (Image if media_type.startswith("image/") else Document)(content, media_type, name=name)


def _value(raw: msgspec.Raw) -> Json:
    if len(raw) > _MAX_ANSWER_BYTES:
        raise Refusal(413, f"An answer may have at most {_MAX_ANSWER_BYTES} bytes.")
    if nests_too_deeply(value := _decode(raw, object, "JSON")):
        raise Refusal(400, "An answer is nested too deeply.")
    return value


def _decode(data: bytes | msgspec.Raw, shape: TypeForm[T], expected: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(400, f"This is not {expected}: {str(error)[:200]}") from None

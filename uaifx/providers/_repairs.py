"""Repairs of single messages that several protocols need."""

import re
from collections.abc import Callable, Hashable

import attrs

from uaifx.llm import (
    CacheHint,
    Document,
    HostedToolCall,
    HostedToolResult,
    Image,
    InvalidRequestError,
    JsonObject,
    Message,
    Model,
    Ok,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    assistant,
    user,
)
from uaifx.llm._memo import memoized
from uaifx.wire import Patch, When
from uaifx.wire._adapting._patch import message_patch

from ._content import from_data_url

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TEXT_MEDIA = re.compile(r"text/|application/(json|xml|yaml|x-yaml|toml|x-sh|javascript)\b")


def latest_variant(
    message: Message, key: Hashable, variant: object, rewrite: Callable[[Message], Message]
) -> Message:
    """`rewrite(message)`, for a repair that depends on `variant` and not on the message alone.

    Only the latest is kept: in a sliding window of history, a message needs another every turn.
    """
    kept: list[tuple[object, Message | None]] = memoized([message], key, lambda _: [])[0]
    if not kept or kept[0][0] != variant:
        new = rewrite(message)
        kept[:] = [(variant, None if new == message else new)]
    return kept[0][1] or message


def part_patch(
    name: str, *, reason: str, repair: Callable[[Part, Model], Part | None], when: When = None
) -> Patch:
    """A prompt patch that replaces each part, or drops it by returning None."""

    def repair_message(message: Message, model: Model) -> list[Message]:
        parts = tuple([new for old in message.parts if (new := repair(old, model)) is not None])
        return [message if parts == message.parts else Message(message.role, parts)]

    return message_patch(name, reason=reason, repair=repair_message, when=when)


def _own_data_only(part: Part, model: Model) -> Part | None:
    if isinstance(part, (Reasoning, HostedToolCall, HostedToolResult)):
        return part if model.produced(part.origin) else None
    if isinstance(part, (Text, Image, Document, ToolCall)) and part.origin is not None:
        return part if model.produced(part.origin) else attrs.evolve(part, origin=None)
    return part


FOREIGN_PARTS = part_patch(
    "foreign-parts",
    reason="Reasoning, hosted-tool records and signatures are valid only for their producer.",
    repair=_own_data_only,
)
"""Leaves out the reasoning, hosted-tool records and signatures that another model produced."""


def _well_formed_call(part: Part, _model: Model) -> Part:
    if not isinstance(part, ToolCall):
        return part
    if _LEGAL_NAME.fullmatch(part.name) and not isinstance(part.input, str):
        return part
    name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name)[:64] or "unnamed"
    input = {"invalid_arguments": part.input} if isinstance(part.input, str) else part.input
    return attrs.evolve(part, name=name, input=input)


MALFORMED_CALLS = part_patch(
    "malformed-calls",
    reason="Servers refuse a past call whose name is illegal or whose arguments are no object.",
    repair=_well_formed_call,
)
"""Gives a past call a legal name, and wraps arguments that were not a JSON object."""


def _without_empty(message: Message, _model: Model) -> list[Message]:
    parts = [p for p in message.parts if not isinstance(p, Text) or p.text or p.origin]
    for part in parts:
        if (
            part.text.strip()
            if isinstance(part, Text)
            else not isinstance(part, (Reasoning, CacheHint))
        ):
            return [message if len(parts) == len(message.parts) else Message(message.role, parts)]
    return []


EMPTY_PARTS = message_patch(
    "empty-parts",
    reason="Servers refuse empty text, and a message with nothing in it but reasoning or blanks.",
    repair=_without_empty,
)
"""Drops empty text, and messages that say nothing."""


def _media_from_user(message: Message, _model: Model) -> list[Message]:
    media = [part for part in message.parts if isinstance(part, (Image, Document))]
    if message.role != "assistant" or not media:
        return [message]
    rest = [part for part in message.parts if not isinstance(part, Image | Document)]
    return [assistant(*rest), user("The files that you produced:", *media)]


ASSISTANT_MEDIA = message_patch(
    "assistant-media",
    reason="Only a user message can hold images and documents.",
    repair=_media_from_user,
)


def _with_bytes(part: Part, _model: Model) -> Part:
    if isinstance(part, Ok) and part.attachments:
        return attrs.evolve(part, attachments=map(from_data_url, part.attachments))
    return from_data_url(part) if isinstance(part, Image | Document) else part


DATA_URLS = part_patch(
    "data-urls",
    reason="A URL must be one that the server can fetch, so a data URL is sent as its bytes.",
    repair=_with_bytes,
)


def _attachments_from_user(message: Message, _model: Model) -> list[Message]:
    shown: list[str | Image | Document] = []
    for result in message.tool_results:
        if isinstance(result, Ok) and result.attachments:
            shown += [f"Files returned by {result.name or 'the tool'}:", *result.attachments]
    if not shown:
        return [message]
    bare = [attrs.evolve(p, attachments=()) if isinstance(p, Ok) else p for p in message.parts]
    return [Message("tool", bare), user(*shown)]


RESULT_ATTACHMENTS = message_patch(
    "result-attachments",
    reason="A tool message holds only text, so its files follow in a user message.",
    repair=_attachments_from_user,
)


def document_text(document: Document) -> str | None:
    """The text of an inline document that is plain text."""
    if document.data is None or not _TEXT_MEDIA.match(document.media_type or ""):
        return None
    try:
        return document.data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequestError(
            f"The document {document.name or document.media_type} is not UTF-8. Save it as UTF-8."
        ) from None


def inlined_text(file: Image | Document) -> Text | Image | Document:
    """A plain-text document as text under its name, and any other file as it is."""
    if isinstance(file, Document) and (text := document_text(file)) is not None:
        return Text(f"Document {file.name or file.media_type}:\n{text}")
    return file


def _inline_text(part: Part, _model: Model) -> Part:
    return inlined_text(part) if isinstance(part, Document) else part


TEXT_DOCUMENTS = part_patch(
    "text-documents",
    reason="Plain text is not accepted as a file, so it is sent as text.",
    repair=_inline_text,
)


def _bridge_results(request: Request) -> Request:
    messages: list[Message] = []
    for message in request.messages:
        if message.role == "user" and messages and messages[-1].role == "tool":
            messages.append(assistant("Done."))
        messages.append(message)
    return request if len(messages) == len(request.messages) else request.evolve(messages=messages)


def user_after_results(name: str, *, when: When = None) -> Patch:
    return Patch.prompt(
        name,
        reason="Mistral's models refuse a user message directly after a tool message.",
        apply=_bridge_results,
        when=when,
    )


def signature_placeholder(data: Callable[[str], JsonObject], *, when: When) -> Patch:
    """`data` gives the `origin.data` of a call that bears a signature, in the protocol's form."""
    placeholder = data("skip_thought_signature_validator")

    def sign_first_call(message: Message, model: Model) -> list[Message]:
        parts = list(message.parts)
        for position, part in enumerate(parts):
            if isinstance(part, ToolCall):
                signed = placeholder | (part.origin.data if part.origin else {})
                parts[position] = attrs.evolve(part, origin=model.origin(signed))
                break
        return [Message(message.role, parts)]

    return message_patch(
        "gemini.signature-placeholder",
        reason="Gemini 3 wants a signature on a turn's first call, and other models give none.",
        repair=sign_first_call,
        when=when,
    )

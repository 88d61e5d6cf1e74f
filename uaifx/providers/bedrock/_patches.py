"""The quirks of Converse, and of the models behind it."""

import functools
import itertools
import re
import unicodedata
from typing import Any

import attrs

from uaifx.llm import (
    Document,
    Failure,
    HostedToolCall,
    HostedToolResult,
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
)
from uaifx.llm._memo import memoized
from uaifx.wire import Patch
from uaifx.wire._adapting._patch import message_patch

from .._blocks import CALLS_LAST, TRIM_TEXT, visible_result
from .._caching import CACHE_POINTS, auto_cache
from .._content import json_text
from .._history import PAIR_RESULTS, call_ids
from .._hosted import hosted_pairs
from .._ordering import LATER_SYSTEM, LEADING_SYSTEM, USER_FIRST, USER_LAST
from .._repairs import (
    ASSISTANT_MEDIA,
    DATA_URLS,
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    RESULT_ATTACHMENTS,
    latest_variant,
)
from .._replies import SLOPPY_REPLIES
from .._schemas.normal import unused_name
from .._schemas.strict import closed_tools
from .._schemas.tools import PORTABLE_SCHEMAS, parameter_names
from .._thinking import (
    BINDING_BETA,
    THINKING_FIRST,
    THINKING_MID_LOOP,
    THINKING_OFF,
    bound_thinking,
)
from ._families import family

_MAX_NAME = 190  # of 200, to leave room for a number


def _with_binding(request: Request, thinking: JsonObject) -> Request:
    protocol = request.model.protocol
    options = request.provider_options.get(protocol, {})
    fields = options.get("additionalModelRequestFields") or {}
    if "thinking" in fields:
        return request
    betas = [*dict.fromkeys([*fields.get("anthropic_beta", ()), BINDING_BETA])]
    fields = {**fields, "thinking": thinking, "anthropic_beta": betas}
    options = {**options, "additionalModelRequestFields": fields}
    return request.evolve(provider_options={**request.provider_options, protocol: options})


def _tools_as_text(message: Message, _model: Model) -> list[Message]:
    if not any(
        isinstance(p, ToolCall | HostedToolCall | HostedToolResult | Ok | Failure)
        for p in message.parts
    ):
        return [message]
    parts: list[Part] = []
    for part in message.parts:
        match part:
            case ToolCall(id, name, input) | HostedToolCall(id, name, input):
                parts.append(Text(f"[Called {name} with {json_text(input)}, as call {id}]"))
            case HostedToolResult(id, output):
                parts.append(Text(f"[Result of call {id}: {json_text(output)}]"))
            case Ok() | Failure():
                parts.append(Text(f"[Result of call {part.call_id}: {visible_result(part)}]"))
                parts += part.attachments if isinstance(part, Ok) else ()
            case Reasoning():
                pass  # it was signed as part of a turn that had calls
            case _:
                parts.append(part)
    return [Message("user" if message.role == "tool" else message.role, parts)]


def _files_after_results(message: Message, model: Model) -> list[Message]:
    takes = family(model.id)
    files = [file for part in message.parts if isinstance(part, Ok) for file in part.attachments]
    if all(
        takes.result_documents if isinstance(f, Document) else takes.result_images for f in files
    ):
        return [message]
    return [*RESULT_ATTACHMENTS.apply(Request(model, messages=[message])).messages]


def _document_with_text(message: Message, _model: Model) -> list[Message]:
    kinds = set(map(type, message.parts))
    if Document in kinds and Text not in kinds:
        return [Message(message.role, ["(Attached.)", *message.parts])]
    return [message]


def _document_names(message: Message) -> tuple[str, ...]:
    """The legal form of the name of each document in a message."""
    items = (i for p in message.parts for i in (p.attachments if isinstance(p, Ok) else (p,)))
    names = (unicodedata.normalize("NFKD", i.name or "") for i in items if isinstance(i, Document))
    plain = (name.encode("ascii", "ignore").decode() for name in names)
    return tuple(
        re.sub(r"[^A-Za-z0-9()\[\]-]+", " ", name)[:_MAX_NAME].strip() or "Document"
        for name in plain
    )


def _renamed(message: Message, names: tuple[str, ...]) -> Message:
    def rename(message: Message) -> Message:
        remaining = iter(names)

        def named(part: Any) -> Any:
            if isinstance(part, Ok):
                return attrs.evolve(part, attachments=map(named, part.attachments))
            return attrs.evolve(part, name=next(remaining)) if isinstance(part, Document) else part

        return Message(message.role, map(named, message.parts))

    return latest_variant(message, _renamed, names, rename)


def _name_documents(request: Request) -> Request:
    wanted = memoized(request.messages, _document_names, _document_names)
    if not any(wanted):
        return request
    unique = functools.partial(unused_name, uses={}, numbered="{} ({})")
    return request.evolve(
        messages=[
            _renamed(message, tuple(map(unique, names))) if names else message
            for message, names in zip(request.messages, wanted, strict=True)
        ]
    )


def _holds_document(message: Message) -> bool:
    return any(isinstance(part, Document) for part in message.parts)


def _set_results_apart(request: Request) -> Request:
    takes, messages = family(request.model.id), request.messages
    apart: list[Message] = []
    for index, message in enumerate(messages):
        if message.role == "user" and index and messages[index - 1].role == "tool":
            following = (messages[later] for later in range(index, len(messages)))
            run = itertools.takewhile(lambda later: later.role == "user", following)
            if takes.results_stand_alone or (takes.claude and any(map(_holds_document, run))):
                apart.append(assistant("Done."))
        apart.append(message)
    return request if len(apart) == len(messages) else request.evolve(messages=apart)


PATCHES = (
    Patch.request(
        "bedrock.withhold-tools",
        reason='There is no tool choice "none", so the model is shown no tools.',
        apply=lambda request: request.evolve(tools=(), tool_choice=None),
        when=lambda request: request.tool_choice == "none",
    ),
    bound_thinking(_with_binding),
    FOREIGN_PARTS,
    THINKING_OFF,
    MALFORMED_CALLS,
    LEADING_SYSTEM,
    LATER_SYSTEM,
    TRIM_TEXT,
    DATA_URLS,
    ASSISTANT_MEDIA,
    PAIR_RESULTS,
    # Converse allows dots and colons too, but hands ids on to models that do not.
    call_ids("bedrock.call-ids", r"[A-Za-z0-9_-]{1,64}"),
    call_ids(
        "mistral.call-ids",
        r"[A-Za-z0-9]{9}",
        length=9,
        when=lambda request: family(request.model.id).mistral,
    ),
    hosted_pairs(),
    message_patch(
        "bedrock.tools-as-text",
        reason="A request without tools cannot hold calls or results, so they are told as text.",
        repair=_tools_as_text,
        when=lambda request: not request.tools,
    ),
    message_patch(
        "bedrock.result-attachments",
        reason="This model takes no such file inside a result, so it follows in a user message.",
        repair=_files_after_results,
    ),
    CACHE_POINTS,
    message_patch(
        "bedrock.document-text",
        reason="A message with a document must have text too.",
        repair=_document_with_text,
    ),
    Patch.prompt(
        "bedrock.document-names",
        reason="Each document needs its own name, of letters, digits, spaces, hyphens or brackets.",
        apply=_name_documents,
    ),
    CALLS_LAST,
    Patch.prompt(
        "bedrock.results-apart",
        reason="This model refuses such content in the same message as tool results.",
        apply=_set_results_apart,
    ),
    USER_FIRST,
    USER_LAST,
    THINKING_FIRST,
    THINKING_MID_LOOP,
    auto_cache(lambda request: family(request.model.id).caches),
    PORTABLE_SCHEMAS,
    *closed_tools("bedrock", lambda request: family(request.model.id).has_schema_mode),
    *SLOPPY_REPLIES,
    *parameter_names(),
)

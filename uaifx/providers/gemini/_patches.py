"""The quirks of Gemini."""

import itertools
import operator

import attrs

from uaifx.llm import (
    Document,
    Image,
    Message,
    Model,
    Ok,
    Part,
    Request,
    ToolDescriptor,
    user,
)
from uaifx.wire import Patch
from uaifx.wire._adapting._patch import message_patch

from .._content import media_type
from .._history import PAIR_RESULTS
from .._ordering import LATER_SYSTEM, LEADING_SYSTEM, USER_FIRST, USER_LAST
from .._repairs import (
    DATA_URLS,
    EMPTY_PARTS,
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    TEXT_DOCUMENTS,
    signature_placeholder,
)
from .._schemas.tools import portable_tool, tool_patch
from ._models import generation
from ._schema import sanitize
from ._thinking import THINKING_LEVEL
from ._tool_names import TOOL_NAMES

_FILES_IN_RESPONSES = ("image/png", "image/jpeg", "image/webp", "application/pdf")
_role = operator.attrgetter("role")


def _foreign_files_from_user(message: Message, _model: Model) -> list[Message]:
    def is_foreign(part: Part) -> bool:
        return isinstance(part, Image | Document) and part.origin is None

    files = [*filter(is_foreign, message.parts)] if message.role == "assistant" else []
    if not files:
        return [message]
    rest = Message("assistant", [part for part in message.parts if not is_foreign(part)])
    return [rest, Message("user", ["The files that you produced:", *files])]


def _result_files(message: Message, model: Model) -> list[Message]:
    def fits(file: Image | Document) -> bool:
        return generation(model) >= 3 and not file.url and media_type(file) in _FILES_IN_RESPONSES

    parts = list(message.parts)
    moved: list[str | Image | Document] = []
    for position, part in enumerate(parts):
        if isinstance(part, Ok) and (unfit := [*itertools.filterfalse(fits, part.attachments)]):
            parts[position] = attrs.evolve(part, attachments=filter(fits, part.attachments))
            moved += [f"Files returned by {part.name}:", *unfit]
    return [Message("tool", parts), user(*moved)] if moved else [message]


def _join_model_turns(request: Request) -> Request:
    if ("assistant", "assistant") not in itertools.pairwise(map(_role, request.messages)):
        return request
    messages: list[Message] = []
    for role, group in itertools.groupby(request.messages, _role):
        run = list(group)
        if role == "assistant" and len(run) > 1:
            run = [Message(role, [part for message in run for part in message.parts])]
        messages += run
    return request.evolve(messages=messages)


def _sanitize_tool(tool: ToolDescriptor) -> ToolDescriptor:
    tool = portable_tool(tool)
    return attrs.evolve(tool, parameters=sanitize(tool.parameters))


def _sanitize_output(request: Request) -> Request:
    if (output := request.output_schema) is None:
        return request
    return request.evolve(output_schema=attrs.evolve(output, schema=sanitize(output.schema)))


_PARTIAL_SCHEMAS = "Gemini refuses or ignores some of JSON Schema, such as const."

GEMINI_PATCHES = (
    THINKING_LEVEL,
    Patch.request("gemini.output-schema", reason=_PARTIAL_SCHEMAS, apply=_sanitize_output),
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    DATA_URLS,
    message_patch(
        "gemini.foreign-files",
        reason="The model's turn can hold only files that this model made and signed.",
        repair=_foreign_files_from_user,
    ),
    EMPTY_PARTS,
    PAIR_RESULTS,
    *TOOL_NAMES,
    LEADING_SYSTEM,
    LATER_SYSTEM,
    message_patch(
        "gemini.result-files",
        reason="A function response holds files only from Gemini 3 on, and only some kinds.",
        repair=_result_files,
    ),
    TEXT_DOCUMENTS,
    USER_FIRST,
    USER_LAST,
    Patch.prompt(
        "gemini.model-turns",
        reason="A turn with calls must directly follow the user's turn or a function response.",
        apply=_join_model_turns,
    ),
    signature_placeholder(
        lambda signature: {"thoughtSignature": signature},
        when=lambda request: generation(request.model) >= 3,
    ),
    tool_patch("gemini.sanitize", reason=_PARTIAL_SCHEMAS, repair=_sanitize_tool),
)

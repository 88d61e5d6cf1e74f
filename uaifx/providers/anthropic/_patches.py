"""The quirks of the Messages API."""

import attrs

from uaifx.llm import (
    Document,
    HostedToolCall,
    HostedToolResult,
    JsonObject,
    Message,
    Ok,
    Part,
    Request,
    Text,
)
from uaifx.llm._memo import memoized
from uaifx.wire import Patch

from .._blocks import CALLS_LAST, TRIM_TEXT, is_paused
from .._caching import CACHE_POINTS, auto_cache
from .._claude import claude
from .._history import PAIR_RESULTS, call_ids
from .._hosted import hosted_pairs
from .._ordering import LATER_SYSTEM, LEADING_SYSTEM, USER_FIRST, USER_LAST
from .._repairs import ASSISTANT_MEDIA, DATA_URLS, FOREIGN_PARTS, MALFORMED_CALLS, latest_variant
from .._replies import SLOPPY_REPLIES
from .._schemas.grammars import GRAMMARS
from .._schemas.strict import closed_tools
from .._schemas.tools import PORTABLE_SCHEMAS, parameter_names
from .._thinking import (
    BINDING_BETA,
    THINKING_FIRST,
    THINKING_MID_LOOP,
    THINKING_OFF,
    bound_thinking,
)
from ._betas import BETA_BLOCKS


def has_schema_mode(request: Request) -> bool:
    # Other servers ignore the field, which would look like success.
    model = claude(request.model.id)
    return model is not None and model.version > (4, 0)


def cites_documents(request: Request) -> bool:
    return request.output_schema is None  # the two are refused together


def open_turn(request: Request) -> Message | None:
    """The model's last message, if the server can take up its hosted tools where it left them."""
    options = request.provider_options.get(request.model.provider, {})
    if not ("mcp_servers" in options or any(tool.provider for tool in request.tools)):
        return None
    last = next((message for message in request.messages[:-3:-1] if message.role != "tool"), None)
    return last if last is not None and last.role == "assistant" else None


def _resumed_calls(request: Request) -> set[str]:
    if (message := open_turn(request)) is None:
        return set()
    # Hosted code may be waiting for the results of our tools.
    callers = (call.origin.data.get("caller", {}) for call in message.tool_calls if call.origin)
    hosted = {part.id for part in message.parts if isinstance(part, HostedToolCall)}
    return hosted | {caller["tool_id"] for caller in callers if "tool_id" in caller}


def _citations(part: Part) -> list[JsonObject]:
    return part.origin.data.get("citations", []) if isinstance(part, Text) and part.origin else []


def _sources(message: Message) -> tuple[int, int, bool] | None:
    """How many documents and hosted results a message holds, and whether it cites any."""
    items = [i for p in message.parts for i in (p.attachments if isinstance(p, Ok) else (p,))]
    documents = sum(isinstance(item, Document) for item in items)
    results = sum(isinstance(item, HostedToolResult) for item in items)
    found = documents, results, any(map(_citations, items))
    return found if any(found) else None


def _citing_only(message: Message, documents: int, results: int) -> Message:
    def has_source(cited: JsonObject) -> bool:
        # A hosted result may be a fetched document.
        return bool(cited.get("document_index", documents) < documents + results)

    def repair(part: Part) -> Part:
        if all(map(has_source, _citations(part))) or not (isinstance(part, Text) and part.origin):
            return part
        data = {key: value for key, value in part.origin.data.items() if key != "citations"}
        return attrs.evolve(part, origin=attrs.evolve(part.origin, data=data))

    def rewrite(message: Message) -> Message:
        return Message(message.role, map(repair, message.parts))

    return latest_variant(message, _citing_only, (documents, results), rewrite)


def _drop_stale_citations(request: Request) -> Request:
    sources = memoized(request.messages, _sources, _sources)
    if not any(sources):
        return request
    messages, documents, results = [*request.messages], 0, 0
    for index, found in enumerate(sources):
        if found:
            documents += found[0] if cites_documents(request) else 0
            results += found[1]
            if found[2]:
                messages[index] = _citing_only(messages[index], documents, results)
    return request.evolve(messages=messages)


def _user_last_unless_paused(request: Request) -> Request:
    if not request.messages or not is_paused(last := request.messages[-1]):
        continued: Request = USER_LAST.apply(request)
        return continued
    if not isinstance(end := last.parts[-1], Text) or not end.text[-1].isspace():
        return request
    # The last text of a request may not end in white space.
    parts = [*last.parts[:-1], attrs.evolve(end, text=end.text.rstrip())]
    return request.evolve(messages=[*request.messages[:-1], Message("assistant", parts)])


def _with_binding(request: Request, thinking: JsonObject) -> Request:
    protocol = request.model.protocol
    options = request.provider_options.get(protocol, {})
    if "thinking" in options:
        return request
    headers = {name.lower(): value for name, value in request.headers.items()}
    betas = ",".join(filter(None, [headers.get("anthropic-beta"), BINDING_BETA]))
    return request.evolve(
        provider_options={**request.provider_options, protocol: {**options, "thinking": thinking}},
        headers=headers | {"anthropic-beta": betas},
    )


PATCHES = (
    bound_thinking(_with_binding),
    FOREIGN_PARTS,
    BETA_BLOCKS,
    THINKING_OFF,
    MALFORMED_CALLS,
    LEADING_SYSTEM,
    LATER_SYSTEM,
    TRIM_TEXT,
    DATA_URLS,
    ASSISTANT_MEDIA,
    PAIR_RESULTS,
    call_ids("anthropic.call-ids", r"[A-Za-z0-9_-]+"),
    CACHE_POINTS,
    hosted_pairs(_resumed_calls),
    Patch.prompt(
        "anthropic.stale-citations",
        reason="A citation is refused once its source has left the conversation.",
        apply=_drop_stale_citations,
    ),
    CALLS_LAST,
    USER_FIRST,
    attrs.evolve(USER_LAST, apply=_user_last_unless_paused),
    THINKING_FIRST,
    THINKING_MID_LOOP,
    auto_cache(lambda request: claude(request.model.id) is not None),
    PORTABLE_SCHEMAS,
    *GRAMMARS,
    *closed_tools("anthropic", has_schema_mode),
    *SLOPPY_REPLIES,
    *parameter_names(),
)

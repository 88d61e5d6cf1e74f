"""Conversations as they are found in storage: written by many models, interrupted and trimmed."""

import base64
import itertools
import typing

from hypothesis import strategies as st

from uaifx.llm import (
    CacheHint,
    Citation,
    Document,
    Failure,
    FailureKind,
    HostedToolCall,
    HostedToolResult,
    Image,
    JsonObject,
    Message,
    Ok,
    Origin,
    Part,
    Reasoning,
    Text,
    ToolCall,
)
from uaifx.llm._messages import answering

from ._values import json_values, unicode_text

_SEALED = base64.b64encode(b"only for its producer").decode()
_OPAQUE_DATA: dict[str, JsonObject] = {
    "anthropic": {"signature": _SEALED},
    "bedrock": {"signature": _SEALED},
    "gemini": {"thoughtSignature": _SEALED},
    "mistral": {},
    "openai": {"id": "rs_1", "encrypted_content": _SEALED},
    "openai-chat": {},
    "openai-compatible": {"reasoning_details": [{"type": "reasoning.encrypted", "data": _SEALED}]},
}
_PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
_USUAL_IDS = ("call_PTLP8xhu3uwZ", "toolu_01A09q90qw", "Ab3dE6gH9", "call_0")
_ODD_IDS = ("functions.read:0", "functions.read:1", "functions_read_0", "null", "x" * 300)

_TEXT = st.sampled_from(["Hello.", "Go on. "]) | unicode_text()
_JSON = json_values()
_IDS = st.sampled_from(_USUAL_IDS + _ODD_IDS) | unicode_text()
_NAMES = st.sampled_from(["read", "write", "github.search", "9lives", "x" * 70]) | unicode_text()
_INPUTS = st.dictionaries(_TEXT, _JSON, max_size=2) | st.sampled_from(["", '{"a":1}{"a":2}', "[1]"])
_HINTS = st.sampled_from([CacheHint(), CacheHint("1h")])
_CITATIONS = st.sampled_from([(), (Citation(url="https://example.com/", title="A", quote="B"),)])
_FILE_NAMES = st.sampled_from([None, "report (final).v2.pdf"]) | unicode_text()
_INLINE_FILES: st.SearchStrategy[Image | Document] = st.one_of(
    st.just(Image(_PIXEL, "image/png")),
    st.builds(
        Document, st.just(b"%PDF-1.4\n%%EOF\n"), st.just("application/pdf"), name=_FILE_NAMES
    ),
    st.builds(
        Document,
        st.text(max_size=12).map(str.encode),
        st.sampled_from(["text/plain", "text/csv", "application/json"]),
        name=_FILE_NAMES,
    ),
)


def histories(
    *,
    max_size: int = 6,
    files: st.SearchStrategy[Image | Document] = _INLINE_FILES,
    turns: st.SearchStrategy[Message] | None = None,
) -> st.SearchStrategy[tuple[Message, ...]]:
    """Histories that every adapter must be able to repair and send.

    They have up to `max_size` system messages, user messages and model turns in any order, plus
    tool results. Turns come from an earlier model of each built-in protocol, and may be empty or
    cut short. Calls have odd and repeated ids, illegal names and arguments that are no JSON.
    Their results may be missing, late, out of order or without a call.

    `files` defaults to PNG, PDF and text bytes; `st.nothing()` leaves files out. `turns` adds
    assistant messages of your own, such as those that your decoder made.
    """
    results = st.one_of(
        st.builds(Ok, _JSON),
        st.builds(Ok, _JSON, attachments=st.lists(files, min_size=1, max_size=2))
        if not files.is_empty
        else st.nothing(),
        st.builds(Failure, st.sampled_from(typing.get_args(FailureKind)), _TEXT),
    )
    asked = st.builds(Message, st.just("user"), st.lists(_TEXT | files | _HINTS, max_size=3))
    told = st.builds(Message, st.just("system"), st.lists(_TEXT | _HINTS, max_size=2))
    answered = st.one_of([_turns(protocol, files) for protocol in _OPAQUE_DATA])
    orphan = st.builds(answering, _IDS, _NAMES, results).map(lambda one: Message("tool", [one]))
    # One kind is drawn first, since `one_of` would flatten the turns and so favour them.
    kinds = [asked, answered, asked, answered if turns is None else turns, told, orphan]

    @st.composite
    def episodes(draw: st.DrawFn) -> list[Message]:
        message = draw(kinds[draw(st.integers(0, len(kinds) - 1))])
        answers = [answering(call.id, call.name, draw(results)) for call in message.tool_calls]
        if not answers:
            return [message]
        match draw(st.sampled_from(["answered", "answered", "hinted", "scattered", "late"])):
            case "answered":
                return [message, Message("tool", answers)]
            case "hinted":
                return [message, Message("tool", [*answers, draw(_HINTS)])]
            case "late":
                return [message, draw(asked), Message("tool", answers)]
            case _:
                some = draw(st.lists(st.sampled_from(answers), max_size=len(answers)))
                return [message, *(Message("tool", [answer]) for answer in some)]

    return st.lists(episodes(), max_size=max_size).map(lambda all: tuple(itertools.chain(*all)))


def _turns(protocol: str, files: st.SearchStrategy[Image | Document]) -> st.SearchStrategy[Message]:
    origin = Origin(protocol, protocol, "earlier-model", _OPAQUE_DATA[protocol])
    signed, maybe_signed = st.just(origin), st.sampled_from([None, origin])
    texts = st.builds(Text, _TEXT, citations=_CITATIONS, origin=maybe_signed)
    thoughts = st.builds(Reasoning, _TEXT, origin=signed)
    calls = st.builds(ToolCall, _IDS, _NAMES, _INPUTS, origin=maybe_signed)
    hosted: list[Part] = [
        HostedToolCall("srv_1", "web_search", {"query": "fjords"}, origin=origin),
        HostedToolResult("srv_1", [{"url": "https://example.com/"}], origin=origin),
    ]
    in_order = st.tuples(
        st.lists(thoughts, max_size=1), st.lists(texts, max_size=1), st.lists(calls, max_size=3)
    ).map(lambda groups: [*itertools.chain(*groups)])
    jumbled = st.lists(texts | thoughts | calls | st.sampled_from(hosted) | files, max_size=4)
    return st.builds(Message, st.just("assistant"), in_order | jumbled)

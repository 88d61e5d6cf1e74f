"""The quirks of Chat Completions servers."""

import re

import attrs

from uaifx.llm import JsonObject, Message, Model, Reasoning, Request, ToolDescriptor
from uaifx.wire import Patch, When

from .._cache_points import CACHE_POINTS
from .._claude import forces_a_call
from .._history import PAIR_RESULTS, call_ids
from .._repairs import (
    ASSISTANT_MEDIA,
    EMPTY_PARTS,
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    RESULT_ATTACHMENTS,
    TEXT_DOCUMENTS,
    message_patch,
    signature_placeholder,
    user_after_results,
)
from .._schemas import STRICT_TOOLS, rewrite_schema, tool_patch


def _model_family(pattern: str) -> When:
    """A model's quirks follow it to whichever host serves it."""
    family = re.compile(pattern, re.IGNORECASE)
    return lambda request: family.search(str(request.model)) is not None


def _wants_reasoning_content(request: Request) -> bool:
    # Other hosts of the same models refuse the field.
    hosts = r"//api\.(deepseek\.com|moonshot\.(ai|cn)|z\.ai)\b"
    return request.model.provider == "deepseek" or bool(re.search(hosts, request.model.base_url))


def _wants_signatures(request: Request) -> bool:
    # Gateways sign for themselves, and may refuse the field.
    is_google = re.match(r"https://[\w.-]+\.googleapis\.com/", request.model.base_url)
    return bool(is_google and re.search(r"gemini-(?![12]\b)", request.model.id))


def _with_reasoning_content(message: Message, model: Model) -> list[Message]:
    if not message.tool_calls:
        return [message]
    text = "".join(part.text for part in message.parts if isinstance(part, Reasoning))
    rest = [part for part in message.parts if not isinstance(part, Reasoning)]
    replayed = Reasoning(text, origin=model.origin({"reasoning_content": text}))
    return [Message("assistant", [replayed, *rest])]


def _for_moonshot(tool: ToolDescriptor) -> ToolDescriptor:
    def simplify(node: JsonObject) -> JsonObject:
        if "$ref" in node and "$defs" not in node:
            return {"$ref": node["$ref"]}
        members = node.pop("prefixItems", node.get("items"))
        if isinstance(members, list):
            node["items"] = (
                members[0] if len(members) == 1 else {"anyOf": members} if members else {}
            )
        return node

    return attrs.evolve(tool, parameters=rewrite_schema(tool.parameters, simplify))


_MISTRAL = _model_family(r"(mi[sx]|magis|minis|devs|codes|pix)tral")

CHAT_PATCHES = (
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    ASSISTANT_MEDIA,
    EMPTY_PARTS,
    PAIR_RESULTS,
    call_ids("openai.call-ids", r"[ -~]{1,40}"),
    RESULT_ATTACHMENTS,
    TEXT_DOCUMENTS,
    STRICT_TOOLS,
)

COMPATIBLE_PATCHES = (
    *CHAT_PATCHES,
    call_ids("mistral.call-ids", r"[A-Za-z0-9]{9}", length=9, when=_MISTRAL),
    call_ids("anthropic.call-ids", r"[A-Za-z0-9_-]+", when=_model_family("claude")),
    signature_placeholder(
        lambda signature: {"extra_content": {"google": {"thought_signature": signature}}},
        when=_wants_signatures,
    ),
    user_after_results("mistral.user-after-results", when=_MISTRAL),
    message_patch(
        "deepseek.reasoning-content",
        reason="In thinking mode a turn with tool calls must come back with reasoning_content.",
        repair=_with_reasoning_content,
        when=_wants_reasoning_content,
    ),
    tool_patch(
        "moonshot.simplify",
        reason="Kimi refuses keywords beside $ref, and tuples.",
        repair=_for_moonshot,
        when=_model_family(r"kimi|moonshot"),
    ),
    Patch.request(
        "deepseek.forced-call",
        reason="Thinking is on unless turned off, and cannot go with a forced call.",
        apply=lambda request: request.evolve(reasoning=request.reasoning or "none"),
        when=lambda request: request.model.provider == "deepseek" and forces_a_call(request),
    ),
    Patch.request(
        "ollama.no-calls",
        reason="Ollama ignores tool_choice, so the tools are withheld.",
        apply=lambda request: request.evolve(tools=()),
        when=lambda request: request.model.provider == "ollama" and request.tool_choice == "none",
    ),
    attrs.evolve(CACHE_POINTS, when=lambda request: request.model.provider == "openrouter"),
)

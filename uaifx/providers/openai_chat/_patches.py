"""The quirks of Chat Completions servers."""

import re

import attrs

from uaifx.llm import Effort, JsonObject, Message, Model, Reasoning, Request, ToolDescriptor
from uaifx.wire import Patch

from .._cache_points import CACHE_POINTS
from .._claude import forces_a_call
from .._history import PAIR_RESULTS, call_ids
from .._openai import MISTRAL_MODELS, ONE_SYSTEM_MESSAGE, model_family
from .._ordering import USER_LAST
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

_THREE_EFFORTS: dict[object, Effort] = {"minimal": "low", "xhigh": "high", "max": "high"}
_NEAREST_EFFORT: dict[str, dict[object, Effort]] = {
    "deepseek": {"minimal": "low"},
    "groq": _THREE_EFFORTS,
    "ollama": {"minimal": "low", "xhigh": "high"},
    "together": _THREE_EFFORTS,
    "xai": {"minimal": "low", "max": "xhigh"},
}


def _wants_reasoning_content(request: Request) -> bool:
    # Other hosts of the same models refuse the field.
    hosts = r"//api\.(deepseek\.com|moonshot\.(ai|cn)|z\.ai)\b"
    return request.model.provider == "deepseek" or bool(re.search(hosts, request.model.base_url))


def _wants_signatures(request: Request) -> bool:
    # Gateways sign for themselves, and may refuse the field.
    is_google = re.match(r"https://[\w.-]+\.googleapis\.com/", request.model.base_url)
    return bool(is_google and re.search(r"gemini-(?![12]\b)", request.model.id))


def _nearest_effort(request: Request) -> Request:
    nearest = _NEAREST_EFFORT[request.model.provider].get(request.reasoning)
    return request.evolve(reasoning=nearest) if nearest else request


def _with_reasoning_content(message: Message, model: Model) -> list[Message]:
    if message.role != "assistant":
        return [message]
    return [_with_thoughts_in("reasoning_content", message, model)]


def _with_reasoning(message: Message, model: Model) -> list[Message]:
    if not (message.tool_calls and any(isinstance(part, Reasoning) for part in message.parts)):
        return [message]
    return [_with_thoughts_in("reasoning", message, model)]


def _with_thoughts_in(field: str, message: Message, model: Model) -> Message:
    text = "".join(part.text for part in message.parts if isinstance(part, Reasoning))
    # Only `origin.data` is lowered, so the parts that hold signatures stay beside this one.
    return Message("assistant", [Reasoning("", origin=model.origin({field: text})), *message.parts])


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


_MISTRAL = model_family(MISTRAL_MODELS)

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
    *ONE_SYSTEM_MESSAGE,
    attrs.evolve(USER_LAST, when=_MISTRAL),
    call_ids("mistral.call-ids", r"[A-Za-z0-9]{9}", length=9, when=_MISTRAL),
    call_ids("anthropic.call-ids", r"[A-Za-z0-9_-]+", when=model_family("claude")),
    signature_placeholder(
        lambda signature: {"extra_content": {"google": {"thought_signature": signature}}},
        when=_wants_signatures,
    ),
    user_after_results("mistral.user-after-results", when=_MISTRAL),
    message_patch(
        "deepseek.reasoning-content",
        reason="In thinking mode the model's turns must come back with reasoning_content.",
        repair=_with_reasoning_content,
        when=_wants_reasoning_content,
    ),
    message_patch(
        "compatible.reasoning",
        reason="A model that thinks between its calls loses its thread without its reasoning.",
        repair=_with_reasoning,
        when=lambda request: request.model.provider in ("groq", "ollama", "together", "vllm"),
    ),
    tool_patch(
        "moonshot.simplify",
        reason="Kimi refuses keywords beside $ref, and tuples.",
        repair=_for_moonshot,
        when=model_family(r"kimi|moonshot"),
    ),
    Patch.request(
        "compatible.reasoning-effort",
        reason="Not every server has every effort, so it gets the nearest that it has.",
        apply=_nearest_effort,
        when=lambda request: request.model.provider in _NEAREST_EFFORT,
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

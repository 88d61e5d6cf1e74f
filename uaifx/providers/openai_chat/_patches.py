"""The quirks of Chat Completions servers."""

import re

import attrs

from uaifx.llm import JsonObject, Message, Model, Reasoning, Request, Text, ToolDescriptor
from uaifx.wire import Patch, When
from uaifx.wire._adapting._patch import message_patch

from .._caching import CACHE_KEY, CACHE_POINTS, auto_cache
from .._claude import claude, forces_a_call
from .._content import with_options
from .._efforts import NEAREST_EFFORT
from .._history import PAIR_RESULTS, call_ids
from .._openai import MISTRAL_MODELS, ONE_SYSTEM_MESSAGE, gpt_version, model_family
from .._ordering import USER_LAST
from .._repairs import (
    ASSISTANT_MEDIA,
    EMPTY_PARTS,
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    RESULT_ATTACHMENTS,
    TEXT_DOCUMENTS,
    signature_placeholder,
    user_after_results,
)
from .._replies import SLOPPY_REPLIES
from .._schemas.grammars import GRAMMARS
from .._schemas.normal import described, normal_form, rewritten
from .._schemas.strict import STRICT_TOOLS
from .._schemas.tools import PORTABLE_SCHEMAS, PROPERTIES, parameter_names, tool_patch


def _wants_reasoning_content(request: Request) -> bool:
    # Other hosts of the same models refuse the field.
    hosts = r"//api\.(deepseek\.com|moonshot\.(ai|cn)|z\.ai)\b"
    return request.model.provider == "deepseek" or bool(re.search(hosts, request.model.base_url))


def _wants_signatures(request: Request) -> bool:
    # Gateways sign for themselves, and may refuse the field.
    is_google = re.match(r"https://[\w.-]+\.googleapis\.com/", request.model.base_url)
    return bool(is_google and re.search(r"gemini-(?![12]\b)", request.model.id))


def _is_groq(pattern: str) -> When:
    return lambda r: r.model.provider == "groq" and re.search(pattern, r.model.id) is not None


def _on_or_off(request: Request) -> Request:
    if request.reasoning in (None, "none") or isinstance(request.reasoning, int):
        return request
    return with_options(request.evolve(reasoning=None), reasoning_effort="default")


def _parsed_reasoning(request: Request) -> Request:
    if any("include_reasoning" in fields for fields in request.provider_options.values()):
        return request  # the two are refused together
    return with_options(request, reasoning_format="parsed")


def _with_think_tags(message: Message, _model: Model) -> list[Message]:
    parts = [
        Text(f"<think>\n{part.text}</think>\n\n")
        if isinstance(part, Reasoning) and part.origin and not part.origin.data
        else part
        for part in message.parts
    ]
    return [Message(message.role, parts)]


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
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        if members := node.pop("prefixItems", None):
            members += [node["items"]] if node.get("items") else []
            node["items"] = members[0] if len(members) == 1 else {"anyOf": members}
        if "anyOf" in node and "type" in node:
            is_repeated = all("type" in member for member in node["anyOf"])
            return described(node, ["type" if is_repeated else "anyOf"])
        return node

    return attrs.evolve(tool, parameters=rewritten(normal_form(tool.parameters), simplify))


_MISTRAL = model_family(MISTRAL_MODELS)

_SHARED = (
    NEAREST_EFFORT,
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    ASSISTANT_MEDIA,
    EMPTY_PARTS,
    PAIR_RESULTS,
    call_ids("openai.call-ids", r"[ -~]{1,40}"),
    RESULT_ATTACHMENTS,
    TEXT_DOCUMENTS,
    PORTABLE_SCHEMAS,
    *GRAMMARS,
    STRICT_TOOLS,
    PROPERTIES,
    *SLOPPY_REPLIES,
    *parameter_names(when=model_family("claude")),
)

CHAT_PATCHES = (
    *_SHARED,
    Patch.request(
        "openai.tools-without-reasoning",
        reason='From GPT-5.6 on, Chat Completions takes tools only with the effort "none".',
        apply=lambda request: request.evolve(reasoning=request.reasoning or "none"),
        when=lambda request: bool(request.tools) and gpt_version(request.model) >= (5, 6),
    ),
    CACHE_KEY,
)

COMPATIBLE_PATCHES = (
    *_SHARED,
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
        reason="Kimi refuses keywords beside $ref, a type beside anyOf, and tuples.",
        repair=_for_moonshot,
        when=model_family(r"kimi|moonshot"),
    ),
    message_patch(
        "minimax.think-tags",
        reason="MiniMax loses its thread unless its thinking comes back inside its text.",
        repair=_with_think_tags,
        when=lambda r: r.model.provider == "openai-compatible" and "minimax" in r.model.id.lower(),
    ),
    Patch.request(
        "groq.on-or-off",
        reason='Qwen3 up to 3.6 takes only the efforts "none" and "default".',
        apply=_on_or_off,
        when=_is_groq(r"qwen3(-|\.[56]\b)"),
    ),
    Patch.request(
        "groq.reasoning-format",
        reason="Unless asked, Groq leaves this model's thinking in its text.",
        apply=_parsed_reasoning,
        when=_is_groq(r"qwen3|qwq|deepseek-r1"),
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
    auto_cache(lambda r: r.model.provider == "openrouter" and claude(r.model.id) is not None),
)

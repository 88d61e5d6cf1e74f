"""Lowers a request to Chat Completions."""

import functools
import re

from uaifx.llm import (
    ForceTool,
    Json,
    JsonObject,
    Message,
    Model,
    Request,
    Text,
    ToolDescriptor,
    UnsupportedError,
)
from uaifx.llm._memo import quick_key
from uaifx.wire import Decoder, Patch, Protocol, encoded_once

from .._caching import has_marks
from .._claude import forces_a_call
from .._content import system_text, without_none
from .._openai import gpt_version, refuse_budget, schema_format, takes_breakpoints
from ._decoder import ChatDecoder
from ._messages import Dialect, chat_messages
from ._patches import CHAT_PATCHES, COMPATIBLE_PATCHES

_NO_HOSTED_TOOLS = ("deepseek", "ollama", "together", "vllm", "xai")
_DIALECTS: dict[str, Dialect] = {
    **dict.fromkeys(("deepseek", "groq", "together", "vllm", "xai"), "no-files"),
    "azure-chat": "openai-azure",
    "ollama": "ollama",
    "openrouter": "openrouter",
}
_HOSTED_TOOLS = {
    "groq": {"web_search": "browser_search", "code_execution": "code_interpreter"},
    "openrouter": {"web_search": "openrouter:web_search"},
}
_RESPONSES_PROVIDER = {"openai-chat": "openai", "azure-chat": "azure", "xai": "xai-responses"}


class ChatCompletions(Protocol):
    """OpenAI's own dialect of Chat Completions. A result's files follow it in a user message."""

    patches: tuple[Patch, ...] = CHAT_PATCHES

    def validate(self, request: Request) -> None:
        refuse_budget(request)
        _refuse_hosted_tools(request)
        model, reasons = request.model, request.reasoning not in (None, "none")
        if request.tools and reasons and gpt_version(model) >= (5, 4):
            raise UnsupportedError(
                f"{model} cannot both reason and use tools. "
                f"Use {_RESPONSES_PROVIDER[model.provider]}:{model.id}, which can."
            )

    def prepare(self, request: Request) -> JsonObject:
        dialect = self._dialect(request)
        lower = functools.partial(chat_messages, dialect=dialect)
        system = [part for part in request.system if part != Text("")]
        instructions = lower(Message("system", system)) if system_text(request) else []
        functions = [tool for tool in request.tools if not tool.provider]
        hosted = [_hosted_tool(tool, request.model) for tool in request.tools if tool.provider]
        choice: Json = request.tool_choice
        if isinstance(choice, ForceTool):
            choice = {"type": "function", "function": {"name": choice.name}}
        output = request.output_schema
        return without_none(
            model=request.model.id,
            messages=instructions
            + encoded_once(request.messages, quick_key(chat_messages, dialect), lower),
            stream=True,
            stream_options={"include_usage": True},
            tools=encoded_once(functions, _function, _function) + hosted or None,
            tool_choice=choice if request.tools else None,
            parallel_tool_calls=request.parallel_tool_calls if request.tools else None,
            temperature=request.temperature,
            top_p=request.top_p,
            stop=[*request.stop] or None,
            response_format=output
            and {"type": "json_schema", "json_schema": schema_format(request, output)},
            **self.limit_fields(request),
        )

    def decoder(self, request: Request) -> Decoder:
        return ChatDecoder(request)

    def _dialect(self, request: Request) -> Dialect:
        own: Dialect = "openai-breakpoints" if takes_breakpoints(request.model) else "openai"
        return _DIALECTS.get(request.model.provider, own)

    def limit_fields(self, request: Request) -> JsonObject:
        """The fields for `max_tokens` and `reasoning`, which each dialect names differently."""
        return {"max_completion_tokens": request.max_tokens, "reasoning_effort": request.reasoning}


class CompatibleChat(ChatCompletions):
    """The dialect that other servers have in common, and how the known ones depart from it."""

    patches = COMPATIBLE_PATCHES

    def validate(self, request: Request) -> None:
        model, choice = request.model, request.tool_choice
        if model.provider != "openrouter":
            refuse_budget(request)
        if model.provider in _NO_HOSTED_TOOLS:
            _refuse_hosted_tools(request)
        if any(tool.provider and choice == ForceTool(tool.name) for tool in request.tools):
            raise UnsupportedError('A provider\'s tool cannot be forced by name. Use "required".')
        if model.provider == "ollama" and forces_a_call(request):
            raise UnsupportedError(f"{model} cannot be forced to call a tool.")
        if model.provider == "deepseek" and forces_a_call(request) and request.reasoning != "none":
            raise UnsupportedError(f"{model} cannot both reason and be forced to call a tool.")
        if model.provider == "groq" and "gpt-oss" in model.id and request.reasoning == "none":
            raise UnsupportedError(f'{model} always thinks. The least is reasoning="low".')
        if request.output_schema and not _has_schema_mode(model):
            raise UnsupportedError(f"{model} cannot hold a streamed answer to a schema.")
        if model.provider == "xai" and request.stop and "non-reasoning" not in model.id:
            raise UnsupportedError(f"{model} reasons, and so takes no stop sequences.")

    def _dialect(self, request: Request) -> Dialect:
        if request.model.provider == "openrouter" and has_marks(request):
            return "openrouter-marked"
        return _DIALECTS.get(request.model.provider, "compatible")

    def limit_fields(self, request: Request) -> JsonObject:
        provider, reasoning = request.model.provider, request.reasoning
        fields: JsonObject = {"reasoning_effort": reasoning}
        if provider == "openrouter" and reasoning is not None:
            fields = {
                "reasoning": {"effort" if type(reasoning) is str else "max_tokens": reasoning}
            }
        elif provider == "deepseek" and reasoning == "none":
            fields = {"thinking": {"type": "disabled"}}
        elif provider == "together" and reasoning == "none":
            fields = {"reasoning": {"enabled": False}}
        return {"max_tokens": request.max_tokens, **fields}


def _has_schema_mode(model: Model) -> bool:
    if model.provider == "ollama":  # its cloud ignores a schema, which would look like success
        return not (re.search(r"[:-]cloud$", model.id) or "//ollama.com/" in model.base_url)
    return model.provider not in ("deepseek", "groq")


def _refuse_hosted_tools(request: Request) -> None:
    for tool in request.tools:
        if tool.provider:
            other = _RESPONSES_PROVIDER.get(request.model.provider)
            advice = f" The provider {other} has them." if other else ""
            raise UnsupportedError(
                f"{request.model} has no provider-run tools such as {tool.name!r}.{advice}"
            )


def _hosted_tool(tool: ToolDescriptor, model: Model) -> JsonObject:
    return {"type": _HOSTED_TOOLS.get(model.provider, {}).get(tool.name, tool.name), **tool.config}


def _function(tool: ToolDescriptor) -> list[Json]:
    function = without_none(
        name=tool.name,
        description=tool.description or None,
        parameters=tool.parameters,
        strict=tool.strict or None,
    )
    return [{"type": "function", "function": function}]

"""Lowers a request to Responses. The whole history is sent each time, and nothing is stored."""

import re

from uaifx.llm import (
    CacheHint,
    ForceTool,
    Json,
    JsonObject,
    Message,
    Request,
    ToolDescriptor,
    UnsupportedError,
)
from uaifx.wire import Decoder, Protocol, encoded_once

from .._content import system_text, without_none
from .._openai import refuse_budget, schema_format, takes_breakpoints
from ._decoder import ResponsesDecoder
from ._hosted import hosted_tool
from ._input import input_items
from ._patches import PATCHES

_NEVER_REASONS = re.compile(r"gpt-[34]|chatgpt|-chat\b|non-reasoning")
_ALWAYS_REASONS = re.compile(r"gpt-?[5-9]|\bo\d|codex")


class Responses(Protocol):
    """OpenAI's Responses API, with nothing stored on the server.

    Encrypted reasoning is not asked of models that refuse it: GPT-4 and earlier, the `-chat` models
    and any with `Capabilities(reasoning=False)`. On Azure it is asked for if `reasoning` is set or
    the deployment is named after a reasoning model.

    Searches and MCP calls go back to the same model as they came. Executed code and generated
    images go back as a line of text, since containers expire and images are not stored.
    """

    patches = PATCHES

    def validate(self, request: Request) -> None:
        refuse_budget(request)
        if request.stop:
            raise UnsupportedError(
                "The Responses API has no stop sequences. Chat Completions has, as openai-chat."
            )

    def prepare(self, request: Request) -> JsonObject:
        hints = takes_breakpoints(request.model)
        messages, instructions = request.messages, system_text(request)
        if hints and instructions and any(isinstance(p, CacheHint) for p in request.system):
            # `instructions` is a string, and so has no place for a breakpoint.
            messages, instructions = (Message("system", request.system), *messages), ""
        hosted = {
            tool.name: hosted_tool(tool, request.model) for tool in request.tools if tool.provider
        }
        functions = [tool for tool in request.tools if not tool.provider]
        output = request.output_schema
        return without_none(
            model=request.model.id,
            instructions=instructions or None,
            input=input_items(messages, hints=hints),
            stream=True,
            store=False,
            include=_include(request, hosted) or None,
            tools=[*encoded_once(functions, _function, _function), *hosted.values()] or None,
            tool_choice=_tool_choice(request, hosted) if request.tools else None,
            parallel_tool_calls=request.parallel_tool_calls if request.tools else None,
            max_output_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            reasoning=request.reasoning and {"effort": request.reasoning},
            text=output and {"format": {"type": "json_schema", **schema_format(request, output)}},
        )

    def decoder(self, request: Request) -> Decoder:
        return ResponsesDecoder(request)


def _include(request: Request, hosted: dict[str, JsonObject]) -> list[str]:
    wanted = ["reasoning.encrypted_content"] if _may_reason(request) else []
    if any(tool["type"] == "code_interpreter" for tool in hosted.values()):
        wanted.append("code_interpreter_call.outputs")
    return wanted


def _may_reason(request: Request) -> bool:
    """A model that cannot reason refuses to be asked for encrypted reasoning."""
    model = request.model
    if request.reasoning not in (None, "none"):
        return True
    if not model.capabilities.reasoning or _NEVER_REASONS.search(model.id.lower()):
        return False
    # Azure's users name their deployments as they like.
    return model.provider != "azure" or _ALWAYS_REASONS.search(model.id.lower()) is not None


def _tool_choice(request: Request, hosted: dict[str, JsonObject]) -> Json:
    choice = request.tool_choice
    if not isinstance(choice, ForceTool):
        return choice
    if choice.name not in hosted:
        return {"type": "function", "name": choice.name}
    tool = hosted[choice.name]
    named = without_none(type=tool["type"], server_label=tool.get("server_label"))
    return {"type": "allowed_tools", "mode": "required", "tools": [named]}


def _function(tool: ToolDescriptor) -> list[Json]:
    function = without_none(
        type="function",
        name=tool.name,
        description=tool.description or None,
        parameters=tool.parameters,
        strict=tool.strict,  # left out, the server would make optional parameters required
    )
    return [function]

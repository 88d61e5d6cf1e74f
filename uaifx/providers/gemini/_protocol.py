"""Lowers a request to `streamGenerateContent`."""

import re

from uaifx.llm import ForceTool, Json, JsonObject, Request, ToolDescriptor, UnsupportedError
from uaifx.wire import Decoder, Patch, Protocol, encoded_once

from .._content import system_text, without_none
from ._contents import contents
from ._decoder import GeminiDecoder
from ._models import generation
from ._patches import GEMINI_PATCHES
from ._thinking import thinking_config

_MAX_STOP_SEQUENCES = 5


class GenerateContent(Protocol):
    """Gemini's `streamGenerateContent`.

    On Gemini 2.5 the efforts from `minimal` to `high` are budgets of 512, 1,024, 8,192 and 24,576
    tokens, higher ones are the model's most, and a budget of -1 lets it choose. Thought signatures
    go back to the same model, and another model's calls get Google's placeholder.

    A result goes as `{"output": ...}` or `{"error": ...}`, and as JSON text if it has a `$ref` key
    or an integer of 16 digits, which Gemini would refuse or round. From Gemini 3 on it may hold
    PNG, JPEG, WebP and PDF files; others follow in a user message.
    """

    patches: tuple[Patch, ...] = GEMINI_PATCHES

    def validate(self, request: Request) -> None:
        model, choice = request.model, request.tool_choice
        functions, hosted = _split_tools(request)
        if len(request.stop) > _MAX_STOP_SEQUENCES:
            raise UnsupportedError(f"Gemini takes at most {_MAX_STOP_SEQUENCES} stop sequences.")
        if request.parallel_tool_calls is False and functions and choice != "none":
            raise UnsupportedError(
                "Gemini cannot be held to one call a turn. Leave out parallel_tool_calls=False; "
                "an agent with concurrency=1 runs calls one at a time."
            )
        if (choice == "required" and not functions) or (
            isinstance(choice, ForceTool) and any(tool.name == choice.name for tool in hosted)
        ):
            raise UnsupportedError("Gemini cannot be made to use a tool that it runs itself.")
        if generation(model) < 3:
            if functions and hosted:
                raise UnsupportedError(
                    f"{model} cannot use {hosted[0].name!r} beside your own tools; Gemini 3 can."
                )
            if request.output_schema and (functions or hosted):
                raise UnsupportedError(
                    f"{model} cannot keep to an output schema while it has tools; Gemini 3 can."
                )

    def prepare(self, request: Request) -> JsonObject:
        system, output = system_text(request), request.output_schema
        functions, hosted = _split_tools(request)
        tools = encoded_once(hosted, _hosted_tool, _hosted_tool)
        if functions:
            tools.append({"functionDeclarations": encoded_once(functions, _function, _function)})
        tool_config = without_none(
            functionCallingConfig=_calling_config(request) if functions else None,
            includeServerSideToolInvocations=True if functions and hosted else None,
        )
        generation_config = without_none(
            maxOutputTokens=request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            stopSequences=[*request.stop] or None,
            thinkingConfig=thinking_config(request),
            responseMimeType=output and "application/json",
            responseJsonSchema=output and output.schema,
        )
        return without_none(
            systemInstruction={"parts": [{"text": system}]} if system else None,
            contents=contents(request.messages),
            tools=tools or None,
            toolConfig=tool_config or None,
            generationConfig=generation_config or None,
        )

    def decoder(self, request: Request) -> Decoder:
        return GeminiDecoder(request)


def _split_tools(request: Request) -> tuple[list[ToolDescriptor], list[ToolDescriptor]]:
    """Ours, and Google's. The mode NONE stops only ours, so Google's are then withheld."""
    functions = [tool for tool in request.tools if not tool.provider]
    hosted = [tool for tool in request.tools if tool.provider and request.tool_choice != "none"]
    return functions, hosted


def _calling_config(request: Request) -> JsonObject | None:
    match request.tool_choice:
        case ForceTool(name):
            return {"mode": "ANY", "allowedFunctionNames": [name]}
        case "required":
            return {"mode": "ANY"}
        case "none":
            return {"mode": "NONE"}
    # AUTO is the default, and must not be named beside Google's own tools.
    return {"mode": "VALIDATED"} if any(tool.strict for tool in request.tools) else None


def _function(tool: ToolDescriptor) -> list[Json]:
    description = tool.description or None
    return [
        without_none(name=tool.name, description=description, parametersJsonSchema=tool.parameters)
    ]


def _hosted_tool(tool: ToolDescriptor) -> list[Json]:
    name = "google_search" if tool.name == "web_search" else tool.name
    return [{re.sub(r"_(.)", lambda found: found[1].upper(), name): tool.config}]

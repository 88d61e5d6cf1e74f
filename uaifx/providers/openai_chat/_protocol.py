"""Lowers a request to Chat Completions."""

from uaifx.llm import (
    Document,
    ForceTool,
    Image,
    Json,
    JsonObject,
    Message,
    OutputSchema,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolDescriptor,
    UnsupportedError,
)
from uaifx.wire import Decoder, Patch, Protocol, encoded_once

from .._content import json_text, media_url, result_text, system_text, without_none
from .._schemas import strict_schema
from ._decoder import ChatDecoder
from ._patches import CHAT_PATCHES, COMPATIBLE_PATCHES


class ChatCompletions(Protocol):
    """OpenAI's own dialect."""

    patches: tuple[Patch, ...] = CHAT_PATCHES

    def validate(self, request: Request) -> None:
        if isinstance(request.reasoning, int):
            raise UnsupportedError(
                f'{request.model} takes a reasoning effort such as "low", not a token budget.'
            )
        for tool in request.tools:
            if tool.provider:
                raise UnsupportedError(
                    f"Chat Completions has no provider-run tools, so {tool.name!r} cannot be used."
                )

    def prepare(self, request: Request) -> JsonObject:
        system = system_text(request)
        messages = encoded_once(request.messages, _message, _message)
        choice: Json = request.tool_choice
        if isinstance(choice, ForceTool):
            choice = {"type": "function", "function": {"name": choice.name}}
        return without_none(
            model=request.model.id,
            messages=[{"role": "system", "content": system}, *messages] if system else messages,
            stream=True,
            stream_options={"include_usage": True},
            tools=encoded_once(request.tools, _tool, _tool) or None,
            tool_choice=choice if request.tools else None,
            parallel_tool_calls=request.parallel_tool_calls if request.tools else None,
            temperature=request.temperature,
            top_p=request.top_p,
            stop=[*request.stop] or None,
            response_format=request.output_schema and _response_format(request.output_schema),
            **self._limits(request),
        )

    def decoder(self, request: Request) -> Decoder:
        return ChatDecoder(request)

    def _limits(self, request: Request) -> JsonObject:
        return {"max_completion_tokens": request.max_tokens, "reasoning_effort": request.reasoning}


class CompatibleChat(ChatCompletions):
    """The dialect that other servers have in common."""

    patches = COMPATIBLE_PATCHES

    def validate(self, request: Request) -> None:
        """Some servers take tools of their own, and OpenRouter takes a reasoning budget."""
        if isinstance(request.reasoning, int) and request.model.provider != "openrouter":
            super().validate(request)

    def _limits(self, request: Request) -> JsonObject:
        if isinstance(request.reasoning, int):
            return {
                "max_tokens": request.max_tokens,
                "reasoning": {"max_tokens": request.reasoning},
            }
        return {"max_tokens": request.max_tokens, "reasoning_effort": request.reasoning}


def _message(message: Message) -> list[Json]:
    if message.role == "tool":
        return [
            {"role": "tool", "tool_call_id": result.call_id, "content": result_text(result)}
            for result in message.tool_results
        ]
    if message.role == "assistant":
        return [_assistant(message)]
    parts = [native for part in message.parts if (native := _content_part(part))]
    if all(part["type"] == "text" for part in parts):
        # Not every server takes a list, and none needs one for text.
        return [{"role": message.role, "content": "\n\n".join(part["text"] for part in parts)}]
    return [{"role": message.role, "content": parts}]


def _assistant(message: Message) -> JsonObject:
    calls = [_call(call) for call in message.tool_calls]
    native = without_none(
        role="assistant", content=message.text or (None if calls else ""), tool_calls=calls or None
    )
    for part in message.parts:
        if isinstance(part, Reasoning) and part.origin:
            native |= part.origin.data  # whole fields of the message, as the server wants them
    return native


def _call(call: ToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": json_text(call.input)}
    own_fields = call.origin.data if call.origin else {}
    return {"id": call.id, "type": "function", "function": function, **own_fields}


def _content_part(part: Part) -> JsonObject | None:
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case Image():
            return {"type": "image_url", "image_url": {"url": media_url(part)}}
        case Document(url=None, media_type="application/pdf"):
            file = {"filename": part.name or "document.pdf", "file_data": media_url(part)}
            return {"type": "file", "file": file}
        case Document():
            raise UnsupportedError(
                "Chat Completions takes a document only as the bytes of a PDF or of plain text."
            )
    return None  # a cache hint; these servers cache by themselves


def _tool(tool: ToolDescriptor) -> list[Json]:
    if tool.provider:
        return [{"type": tool.name, **tool.config}]
    function = without_none(
        name=tool.name,
        description=tool.description or None,
        parameters=tool.parameters,
        strict=tool.strict or None,
    )
    return [{"type": "function", "function": function}]


def _response_format(output: OutputSchema) -> JsonObject:
    closed = strict_schema(output.schema)
    schema = {"name": output.name, "schema": closed or output.schema, "strict": closed is not None}
    return {"type": "json_schema", "json_schema": schema}

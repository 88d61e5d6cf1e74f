"""Requests, turns and errors in the words of OpenTelemetry's GenAI conventions."""

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from uaifx.llm import (
    Document,
    Failure,
    HostedToolCall,
    HostedToolResult,
    Image,
    Json,
    Model,
    ModelError,
    Ok,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    Turn,
)

Attributes: TypeAlias = dict[str, Any]

OPERATION = "gen_ai.operation.name"

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure-chat": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "xai": "x_ai",
    "xai-responses": "x_ai",
}


def of_model(model: Model) -> Attributes:
    return {
        OPERATION: "generate_content" if model.protocol == "gemini" else "chat",
        "gen_ai.provider.name": _PROVIDERS.get(model.provider, model.provider),
        "gen_ai.request.model": model.id,
        **_of_server(model.base_url),
    }


def of_answerer(name: str) -> Attributes:
    provider, _, id = name.partition(":")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.response.model": id}


@functools.lru_cache(64)
def _of_server(base_url: str) -> Attributes:
    """Only the host and port: any other part of a URL may hold a key."""
    try:
        url = urlsplit(base_url)
        port = url.port or (443 if url.scheme == "https" else 80)
    except ValueError:  # the model will say what is wrong with it
        return {}
    return {"server.address": url.hostname, "server.port": port} if url.hostname else {}


def of_request(request: Request) -> Attributes:
    return _known(
        {
            "gen_ai.request.stream": True,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.request.temperature": request.temperature,
            "gen_ai.request.top_p": request.top_p,
            "gen_ai.output.type": "json" if request.output_schema else None,
        }
    )


def of_turn(turn: Turn) -> Attributes:
    usage = turn.usage
    return _known(
        {
            "gen_ai.response.finish_reasons": (turn.finish,),
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        }
    )


def error_type(error: BaseException) -> str:
    return error.kind if isinstance(error, ModelError) else type(error).__qualname__


def request_content(request: Request) -> Attributes:
    messages = [{"role": one.role, "parts": _parts(one.parts)} for one in request.messages]
    return _known(
        {
            "gen_ai.system_instructions": as_json(_parts(request.system))
            if request.system
            else None,
            "gen_ai.input.messages": as_json(messages),
            "gen_ai.request.stop_sequences": request.stop or None,
        }
    )


def turn_content(turn: Turn) -> Attributes:
    finish = "tool_call" if turn.finish == "tool_calls" else turn.finish
    message = {"role": "assistant", "parts": _parts(turn.message.parts), "finish_reason": finish}
    return {"gen_ai.output.messages": as_json([message])}


def as_json(value: Json) -> str:
    return sendable(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=repr))


def sendable(text: str) -> str:
    """Protobuf refuses half of a surrogate pair, which JSON from a model may hold."""
    return text.encode(errors="backslashreplace").decode()


def _parts(parts: Iterable[Part]) -> list[Json]:
    return [described for part in parts if (described := _part(part))]


def _part(part: Part) -> Json:
    match part:
        case Text(text):
            return {"type": "text", "content": text}
        case Reasoning(text):
            return {"type": "reasoning", "content": text}
        case ToolCall(id, name, input) | HostedToolCall(id, name, input):
            return {"type": "tool_call", "id": id, "name": name, "arguments": input}
        case Ok(value) | Failure(reason=value) | HostedToolResult(output=value):
            return {"type": "tool_call_response", "id": part.call_id, "response": value}
        case Image() | Document():  # no bytes, and no URL, which may be signed
            return {"type": type(part).__name__.lower(), "mime_type": part.media_type}
    return None


def _known(attributes: Mapping[str, object]) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}

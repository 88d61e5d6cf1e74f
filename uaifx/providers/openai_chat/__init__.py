"""OpenAI Chat Completions, and the many servers that speak it."""

from uaifx.wire import Auth, Endpoint, ServerSentEvents

from .._addresses import openai_url
from .._known import BuiltInAdapter
from ._decoder import ChatDecoder
from ._protocol import ChatCompletions, CompatibleChat

OPENAI_CHAT = BuiltInAdapter(
    "openai-chat",
    protocol=ChatCompletions(),
    endpoint=Endpoint(openai_url, "/chat/completions"),
    auth=Auth.bearer("OPENAI_API_KEY"),
    framing=ServerSentEvents,
)

OPENAI_COMPATIBLE = BuiltInAdapter(
    "openai-compatible",
    protocol=CompatibleChat(),
    endpoint=Endpoint(None, "/chat/completions"),
    auth=Auth.bearer("OPENAI_COMPATIBLE_API_KEY", required=False),
    framing=ServerSentEvents,
)

__all__ = ["OPENAI_CHAT", "OPENAI_COMPATIBLE", "ChatCompletions", "ChatDecoder", "CompatibleChat"]

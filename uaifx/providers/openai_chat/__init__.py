"""OpenAI Chat Completions, and the many servers that speak it."""

from uaifx.wire import Adapter, Auth, Endpoint

from ._decoder import ChatDecoder
from ._protocol import ChatCompletions, CompatibleChat

OPENAI_CHAT = Adapter.from_protocol(
    "openai-chat",
    protocol=ChatCompletions(),
    endpoint=Endpoint("https://api.openai.com/v1", "/chat/completions"),
    auth=Auth.bearer("OPENAI_API_KEY"),
)

OPENAI_COMPATIBLE = Adapter.from_protocol(
    "openai-compatible",
    protocol=CompatibleChat(),
    endpoint=Endpoint(None, "/chat/completions"),
    auth=Auth.bearer("OPENAI_COMPATIBLE_API_KEY", required=False),
)

__all__ = ["OPENAI_CHAT", "OPENAI_COMPATIBLE", "ChatCompletions", "ChatDecoder", "CompatibleChat"]

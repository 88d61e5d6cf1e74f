"""Mistral's chat API: Chat Completions with stricter rules, and content in typed chunks."""

from uaifx.wire import Auth, Endpoint, ServerSentEvents

from .._known import BuiltInAdapter
from ._decoder import MistralDecoder
from ._protocol import MistralChat

MISTRAL = BuiltInAdapter(
    "mistral",
    protocol=MistralChat(),
    endpoint=Endpoint("https://api.mistral.ai/v1", "/chat/completions"),
    auth=Auth.bearer("MISTRAL_API_KEY"),
    framing=ServerSentEvents,
)

__all__ = ["MISTRAL", "MistralChat", "MistralDecoder"]

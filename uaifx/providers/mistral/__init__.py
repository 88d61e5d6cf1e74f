"""Mistral's chat API: Chat Completions with stricter rules, and content in typed chunks."""

from uaifx.wire import Adapter, Auth, Endpoint

from ._decoder import MistralDecoder
from ._protocol import MistralChat

MISTRAL = Adapter.from_protocol(
    "mistral",
    protocol=MistralChat(),
    endpoint=Endpoint("https://api.mistral.ai/v1", "/chat/completions"),
    auth=Auth.bearer("MISTRAL_API_KEY"),
)

__all__ = ["MISTRAL", "MistralChat", "MistralDecoder"]

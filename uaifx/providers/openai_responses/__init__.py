"""OpenAI Responses, and the servers that speak it."""

from uaifx.wire import Adapter, Auth, Endpoint

from ._decoder import ResponsesDecoder
from ._protocol import Responses

OPENAI = Adapter.from_protocol(
    "openai",
    protocol=Responses(),
    endpoint=Endpoint("https://api.openai.com/v1", "/responses"),
    auth=Auth.bearer("OPENAI_API_KEY"),
)

__all__ = ["OPENAI", "Responses", "ResponsesDecoder"]

"""OpenAI Responses, and the servers that speak it."""

from uaifx.wire import Auth, Endpoint, ServerSentEvents

from .._addresses import openai_url
from .._known import BuiltInAdapter
from ._decoder import ResponsesDecoder
from ._protocol import Responses

OPENAI = BuiltInAdapter(
    "openai",
    protocol=Responses(),
    endpoint=Endpoint(openai_url, "/responses"),
    auth=Auth.bearer("OPENAI_API_KEY"),
    framing=ServerSentEvents,
)

__all__ = ["OPENAI", "Responses", "ResponsesDecoder"]

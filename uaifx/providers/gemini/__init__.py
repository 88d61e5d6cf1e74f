"""Google's Gemini API, through `streamGenerateContent`."""

from uaifx.wire import Adapter, Auth, Endpoint

from ._decoder import GeminiDecoder
from ._framing import EventsThenError
from ._models import stream_path
from ._protocol import GenerateContent

GEMINI = Adapter.from_protocol(
    "gemini",
    protocol=GenerateContent(),
    endpoint=Endpoint("https://generativelanguage.googleapis.com/v1beta", stream_path),
    auth=Auth.header("x-goog-api-key", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
    framing=EventsThenError,
)

__all__ = ["GEMINI", "GeminiDecoder", "GenerateContent"]

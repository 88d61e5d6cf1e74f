"""Google's Gemini API, through `streamGenerateContent`."""

from uaifx.wire import Auth, Endpoint

from .._addresses import url_from
from .._known import BuiltInAdapter
from ._decoder import GeminiDecoder
from ._framing import EventsThenError
from ._models import stream_path
from ._protocol import GenerateContent

_BASE_URL = url_from(
    "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com/v1beta", suffix="/v1beta"
)

GEMINI = BuiltInAdapter(
    "gemini",
    protocol=GenerateContent(),
    endpoint=Endpoint(_BASE_URL, stream_path),
    auth=Auth.header("x-goog-api-key", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
    framing=EventsThenError,
)

__all__ = ["GEMINI", "GeminiDecoder", "GenerateContent"]

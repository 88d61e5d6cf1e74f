"""Anthropic's Messages API, which some other servers speak too."""

from uaifx.llm import Request
from uaifx.wire import Adapter, Auth, Endpoint

from ._decoder import MessagesDecoder
from ._protocol import Messages


def _path(request: Request) -> str:
    # Servers document their base URL both with the version and without it.
    base = request.model.base_url.partition("?")[0].rstrip("/")
    return "/messages" if base.endswith("/v1") else "/v1/messages"


ANTHROPIC = Adapter.from_protocol(
    "anthropic",
    protocol=Messages(),
    endpoint=Endpoint(
        "https://api.anthropic.com/v1", _path, headers={"anthropic-version": "2023-06-01"}
    ),
    auth=Auth.header("x-api-key", "ANTHROPIC_API_KEY"),
)

__all__ = ["ANTHROPIC", "Messages", "MessagesDecoder"]

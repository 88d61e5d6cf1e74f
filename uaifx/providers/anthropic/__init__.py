"""Anthropic's Messages API, which some other servers speak too."""

import os

from uaifx.llm import Model, Request
from uaifx.wire import Auth, Endpoint, HttpRequest, ServerSentEvents

from .._addresses import url_from
from .._known import BuiltInAdapter
from ._decoder import MessagesDecoder
from ._protocol import Messages


def _path(request: Request) -> str:
    # Servers document their base URL both with the version and without it.
    base = request.model.base_url.partition("?")[0].rstrip("/")
    return "/messages" if base.endswith("/v1") else "/v1/messages"


class _KeyOrToken(Auth):
    """Gateways take their token as a bearer token. As in Anthropic's SDK, a key comes first."""

    variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    required = True

    async def authorize(self, request: HttpRequest, model: Model) -> HttpRequest:
        found = (name for name in model.key_variables if os.environ.get(name, "").strip())
        is_token = model.api_key is None and next(found, None) == "ANTHROPIC_AUTH_TOKEN"
        auth = Auth.bearer() if is_token else Auth.header("x-api-key")
        return await auth.authorize(request, model)


ANTHROPIC = BuiltInAdapter(
    "anthropic",
    protocol=Messages(),
    endpoint=Endpoint(
        url_from("ANTHROPIC_BASE_URL", "https://api.anthropic.com/v1"),
        _path,
        headers={"anthropic-version": "2023-06-01"},
    ),
    auth=_KeyOrToken(),
    framing=ServerSentEvents,
)

__all__ = ["ANTHROPIC", "Messages", "MessagesDecoder"]

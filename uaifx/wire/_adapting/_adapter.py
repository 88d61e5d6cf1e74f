"""A provider, put together from four independent choices."""

from collections.abc import Awaitable, Callable, Container, Iterable
from typing import TypeAlias
from urllib.parse import urlsplit

import attrs

from uaifx._frozen import frozen
from uaifx.effect import Secret
from uaifx.llm import (
    Capabilities,
    Document,
    ForceTool,
    Image,
    InvalidRequestError,
    Json,
    JsonObject,
    Limits,
    Message,
    Model,
    ModelEvent,
    Ok,
    Price,
    Request,
    UnsupportedError,
    to_json,
)

from .._http import HttpRequest
from ._auth import Auth
from ._endpoint import Endpoint, checked_base_url
from ._framing import Framing, ServerSentEvents
from ._patch import Patch, PatchRun
from ._prepared import Prepared
from ._protocol import Decoder, Protocol, encoded_once

Send: TypeAlias = Callable[[ModelEvent], Awaitable[None]]
Streamer: TypeAlias = Callable[[Request, Send], Awaitable[None]]

COMMON_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",
    "user-agent": "uaifx",
}


@frozen
class Adapter:
    """Protocol x endpoint x auth x framing, and patches. A model's `protocol` names its `id`."""

    id: str
    protocol: Protocol
    endpoint: Endpoint
    auth: Auth
    framing: Callable[[], Framing]
    patches: tuple[Patch, ...] = ()

    @staticmethod
    def from_protocol(
        id: str,
        *,
        protocol: Protocol,
        endpoint: Endpoint,
        auth: Auth,
        framing: Callable[[], Framing] = ServerSentEvents,
    ) -> "Adapter":
        """An adapter with no patches of its own. `id` becomes its models' `provider`."""
        return Adapter(id, protocol, endpoint, auth, framing)

    @staticmethod
    def unsafe(
        id: str, *, stream: Streamer, base_url: str | None = None, key_variable: str | None = None
    ) -> "Adapter":
        """For a provider that does not fit the four axes, such as one behind a socket or an SDK.

        `await stream(request, send)` is one attempt. It gets the patched request, awaits `send`
        with each event up to `TurnComplete`, and is cancelled when the reader leaves. It should
        raise `ModelError`s, which are redacted and retried as usual. `find_key(request.model)`
        gives it the key, which is required if there is a `key_variable`.
        """
        auth = Auth.bearer(key_variable) if key_variable else Auth.none()
        endpoint = Endpoint(base_url, "")
        return UnsafeAdapter(
            id, _NeutralProtocol(), endpoint, auth, ServerSentEvents, stream=stream
        )

    def with_patches(self, *patches: Patch) -> "Adapter":
        """A copy that applies `patches` too, after those that it has."""
        return attrs.evolve(self, patches=self.patches + patches)

    def model(
        self,
        id: str,
        *,
        api_key: str | Secret | None = None,
        base_url: str | None = None,
        limits: Limits | None = None,
        capabilities: Capabilities | None = None,
        price: Price | None = None,
    ) -> Model:
        """A model of this provider. An outside adapter also goes in `Client(adapters=[...])`."""
        default = self.endpoint.base_url
        url = base_url or (default() if callable(default) else default)
        return Model(
            id,
            self.id,
            self.id,
            self._checked_url(url),
            api_key=Secret(api_key) if isinstance(api_key, str) else api_key,
            key_variables=self.auth.variables,
            key_required=self.auth.required,
            limits=limits or Limits(),
            capabilities=capabilities or Capabilities(),
            price=price,
        )

    def prepare(
        self, request: Request, patches: Iterable[Patch] = (), without: Container[str] = ()
    ) -> Prepared:
        """Patch, check and lower `request`, leaving out the patches whose ids are in `without`.

        Users' patches shape the neutral request before the protocol's repairs, which thus cover
        their changes too, and have the last word on the native one and on the reply's events.
        """
        own, last = (*self.patches, *patches), ("target", "reply")
        ordered = [
            *(patch for patch in own if patch.phase not in last),
            *self.protocol.patches,
            *(patch for patch in own if patch.phase in last),
        ]
        run = PatchRun([one for one in ordered if one.id not in without] if without else ordered)
        if request.max_tokens is None and request.model.limits.output_tokens is not None:
            request = request.evolve(max_tokens=request.model.limits.output_tokens)
        request = run.on_value(run.active("request", request), request)
        request = run.on_prompt(request)
        if request.tools:
            request = run.on_tools(request, self.protocol.patches)
        _refuse_unsupported(request)
        self.protocol.validate(request)

        target = self.protocol.prepare(request)
        for key in dict.fromkeys((request.model.protocol, request.model.provider)):
            if options := request.provider_options.get(key):
                target = _merged(target, options)
        target = run.on_json(run.active("target", request), target)
        http = HttpRequest(self.endpoint.url(request), COMMON_HEADERS, self.protocol.encode(target))
        return Prepared(
            request, http.with_headers({**self.endpoint.headers, **request.headers}), run
        )

    def _checked_url(self, url: str | None) -> str:
        if not url:
            raise InvalidRequestError(
                f"{self.id} needs a base URL, such as http://localhost:8000/v1."
            )
        return checked_base_url(url)


class _NeutralProtocol(Protocol):
    """There is no native request to show, so `prepare` shows the neutral one."""

    def prepare(self, request: Request) -> JsonObject:
        settings: JsonObject = to_json(request.evolve(messages=()))
        messages = encoded_once(request.messages, _stored, _stored)
        return settings | {"model": request.model.id, "messages": messages}

    def decoder(self, request: Request) -> Decoder:
        raise TypeError("An unsafe adapter decodes its replies itself.")


def _stored(message: Message) -> list[Json]:
    return [to_json(message)]


@frozen
class UnsafeAdapter(Adapter):
    """Made by `Adapter.unsafe`."""

    stream: Streamer = attrs.field(kw_only=True)

    def prepare(
        self, request: Request, patches: Iterable[Patch] = (), without: Container[str] = ()
    ) -> Prepared:
        prepared = super().prepare(request, patches, without)
        for phase in ("target", "stream", "reply"):
            for patch in prepared._patches.active(phase, prepared.request):
                raise UnsupportedError(
                    f"{self.id} has no native form for the patch {patch.id} to change. "
                    "Limit the patch to other models with when=."
                )
        return prepared

    def _checked_url(self, url: str | None) -> str:
        if url and "@" in urlsplit(url).netloc:
            raise InvalidRequestError("Credentials in a base URL end up in logs. Pass api_key=.")
        return url or ""


def _merged(target: JsonObject, options: JsonObject) -> JsonObject:
    """As in JSON Merge Patch: objects merge, null removes, anything else replaces."""
    merged = dict(target)
    for key, value in options.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merged(merged[key], value)
        else:
            merged[key] = value
    return merged


def _refuse_unsupported(request: Request) -> None:
    """Refuse, before anything is sent, what no protocol or not this model could do."""
    model, can = request.model, request.model.capabilities
    if not request.messages:
        raise InvalidRequestError("The request has nothing to answer. Pass prompt= or messages=.")
    choice = request.tool_choice
    if isinstance(choice, ForceTool) and all(tool.name != choice.name for tool in request.tools):
        raise InvalidRequestError(f"tool_choice names {choice.name!r}, which is not in tools.")
    if choice == "required" and not request.tools:
        raise InvalidRequestError('tool_choice is "required", but there are no tools.')
    for tool in request.tools:
        if tool.provider not in (None, model.provider, model.protocol):
            raise UnsupportedError(
                f"The tool {tool.name!r} is run by {tool.provider}, so {model} cannot use it. "
                "Leave it out for this model."
            )
    lacking = {
        "tools": not can.tools and bool(request.tools),
        "reasoning": not can.reasoning and request.reasoning not in (None, "none"),
        "structured output": not can.structured_output and request.output_schema is not None,
        "images": not can.images and _holds(request, Image),
        "documents": not can.documents and _holds(request, Document),
    }
    if missing := [feature for feature, is_lacking in lacking.items() if is_lacking]:
        raise UnsupportedError(f"{model} does not support {' or '.join(missing)}.")


def _holds(request: Request, kind: type) -> bool:
    return any(
        isinstance(item, kind)
        for message in request.messages
        for part in message.parts
        for item in (part.attachments if isinstance(part, Ok) else (part,))
    )

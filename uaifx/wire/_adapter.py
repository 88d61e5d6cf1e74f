"""A provider, put together from four independent choices."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import attrs

from uaifx.effect import Secret
from uaifx.llm import Capabilities, InvalidRequestError, JsonObject, Limits, Model, Request

from ._auth import Auth
from ._checks import check_request
from ._endpoint import Endpoint, checked_base_url
from ._framing import Framing, ServerSentEvents
from ._http import HttpRequest
from ._patch import Patch, PatchRun
from ._prepared import Prepared
from ._protocol import Protocol

if TYPE_CHECKING:
    from ._unsafe import Streamer

COMMON_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",
    "user-agent": "uaifx",
}


@attrs.frozen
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
        return Adapter(id, protocol, endpoint, auth, framing)

    @staticmethod
    def unsafe(
        id: str, *, stream: "Streamer", base_url: str | None = None, key_variable: str | None = None
    ) -> "Adapter":
        """For a provider that does not fit the four axes, such as one behind a socket or an SDK.

        `await stream(request, send)` is one attempt. It gets the patched request, awaits `send`
        with each event up to `TurnComplete`, and is cancelled when the reader leaves. It should
        raise `ModelError`s, which are redacted and retried as usual. `find_key(request.model)`
        gives it the key, which is required if there is a `key_variable`.
        """
        from ._unsafe import NeutralProtocol, UnsafeAdapter

        auth = Auth.bearer(key_variable) if key_variable else Auth.none()
        endpoint = Endpoint(base_url, "")
        return UnsafeAdapter(id, NeutralProtocol(), endpoint, auth, ServerSentEvents, stream=stream)

    def with_patches(self, *patches: Patch) -> "Adapter":
        return attrs.evolve(self, patches=self.patches + patches)

    def model(
        self,
        id: str,
        *,
        api_key: str | Secret | None = None,
        base_url: str | None = None,
        limits: Limits | None = None,
        capabilities: Capabilities | None = None,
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
        )

    def prepare(self, request: Request, patches: Iterable[Patch] = ()) -> Prepared:
        """Patch, check and lower `request`.

        Users' patches shape the neutral request before the protocol's repairs, which thus cover
        their changes too, and have the last word on the native one.
        """
        own, built_in = (*self.patches, *patches), self.protocol.patches
        run = PatchRun(
            [patch for patch in own if patch.phase != "target"]
            + [*built_in]
            + [patch for patch in own if patch.phase == "target"]
        )
        if request.max_tokens is None and request.model.limits.output_tokens is not None:
            request = request.evolve(max_tokens=request.model.limits.output_tokens)
        request = run.on_value(run.active("request", request), request)
        request = run.on_value(run.active("prompt", request), request)
        if request.tools and (on_tools := run.active("tool-schema", request)):
            tools = [t if t.provider else run.on_value(on_tools, t) for t in request.tools]
            request = request.evolve(tools=tools)
        check_request(request)
        self.protocol.validate(request)

        target = self.protocol.prepare(request)
        for key in dict.fromkeys((request.model.protocol, request.model.provider)):
            target = _merged(target, request.provider_options.get(key, {}))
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

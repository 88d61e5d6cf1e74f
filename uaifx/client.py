"""`Client` sends requests; `model()` says where to."""

import functools
import ssl
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import attrs
import trio

from uaifx.effect import Schedule, Secret
from uaifx.effect._nursery import require_trio
from uaifx.llm import (
    BaseLanguageModel,
    Capabilities,
    Limits,
    Model,
    Price,
    Request,
    UnsupportedError,
)
from uaifx.llm._request import check_request
from uaifx.providers import PROVIDERS, built_in_adapter
from uaifx.providers._catalog import provider_defaults
from uaifx.wire import Adapter, Auth, Patch, Prepared, Remote, Timeouts, TurnStream
from uaifx.wire._adapting._adapter import UnsafeAdapter
from uaifx.wire._calls._exchange import exchange
from uaifx.wire._calls._in_flight import InFlight
from uaifx.wire._calls._turn_stream import SendOnce, TurnSender
from uaifx.wire._calls._unsafe import call_unsafe
from uaifx.wire._http import Http
from uaifx.wire._retrying import Retrier
from uaifx.wire._transport._pool import open_http

if TYPE_CHECKING:
    import httpx

_DEFAULT_RETRY = Schedule.exponential(1.0).jittered().take(3)
_DEFAULT_TIMEOUTS = Timeouts()


def model(
    name: str,
    *,
    api_key: str | Secret | None = None,
    base_url: str | None = None,
    limits: Limits | None = None,
    capabilities: Capabilities | None = None,
    price: Price | None = None,
) -> Model:
    """The model called `"provider:id"`.

    The key defaults to that provider's usual environment variable, and never to another's.
    `price` takes the place of the list price in the `prices` extra. `limits.output_tokens` is the
    default for `max_tokens`. A request that needs what `capabilities` denies is refused unsent.

    Raises:
        UnsupportedError: If the provider is unknown.
    """
    if not isinstance(name, str):
        raise TypeError(f'A model is named "provider:id", not by a {type(name).__name__}.')
    provider, _, id = map(str.strip, name.partition(":"))
    if provider not in PROVIDERS or not id:
        raise UnsupportedError(
            f"Unknown provider or missing model id in {name!r}. Write provider:id, where the "
            f"provider is one of {', '.join(PROVIDERS)}."
        )
    protocol, adapter = provider_defaults(provider)
    made = adapter.model(
        id, api_key=api_key, base_url=base_url, limits=limits, capabilities=capabilities
    )
    return attrs.evolve(made, protocol=protocol, price=price)


class Client(BaseLanguageModel):
    """A `LanguageModel` for every provider. Open one with `async with` and share it among tasks.

    Closing it ends the turns that other tasks have under way with `trio.ClosedResourceError`.

    Args:
        adapters: Providers of your own. One with a built-in id takes that one's place.
        patches: Changes to every request or reply.
        without_patches: The ids of patches to turn off, such as `"prompt.auto-cache"`.
        transport: Any httpx transport, in place of ours. It is closed with the client. Give an
            `httpx.AsyncHTTPTransport` `limits=httpx.Limits(max_connections=None)`: with a limit,
            requests that are cancelled while they wait can use up its slots for good.
        retry: The delays between attempts after a transient failure, as long as no event has been
            delivered. A server's `retry-after-ms` or `Retry-After`, or else a wait that its error
            names, makes a delay longer. None turns retries off, and no request is held back.
        restart: Also retry after output has begun, and announce that with a `TurnReset`.
        timeouts: How long to wait for a server.
        ssl_context: In place of the default certificates. Not with `transport`.
        max_connections: Beyond this many, requests wait in order, and no timeout runs meanwhile.
    """

    meters_attempts = True

    def __init__(
        self,
        *,
        adapters: Iterable[Adapter] = (),
        patches: Iterable[Patch] = (),
        without_patches: Iterable[str] = (),
        transport: "httpx.AsyncBaseTransport | None" = None,
        retry: Schedule | None = _DEFAULT_RETRY,
        restart: bool = False,
        timeouts: Timeouts = _DEFAULT_TIMEOUTS,
        ssl_context: ssl.SSLContext | None = None,
        max_connections: int | None = None,
    ) -> None:
        if max_connections is not None and max_connections < 1:
            raise ValueError(f"max_connections must be at least 1, not {max_connections}.")
        if transport is not None and ssl_context is not None:
            raise ValueError("A transport has its own TLS settings; give it the ssl_context.")
        if not isinstance(retry, Schedule | None):
            raise TypeError("retry= takes None or a Schedule, as in Schedule.fixed(1).take(3).")
        if not isinstance(timeouts, Timeouts):
            raise TypeError("timeouts= takes a Timeouts, as in Timeouts(stall=60).")
        self._adapters = {adapter.id: adapter for adapter in adapters}
        self._patches = tuple(patches)
        self._without = self._known_patches(without_patches)
        self._timeouts = timeouts
        # A transport that answers by itself, as a replaying `Recorder` does, can say so.
        self._needs_credentials = getattr(transport, "needs_credentials", True)
        self._open_http = functools.partial(
            open_http, transport, timeouts, ssl_context, limited=bool(max_connections)
        )
        self._http: Http | None = None
        self._in_flight = InFlight()
        slots = trio.Semaphore(max_connections) if max_connections else None
        self._turns = TurnSender(Retrier(retry), restart, slots, self._in_flight)

    async def __aenter__(self) -> Self:
        require_trio()
        if self._http is not None:
            raise RuntimeError("This client is open already.")
        self._http, self._in_flight.closed = self._open_http(), False
        return self

    async def __aexit__(self, *_: object) -> None:
        http, self._http = self._http, None
        if http is not None:
            self._in_flight.close()
            await http.aclose()

    def prepare(self, request: Request) -> Prepared:
        """What would be sent. It needs no key, and the client need not be open."""
        check_request(request)
        return self._adapter(request.model).prepare(request, self._patches, self._without)

    def stream(self, request: Request) -> TurnStream:
        """`async with client.stream(request) as events` gives events that end in `TurnComplete`.

        Leaving the block early, in any way, closes the connection and so stops the model. A
        cancelled read loses nothing. We ask for no compression, but read gzip and deflate.

        Raises:
            ModelError: Here, if the request cannot be expressed for its model. Any other failure
                is raised by the read after the last event that arrived.
        """
        check_request(request)
        http = self._opened()
        adapter = self._adapter(request.model)
        if not (self._needs_credentials or isinstance(adapter, UnsafeAdapter)):
            # Nothing is looked up or signed. A key that is at hand goes along, to be redacted.
            adapter = attrs.evolve(adapter, auth=Auth.bearer())
            request = request.evolve(model=attrs.evolve(request.model, key_required=False))
        prepared = adapter.prepare(request, self._patches, self._without)
        send: SendOnce
        if isinstance(adapter, UnsafeAdapter):
            send = functools.partial(call_unsafe, adapter, prepared, self._timeouts)
        else:
            send = functools.partial(exchange, http, adapter, prepared, self._timeouts)
        return TurnStream(prepared, functools.partial(self._turns.answer, request, send))

    def remote(self, model: Model, auth: Auth) -> Remote:
        """For calls that are not turns, such as speech, with this client's network settings."""
        if not self._needs_credentials:
            model = attrs.evolve(model, key_required=False)
        return Remote(
            model, auth, self._opened, self._timeouts, self._turns.retrier, self._in_flight
        )

    def _known_patches(self, ids: Iterable[str]) -> frozenset[str]:
        if not (wanted := frozenset([ids] if isinstance(ids, str) else ids)):
            return wanted
        built_in = [built_in_adapter(provider_defaults(name)[0]) for name in PROVIDERS]
        known = {patch.id for patch in self._patches}
        for adapter in (*self._adapters.values(), *built_in):
            known.update(patch.id for patch in (*adapter.patches, *adapter.protocol.patches))
        if unknown := sorted(wanted - known):
            raise ValueError(
                f"No patch has the id {unknown[0]!r}. `client.prepare(request).patch_trace` lists "
                "the ids of those that change a request."
            )
        return wanted

    def _opened(self) -> Http:
        if self._http is None:
            require_trio()
            self._in_flight.check()
            raise RuntimeError("Open the client first: `async with Client() as client`.")
        return self._http

    def _adapter(self, model: Model) -> Adapter:
        if model.protocol not in self._adapters:
            self._adapters[model.protocol] = built_in_adapter(model.protocol)
        return self._adapters[model.protocol]

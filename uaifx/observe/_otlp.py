"""The layer that provides a `Telemetry` and exports what it records."""

import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from urllib.parse import unquote, urlsplit

import trio
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from uaifx.effect import Context, Secret, layer, open_plain_nursery
from uaifx.llm import InvalidRequestError
from uaifx.wire import Timeouts
from uaifx.wire._http import Http
from uaifx.wire._transport._pool import open_http

from ._export import Destination, MetricTotals, SpanQueue
from ._telemetry import Telemetry


@layer
async def otlp(
    ctx: Context,
    endpoint: str | None = None,
    *,
    service_name: str | None = None,
    headers: Mapping[str, str | Secret] | None = None,
    capture_content: bool = False,
    interval: float = 5.0,
    flush_timeout: float = 3.0,
    ssl_context: ssl.SSLContext | None = None,
) -> Telemetry:
    """A `Telemetry` that is sent to an OTLP/HTTP collector every `interval` seconds.

    Without an `endpoint`, the `OTEL_EXPORTER_OTLP_*` variables give it and its headers. Leaving
    the block, also by a cancellation, sends what is left and takes at most `flush_timeout`
    seconds. Trouble with the collector is logged, and never raised.

    `service_name` defaults to `OTEL_SERVICE_NAME`, and the SDK reads its own variables, such as
    `OTEL_TRACES_SAMPLER`. `ssl_context` is for a private CA or a client certificate. Spans are
    sent before the interval is over once 512 KiB wait, and are sent again after no answer or a
    status of 429, 502, 503 or 504. Metrics are cumulative.
    """
    if not (interval > 0 and flush_timeout >= 0):
        raise ValueError("interval must be more than 0, and flush_timeout at least 0.")
    spans = SpanQueue(_destination("traces", endpoint, headers or {}))
    totals = MetricTotals(_destination("metrics", endpoint, headers or {}))
    resource = Resource.create({"service.name": service_name} if service_name else {})
    tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
    tracers.add_span_processor(spans)
    meters = MeterProvider([totals], resource, shutdown_on_exit=False)
    http = await ctx.enter(aclosing(open_http(None, Timeouts(), ssl_context)))
    await ctx.enter(_exporting(http, spans, totals, interval, flush_timeout))
    return Telemetry(tracers, meters, capture_content=capture_content)


@asynccontextmanager
async def _exporting(
    http: Http, spans: SpanQueue, totals: MetricTotals, interval: float, flush_timeout: float
) -> AsyncIterator[None]:
    closing = False

    async def keep_exporting(source: SpanQueue | MetricTotals, done: trio.Event) -> None:
        while not done.is_set():
            with trio.move_on_after(interval):
                await source.due.wait()
            is_last, source.due = closing, trio.Event()
            try:
                await source.export(http)
            except Exception as error:  # such as a value that protobuf cannot hold
                source.destination.report(type(error).__name__)
            if is_last:
                done.set()

    sources: dict[SpanQueue | MetricTotals, trio.Event] = {
        spans: trio.Event(),
        totals: trio.Event(),
    }
    async with open_plain_nursery() as nursery:
        for source, done in sources.items():
            nursery.start_soon(keep_exporting, source, done)
        try:
            yield
        finally:
            closing = True
            for source in sources:
                source.due.set()
            with trio.move_on_after(flush_timeout):
                for done in sources.values():
                    await done.wait()
            nursery.cancel_scope.cancel()
            spans.report_losses()


def _destination(
    signal: str, endpoint: str | None, headers: Mapping[str, str | Secret]
) -> Destination:
    def setting(name: str) -> str:
        # An endpoint given in code must not get the keys that are meant for another.
        return "" if endpoint else os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()

    if "grpc" in (setting(f"{signal.upper()}_PROTOCOL") or setting("PROTOCOL")):
        raise ValueError("OTEL_EXPORTER_OTLP_PROTOCOL asks for gRPC; otlp speaks http/protobuf.")
    base = urlsplit((endpoint or setting("ENDPOINT") or "http://localhost:4318").strip())
    path = base.path.rstrip("/").removesuffix("/v1/traces").removesuffix("/v1/metrics")
    url = (
        setting(f"{signal.upper()}_ENDPOINT") or base._replace(path=f"{path}/v1/{signal}").geturl()
    )
    if (parts := urlsplit(url)).scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("The OTLP endpoint must look like http://host:4318.")
    if "@" in parts.netloc:
        raise ValueError("The OTLP endpoint holds a login. Give it in headers, as Authorization.")
    listed = (setting(f"{signal.upper()}_HEADERS") or setting("HEADERS")).split(",")
    pairs = (pair.partition("=") for pair in listed if pair.strip())
    given = {name.strip(): unquote(value).strip() for name, _, value in pairs} | dict(headers)
    secrets = {k.lower(): v if isinstance(v, Secret) else Secret(v) for k, v in given.items()}
    destination = Destination(signal, url, secrets)
    try:
        destination.request(b"").wire_headers()
    except InvalidRequestError as error:
        raise ValueError(f"Invalid OTLP headers. {error.message}") from None
    return destination

"""Sends OTLP over HTTP from Trio tasks.

The SDK's exporters block in threads, which a slow collector can keep alive past any deadline. So
only its encoders are used, and a cancel scope bounds the rest.
"""

import gzip
import logging
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

import attrs
import trio
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from uaifx.effect import Secret
from uaifx.llm import ModelError
from uaifx.wire import HttpRequest
from uaifx.wire._http import Http

MAX_QUEUED_BYTES = 32 << 20
_BATCH_BYTES = 512 << 10
_REQUEST_SECONDS = 10.0
_WORTH_RETRYING = frozenset([429, 502, 503, 504])
_HEADERS = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}

logger = logging.getLogger("uaifx.observe")


@attrs.define
class Destination:
    """Where one signal goes."""

    signal: str
    url: str = attrs.field(repr=False)
    headers: Mapping[str, Secret]
    _problem: str | None = None

    def request(self, body: bytes) -> HttpRequest:
        return HttpRequest(self.url, self.headers, body).with_headers(_HEADERS)

    async def post(self, http: Http, message: bytes) -> bool:
        """Whether `message` is done with: it was taken, or refused for good."""
        status, problem = None, "no answer in time"
        with trio.move_on_after(_REQUEST_SECONDS):
            try:
                response = await http.send(self.request(gzip.compress(message, 1)))
                try:
                    status = response.status
                    while await response.read():  # or the connection is not reused
                        await trio.lowlevel.checkpoint()
                finally:
                    await response.aclose()
            except ModelError as error:
                problem = self.request(b"").redact(error.message)
        if status is None:
            self.report(problem)
            return False
        self.report(None if 200 <= status < 300 else f"HTTP {status}")
        return status not in _WORTH_RETRYING

    def report(self, problem: str | None) -> None:
        """Log a problem once, however long it lasts."""
        if problem is not None and problem != self._problem:
            logger.warning("Cannot export %s: %s", self.signal, problem)
        self._problem = problem


class SpanQueue(SpanProcessor):
    """Ended spans, each encoded at once: that spreads the work thin and bounds the bytes held.

    Protobuf messages that are joined read as one, so a batch is a concatenation.
    """

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.due = trio.Event()
        """Set to export before the interval is over."""
        self._token = trio.lowlevel.current_trio_token()
        self._spans: deque[bytes] = deque()
        self._bytes = 0
        self._dropped = 0
        self._lock = threading.Lock()  # a sync tool may end a span in its thread

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context.trace_flags.sampled:
            return
        try:
            encoded = encode_spans([span]).SerializeToString()
        except Exception as error:
            logger.warning("Cannot encode a span: %s", type(error).__name__)
            return
        with self._lock:
            if self._bytes + len(encoded) > MAX_QUEUED_BYTES:
                self._dropped += 1
                return
            # Only as it fills, or each span would ask a collector that is down once more.
            if self._bytes < _BATCH_BYTES <= self._bytes + len(encoded):
                with suppress(trio.RunFinishedError):
                    self._token.run_sync_soon(lambda: self.due.set())
            self._bytes += len(encoded)
            self._spans.append(encoded)

    async def export(self, http: Http) -> None:
        """Send the spans that are queued now, and later ones only by the full batch."""
        with self._lock:
            left = len(self._spans)
            dropped, self._dropped = self._dropped, 0
        if dropped:
            logger.warning("The export queue was full; %d spans were dropped", dropped)
        while left > 0 or self._bytes >= _BATCH_BYTES:
            left -= len(batch := self._peek())
            if not await self.destination.post(http, b"".join(batch)):
                return
            with self._lock:
                for _ in batch:
                    self._bytes -= len(self._spans.popleft())

    def report_losses(self) -> None:
        if lost := len(self._spans) + self._dropped:
            logger.warning("%d spans were not exported", lost)

    def _peek(self) -> list[bytes]:
        batch, size = [], 0
        with self._lock:
            for span in self._spans:
                batch.append(span)
                if (size := size + len(span)) >= _BATCH_BYTES:
                    break
        return batch


class MetricTotals(InMemoryMetricReader):
    """Totals are cumulative, so the next export makes up for one that failed."""

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self.destination = destination
        self.due = trio.Event()

    async def export(self, http: Http) -> None:
        if (totals := self.get_metrics_data()) is not None:
            await self.destination.post(http, encode_metrics(totals).SerializeToString())

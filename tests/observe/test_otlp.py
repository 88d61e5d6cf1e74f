"""The sockets are real. The clock stands still, so that no timeout depends on the machine."""

import gzip
import socket
import threading
from contextlib import asynccontextmanager, suppress

import h11
import pytest
import trio
import trio.testing

pytest.importorskip("opentelemetry.sdk")

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.observe.support import read, wait
from tests.support.runs import ask
from uaifx import Env, Toolkit, agent, service, tool_call
from uaifx.observe import Telemetry, otlp, traced
from uaifx.testing import ScriptedModel

SPANS = ["chat scripted", "execute_tool wait", "chat scripted", "invoke_agent"]


class Collector:
    """Answers with `status`; with None, it never answers."""

    def __init__(self, status):
        self.status = status
        self.spans, self.metrics, self.headers, self.services = [], {}, [], set()
        self.asked = trio.Event()
        self.meanwhile = lambda: None

    async def serve(self, stream):
        http, body = h11.Connection(h11.SERVER), b""
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            while not isinstance(event := http.next_event(), h11.ConnectionClosed):
                if event is h11.NEED_DATA:
                    http.receive_data(await stream.receive_some())
                elif isinstance(event, h11.Request):
                    head, body = event, b""
                elif isinstance(event, h11.Data):
                    body += event.data
                else:
                    self._take(head, gzip.decompress(body))
                    if self.status is None:
                        await trio.sleep_forever()
                    reply = h11.Response(status_code=self.status, headers=[("content-length", "0")])
                    await stream.send_all(http.send(reply) + http.send(h11.EndOfMessage()))
                    http.start_next_cycle()

    def _take(self, head, body):
        self.headers.append(dict(head.headers))
        if head.target == b"/v1/traces":
            self.asked.set()
            self.meanwhile()
        if self.status != 200:
            return
        if head.target == b"/v1/traces":
            for one in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.spans += [span.name for scope in one.scope_spans for span in scope.spans]
                named = {pair.key: pair.value.string_value for pair in one.resource.attributes}
                self.services.add(named["service.name"])
        else:
            assert head.target == b"/v1/metrics"
            (one,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
            self.metrics = {m.name: m for scope in one.scope_metrics for m in scope.metrics}


@asynccontextmanager
async def collecting(status=200):
    collector = Collector(status)
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    collector.url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, collector.serve, [listener])
        yield collector
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def after_a_run(layer, answer="Done."):
    model = ScriptedModel(tool_call("c", "wait", {"seconds": 0}), answer)
    async with model.env.provide(layer) as env:
        events = await read(agent(ask(), Toolkit.make(wait)).pipe(traced()), env)
        assert events[-1].turn.text == answer
        yield service(env, Telemetry)


async def test_leaving_flushes_and_leaves_no_thread(mock_clock, caplog):
    threads = set(threading.enumerate())
    async with collecting() as collector:
        layer = otlp(collector.url + "/", service_name="shop", headers={"X-Key": "k"})
        async with after_a_run(layer):
            assert collector.spans == []
    assert (collector.spans, collector.services) == (SPANS, {"shop"})
    tokens = collector.metrics["gen_ai.client.token.usage"].histogram.data_points
    assert [(point.count, point.sum) for point in tokens] == [(2, 2), (2, 2)]
    assert {headers[b"x-key"] for headers in collector.headers} == {b"k"}
    assert set(threading.enumerate()) <= threads
    assert caplog.messages == []


async def test_a_cancellation_flushes(mock_clock):
    async with collecting() as collector:
        with trio.CancelScope() as scope:
            async with after_a_run(otlp(collector.url)):
                scope.cancel()
                await trio.sleep_forever()
    assert scope.cancelled_caught
    assert collector.spans == SPANS


async def test_an_error_flushes_and_leaves_as_itself(mock_clock):
    async with collecting() as collector:
        with pytest.raises(KeyError):
            async with after_a_run(otlp(collector.url)):
                raise KeyError
    assert collector.spans == SPANS


async def test_spans_wait_for_a_collector_that_is_busy(mock_clock, caplog):
    async with collecting(503) as collector, after_a_run(otlp(collector.url)):
        mock_clock.jump(5)
        await collector.asked.wait()
        collector.status = 200
    assert collector.spans == SPANS
    assert "Cannot export traces: HTTP 503" in caplog.messages


async def test_a_refusal_is_logged_and_not_repeated(mock_clock, caplog):
    async with collecting(401) as collector, after_a_run(otlp(collector.url)):
        pass
    assert len(collector.headers) == 2
    assert sorted(caplog.messages) == [
        f"Cannot export {s}: HTTP 401" for s in ("metrics", "traces")
    ]


async def test_a_dead_collector_fails_nothing(mock_clock, caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        async with after_a_run(otlp(f"http://127.0.0.1:{unheard.getsockname()[1]}/?key=hidden")):
            pass
    assert "4 spans were not exported" in caplog.messages
    assert "hidden" not in caplog.text


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_hanging_collector_costs_only_the_flush_timeout(mock_clock, cancel):
    async with collecting(None) as collector:
        with trio.CancelScope() as scope:
            async with after_a_run(otlp(collector.url)):
                mock_clock.jump(5)
                await collector.asked.wait()
                mock_clock.autojump_threshold = 0
                if cancel:
                    scope.cancel()
        assert trio.current_time() == 5 + 3


async def test_the_queue_is_bounded(mock_clock, caplog):
    async with collecting() as collector, Env.empty().provide(otlp(collector.url)) as env:
        for _ in range(40):
            span = service(env, Telemetry).tracer.start_span("big", attributes={"a": "x" * 2**20})
            span.end()
    assert len(collector.spans) == 31
    assert caplog.messages == ["The export queue was full; 9 spans were dropped"]


async def test_a_burst_is_sent_before_it_fills_the_queue(mock_clock, caplog):
    async with collecting() as collector, Env.empty().provide(otlp(collector.url)) as env:
        tracer = service(env, Telemetry).tracer
        for _ in range(40):
            collector.asked = trio.Event()
            span = tracer.start_span("big", attributes={"a": "x" * 2**20})
            await trio.to_thread.run_sync(span.end)  # as a sync tool would
            await collector.asked.wait()
    assert (len(collector.spans), caplog.messages) == (40, [])


async def test_a_span_that_ends_during_an_export_waits_for_the_next(mock_clock):
    async with collecting() as collector, Env.empty().provide(otlp(collector.url)) as env:
        tracer = service(env, Telemetry).tracer
        spans = [tracer.start_span(str(number)) for number in range(20)]
        collector.meanwhile = lambda: spans and spans.pop(0).end()
        spans.pop(0).end()
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(5)
        await collector.asked.wait()
    assert collector.spans == ["0", "1"]  # one export at the interval, and one on leaving


async def test_broken_text_loses_no_span(mock_clock, caplog):
    async with (
        collecting() as collector,
        after_a_run(otlp(collector.url, capture_content=True), answer="half \ud83d"),
    ):
        pass
    assert (collector.spans, caplog.messages) == (SPANS, [])


async def test_variables_apply_only_without_an_endpoint(mock_clock, monkeypatch):
    async with collecting() as usual, collecting() as other:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", usual.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20a=, b = c")
        monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
        async with after_a_run(otlp()), after_a_run(otlp(f"{other.url}/v1/traces")):
            pass
    assert (usual.spans, other.spans, usual.services) == (SPANS, SPANS, {"shop"})
    assert (usual.headers[0][b"authorization"], usual.headers[0][b"b"]) == (b"Bearer a=", b"c")
    assert b"authorization" not in other.headers[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endpoint": "127.0.0.1:4318"}, "must look like"),
        ({"headers": {"x-key": "hidden\n"}}, "one line"),
        ({"endpoint": "http://me:hidden@127.0.0.1:1"}, "in headers"),
        ({"interval": 0}, "interval"),
    ],
)
async def test_bad_settings_are_refused_at_once(options, message):
    async with collecting() as collector:
        with pytest.raises(ValueError, match=message) as raised:
            async with Env.empty().provide(otlp(**{"endpoint": collector.url, **options})):
                pass
    assert "hidden" not in str(raised.value)

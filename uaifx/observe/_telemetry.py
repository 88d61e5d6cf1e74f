"""The service that spans and measurements go to."""

from collections.abc import Callable

from opentelemetry.metrics import Histogram, MeterProvider, NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider, TracerProvider

from ._events import CustomMetric

# The buckets that the conventions advise, with two more for long runs and tools.
_SECONDS = [0.01 * 2**power for power in range(16)]
_TOKENS = [4**power for power in range(14)]
_RATES = [2**power for power in range(13)]


class Telemetry:
    """Where `traced` records. A provider that is left out records nothing; no global one is used.

    With `capture_content`, spans also hold prompts, answers, tool arguments and results, and the
    texts of model errors and tool failures.
    """

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        *,
        capture_content: bool = False,
    ) -> None:
        self.tracer = (tracer_provider or NoOpTracerProvider()).get_tracer("uaifx")
        self.meter = (meter_provider or NoOpMeterProvider()).get_meter("uaifx")
        self.capture_content = capture_content
        self._custom: dict[tuple[str, str, str], Callable[..., None]] = {}
        self._run_time = self._histogram("gen_ai.invoke_agent.duration", "s", _SECONDS)
        self._tool_time = self._histogram("gen_ai.execute_tool.duration", "s", _SECONDS)
        self._turn_time = self._histogram("gen_ai.client.operation.duration", "s", _SECONDS)
        self._first_token = self._histogram(
            "gen_ai.client.operation.time_to_first_chunk", "s", _SECONDS
        )
        self._tokens = self._histogram("gen_ai.client.token.usage", "{token}", _TOKENS)
        self._throughput = self._histogram("uaifx.client.throughput", "{token}/s", _RATES)
        self._cost = self.meter.create_counter("uaifx.client.cost", "{USD}")
        self._unpriced = self.meter.create_counter("uaifx.client.unpriced_turns", "{turn}")

    def record(self, event: CustomMetric) -> None:
        """Record what `make_event` made. `traced` does so for each one in its stream."""
        key = (event.name, event.kind, event.unit)
        if key not in self._custom:
            if event.kind == "counter":
                self._custom[key] = self.meter.create_counter(event.name, event.unit).add
            elif event.kind == "gauge":
                self._custom[key] = self.meter.create_gauge(event.name, event.unit).set
            else:
                self._custom[key] = self.meter.create_histogram(event.name, event.unit).record
        self._custom[key](float(event.value), event.attributes)

    def _histogram(self, name: str, unit: str, buckets: list[float]) -> Histogram:
        return self.meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

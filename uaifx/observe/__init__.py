"""Metrics as stream operators, and OpenTelemetry spans and metrics (the `otel` extra)."""

from importlib import import_module
from typing import TYPE_CHECKING

from uaifx._extras import missing_extra

from ._events import (
    CustomMetric,
    MetricEvent,
    Throughput,
    TimeToCompletion,
    TimeToFirstToken,
    TokenTotals,
    is_metric_event,
    make_event,
)
from ._operators import (
    all_metrics,
    throughput,
    time_to_completion,
    time_to_first_token,
    token_totals,
)

__all__ = [
    "CustomMetric",
    "MetricEvent",
    "Telemetry",
    "Throughput",
    "TimeToCompletion",
    "TimeToFirstToken",
    "TokenTotals",
    "all_metrics",
    "is_metric_event",
    "make_event",
    "otlp",
    "throughput",
    "time_to_completion",
    "time_to_first_token",
    "token_totals",
    "traced",
]

_NEED_THE_EXTRA = {"Telemetry": "._telemetry", "otlp": "._otlp", "traced": "._traced"}

if TYPE_CHECKING:
    from ._otlp import otlp
    from ._telemetry import Telemetry
    from ._traced import traced
else:

    def __getattr__(name: str) -> object:
        if name not in _NEED_THE_EXTRA:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(import_module(_NEED_THE_EXTRA[name], __name__), name)
        except ModuleNotFoundError as error:
            raise ImportError(missing_extra("otel", name)) from error

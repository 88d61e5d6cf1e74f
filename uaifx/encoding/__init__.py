"""A run's events as JSON records, and those as server-sent events or JSON Lines. No I/O."""

from ._escaping import json_line, sse_frame, visible
from ._records import (
    RECORDS_VERSION,
    Show,
    error_json,
    event_json,
    result_json,
    start_json,
    value_json,
)

__all__ = [
    "RECORDS_VERSION",
    "Show",
    "error_json",
    "event_json",
    "json_line",
    "result_json",
    "sse_frame",
    "start_json",
    "value_json",
    "visible",
]

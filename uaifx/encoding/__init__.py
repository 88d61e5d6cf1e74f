"""A run's events as JSON records, and those as server-sent events or JSON Lines. No I/O."""

from ._forms import RECORDS_VERSION as RECORDS_VERSION
from ._forms import error_json, event_json, result_json, start_json, value_json
from ._framing import json_line, sse_frame
from ._terminal import visible

__all__ = [
    "error_json",
    "event_json",
    "json_line",
    "result_json",
    "sse_frame",
    "start_json",
    "value_json",
    "visible",
]

"""Hypothesis strategies for uaifx's values. They need the `testing` extra."""

# ruff: noqa: E402
from uaifx._extras import require_extra

require_extra("testing", "Property testing")

from ._arguments import invalid_arguments, json_for, valid_arguments
from ._events import event_streams, turns
from ._histories import histories
from ._tools import toolkits, tools
from ._values import json_values, unicode_text

__all__ = [
    "event_streams",
    "histories",
    "invalid_arguments",
    "json_for",
    "json_values",
    "toolkits",
    "tools",
    "turns",
    "unicode_text",
    "valid_arguments",
]

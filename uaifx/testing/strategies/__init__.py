"""Hypothesis strategies for uaifx's values. They need the `testing` extra."""

from ._histories import histories
from ._values import json_values, unicode_text

__all__ = ["histories", "json_values", "unicode_text"]

"""A run's events as JSON."""

from ._forms import event_json, result_json, value_json

__all__ = ["event_json", "result_json", "value_json"]

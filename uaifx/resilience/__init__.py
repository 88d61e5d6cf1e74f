"""Values that wrap any `LanguageModel`, and are one: fallback, retries and shared limits."""

from ._recovery import UNAVAILABLE, Fallback, Retry, Route
from ._throttle import Throttle

__all__ = ["UNAVAILABLE", "Fallback", "Retry", "Route", "Throttle"]

"""Ready-made middleware that fits any tool, for `toolkit.wrap` and `env.with_middleware`."""

from .._hiding import RedactedError
from ._cache import cache
from ._limits import concurrency_limit, rate_limit, timeout
from ._logging import log_calls
from ._paging import page_results
from ._redact import redact
from ._retry import retry

__all__ = [
    "RedactedError",
    "cache",
    "concurrency_limit",
    "log_calls",
    "page_results",
    "rate_limit",
    "redact",
    "retry",
    "timeout",
]

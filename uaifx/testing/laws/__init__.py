"""Laws for your own tools, middleware and adapters. They need the `testing` extra.

Each check blocks, and raises `LawBroken` or `PromiseBroken` with the smallest example it found.
"""

# ruff: noqa: E402
from uaifx._extras import require_extra

require_extra("testing", "Property testing")

from ._adapters import check_adapter, check_cuts, check_decoding, check_lowering
from ._law import LawBroken
from ._tools import check_middleware, check_tool

__all__ = [
    "LawBroken",
    "check_adapter",
    "check_cuts",
    "check_decoding",
    "check_lowering",
    "check_middleware",
    "check_tool",
]

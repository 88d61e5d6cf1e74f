"""One package for each protocol: its lowering, its decoding and its patches. No I/O.

The repairs of history are written in the neutral language, so an outside protocol can use them.
"""

from ._catalog import PROVIDERS, built_in_adapter
from ._history import PAIR_RESULTS, call_ids
from ._repairs import EMPTY_PARTS, FOREIGN_PARTS, MALFORMED_CALLS

__all__ = [
    "EMPTY_PARTS",
    "FOREIGN_PARTS",
    "MALFORMED_CALLS",
    "PAIR_RESULTS",
    "PROVIDERS",
    "built_in_adapter",
    "call_ids",
]

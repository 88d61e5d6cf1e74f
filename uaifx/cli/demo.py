"""Harmless tools to try the command with: `--tools uaifx.cli.demo:toolkit`."""

import math
from datetime import datetime
from typing import Annotated

from annotated_types import Ge, Le

from uaifx.tools import ToolContext, Toolkit, tool

_BATCHES = 4


@tool
def count_primes(ctx: ToolContext, below: Annotated[int, Ge(0), Le(100_000_000)]) -> int:
    """Count the prime numbers below a number."""
    found, start = 0, 2
    for batch in range(1, _BATCHES + 1):
        if (stop := below * batch // _BATCHES) > start:
            found, start = found + _primes_between(start, stop), stop
            ctx.emit_from_thread(f"{found} below {stop}")
    return found


@tool
def current_time() -> str:
    """Get the current local date and time."""
    return datetime.now().astimezone().strftime("%A %d %B %Y, %H:%M %Z")


toolkit = Toolkit.make(count_primes, current_time)


def _primes_between(start: int, stop: int) -> int:
    crossed_out = bytearray(stop - start)
    for factor in range(2, math.isqrt(stop) + 1):
        first = max(factor * factor, start + -start % factor)
        crossed_out[first - start :: factor] = b"\1" * len(range(first, stop, factor))
    return crossed_out.count(0)

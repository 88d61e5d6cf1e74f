"""The three private names of Trio's that the check needs."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio
from trio._core import _run as trio_run


@contextmanager
def seeded_schedule(seed: int) -> Iterator[None]:
    """Makes the order of Trio's tasks depend on `seed` alone, as pytest-trio does for Hypothesis.

    The `random` module is seeded too, since a `Schedule` takes its jitter from there.
    """
    names: dict[str, Any] = vars(trio_run)
    before = {name: names[name] for name in ("_r", "_ALLOW_DETERMINISTIC_SCHEDULING")}
    state = random.getstate()
    names.update(_r=random.Random(seed), _ALLOW_DETERMINISTIC_SCHEDULING=True)
    random.seed(seed)
    try:
        yield
    finally:
        names.update(before)
        random.setstate(state)


def about_to_raise(task: trio.lowlevel.Task) -> BaseException | None:
    """The exception that `task` is about to be woken with."""
    return getattr(task._next_send, "error", None)

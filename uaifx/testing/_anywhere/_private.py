"""Every private name that the check needs: three of Trio's, and two of the executor's."""

import random
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias
from unittest.mock import patch

import attrs
import trio
from trio._core import _run as trio_run

from uaifx.llm import ToolCall
from uaifx.tools import LocalTool, Middleware
from uaifx.tools._invocation import Invocation

Handler: TypeAlias = Callable[..., Awaitable[Any]]


class Witness(Protocol):
    def handler(self, tool: LocalTool[Any], call: ToolCall) -> Handler: ...
    def middleware(self, layer: Middleware[Any]) -> Handler: ...


WITNESS: trio.lowlevel.RunVar[Witness | None] = trio.lowlevel.RunVar("witness", None)
"""Gives the functions that stand in for handlers and middleware, within `witnessed_calls`."""

_PATCHING = threading.RLock()


@contextmanager
def witnessed_calls() -> Iterator[None]:
    """Middleware could not do this: it cannot tell whether a handler began, and having any at
    all changes the path that a call takes."""

    def call(self: Invocation, tool: LocalTool[Any], call: ToolCall, *rest: Any) -> Any:
        if witness := WITNESS.get():
            tool = attrs.evolve(tool, handler=witness.handler(tool, call))
        return real_call(self, tool, call, *rest)

    def run_middleware(self: Invocation, layer: Middleware[Any], *rest: Any) -> Any:
        if witness := WITNESS.get():
            layer = attrs.evolve(layer, handler=witness.middleware(layer))
        return real_run_middleware(self, layer, *rest)

    with _PATCHING:
        real_call, real_run_middleware = Invocation._call, Invocation._run_middleware
        with patch.multiple(Invocation, _call=call, _run_middleware=run_middleware):
            yield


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

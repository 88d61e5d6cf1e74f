"""Tools of every kind, to try out code that takes any tool."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Never

import attrs
import trio
from annotated_types import Interval
from hypothesis import strategies as st

from uaifx.tools import Tool, ToolContext, ToolFailure, Toolkit

_NAMES = st.sampled_from("abcdef") | st.from_regex(r"[A-Za-z_][A-Za-z0-9_-]{0,20}", fullmatch=True)
_KINDS = ("local", "provider", "signal", "interaction")


@attrs.frozen
class _Place:
    name: str
    floor: int | None = None


async def _answers(n: int) -> list[int]:
    return [n]


async def _takes_nothing() -> None:
    pass


async def _reports(ctx: ToolContext, place: _Place, tags: tuple[str, ...] = ()) -> _Place:
    for event in (place.name, *tags):
        await ctx.emit(event)
    return place


async def _waits(seconds: Annotated[float, Interval(ge=0, le=0.001)]) -> str:
    await trio.sleep(seconds)
    return "Waited."


async def _refuses(mood: Literal["calm", "cross"]) -> str:
    raise ToolFailure(f"Too {mood}.")


async def _crashes(n: int) -> float:
    return n / 0


_HANDLERS = (_answers, _takes_nothing, _reports, _waits, _refuses, _crashes)


def tools(
    *,
    names: st.SearchStrategy[str] = _NAMES,
    kinds: Sequence[str] = _KINDS,
    handlers: Sequence[Callable[..., object]] = _HANDLERS,
) -> st.SearchStrategy[Tool[Never]]:
    """Tools of these `kinds`, whose names often clash.

    A local one has one of `handlers`. By default they are async and need no service, and they
    answer, emit progress, wait, raise `ToolFailure` or crash.
    """
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise ValueError(f"The kinds of tool are {', '.join(_KINDS)}; not {unknown[0]!r}.")
    makers: dict[str, list[Callable[[str], Tool[Any]]]] = {
        "local": [Tool.make("local", handler).renamed for handler in handlers],
        "provider": [functools.partial(Tool.provider, provider="provider")],
        "signal": [Tool.signal("signal").renamed],
        "interaction": [Tool.interaction("interaction").renamed],
    }
    chosen = st.sampled_from([make for kind in kinds for make in makers[kind]])
    return st.builds(lambda make, name: make(name), chosen, names)


def toolkits(
    of: st.SearchStrategy[Tool[Any]] | None = None, *, max_size: int = 3
) -> st.SearchStrategy[Toolkit[Any]]:
    """Toolkits `of` these tools, by default of `tools()`. They may be empty."""
    return st.lists(tools() if of is None else of, max_size=max_size).map(Toolkit.from_iterable)

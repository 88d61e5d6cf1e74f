"""Carries what a call emits to the reader, through the call's bounded channel."""

from collections.abc import Callable
from typing import TypeAlias

import trio

from uaifx.effect import Emit
from uaifx.llm import ToolCall

from ._events import ToolEvent, ToolProgress
from ._timer import Timer

Maps: TypeAlias = tuple[Callable[[object], object], ...]
"""What the middleware around a context does to its events, innermost first."""


class Reporter:
    """The `emit` of one context. It closes with that context, though a thread may outlive it."""

    __slots__ = ("_channel", "_maps", "_timer")

    def __init__(
        self, channel: trio.MemorySendChannel[object] | None, timer: Timer, maps: Maps
    ) -> None:
        assert channel is not None  # a call with a context has a channel
        self._channel = channel.clone()
        self._timer = timer
        self._maps = maps

    def __enter__(self) -> "Reporter":
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    async def __call__(self, event: object) -> None:
        await trio.lowlevel.checkpoint()
        for change in self._maps:
            event = change(event)
        try:
            try:
                self._channel.send_nowait(event)
            except trio.WouldBlock:
                with self._timer.paused():
                    await self._channel.send(event)
        except trio.BrokenResourceError:
            pass  # the reader has left: shielded cleanup may emit, and is not heard
        else:
            return
        await trio.lowlevel.checkpoint_if_cancelled()


async def forward(
    progress: trio.MemoryReceiveChannel[object], call: ToolCall, emit: Emit[ToolEvent]
) -> None:
    with progress:
        async for event in progress:
            await emit(ToolProgress(event, call_id=call.id, name=call.name))

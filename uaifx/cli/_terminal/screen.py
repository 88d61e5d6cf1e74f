"""The terminal: lasting lines, streamed text, and a live area below them."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TextIO, cast

import trio
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from uaifx.effect import open_plain_nursery
from uaifx.encoding import visible

from .._text import one_line
from .output import Output, Sink

_FRAME_SECONDS = 0.1
_MAX_LIVE_ROWS = 6


class _Console(Console):
    def show_cursor(self, show: bool = True) -> bool:
        """It is never hidden, since Ctrl-Z would hand the shell a terminal without one."""
        return False


class Screen:
    """Every `str` that it is given is shown as text, whatever it holds."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.console = _Console(
            file=cast(TextIO, output.stderr), markup=False, emoji=False, highlight=False
        )
        self.is_live = (
            output.stderr.isatty()
            and self.console.is_terminal
            and not self.console.is_dumb_terminal
        )
        self.is_unicode = not self.console.options.ascii_only
        self._spinner = Spinner("dots" if self.is_unicode else "line")
        self._status: RenderableType | Sequence[str] | None = None
        self._live: Live | None = None
        self._mid_line: set[Sink] = set()
        self._aside_style = ""
        self._is_reserved = False
        self._one_place = os.path.sameopenfile(output.stdout.fileno(), output.stderr.fileno())

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the live area moving, and take it away however the block ends."""
        try:
            async with open_plain_nursery() as nursery:
                if self.is_live:
                    nursery.start_soon(self._animate)
                try:
                    yield
                finally:
                    nursery.cancel_scope.cancel()
        finally:
            self.settle()

    @contextmanager
    def reserved(self) -> Iterator[Sink]:
        """The terminal, for a question. Nothing else moves on it until the block ends."""
        status = self._status
        self.settle()
        self._status, self._is_reserved = status, True
        try:
            with self.output.reserved() as terminal:
                yield terminal
        finally:
            self._is_reserved = False

    def line(self, text: str, style: str = "", indent: int = 0) -> None:
        """A line on stderr that stays."""
        self._make_way(self.output.stderr)
        self._end_line(self.output.stderr)
        shown = Text(" " * indent + self._encodable(one_line(text)), style)
        self.console.print(shown, soft_wrap=True)

    def answer(self, text: str) -> None:
        """Stream to stdout."""
        if text := visible(text):
            self._continue_on(self.output.stdout, text)
            self.output.stdout.write(text)

    def aside(self, text: str, style: str = "") -> None:
        """Stream to stderr. Another style starts another line."""
        if text := visible(text):
            if style != self._aside_style:
                self._aside_style = style
                self._end_line(self.output.stderr)
            self._continue_on(self.output.stderr, text)
            self.console.print(Text(text, style, end=""), end="", soft_wrap=True)

    def status(self, status: RenderableType | Sequence[str] | None) -> None:
        """What the live area shows from the next frame on. A list is one busy thing a row."""
        self._status = status
        if not status and self._live is not None:
            live, self._live = self._live, None
            live.stop()
        elif status and self.is_live:
            self._make_way(self.output.stderr)
            self._end_line(self.output.stderr)

    def settle(self) -> None:
        """Leave both streams at the start of a line, with nothing moving."""
        self.status(None)
        self._end_line(self.output.stdout)
        self._end_line(self.output.stderr)

    def _continue_on(self, sink: Sink, text: str) -> None:
        self.status(None)
        self._make_way(sink)
        (self._mid_line.discard if text.endswith("\n") else self._mid_line.add)(sink)

    def _make_way(self, sink: Sink) -> None:
        """End the other stream's line, unless that would break up an answer in its own file."""
        if sink is self.output.stdout:
            self._end_line(self.output.stderr)
        elif self._one_place:
            self._end_line(self.output.stdout)

    def _end_line(self, sink: Sink) -> None:
        if sink in self._mid_line:
            self._mid_line.remove(sink)
            sink.write("\n")

    async def _animate(self) -> None:
        while True:
            await trio.sleep(_FRAME_SECONDS)
            await self.output.drain(0)
            if not self._status or self._mid_line or self._is_reserved:
                continue
            if self._live is None:
                self._live = Live(console=self.console, auto_refresh=False, transient=True)
                self._live.start()
            status = self._status
            frame = self._rows(status) if isinstance(status, list) else status
            self._live.update(cast(RenderableType, frame), refresh=True)

    def _rows(self, rows: list[str]) -> Group:
        if len(rows) > _MAX_LIVE_ROWS:
            rows = [*rows[: _MAX_LIVE_ROWS - 1], f"and {len(rows) - _MAX_LIVE_ROWS + 1} more"]
        mark = self._spinner.render(trio.current_time())
        texts = (f"{mark} {self._encodable(one_line(row))}" for row in rows)
        return Group(*(Text(text, "dim", no_wrap=True, overflow="crop") for text in texts))

    def _encodable(self, text: str) -> str:
        """Escaped before rich measures it, or a row would be wider than rich thinks."""
        encoding = self.output.stderr.encoding
        return text.encode(encoding, "backslashreplace").decode(encoding)

"""What happened in one simulated run, and how a person reads it."""

import linecache
import os
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import trio
from trio.lowlevel import Task

from uaifx.encoding import visible
from uaifx.llm import Failure, ToolCall, ToolResult, Turn

from .._engine._scheduler import PLACE, is_users

_MAX_LINES = 60
_WIDTH = 110


class Line(NamedTuple):
    """A place in the user's code."""

    file: str
    number: int
    function: str

    @staticmethod
    def of(frame: FrameType, number: int | None = None) -> "Line":
        name = frame.f_code.co_qualname.rpartition("<locals>.")[2]
        return Line(frame.f_code.co_filename, number or frame.f_lineno, name)

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    @property
    def where(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"

    def __str__(self) -> str:
        return f"{self.function} ({self.where})"


class Entry(NamedTuple):
    time: float
    place: str
    what: str
    detail: Any = None


class Timeline:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.closed = False
        self._names: dict[str, str] = {}
        self._calls: dict[str, ToolCall] = {}

    def add(self, place: str, what: str, detail: Any = None) -> None:
        if not self.closed:
            self.entries.append(Entry(trio.current_time(), place, what, detail))

    def add_call(self, place: str, call: ToolCall) -> None:
        self._calls.setdefault(place, call)

    def outline(self) -> list[tuple[float, str, str]]:
        """What two runs of one plan must have in common. Results may hold new ids."""
        return [entry[:3] for entry in self.entries]

    def name_of(self, place: str) -> str:
        if place not in self._calls:
            several = any(one.place == "2" for one in self.entries)
            return "scenario" if not place else f"run {place}" if several else "run"
        if place not in self._names:
            count = len(self._names)
            self._names[place] = chr(ord("A") + count % 26) + "'" * (count // 26)
        return f"call {self._names[place]}"

    def lines(self) -> list[str]:
        lines = []
        for at, entry in enumerate(self.entries):
            # That a wait ends is news only if something else happened during it.
            if entry.what == "goes on" and self.entries[at - 1].place == entry.place:
                continue
            if words := self._words(entry):
                line = f"{entry.time:8.2f} s  {self.name_of(entry.place):<8} {words}"
                lines.append(_short(line, _WIDTH))
        if (left_out := len(lines) - _MAX_LINES) > 0:
            lines[_MAX_LINES // 3 : _MAX_LINES // 3 + left_out] = [
                f"{'':12}({left_out} more lines)"
            ]
        return lines

    def _words(self, entry: Entry) -> str | None:
        detail = entry.detail
        match entry.what:
            case "begins":
                parent = entry.place.rpartition("/")[0]
                within = f", within {self.name_of(parent)}" * (parent in self._calls)
                return f"begins {_signature(self._calls[entry.place])}{within}"
            case "begins again":
                return "begins again"
            case "io":
                seconds, site = detail
                return f"waits {seconds:g} s in {site}" if seconds else f"awaits {site}"
            case "io fails":
                return f"gets ConnectionError in {detail}"
            case "goes on":
                return f"goes on in {detail}"
            case "asks":
                return f"asks a person about {_signature(detail.call)}"
            case "ends" | "is refused":
                about = f"{_signature(self._calls[entry.place])} " * (entry.what != "ends")
                return about + _ending(detail)
            case "model waits":
                return f"waits {detail:g} s for the model"
            case "model fails":
                return f"its model fails: {detail}"
            case "model says":
                return self._turn(detail)
        return f"{entry.what} {detail}" if detail else entry.what

    @staticmethod
    def _turn(turn: Turn) -> str | None:
        names = [call.name for call in turn.tool_calls]
        return f"its model calls {', '.join(names)}" if names else None

    def waits(self, tasks: Iterable[Task]) -> Iterator[str]:
        """The user's own lines at which the tasks wait."""
        for task in tasks:
            frames = [*task.iter_await_frames()]
            own = [Line.of(frame, number) for frame, number in frames if is_users(frame)]
            # One that only waits for a run or for its children tells nothing.
            names = {frame.f_code.co_qualname for frame, _ in frames}
            if not own or names & {
                "Simulation.run",
                "Nursery._nested_child_finished",
                "_Produced.__anext__",
            }:
                continue
            place = task.context.get(PLACE, "")
            call = f", {_signature(self._calls[place])}," if place in self._calls else ""
            name = self.name_of(place)
            yield f"{name[0].upper()}{name[1:]}{call} waits{self._holder(frames)}"
            yield from (f"    {line.where}: {line.source}" for line in own[-3:])

    def _holder(self, frames: list[tuple[FrameType, int]]) -> str:
        for frame, _ in frames:
            lock = frame.f_locals.get("self")
            if isinstance(lock, trio.Lock | trio.StrictFIFOLock) and (
                owner := lock.statistics().owner
            ):
                return f" for a lock that {self.name_of(owner.context.get(PLACE, ''))} holds:"
        return ":"


def _signature(call: ToolCall) -> str:
    given = call.input if isinstance(call.input, dict) else {"input": call.input}
    return _short(f"{call.name}({', '.join(f'{k}={v!r}' for k, v in given.items())})", 70)


def _ending(result: ToolResult) -> str:
    if not isinstance(result, Failure):
        return f"returns {result.value!r}"
    if result.kind == "pending":
        return "is suspended"
    if result.exception is not None:
        return f"fails with {type(result.exception).__name__}: {result.exception}"
    return f"fails ({result.kind}): {result.reason}"


def _short(text: str, width: int) -> str:
    text = visible(text).replace("\n", " ")
    return text if len(text) <= width else f"{text[: width - 3]}..."

"""What happened in one simulated run, and how a person reads it."""

import linecache
import os
from collections.abc import Collection, Iterator
from string import ascii_uppercase
from types import FrameType
from typing import Any, NamedTuple

import trio
from trio.lowlevel import Task

from uaifx.encoding import visible
from uaifx.llm import Failure, Ok, ToolCall, ToolResult

from .._engine._scheduler import PLACE, is_users

_MAX_LINES = 60
_MAX_TASKS = 8
_MAX_FRAMES = 3
_WIDTH = 110
_OF_IO = ("io", "io fails", "goes on")
_WAITS_FOR_OTHERS = ("Runs.read", "Nursery._nested_child_finished", "_Produced.__anext__")


class Line(NamedTuple):
    """A place in the user's code."""

    file: str
    number: int
    function: str

    @staticmethod
    def of(frame: FrameType, number: int | None = None) -> "Line":
        name = _last_name(frame.f_code.co_qualname)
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
        self.news = 0
        """How many entries tell of more than I/O, which an idle loop may do for ever."""
        self._closed = False
        self._calls: dict[str, ToolCall] = {}

    def add(self, place: str, what: str, detail: Any = None) -> None:
        if not self._closed:
            self.entries.append(Entry(trio.current_time(), place, what, detail))
            self.news += what not in _OF_IO

    def add_call(self, place: str, call: ToolCall) -> None:
        self._calls[place] = call

    def close(self) -> None:
        """What happens while a failed scenario is unwound is of no interest."""
        closed = self._places_of("closes")
        for place in self._places_of("opens"):
            if place not in closed:
                self.entries.append(Entry(self.entries[-1].time, place, "closes", "has not ended"))
        self._closed = True

    def place_of(self, call: ToolCall) -> str | None:
        """The latest with this id. Middleware may have changed the rest of it."""
        return next((at for at, one in reversed(self._calls.items()) if one.id == call.id), None)

    def outline(self) -> list[object]:
        """What two runs of one plan must have in common. Results may hold new ids."""
        return [(*entry[:3], _gist(entry)) for entry in self.entries]

    def lines(self, *, most: int | None = _MAX_LINES) -> list[str]:
        lines, names = [], self._names()
        for at, entry in enumerate(self.entries):
            # That a wait ends is news only if something else happened during it.
            if entry.what == "goes on" and self.entries[at - 1].place == entry.place:
                continue
            if words := self._words(entry, names):
                lines.append(
                    _short(f"{entry.time:8.2f} s  {names[entry.place]:<8} {words}", _WIDTH)
                )
        if most is None or len(lines) <= most:
            return lines
        first, last = lines[: most // 3], lines[-2 * most // 3 :]
        return [*first, f"{'':12}({len(lines) - len(first) - len(last)} more lines)", *last]

    def waits(self, tasks: Collection[Task]) -> Iterator[str]:
        """The user's own lines at which the tasks wait."""
        names = self._names()
        stuck = [(task, frames) for task in tasks if (frames := _stuck_at(task))]
        for task, frames in stuck[-_MAX_TASKS:]:
            place = task.context.get(PLACE, "")
            if place in self._calls:
                who = f"{names[place]}, {_signature(self._calls[place])},"
            else:
                who = names[place] if task is next(iter(tasks)) else f"task {_last_name(task.name)}"
            what = ""
            if (holder := _holder_of_lock(frames)) is not None:
                what = f" for a lock that {names[holder.context.get(PLACE, '')]} holds"
            yield f"{who[0].upper()}{who[1:]} waits{what}:"
            own = [Line.of(frame, number) for frame, number in frames if is_users(frame)]
            yield from (f"    {line.where}: {line.source}" for line in own[-_MAX_FRAMES:])

    def _places_of(self, what: str) -> list[str]:
        return [entry.place for entry in self.entries if entry.what == what]

    def _names(self) -> dict[str, str]:
        """Calls get letters, in the order in which they show."""
        runs = self._places_of("opens")
        names = {"": "scenario"} | {run: f"run {run}" if len(runs) > 1 else "run" for run in runs}
        shown = [entry.place for entry in self.entries if entry.place in self._calls]
        for count, place in enumerate(dict.fromkeys([*shown, *self._calls])):
            names[place] = f"call {ascii_uppercase[count % 26]}{count // 26 or ''}"
        return names

    def _words(self, entry: Entry, names: dict[str, str]) -> str | None:
        detail = entry.detail
        match entry.what:
            case "opens":
                return None
            case "closes":
                return str(detail)
            case "begins":
                within = "" if names[detail] in ("run", "scenario") else f", within {names[detail]}"
                return f"begins {_signature(self._calls[entry.place])}{within}"
            case "begins again":
                return entry.what
            case "io":
                seconds, site = detail
                return f"waits {seconds:g} s in {site}" if seconds else f"awaits I/O in {site}"
            case "io fails":
                return f"gets ConnectionError in {detail}"
            case "goes on":
                return f"goes on in {detail}"
            case "asks":
                return f"asks a person about {_signature(detail.call)}"
            case "ends":
                return _ending(detail)
            case "ends unbegun":
                return f"{_signature(self._calls[entry.place])} {_ending(detail)}"
            case "model waits":
                return f"waits {detail:g} s for the model"
            case "model fails":
                return f"its model fails: {detail}"
            case "model says":
                called = ", ".join(call.name for call in detail.tool_calls)
                return called and f"its model calls {called}"
        return f"{entry.what} {detail}" if detail else entry.what


def _gist(entry: Entry) -> object:
    if isinstance(entry.detail, Ok | Failure):
        return getattr(entry.detail, "kind", "ok")
    return entry.detail if entry.what in (*_OF_IO, "closes") else None


def _stuck_at(task: Task) -> list[tuple[FrameType, int]]:
    """Nothing for a task that is not the user's, or that only waits for a run or its children."""
    frames = [*task.iter_await_frames()]
    only_waits = any(frame.f_code.co_qualname in _WAITS_FOR_OTHERS for frame, _ in frames)
    return [] if only_waits or not any(is_users(frame) for frame, _ in frames) else frames


def _holder_of_lock(frames: list[tuple[FrameType, int]]) -> Task | None:
    for frame, _ in frames:
        if isinstance(lock := frame.f_locals.get("self"), trio.Lock | trio.StrictFIFOLock):
            return lock.statistics().owner
    return None


def _last_name(qualified: str) -> str:
    return qualified.rpartition("<locals>.")[2]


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

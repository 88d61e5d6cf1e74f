"""Two ways to show a run: for a person, and as JSON lines."""

from typing import Protocol

from uaifx.agents import AgentEvent, AgentState, AnswerReceived, Compacted, TurnRejected
from uaifx.encoding import event_json, result_json, start_json, value_json
from uaifx.integrations.mcp import McpProgress
from uaifx.llm import (
    Failure,
    HostedToolCall,
    Ok,
    PartComplete,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    ToolResult,
    Turn,
    TurnComplete,
    TurnReset,
)
from uaifx.tools import ToolOutput, ToolProgress

from .._errors import summary
from .._text import describe_cost, describe_usage, json_line, one_line, readable_json
from .output import Output
from .screen import Screen

_PREVIEW_CHARS = 200
_TAIL_CHARS = 60
_WAITING = "waiting for the model"


class View(Protocol):
    def start(self) -> None: ...
    def show(self, event: AgentEvent) -> None: ...
    def finish(self, state: AgentState, resume: list[str] | None) -> None:
        """Called however the run ended. `resume` is the command that takes its answers."""


class JsonView:
    def __init__(self, output: Output) -> None:
        self._stdout = output.stdout
        self._stdout.write(json_line(start_json()))

    def start(self) -> None:
        pass

    def show(self, event: AgentEvent) -> None:
        self._stdout.write(json_line(event_json(event, trusted=True)))

    def finish(self, state: AgentState, resume: list[str] | None) -> None:
        if state.outcome != "failed":  # then the error's own line follows
            record = result_json(state, trusted=True)
            self._stdout.write(json_line(record | {"resume": resume} if resume else record))


class PersonView:
    def __init__(
        self, screen: Screen, *, text_may_not_last: bool, is_typed: bool, verbose: bool
    ) -> None:
        self._screen = screen
        # Only the answer belongs in a file or a pipe, and only the end of a turn tells what it is.
        self._holds_text = is_typed or (text_may_not_last and not screen.output.stdout.isatty())
        self._is_typed = is_typed
        self._limit = None if verbose else _PREVIEW_CHARS
        self._call, self._ok, self._failed = "→✓✗" if screen.is_unicode else ">=!"
        self._held: list[str] = []
        self._answer = ""
        self._running: dict[str, str] = {}
        self._tails: dict[str | None, str] = {}

    def start(self) -> None:
        self._screen.status([_WAITING])

    def show(self, event: AgentEvent) -> None:
        screen = self._screen
        match event:
            case TextDelta(text) if self._holds_text:
                self._held.append(text)
                screen.status([self._tail(None, text)])
            case TextDelta(text):
                screen.answer(text)
            case ReasoningDelta(text):
                screen.aside(text, "dim")
            case ToolCallDelta(name=name):
                screen.status([f"preparing {name}"])
            case PartComplete(HostedToolCall(name=name, input=input)):
                self._show_call(name, input, 0)
            case TurnComplete(turn):
                self._end_turn(turn)
            case TurnReset(reason=reason):
                self._take_held()
                screen.settle()
                screen.line(f"The answer starts again: {reason}", "yellow")
                screen.status([_WAITING])
            case TurnRejected():
                screen.aside(self._take_answer())
                screen.line("That is no answer, so the model is asked again.", "yellow")
                screen.status([_WAITING])
            case Compacted():
                screen.line("Older messages were summarised to make room.", "dim")
                screen.status([_WAITING])
            case ToolProgress(inner, call_id=call_id, name=name):
                if (doing := self._show_progress(call_id, name, inner, 1)) is not None:
                    self._running[call_id] = f"{name}: {doing}"
                    self._show_running()
            case ToolOutput(result):
                self._running.pop(result.call_id, None)
                self._tails.pop(result.call_id, None)
                self._show_result(result, 0)
                self._show_running()

    def finish(self, state: AgentState, resume: list[str] | None) -> None:
        screen = self._screen
        if text := self._take_answer():
            if state.outcome == "no_answer":
                screen.aside(text)
            elif not self._is_typed:
                screen.answer(text)
        screen.aside(self._take_held())
        screen.settle()
        if self._running:
            for result in state.history[-1].tool_results:
                if result.call_id in self._running:
                    self._show_result(result, 0)
        self._running.clear()
        if state.outcome == "signalled":
            for signal in state.signals:
                value = value_json(signal.value, trusted=True)
                screen.answer(readable_json(value, encoding=screen.output.stdout.encoding) + "\n")
        elif self._is_typed and state.outcome == "finished":
            value = value_json(state.output, trusted=True)
            screen.answer(readable_json(value, encoding=screen.output.stdout.encoding) + "\n")
        if counts := describe_usage(state.usage):
            screen.line(f"tokens: {counts}; cost: {describe_cost(state.cost)}", "dim")

    def _end_turn(self, turn: Turn) -> None:
        screen = self._screen
        if turn.tool_calls:
            screen.aside(self._take_answer() + self._take_held())
        else:  # the loop may yet reject it
            self._answer += self._take_held()
        if turn.finish != "pause":
            screen.settle()
        for citation in dict.fromkeys(one.url or one.title for one in turn.citations):
            if citation:
                screen.line(f"source: {citation}", "dim")
        for call in turn.tool_calls:
            self._show_call(call.name, call.input, 0)
            self._running[call.id] = call.name
        screen.status(list(self._running.values()))

    def _show_progress(self, call_id: str, name: str, event: object, depth: int) -> str | None:
        """Show what should last of a call's progress, and give what it is doing now."""
        match event:
            case ToolProgress(inner, name=inner_name):
                doing = self._show_progress(call_id, inner_name, inner, depth + 1)
                return doing and f"{inner_name}: {doing}"
            case TextDelta(text) | ReasoningDelta(text):
                return self._tail(call_id, text)
            case TurnComplete(turn):
                self._tails.pop(call_id, None)
                for call in turn.tool_calls:
                    self._show_call(call.name, call.input, depth)
            case ToolOutput(result):
                self._show_result(result, depth)
            case TurnReset():
                self._tails.pop(call_id, None)
                return "starting again"
            case ToolCallDelta() | PartComplete() | TurnRejected() | Compacted() | AnswerReceived():
                pass
            case _:
                doing = self._preview(_progress_value(event))
                if not self._screen.is_live:
                    self._screen.line(f"{name}: {doing}", "dim", 2 * depth)
                return doing
        return None

    def _show_running(self) -> None:
        self._screen.status(list(self._running.values()) or [_WAITING])

    def _show_call(self, name: str, input: object, depth: int) -> None:
        self._screen.line(f"{self._call} {name} {self._preview(input)}", "cyan", 2 * depth)

    def _show_result(self, result: ToolResult, depth: int) -> None:
        match result:
            case Ok(value, attachments=files):
                mark, style = self._ok, "green"
                said = self._preview(value) + (f" (files: {len(files)})" if files else "")
            case Failure("pending", reason):
                mark, style, said = "?", "yellow", self._preview(reason)
            case Failure(kind, reason, exception=error):
                mark, style = self._failed, "red"
                said = summary(error) if error is not None else f"{kind}: {self._preview(reason)}"
        self._screen.line(f"{mark} {result.name}: {said}", style, 2 * depth)

    def _preview(self, value: object) -> str:
        return one_line(value if isinstance(value, str) else readable_json(value), self._limit)

    def _tail(self, writer: str | None, text: str) -> str:
        self._tails[writer] = tail = (self._tails.get(writer, "") + text)[-_TAIL_CHARS:]
        return tail

    def _take_answer(self) -> str:
        text, self._answer = self._answer, ""
        return text

    def _take_held(self) -> str:
        text, self._held = "".join(self._held), []
        self._tails.clear()
        return text


def _progress_value(event: object) -> object:
    if isinstance(event, McpProgress):
        total = f" of {event.total:g}" if event.total else ""
        return event.message or f"{event.progress:g}{total}"
    return value_json(event, trusted=True)

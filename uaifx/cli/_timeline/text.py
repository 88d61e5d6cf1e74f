"""A timeline for the terminal."""

from collections.abc import Iterator

from uaifx.encoding import visible

from .._text import one_line, readable_json
from .steps import Run, Step, Timeline, local_time, walk

_PREVIEW_CHARS = 200


def as_text(timeline: Timeline, *, verbose: bool) -> Iterator[str]:
    """Its lines. What others wrote stands behind a bar, so it cannot pass for a line of ours."""
    yield one_line(timeline.title)
    for run in timeline.runs:
        yield ""
        if run.start is not None:
            yield "  ".join([local_time(run.start), run.outcome or "imported", *run.facts])
        for step, depth in walk(run.steps):
            yield from _lines(step, _offset(run, step), "    " * depth, verbose)
    yield ""
    for question in timeline.questions:
        yield one_line(f"Open {question.kind} for {question.call.name}: {question.id}")
    if timeline.spent:
        yield f"In all, {timeline.spent}"


def _offset(run: Run, step: Step) -> str:
    if run.start is None:
        return ""
    return f"{(step.start - run.start).total_seconds():8.2f}  " if step.start else " " * 10


def _lines(step: Step, offset: str, indent: str, verbose: bool) -> Iterator[str]:
    limit = None if verbose else _PREVIEW_CHARS
    title, text = one_line(step.title), step.text
    if step.kind == "call":
        title += "" if step.input is None else f" {one_line(readable_json(step.input), limit)}"
    if step.kind in ("call", "note") and not verbose:
        text = one_line(text, limit)
    yield offset + indent + "  ".join(filter(None, [title, step.status, step.duration, step.spent]))
    margin = " " * len(offset) + indent
    if verbose and step.turn:
        yield from (f"{margin}  : {line}" for line in visible(step.turn.reasoning).splitlines())
    yield from (f"{margin}  | {line}" for line in visible(text).splitlines())

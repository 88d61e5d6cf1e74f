"""A timeline as one HTML page, which has no script and fetches nothing."""

import html
import math
from collections.abc import Iterator
from importlib.resources import files

from uaifx.encoding import visible

from .._text import describe_cost, describe_seconds, one_line, readable_json
from .steps import Run, Step, Timeline, local_time, walk

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LEGEND = (
    '<p class="legend"><i class="turn"></i>model <i class="good"></i>call '
    '<i class="good hollow"></i>sub-agent <i class="open"></i>waiting <i class="bad"></i>failed '
    "<span>Open a row for all of it.</span></p>"
)
_TONES = {
    **dict.fromkeys(["ok", "finished", "signalled", "hosted"], "good"),
    **dict.fromkeys(["pending", "suspended", "running", "not begun", "cancelled"], "open"),
}


def as_page(timeline: Timeline) -> str:
    steps = [step for run in timeline.runs for step, _ in walk(run.steps)]
    counts = [_count(sum(s.kind == kind for s in steps), kind) for kind in ("turn", "call")]
    facts = " · ".join(filter(None, [_count(len(timeline.runs), "run"), *counts, timeline.spent]))
    waiting = "".join(
        f'<p class="waiting">Waits for an {question.kind} of <b>{_text(question.call.name)}</b>: '
        f"<code>{_text(question.id)}</code></p>"
        for question in timeline.questions
    )
    runs = "\n".join(_run(number, run) for number, run in enumerate(timeline.runs, 1))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_text(timeline.title)}</title>
<style>
{files(__package__).joinpath("page.css").read_text("utf-8")}</style>
</head>
<body>
<header><h1>{_text(timeline.title)}</h1><p>{facts}</p>{waiting}{_LEGEND}</header>
{runs}
</body>
</html>
"""


def _run(number: int, run: Run) -> str:
    """Each run has its own scale, since days may lie between two."""
    seconds = (run.end - run.start).total_seconds() if run.start and run.end else 0
    facts = " · ".join([local_time(run.start), *run.facts]) if run.start else ""
    blocks = [f"<h2>Run {number} {_badge(run.outcome)}<small>{facts}</small></h2>"]
    axis = _axis(seconds)
    for step, depth in walk(run.steps):
        if step.kind == "message" and not depth:
            blocks.append(_said(step.title, step.text))
            continue
        blocks += [axis, _row(step, depth, _bar(step, run, seconds))]
        axis = ""
        if not depth and step.turn and step.text and not step.turn.tool_calls:
            blocks.append(_said("assistant", step.text))
    tick = f' style="--tick:{100 * _tick(seconds) / seconds:.3f}%"' if seconds > 0 else ""
    return f'<section class="{"timed" if tick else "untimed"}"{tick}>{"".join(blocks)}</section>'


def _said(role: str, text: str) -> str:
    return f'<div class="said {role}"><b>{role}</b><p dir="auto">{_text(text)}</p></div>'


def _tick(seconds: float) -> float:
    """A round interval, of which at most six fit."""
    power = 10.0 ** math.floor(math.log10(max(seconds, 0.006) / 6))
    return next(step * power for step in (1, 2, 5, 10, 20) if 6 * step * power >= seconds)


def _axis(seconds: float) -> str:
    if seconds <= 0:
        return ""
    times = [n * _tick(seconds) for n in range(6) if n * _tick(seconds) < 0.9 * seconds]
    marks = "".join(
        f'<i style="left:{100 * at / seconds:.3f}%">{describe_seconds(at) if at else 0}</i>'
        for at in times
    )
    heads = '<span class="n">time</span><span class="n more">tokens</span>'
    return (
        f'<div class="row axis"><span></span><span class="track">{marks}</span>{heads}'
        '<span class="n more">cost</span></div>'
    )


def _bar(step: Step, run: Run, seconds: float) -> str:
    if seconds <= 0 or run.start is None or run.end is None or step.start is None:
        return ""
    end = step.end or (run.end if step.status == "running" else step.start)
    left = min(max((step.start - run.start).total_seconds() / seconds, 0), 1)
    width = min(max((end - step.start).total_seconds() / seconds, 0), 1 - left)
    return f'<i class="bar" style="left:{100 * left:.3f}%;width:{100 * width:.3f}%"></i>'


def _row(step: Step, depth: int, bar: str) -> str:
    tone = _TONES.get(step.status, "bad") if step.kind == "call" else step.kind
    hint = readable_json(step.input) if step.input else step.text if step.kind != "call" else ""
    title = (step.turn and step.title.partition(":")[2]) or step.title
    label = (
        f"<b>{_text(title)}</b>{_badge(step.status if step.status != 'ok' else '')}"
        f'<span class="hint">{_text(one_line(hint, 120))}</span>'
    )
    tokens = cost = ""
    if (turn := step.turn) and turn.usage.input_tokens is not None:
        tokens = f"{turn.usage.input_tokens:,} → {turn.usage.output_tokens or 0:,}"
        cost = describe_cost(turn.cost)
    body = "".join(
        f'<dt>{name}</dt><dd dir="auto">{_text(text)}</dd>' for name, text in _details(step) if text
    )
    return (
        f'<details class="{tone}{" agent" * bool(step.inner)}" style="--depth:{depth}">'
        f'<summary class="row"><span class="label">{label}</span><span class="track">{bar}</span>'
        f'<span class="n">{step.duration}</span><span class="n more">{tokens}</span>'
        f'<span class="n more">{cost}</span></summary><dl>{body}</dl></details>'
    )


def _details(step: Step) -> Iterator[tuple[str, str]]:
    yield "Began", local_time(step.start) if step.start else ""
    if step.input is not None:
        yield "Arguments", readable_json(step.input, 2)
    if step.turn:
        yield "Model", step.turn.model or ""
        yield "Reasoning", step.turn.reasoning
    yield "Result" if step.kind == "call" else "Text", step.text
    if step.turn:
        yield "Calls", ", ".join(call.name for call in step.turn.tool_calls)
        yield "Sources", "\n".join(one.url or one.title or "" for one in step.turn.citations)
        yield "Used", step.spent


def _badge(status: str) -> str:
    tone = _TONES.get(status, "bad")
    return status and f'<span class="badge {tone}">{_text(status.replace("_", " "))}</span>'


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _text(text: str) -> str:
    return html.escape(visible(text))

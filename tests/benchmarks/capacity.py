"""How many streams of 50 deltas a second one core carries, with 99% of deltas under 50 ms late."""

import argparse
import itertools
import math
from pathlib import Path

from compare import print_head, print_row
from environments import measure
from job import DELAY_LIMIT_MS as LIMIT_MS

# contender: (streams to begin with, colour)
CONTENDERS = {
    "uaifx": (100, "#1a7f64"),
    "direct": (200, "#8c959f"),
    "openai-agents": (15, "#4c72b0"),
    "pydantic-ai": (15, "#bf5b9d"),
}


def capacity(steps):
    """The last step of those that are all within the limit."""
    return [None, *itertools.takewhile(lambda step: step["p99_ms"] < LIMIT_MS, steps)][-1]


def chart(results):
    """Delay against streams, both on a scale of logarithms."""
    most = max(step["streams"] for steps in results.values() for step in steps)

    def x(streams):
        return round(70 + 480 * math.log(streams / 10) / math.log(most / 10))

    def y(delay):
        return round(300 - 85 * math.log10(min(1000, max(1, delay))))

    def text(x, y, words, anchor="middle", colour="black"):
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    shapes = [
        text(10, 22, "Delay from server to reader, 99th percentile", "start"),
        text(310, 340, "Streams of 50 deltas a second, on one core"),
    ]
    for delay in (1, 10, LIMIT_MS, 100, 1000):
        style = 'stroke="#c00" stroke-dasharray="4"' if delay == LIMIT_MS else 'stroke="#ddd"'
        shapes.append(f'<path d="M70 {y(delay)}H550" {style}/>')
        shapes.append(text(62, y(delay) + 4, f"{delay} ms", "end"))
    shapes += [text(x(n), 318, n) for n in (10, 20, 50, 100, 200, 500, 1000, 2000) if n <= most]
    for row, (name, steps) in enumerate(results.items()):
        colour = CONTENDERS[name][1]
        points = " ".join(f"{x(step['streams'])},{y(step['p99_ms'])}" for step in steps)
        shapes.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        shapes.append(text(570, 60 + 20 * row, name, "start", colour))
    head = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="680" height="350" font-family="sans-serif" '
        'font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([head, *shapes, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--chart", type=Path, help="also draw every step to this SVG file")
    options = parser.parse_args()
    print_head("Contender", "Streams", "Delay, ms", "Client CPU", "Server CPU", "Server late, ms")
    results = {}
    for name in options.only:
        results[name] = measure(name, "capacity", "--tls", "-n", str(CONTENDERS[name][0]))
        if (step := capacity(results[name])) is None:
            print_row(name, f"under {CONTENDERS[name][0]}", "", "", "", "")
            continue
        # If the server was late too at the step that failed, the client may well carry more.
        failed = results[name][results[name].index(step) + 1]
        print_row(
            name,
            f"{step['streams']}{' or more' * (failed['server_late_ms'] > LIMIT_MS / 2)}",
            f"{step['p99_ms']:.0f}",
            f"{step['cpu']:.0%}",
            f"{step['server_cpu']:.0%}",
            f"{step['server_late_ms']:.0f}",
        )
    if options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()

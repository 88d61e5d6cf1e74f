"""Measure every contender on every workload, interleaved, and print the medians as a table."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from chart import chart
from measure import CONTENDERS

FRAMEWORKS = ("pydantic-ai", "openai-agents")

# name: (arguments of measure.py, the figure to compare)
WORKLOADS = {
    "stream": (["stream"], "us_per_delta"),
    "paced": (["paced", "--tls"], "us_per_delta"),
    "loop-50": (["loop", "-n", "50"], "ms_per_turn"),
    "loop-500": (["loop", "-n", "500"], "ms_per_turn"),
    "swarm-1000": (["swarm", "-n", "1000"], "ms_per_agent"),
    "cold": (["cold"], "cold_ms"),
}


def measure(contender, workload):
    script = Path(__file__).with_name("measure.py")
    command = [sys.executable, script, contender, *WORKLOADS[workload][0]]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def medians(workload, contenders, runs):
    results = {contender: [] for contender in contenders}
    for _ in range(runs):
        for contender in contenders:
            results[contender].append(measure(contender, workload))
    figures = {"cpu": WORKLOADS[workload][1], "peak_mb": "peak_rss_mb"}
    return {
        contender: {name: statistics.median(r[key] for r in found) for name, key in figures.items()}
        for contender, found in results.items()
    }


def row(workload, found):
    cpu = {contender: figures["cpu"] for contender, figures in found.items()}
    best = min((cpu[name] for name in FRAMEWORKS if name in cpu), default=None)
    return [
        workload,
        WORKLOADS[workload][1].replace("_", " "),
        *(f"{figure:.4g}" for figure in cpu.values()),
        f"{best / cpu['uaifx']:.1f}" if best else "",
        f"{cpu['uaifx'] / cpu['floor']:.2f}",
        f"{found['uaifx']['peak_mb']:.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-frameworks", action="store_true", help="only uaifx and the floor")
    parser.add_argument("--chart", type=Path, help="also draw the results to this SVG file")
    options = parser.parse_args()
    contenders = [c for c in CONTENDERS if not (options.no_frameworks and c in FRAMEWORKS)]
    head = ["Workload", "CPU in", *contenders, "Times less", "Against floor", "Peak MB"]
    print(f"| {' | '.join(head)} |\n|{' --- |' * len(head)}")
    results = {}
    for workload in options.workload or WORKLOADS:
        found = results[workload] = medians(workload, contenders, options.runs)
        print(f"| {' | '.join(row(workload, found))} |", flush=True)
    if options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()

"""Measure the client's CPU on every workload, interleaved, and print the medians as tables."""

import argparse
import statistics

from environments import measure

BASELINES = ("direct", "httpx")
FRAMEWORKS = ("openai-agents", "pydantic-ai")
VARIANTS = (
    "responses",
    "messages",
    "fallback",
    "throttle",
    "traced",
    "journal",
    "asyncio",
    "uvloop",
)


def runs(ours, frameworks, httpx=0):
    """How often each contender runs. Those that take long, and are far off, run less often."""
    return {"uaifx": ours, "direct": ours, "httpx": httpx, **dict.fromkeys(FRAMEWORKS, frameworks)}


# name: (arguments of measure.py, runs)
WORKLOADS = {
    "crowd": (["crowd", "--tls"], runs(7, 7) | dict.fromkeys(VARIANTS, 7)),
    "swarm": (["swarm", "-n", "300", "--tls"], runs(3, 1)),
    "loop-50": (["loop", "-n", "50"], runs(7, 1)),
    "loop-500": (["loop", "-n", "500"], runs(3, 0)),
    "stream": (["stream"], runs(5, 1, httpx=5)),
    "cold": (["cold"], runs(7, 1, httpx=7)),
    "swarm-10000": (["swarm", "-n", "10000"], {"uaifx": 1}),
}


def interleaved(arguments, counts):
    """Each contender's results, in the order of the rounds."""
    results = {contender: [] for contender, count in counts.items() if count}
    for round in range(max(counts.values())):
        for contender, found in results.items():
            if round < counts[contender]:
                found.append(measure(contender, *arguments))
    return results


def median(results, figure="cpu"):
    return statistics.median(result[figure] for result in results)


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--only", nargs="+", metavar="CONTENDER", help="beside uaifx")
    parser.add_argument("--runs", type=int, help="the same number for every contender")
    options = parser.parse_args()
    columns = ("uaifx", *BASELINES, *FRAMEWORKS)
    print_head("Workload", "CPU in", *columns, "uaifx / direct", "Peak MB of uaifx")
    crowd = {}
    for workload in options.workload or WORKLOADS:
        arguments, counts = WORKLOADS[workload]
        wanted = {
            name: count and (options.runs or count)
            for name, count in counts.items()
            if name in ("uaifx", *(options.only or counts))
        }
        results = interleaved(arguments, wanted)
        cpu = {name: median(found) for name, found in results.items()}
        print_row(
            workload,
            results["uaifx"][0]["unit"],
            *(f"{cpu[name]:.4g}" if name in cpu else "" for name in columns),
            f"{cpu['uaifx'] / cpu['direct']:.2f}" if "direct" in cpu else "",
            f"{median(results['uaifx'], 'peak_mb'):.0f}",
        )
        crowd = results if workload == "crowd" else crowd
    if variants := [name for name in VARIANTS if name in crowd]:
        print()
        print_head("crowd with", "µs a delta", "Times plain uaifx in the same round")
        for name in variants:
            pairs = zip(crowd[name], crowd["uaifx"], strict=False)
            ratio = statistics.median(one["cpu"] / plain["cpu"] for one, plain in pairs)
            print_row(name, f"{median(crowd[name]):.4g}", f"{ratio:.2f}")


if __name__ == "__main__":
    main()

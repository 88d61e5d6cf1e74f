"""`uaifx plugins`: list what installed packages publish, without importing any of it."""

from argparse import Namespace

import attrs

from uaifx.integrations.plugins import discover

from ._output import Output
from ._text import one_line, versioned_line


def main(args: Namespace, output: Output) -> int:
    found = discover()
    if args.json:
        for plugin in found:
            record = {"type": "plugin", **attrs.asdict(plugin)}
            record["distribution_version"] = record.pop("version")
            output.stdout.write(versioned_line(record))
        return 0
    if not found:
        output.stderr.write("No plugins are installed.\n")
    rows = [
        [one_line(cell) for cell in (p.kind, p.name, f"{p.distribution} {p.version}", p.target)]
        for p in found
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        output.stdout.write("  ".join(map(str.ljust, row, widths)).rstrip() + "\n")
    return 0

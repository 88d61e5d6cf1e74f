"""`uaifx prepare`, `uaifx tools` and `uaifx plugins`, which describe and send nothing."""

import textwrap
from argparse import Namespace
from typing import Any

import attrs

from uaifx.client import Client, model
from uaifx.encoding import visible
from uaifx.integrations.plugins import discover
from uaifx.llm import JsonObject
from uaifx.tools import AnyTool, InteractionTool, LocalTool, ProviderTool
from uaifx.wire import Prepared

from .._errors import UsageError
from .._history import HistoryFile
from .._loading.models import Embedded, build_request, choose_model
from .._loading.toolset import load_toolset
from .._terminal.input import read_prompt
from .._terminal.output import Output
from .._text import one_line, readable_json, versioned_line


def prepare(args: Namespace, output: Output) -> int:
    chosen = choose_model(args.model, args.base_url, needs_key=False)
    if isinstance(chosen, Embedded):  # it gets a port only when it is served
        chosen = model(f"openai-compatible:{chosen.spec}", base_url="http://127.0.0.1/v1")
    history = () if args.history is None else HistoryFile(args.history).load()
    prompt = None if args.prompt is None and history else read_prompt(args.prompt or "", output)
    toolkit = load_toolset(args).listed(output)
    request = build_request(args, chosen, history, prompt).evolve(tools=toolkit)
    prepared = Client().prepare(request)
    stdout = output.stdout
    stdout.write(_as_json(prepared) if args.json else _for_a_person(prepared, stdout.encoding))
    return 0


def _as_json(prepared: Prepared) -> str:
    patches = [{"id": id, "reason": reason} for id, reason in prepared.patch_reasons.items()]
    return versioned_line(
        {
            "type": "prepared",
            "url": prepared.url,
            "headers": prepared.headers,
            "target": prepared.redacted_target,
            "patches": patches,
        }
    )


def _for_a_person(prepared: Prepared, encoding: str) -> str:
    head = [f"POST {prepared.url}", *(f"{name}: {v}" for name, v in prepared.headers.items())]
    trace = [f"  {one_line(f'{id}: {why}')}" for id, why in prepared.patch_reasons.items()]
    paragraphs = [
        "\n".join(map(one_line, head)),
        readable_json(prepared.redacted_target, indent=2, encoding=encoding),
        "\n".join(["patches:", *trace]) if trace else "patches: none",
    ]
    return "\n\n".join(paragraphs) + "\n"


def tools(args: Namespace, output: Output) -> int:
    args.tools = [*args.specs, *args.tools]
    if not (args.tools or args.plugin or args.mcp or args.shell):
        raise UsageError("Name the tools to list, as in `uaifx tools uaifx.cli.demo:toolkit`.")
    entries = [_entry(tool) for tool in load_toolset(args).listed(output).values()]
    if args.json:
        output.stdout.write("".join(map(versioned_line, entries)))
    else:
        output.stdout.write("\n".join(_paragraph(one, output.stdout.encoding) for one in entries))
    return 0


def _entry(tool: AnyTool[Any]) -> JsonObject:
    entry: JsonObject = {
        "type": "tool",
        "name": tool.name,
        "kind": tool.kind,
        "description": tool.description,
        "requires": tool.requires.names,
    }
    if isinstance(tool, ProviderTool):  # its config may hold credentials
        return entry | {"provider": tool.descriptor.provider}
    entry["parameters"] = tool.descriptor.parameters
    if isinstance(tool, LocalTool):
        entry["output"] = tool.output.schema
    elif isinstance(tool, InteractionTool):
        entry["answer"] = tool.answer.schema
    return entry


def _paragraph(entry: JsonObject, encoding: str) -> str:
    lines = [entry["description"], f"requires: {', '.join(entry['requires']) or 'nothing'}"]
    if "provider" in entry:
        lines.append(f"provider: {entry['provider']}")
    for key in ("parameters", "output", "answer"):
        if entry.get(key):
            lines.append(f"{key}: {readable_json(entry[key], indent=2, encoding=encoding)}")
    body = textwrap.indent(visible("\n".join(filter(None, lines))), "  ")
    return f"{one_line(entry['name'])} ({entry['kind']})\n{body}\n"


def plugins(args: Namespace, output: Output) -> int:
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

"""`uaifx tools`: list tools with their schemas and requirements."""

import textwrap
from argparse import Namespace
from typing import Any

from uaifx.encoding import visible
from uaifx.llm import JsonObject
from uaifx.tools import AnyTool, InteractionTool, LocalTool, ProviderTool

from ._errors import UsageError
from ._output import Output
from ._text import one_line, readable_json, versioned_line
from ._toolset import load_toolset


def main(args: Namespace, output: Output) -> int:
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

"""Does once, in the process that every command is forked from, what each would do at its start."""

import gc
import importlib
from contextlib import suppress

from tests.cli.harness import KIT
from uaifx import Ok, Turn, assistant, dump_history, load_history, tool_call, tool_result, user
from uaifx.agents import Transcript, entries_for
from uaifx.cli._arguments import parse
from uaifx.llm import from_json, to_json

_COMMANDS = ("conversation", "batch", "show", "listing", "mcp", "speech")
_MODULES = (
    "pytest",
    *(f"uaifx.cli._commands.{name}" for name in _COMMANDS),
    "uaifx.providers.openai_chat",
    "uaifx.tools.schema._raw",
    "uaifx.integrations.plugins",
    "uaifx.integrations.mcp._remote",
    "uaifx.integrations.mcp._connection",
    "uaifx.integrations.mcp._oauth",
    "annotated_types",
    "encodings.idna",
    "encodings.utf_8_sig",
    "rich._emoji_codes",
)

for name in _MODULES:
    with suppress(ImportError):  # for want of an extra
        importlib.import_module(name)

parse(["plugins"])
exec(KIT, {"__name__": __name__})

# The converter writes its code for each class at first use.
_call = tool_call("1", "a")
_history = [user("a"), assistant("a", _call), tool_result(_call, Ok())]
Transcript(entries_for(load_history(dump_history(_history))))
from_json(to_json(Turn(assistant("a"))), Turn)

gc.freeze()  # or a child's first collection copies every page

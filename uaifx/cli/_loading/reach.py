"""Keeps what the command loads out of the reach of `--shell`'s scripts.

The command runs outside the sandbox. A script that could change its code, its settings or a saved
call would get out of the sandbox with the next command. Making those files read-only is not
enough, since a script could as well add a file that is found before them.
"""

import importlib.util
import inspect
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from uaifx.integrations.mcp import Server, StdioServer

from .._errors import UsageError

_FILE_OPTIONS = ("history", "store", "inputs", "output")
_Place = tuple[str, str]
"""A path, and what it is to the person."""


def check_out_of_reach(args: Namespace, servers: Iterable[Server] = ()) -> None:
    """Call it before anything is imported, and again afterwards, when more is known."""
    if not args.shell or not (folder := Path(args.shell).expanduser().resolve()).is_dir():
        return
    for places in (_named(args), _imported(folder), *map(_started, servers)):
        for path, what in places:
            if _leads_through(folder, path):
                raise UsageError(
                    f"--shell {args.shell} would let scripts change {what}, which is used outside "
                    "the sandbox. Give the shell a folder of its own, as in --shell work."
                )


def _leads_through(folder: Path, path: str) -> bool:
    """A link in the folder counts, wherever it points now."""
    whole = Path(os.path.abspath(os.path.expanduser(path)))
    return any(Path(os.path.realpath(p)).is_relative_to(folder) for p in (whole, *whole.parents))


def _named(args: Namespace) -> Iterator[_Place]:
    given = vars(args)
    files = [*args.mcp, *filter(None, map(given.get, _FILE_OPTIONS))]
    if (model := given.get("model") or "").startswith("local:") and model.endswith(".gguf"):
        files.append(model.removeprefix("local:"))
    yield from ((file, file) for file in files if "://" not in file)
    for spec in filter(None, [*args.tools, *given.get("env", ()), given.get("output_type")]):
        if (place := spec.rpartition(":")[0] or spec).endswith((".py", ".json")):
            yield place, place
        else:
            yield ".", f"what `{place}` imports from the current directory"


def _imported(folder: Path) -> Iterator[_Place]:
    yield sys.prefix, f"Python's environment {sys.prefix}"
    for entry in sys.path:
        yield entry, f"what Python imports from {os.path.abspath(entry)}"
        # With an __init__.py the folder would be a package, and hide a module of its name.
        if os.path.realpath(entry) == str(folder.parent) and _is_module(folder.name):
            yield str(folder), f"what `import {folder.name}` loads"
    files = (inspect.getattr_static(one, "__file__", None) for one in list(sys.modules.values()))
    for parent in {os.path.dirname(file) for file in files if isinstance(file, str)}:
        if os.path.isabs(parent):
            yield parent, f"the modules in {parent}"


def _is_module(name: str) -> bool:
    if name in sys.modules or not name.isidentifier():
        return name in sys.modules
    found = importlib.util.find_spec(name)
    return found is not None and found.origin is not None


def _started(server: Server) -> Iterator[_Place]:
    if not isinstance(server, StdioServer):
        return
    start, command = os.fspath(server.cwd or "."), os.fspath(server.command)
    # `python -m`, npx and uv all look for code and settings in the directory that they start in.
    yield start, f"the directory that the MCP server `{os.path.basename(command)}` starts in"
    settings = [part for value in server.env.values() for part in value.reveal().split(os.pathsep)]
    for word in (shutil.which(command) or command, *server.args, *settings):
        path = os.path.join(start, word.rpartition("=")[2] if word.startswith("-") else word)
        if "\0" not in path:
            yield path, f"a path that the MCP server `{os.path.basename(command)}` is given"

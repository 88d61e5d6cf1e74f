"""Tools, agents and middleware that installed packages publish as entry points.

Listing imports none of their code, and loading installs nothing in a toolkit or an environment.
"""

import functools
import inspect
import logging
import re
from collections.abc import Callable
from importlib import metadata
from typing import Any, Literal, TypeAlias, final, get_args

import attrs

from uaifx.agents import AgentEvent, AgentState
from uaifx.effect import Stream
from uaifx.effect._requirements import signature_of
from uaifx.llm import Request
from uaifx.tools import DuplicateToolName, Middleware, Tool, Toolkit

__all__ = [
    "AgentFactory",
    "Plugin",
    "PluginError",
    "PluginKind",
    "discover",
    "load_agent",
    "load_middleware",
    "load_tools",
]

PluginKind: TypeAlias = Literal["tools", "agents", "middleware"]
"""The entry point groups, after `uaifx.`."""

AgentFactory: TypeAlias = Callable[[Request], Stream[AgentEvent, Any, AgentState]]
"""What a package publishes as an agent. Its user chooses the model, through the request."""

_KINDS: dict[str, PluginKind] = {f"uaifx.{kind}": kind for kind in get_args(PluginKind)}

logger = logging.getLogger("uaifx.plugins")


class PluginError(Exception):
    """A plugin is missing, ambiguous, broken or of the wrong kind.

    For a missing one, the message lists the installed names. If the import failed or exited, the
    original error is the `__cause__`.
    """


@final
@attrs.frozen(order=True)
class Plugin:
    """An entry point in the group `uaifx.<kind>`. `target` is its `module:attribute`."""

    kind: PluginKind
    name: str
    distribution: str
    version: str
    target: str


def discover(kind: PluginKind | None = None) -> list[Plugin]:
    """The installed plugins, sorted by kind and name. It reads files, and so blocks briefly.

    A package whose metadata is damaged is skipped, with a warning on the `uaifx.plugins` logger.
    """
    if kind is not None and kind not in _KINDS.values():
        raise ValueError(f"The kinds of plugin are {', '.join(_KINDS.values())}, not {kind!r}.")
    # Not `entry_points()`, which any one package's damaged metadata makes raise.
    found: dict[str, list[Plugin]] = {}
    for distribution in metadata.distributions():
        name = None
        try:
            name = distribution.name
            # Of two copies on the path, Python imports the first.
            if name and (project := re.sub(r"[-_.]+", "-", name).lower()) not in found:
                found[project] = []
                found[project] += _published_by(distribution)
        except Exception as error:
            where = name or str(distribution.locate_file(""))
            logger.warning("Skipped a package with unreadable metadata, %r: %r", where, error)
    return sorted({one for some in found.values() for one in some if kind in (None, one.kind)})


def load_tools(plugin: str | Plugin) -> Toolkit[Any]:
    """Import a published tool, toolkit or list of them. Raises `PluginError`."""
    plugin, value = _load("tools", plugin)
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        if not isinstance(item, Tool | Toolkit):
            raise _wrong_kind(plugin, item, "a tool, a Toolkit or a list of them")
    try:
        return Toolkit.compose(*(Toolkit.make(i) if isinstance(i, Tool) else i for i in items))
    except DuplicateToolName as error:
        raise PluginError(f"{_described(plugin)} is broken. {error}") from None


def load_middleware(plugin: str | Plugin) -> Middleware[Any]:
    """Import a published `Middleware`. Raises `PluginError`."""
    plugin, value = _load("middleware", plugin)
    if not isinstance(value, Middleware):
        raise _wrong_kind(plugin, value, "a Middleware")
    return value


def load_agent(plugin: str | Plugin) -> AgentFactory:
    """Import a published function that takes a `Request` and gives an agent's stream.

    Raises `PluginError`. So does the function, if it turns out to give something else.
    """
    found, value = _load("agents", plugin)
    wanted = "a plain function that takes a Request and returns agent(...)"
    if inspect.isclass(value) or inspect.iscoroutinefunction(value) or not _takes_one(value):
        raise _wrong_kind(found, value, wanted)

    @functools.wraps(value)
    def make(request: Request, /, **options: Any) -> Stream[AgentEvent, Any, AgentState]:
        if not isinstance(run := value(request, **options), Stream):
            raise PluginError(
                f"{_described(found)} returned a {type(run).__name__}. It must be {wanted}."
            )
        return run

    return make


def _published_by(distribution: metadata.Distribution) -> list[Plugin]:
    return [
        Plugin(
            _KINDS[point.group], point.name, distribution.name, distribution.version, point.value
        )
        for point in distribution.entry_points
        if point.group in _KINDS
    ]


def _load(kind: PluginKind, wanted: str | Plugin) -> tuple[Plugin, Any]:
    plugin = _named(kind, wanted) if isinstance(wanted, str) else wanted
    if plugin.kind != kind:
        raise PluginError(f"{_described(plugin)} is not in uaifx.{kind}.")
    if not metadata.EntryPoint.pattern.match(plugin.target):
        raise PluginError(f"{_described(plugin)} must be written as module:attribute.")
    try:
        return plugin, metadata.EntryPoint(plugin.name, plugin.target, f"uaifx.{kind}").load()
    except (Exception, SystemExit) as error:
        raise PluginError(f"{_described(plugin)} could not be loaded: {error!r}") from error


def _named(kind: PluginKind, name: str) -> Plugin:
    installed = discover(kind)
    matches = [plugin for plugin in installed if plugin.name == name]
    if not matches:
        names = ", ".join(dict.fromkeys(repr(plugin.name) for plugin in installed)) or "none"
        raise PluginError(f"No package publishes {name!r} in uaifx.{kind}. Installed: {names}.")
    if len(matches) > 1:
        owners = " and ".join(repr(plugin.distribution) for plugin in matches)
        raise PluginError(
            f"{name!r} in uaifx.{kind} is published by {owners}. Uninstall one, or pick a Plugin "
            "from discover() and load that."
        )
    return matches[0]


def _takes_one(function: Any) -> bool:
    try:
        signature_of(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True


def _wrong_kind(plugin: Plugin, value: object, wanted: str) -> PluginError:
    return PluginError(f"{_described(plugin)} holds a {type(value).__name__}. It must be {wanted}.")


def _described(plugin: Plugin) -> str:
    return (
        f"The {plugin.kind} plugin {plugin.name!r} of {plugin.distribution!r} ({plugin.target!r})"
    )

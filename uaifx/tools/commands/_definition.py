"""A named, versioned set of commands, and its typed client."""

import copy
import functools
import inspect
import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Generic, Never, cast

import attrs
from typing_extensions import TypeForm, TypeVar

from uaifx.effect import Env

from .._tool import LocalTool, Tool
from .._toolkit import Make, Toolkit
from ._call import Call
from ._command import Command
from ._declaration import DefinitionMismatch
from ._serving import Served, check_fit

C = TypeVar("C", covariant=True)
Needs = TypeVar("Needs", covariant=True, default=Never)
R = TypeVar("R")

_VERSION = re.compile(r"[0-9]+(\.[0-9]+){0,2}")


@attrs.frozen(eq=False)
class Definition(Generic[C]):
    """Made by `definition`. `C` is the class that declares the commands."""

    name: str
    version: str
    commands: Mapping[str, Command[..., Any, Any]]

    @property
    def implement(self) -> Make:
        """`implement(*handlers)` is a `Toolkit` with one tool, `name__command`, for each command.

        It serves both models and clients. Raises `DefinitionMismatch` unless each command has
        its handler.
        """
        return cast(Make, lambda *handlers: self.implement_all(Toolkit.make(*handlers)))

    def implement_all(self, handlers: Toolkit[R]) -> Toolkit[R]:
        """`implement` for handlers in a toolkit, which keeps the types of more than eight."""
        tools: dict[str, Tool[R]] = {}
        names: dict[object, str] = {command: name for name, command in self.commands.items()}
        for tool in handlers.values():
            served = tool.handler if isinstance(tool, LocalTool) else None
            if not (isinstance(served, Served) and served.command in names):
                raise DefinitionMismatch(f"{tool!r} is not a handler for a command of {self.name}.")
            served, name = copy.copy(served), names[served.command]
            served.implements, served.version = (self.name, name), self.version
            renamed = cast(LocalTool[R], tool).renamed(f"{self.name}__{name}")
            tools[name] = attrs.evolve(renamed, handler=served)
        if missing := [name for name in self.commands if name not in tools]:
            raise DefinitionMismatch(f"{self.name} has no handler for {', '.join(missing)}.")
        return Toolkit.from_iterable(tools[name] for name in self.commands)


def definition(name: str, commands: TypeForm[C], *, version: str = "1.0") -> Definition[C]:
    """Define a command tool. `commands` is a class with `@command()` methods."""
    if not (isinstance(version, str) and _VERSION.fullmatch(version)):
        raise ValueError(f'A version is text such as "1", "1.2" or "1.2.3", not {version!r}.')
    found: dict[str, Any] = {}
    for owner in reversed(inspect.getmro(cast(type, commands))):
        found |= {key: value for key, value in vars(owner).items() if not key.startswith("_")}
    if plain := [key for key, value in found.items() if not isinstance(value, Command)]:
        raise TypeError(f"{plain[0]} of {name} is not a command. Decorate it with @command().")
    if not found:
        raise TypeError(f"{name} has no commands. Decorate its methods with @command().")
    for key in found:
        Tool.signal(f"{name}__{key}")  # refuses a name that providers would
    return Definition(name, version, found)


@attrs.frozen(eq=False)
class CommandClient(Generic[C, Needs]):
    """Made by `client`. It holds no resources, and tasks can share it."""

    definition: Definition[C]
    toolkit: Toolkit[Needs]
    _tool_names: Mapping[str, str]

    def using(self, env: Env[Needs]) -> C:
        """The commands, to run with the services and under the policy of `env`.

        Inside a tool, pass its `ctx`. Raises `MissingRequirement`.
        """
        self.toolkit.requires.check(env)
        calls = {key: functools.partial(self._call, env, key) for key in self._tool_names}
        return cast(C, SimpleNamespace(**calls))

    def _call(self, env: Env[Any], key: str, /, *args: Any, **keywords: Any) -> Call[Any, Any]:
        command = self.definition.commands[key]
        bound = command.parameters.bind(*args, **keywords)
        bound.apply_defaults()
        return Call(command, self.toolkit, self._tool_names[key], env, bound.arguments)


def client(definition: Definition[C], toolkit: Toolkit[R]) -> CommandClient[C, R]:
    """A client for the implementation of `definition` in `toolkit`.

    The toolkit may be wrapped, namespaced or composed with others. Raises `DefinitionMismatch` if
    it has no implementation, several, or one of another shape or an incompatible version. A
    compatible version is at least as new, with the same major number (for 0.x, the same minor).
    """
    names = {key: _find(definition, key, toolkit) for key in definition.commands}
    return CommandClient(definition, toolkit, names)


def _find(definition: Definition[Any], key: str, toolkit: Toolkit[Any]) -> str:
    label, wanted = f"{definition.name} {definition.version}", definition.commands[key]
    found = [
        (tool, served.command, served.version)
        for tool in toolkit.values()
        if isinstance(tool, LocalTool)
        and isinstance(served := tool.handler, Served)
        and served.implements == (definition.name, key)
    ]
    if len(found) != 1:
        count = len(found) or "no"
        raise DefinitionMismatch(f"{toolkit!r} has {count} implementations of {key} of {label}.")
    tool, command, implemented = found[0]
    if not _serves(implemented, definition.version):
        raise DefinitionMismatch(f"A client of {label} cannot use version {implemented}.")
    problem = f"{tool.name} does not fit {label}"
    if (command.takes_stdin, command.outputs) != (wanted.takes_stdin, wanted.outputs):
        raise DefinitionMismatch(f"{problem}: it uses other streams.")
    check_fit(problem, wanted.signature.arguments.schema, tool.arguments.schema, "arguments")
    check_fit(problem, command.result.schema, wanted.result.schema, "result")
    return tool.name


def _serves(implemented: str, wanted: str) -> bool:
    """Whether a version is as new as `wanted`, with the same major (for 0.x, minor)."""
    have, want = _numbers(implemented), _numbers(wanted)
    fixed = 1 if want[0] else 2
    return have >= want and have[:fixed] == want[:fixed]


def _numbers(version: str) -> tuple[int, ...]:
    return (*map(int, version.split(".")), 0, 0)[:3]

"""A named, versioned set of commands."""

import copy
import inspect
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import attrs
from typing_extensions import TypeForm

from .._tool import LocalTool, Tool
from .._toolkit import Toolkit
from ._command import Command
from ._errors import DefinitionMismatch
from ._serving import Served

if TYPE_CHECKING:
    from .._overloads import Make

C = TypeVar("C", covariant=True)
R = TypeVar("R")

_VERSION = re.compile(r"[0-9]+(\.[0-9]+){0,2}")


@attrs.frozen(eq=False)
class Definition(Generic[C]):
    """Made by `Tool.definition`. `C` is the class that declares the commands."""

    name: str
    version: str
    commands: Mapping[str, Command[..., Any, Any]]

    @property
    def implement(self) -> "Make":
        """`implement(*handlers)` is a `Toolkit` with one tool, `name__command`, for each command.

        It serves both models and clients. Raises `DefinitionMismatch` unless each command has
        its handler.
        """
        return cast("Make", lambda *handlers: self.implement_all(Toolkit.make(*handlers)))

    def implement_all(self, handlers: Toolkit[R]) -> Toolkit[R]:
        """`implement` for handlers in a toolkit, which keeps the types of more than eight."""
        tools: dict[str, Tool[R]] = {}
        names = {command: name for name, command in self.commands.items()}
        for tool in handlers.values():
            served = tool.handler if isinstance(tool, LocalTool) else None
            if not (isinstance(served, Served) and served.command in names):
                raise DefinitionMismatch(f"{tool!r} is not a handler for a command of {self.name}.")
            served, name = copy.copy(served), names[served.command]
            served.definition = self
            renamed = cast(LocalTool[R], tool).renamed(f"{self.name}__{name}")
            tools[name] = attrs.evolve(renamed, handler=served)
        if missing := [name for name in self.commands if name not in tools]:
            raise DefinitionMismatch(f"{self.name} has no handler for {', '.join(missing)}.")
        return Toolkit.from_iterable(tools[name] for name in self.commands)

    def serves(self, wanted: "Definition[Any]") -> bool:
        """Whether this version is as new as `wanted`, with the same major (for 0.x, minor)."""
        have, want = _numbers(self.version), _numbers(wanted.version)
        fixed = 1 if want[0] else 2
        return have >= want and have[:fixed] == want[:fixed]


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


def _numbers(version: str) -> tuple[int, ...]:
    return (*map(int, version.split(".")), 0, 0)[:3]

"""The typed client of a definition."""

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Generic, Never, cast

import attrs
from typing_extensions import TypeVar

from uaifx.effect import Env

from .._tool import LocalTool
from .._toolkit import Toolkit
from ._call import Call
from ._definition import Definition
from ._errors import DefinitionMismatch
from ._serving import Served, check_fit

C = TypeVar("C", covariant=True)
Needs = TypeVar("Needs", covariant=True, default=Never)
R = TypeVar("R")


@attrs.frozen(eq=False)
class CommandClient(Generic[C, Needs]):
    """Made by `Tool.client`. It holds no resources, and tasks can share it."""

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
    it has no implementation, several, or one of an incompatible version or shape.
    """
    names = {key: _find(definition, key, toolkit) for key in definition.commands}
    return CommandClient(definition, toolkit, names)


def _find(definition: Definition[Any], key: str, toolkit: Toolkit[Any]) -> str:
    label, wanted = f"{definition.name} {definition.version}", definition.commands[key]
    found = [
        (tool, served.command, served.definition)
        for tool in toolkit.values()
        if isinstance(tool, LocalTool)
        and isinstance(served := tool.handler, Served)
        and served.definition is not None
        and served.definition.name == definition.name
        and served.definition.commands.get(key) is served.command
    ]
    if len(found) != 1:
        count = len(found) or "no"
        raise DefinitionMismatch(f"{toolkit!r} has {count} implementations of {key} of {label}.")
    tool, command, implemented = found[0]
    if not implemented.serves(definition):
        raise DefinitionMismatch(f"A client of {label} cannot use version {implemented.version}.")
    problem = f"{tool.name} does not fit {label}"
    if (command.takes_stdin, command.outputs) != (wanted.takes_stdin, wanted.outputs):
        raise DefinitionMismatch(f"{problem}: it uses other streams.")
    check_fit(problem, wanted.signature.arguments.schema, tool.arguments.schema, "arguments")
    check_fit(problem, command.result.schema, wanted.result.schema, "result")
    return tool.name

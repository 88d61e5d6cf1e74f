"""An immutable set of tools, by name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Never, cast

import attrs
from typing_extensions import TypeVar

from uaifx.effect import Env, Events, Requirements, Stream, open_producer
from uaifx.llm import ToolCall, ToolDescriptor, ToolResult

from ._errors import DuplicateToolName
from ._events import ToolEvent
from ._executor import DEFAULT_CONCURRENCY, Batch
from ._middleware import Middleware
from ._tool import AnyTool, LocalTool, ProviderTool, Tool

if TYPE_CHECKING:
    from ._overloads import Compose, Make, MakeNamespaced

Needs = TypeVar("Needs", covariant=True, default=Never)
R = TypeVar("R")


def _make(*tools: Tool[Any]) -> "Toolkit[Any]":
    """A toolkit of these tools. Raises `DuplicateToolName`."""
    return _without_clashes((tool, "") for tool in _checked(tools))


def _compose(*toolkits: "Toolkit[Any]") -> "Toolkit[Any]":
    """The tools of all toolkits. Raises `DuplicateToolName`."""
    for toolkit in toolkits:
        if not isinstance(toolkit, Toolkit):
            raise TypeError(f"compose takes toolkits, not {toolkit!r}. Use Toolkit.make for tools.")
    return _without_clashes(
        (tool, f" in toolkit {number}")
        for number, toolkit in enumerate(toolkits, 1)
        for tool in toolkit.values()
    )


def _make_namespaced(prefix: str, /, *tools: Tool[Any]) -> "Toolkit[Any]":
    """`Toolkit.make(*tools).namespace(prefix)`."""
    return _make(*tools).namespace(prefix)


class Toolkit(Mapping[str, AnyTool[Needs]], Generic[Needs]):
    """Tools by name, in order. `Needs` is the union of what they and their middleware require."""

    __slots__ = ("_descriptors", "_tools", "requires")

    make: ClassVar["Make"] = cast("Make", staticmethod(_make))
    make_namespaced: ClassVar["MakeNamespaced"] = cast(
        "MakeNamespaced", staticmethod(_make_namespaced)
    )
    compose: ClassVar["Compose"] = cast("Compose", staticmethod(_compose))

    def __init__(self, _tools: dict[str, AnyTool[Needs]], /) -> None:
        if not isinstance(_tools, dict):
            raise TypeError("Build a toolkit with Toolkit.make(...) or Toolkit.from_iterable(...).")
        self._tools = _tools
        self._descriptors = tuple(tool.descriptor for tool in _tools.values())
        self.requires = Requirements.union(tool.requires for tool in _tools.values())

    @staticmethod
    def from_iterable(tools: Iterable[Tool[R]]) -> "Toolkit[R]":
        """For lists built at run time. Of tools with one name, the last wins."""
        return Toolkit({tool.name: tool for tool in _checked(tools)})

    def __getitem__(self, name: str) -> AnyTool[Needs]:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)

    def __repr__(self) -> str:
        return f"Toolkit({', '.join(self._tools)})"

    def descriptors(self) -> tuple[ToolDescriptor, ...]:
        """The tools as the model sees them."""
        return self._descriptors

    def namespace(self, prefix: str) -> "Toolkit[Needs]":
        """Rename each tool to `prefix__name`. Provider tools keep the name their provider knows."""
        return _make(
            *(
                tool if isinstance(tool, ProviderTool) else tool.renamed(f"{prefix}__{name}")
                for name, tool in self._tools.items()
            )
        )

    def wrap(self, middleware: Middleware[R]) -> "Toolkit[Needs | R]":
        """Run `middleware` around each local tool, outside any that it has already."""
        if not isinstance(middleware, Middleware):
            raise TypeError("wrap takes a function that is decorated with @middleware.")
        return Toolkit.from_iterable(
            attrs.evolve(tool, middleware=(middleware, *tool.middleware))
            if isinstance(tool, LocalTool)
            else tool
            for tool in self._tools.values()
        )

    def run(
        self, calls: Iterable[ToolCall], *, concurrency: int = DEFAULT_CONCURRENCY
    ) -> Stream[ToolEvent, Needs, Sequence[ToolResult]]:
        """Run `calls`, at most `concurrency` at once. One failure never stops the others.

        The state has one result for each call, in call order, also after a cancellation.
        """
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}.")
        fixed = tuple(calls)

        def open_batch(
            env: Env[Needs],
        ) -> AbstractAsyncContextManager[Events[ToolEvent, Sequence[ToolResult]]]:
            batch = Batch(env, self._tools, fixed, concurrency)
            return open_producer(batch.run, batch.results)

        return Stream(self.requires, open_batch)


def _checked(tools: Iterable[Tool[Any]]) -> Iterator[AnyTool[Any]]:
    for tool in tools:
        if not isinstance(tool, Tool):
            raise TypeError(f"{tool!r} is not a tool. Decorate a function with @tool.")
        yield cast(AnyTool[Any], tool)


def _without_clashes(tools: Iterable[tuple[AnyTool[Any], str]]) -> Toolkit[Any]:
    by_name: dict[str, AnyTool[Any]] = {}
    sources: dict[str, list[str]] = {}
    for tool, place in tools:
        by_name[tool.name] = tool
        sources.setdefault(tool.name, []).append(tool.source + place)
    if clashes := {name: tuple(found) for name, found in sources.items() if len(found) > 1}:
        raise DuplicateToolName(clashes)
    return Toolkit(by_name)

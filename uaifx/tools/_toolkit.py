"""An immutable set of tools, by name."""
# ruff: noqa: E501

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, Generic, Never, Protocol, cast, final, overload

import trio
from typing_extensions import TypeVar

from uaifx.effect import Env, Events, Requirements, Stream, open_producer
from uaifx.llm import JsonObject, ToolCall, ToolDescriptor, ToolResult

from ._errors import DuplicateToolName, InvalidRule
from ._handles import NO_HANDLES, Handles, check_unused
from ._middleware import Installed, Middleware
from ._names import did_you_mean
from ._output import ToolEvent, ToolOutput
from ._policy._permissions import RequireApproval, Wallet, deny
from ._policy._questions import Answer
from ._policy._suspension import check_answers
from ._policy._vetting import Target, vet
from ._run._batch import DEFAULT_CONCURRENCY, Batch, Plan, Resumption
from ._run._call import REHEARSAL
from ._run._gate import Guards
from ._run._invocation import Step
from ._tool import AnyTool, LocalTool, ProviderTool, Tool

Needs = TypeVar("Needs", covariant=True, default=Never)
R = TypeVar("R")

_MAX_VETTED = 1024


def _make(*tools: Tool[Any]) -> Toolkit[Any]:
    """A toolkit of these tools. Raises `DuplicateToolName`."""
    return _without_clashes((tool, "") for tool in _checked(tools))


def _compose(*toolkits: Toolkit[Any]) -> Toolkit[Any]:
    """The tools of all toolkits. Raises `DuplicateToolName`."""
    for toolkit in toolkits:
        if not isinstance(toolkit, Toolkit):
            raise TypeError(f"compose takes toolkits, not {toolkit!r}. Use Toolkit.make for tools.")
    return _without_clashes(
        (tool, f" in toolkit {number}")
        for number, toolkit in enumerate(toolkits, 1)
        for tool in toolkit.values()
    )


def _make_namespaced(prefix: str, /, *tools: Tool[Any]) -> Toolkit[Any]:
    """`Toolkit.make(*tools).namespace(prefix)`."""
    return _make(*tools).namespace(prefix)


@final
class Toolkit(Mapping[str, AnyTool[Needs]], Generic[Needs]):
    """An immutable mapping of tools by name. `Needs` is the union of the services that they need.

    `Toolkit.make(*tools)`, `Toolkit.make_namespaced(prefix, *tools)` and `Toolkit.compose(*kits)`
    build one, or raise `DuplicateToolName`. Type checkers follow the needs of up to eight
    arguments; nest the calls beyond that. mypy loses the needs of a partial. The check at run time
    always holds.
    """

    __slots__ = ("_callable", "_descriptors", "_tools", "_vetted", "kinds", "requires")

    make: ClassVar[Make] = cast("Make", staticmethod(_make))
    make_namespaced: ClassVar[MakeNamespaced] = cast(
        "MakeNamespaced", staticmethod(_make_namespaced)
    )
    compose: ClassVar[Compose] = cast("Compose", staticmethod(_compose))

    def __init__(self, _tools: dict[str, AnyTool[Needs]], /) -> None:
        if not isinstance(_tools, dict):
            raise TypeError("Build a toolkit with Toolkit.make(...) or Toolkit.from_iterable(...).")
        self._tools = _tools
        self._vetted: set[tuple[str, ...]] = set()
        stack = (one for tool in _tools.values() for one in getattr(tool, "middleware", ()))
        self._callable = _with_readers(_tools, stack)
        self._descriptors = tuple(tool.descriptor for tool in self._callable.values())
        self.kinds: Mapping[str, str] = {name: tool.kind for name, tool in _tools.items()}
        self.requires = Requirements.union(tool.requires for tool in _tools.values())

    @staticmethod
    def from_iterable(tools: Iterable[Tool[R]]) -> Toolkit[R]:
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

    def namespace(self, prefix: str) -> Toolkit[Needs]:
        """Rename each tool to `prefix__name`. Provider tools keep the name their provider knows."""
        return _make(
            *(
                tool if isinstance(tool, ProviderTool) else tool.renamed(f"{prefix}__{name}")
                for name, tool in self._tools.items()
            )
        )

    def offered(self, env: Env) -> tuple[ToolDescriptor, ...]:
        """The descriptors to send to a model that runs under `env`.

        They leave out the provider tools that `env` does not permit. Calls of those are never seen
        before they run, so the only way to deny them is not to offer them.

        Raises:
            InvalidRule: If a rule of `env` cannot work on these tools.
        """
        descriptors = self._descriptors
        if (tools := self._callable_under(env)) is not self._callable:
            descriptors = tuple(tool.descriptor for tool in tools.values())
        guards = Guards(env)
        if not (guards.wallets or guards.requirements):
            return descriptors
        return tuple(one for one in descriptors if not one.provider or guards.offers(one))

    def matching(self, glob: str) -> list[str]:
        """The names that a rule for `glob` would guard, those in sub-agents too.

        Provider tools are left out, since their calls are never seen.

        Raises:
            InvalidRule: If there are none.
        """
        names = {tool.name: None for tool in _at_any_depth(self) if tool.kind != "provider"}
        if not (found := [*filter(deny(glob).names, names)]):
            raise InvalidRule(f"{glob!r} matches no tool.{did_you_mean(glob, names)}")
        return found

    def wrap(
        self, middleware: Middleware[R], *, only: Collection[str] | None = None
    ) -> Toolkit[Needs | R]:
        """Let each local tool, or those named in `only`, inherit `middleware`.

        It runs outside what they inherited before.
        """
        if not isinstance(middleware, Middleware):
            raise TypeError("wrap takes a function that is decorated with @middleware.")
        local = {name: tool for name, tool in self._tools.items() if isinstance(tool, LocalTool)}
        names = local if only is None else [only] if isinstance(only, str) else only
        if unknown := [name for name in names if name not in local]:
            raise ValueError(f"There is no local tool named {unknown[0]!r} in {self!r}.")
        return Toolkit(self._tools | {name: local[name]._inheriting(middleware) for name in names})

    def run(
        self,
        calls: Iterable[ToolCall],
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        intercept: bool = False,
        earlier: Sequence[ToolResult] | None = None,
        answers: Iterable[Answer] = (),
        keys: Sequence[str] | None = None,
    ) -> Stream[ToolEvent, Needs, Sequence[ToolResult]]:
        """Run `calls` concurrently. One that fails never stops the others.

        Each call gives any number of `ToolProgress` events, then one `ToolOutput`. The state has
        one result for each call, in call order, however the run ends. Cancelling the run cancels
        the calls: those that had begun are `interrupted`, and the rest `cancelled`.

        Args:
            concurrency: How many calls run at once.
            intercept: Acknowledge signals and ask interactions, as an agent's loop does. Otherwise
                they fail as `non_local_tool`.
            earlier: The state in which a run of these calls ended. Only the pending ones run.
            answers: For the questions of those pending calls. Each starts its call once: if the
                stream is opened again, as by `retry`, it goes on from where it was left.
            keys: The `ctx.idempotency_key` of each call, for a caller that may run one again.
                They default to random ones, and a pending call keeps the key that it had.

        Raises:
            ValueError: If an answer fits no open question.
            InvalidRule: On opening, if a rule of the environment cannot work on these tools.
        """
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}.")
        plan = Plan(tuple(calls), concurrency, intercept, earlier, tuple(answers), keys)
        if keys is not None and len({*keys}) != len(plan.calls):
            raise ValueError("keys must hold a different key for each call.")
        if earlier is not None and [r.call_id for r in earlier] != [c.id for c in plan.calls]:
            raise ValueError("earlier must hold one result for each call, in call order.")
        if plan.answers:
            check_answers(earlier or (), plan.answers)
            plan = plan._replace(resumption=Resumption(earlier or ()))
        return Stream(self.requires, lambda env: self._open(env, plan))

    async def call(
        self,
        env: Env[Needs],
        name: str,
        input: JsonObject,
        *,
        handles: Handles = NO_HANDLES,
        on_progress: Callable[[object], Awaitable[object]] | None = None,
    ) -> ToolResult:
        """Call one tool from code, through the same middleware and policy as a model's call.

        `handles` are moved into the call. Code cannot be suspended, so a question that no
        `Approver` answers is `denied`. A large result is not cut. Cancelling this cancels the tool.

        Raises:
            MissingRequirement: If `env` lacks a service that any tool of the toolkit needs.
            InvalidRule: If a rule of `env` cannot work on these tools.
            HandleConsumed: If a handle was passed on before.
        """
        self.requires.check(env)
        check_unused(handles)
        moved = {key: handle.moved() for key, handle in handles.items()}
        call = ToolCall(f"call_{os.urandom(8).hex()}", name, input)
        plan = Plan([call], handles=moved, from_code=True)
        async with self._open(env, plan) as events:
            async for event in events:
                if isinstance(event, ToolOutput):
                    break
                if on_progress is not None:
                    await on_progress(event.event)
        return events.state[0]

    def _open(
        self, env: Env[Any], plan: Plan
    ) -> AbstractAsyncContextManager[Events[ToolEvent, Sequence[ToolResult]], None]:
        if trio.lowlevel.in_trio_run() and (rehearsal := REHEARSAL.get()):
            env = rehearsal.added_to(env)
        batch = Batch(env, self._callable_under(env), plan)
        run = batch.resume if plan.resumption else batch.run
        return open_producer(run, batch.results)  # type: ignore[return-value]  # never suppresses

    def _callable_under(self, env: Env[Any]) -> Mapping[str, AnyTool[Any]]:
        """Raises `InvalidRule`."""
        asking = [rule for one in env.policies(RequireApproval) for rule in one.rules]
        for rules in filter(None, (*(wallet.rules for wallet in env.policies(Wallet)), asking)):
            if (outline := tuple(rule.outline for rule in rules)) not in self._vetted:
                callers = (target for step in env.policies(Step) for target in _targets(step.tools))
                vet(rules, _targets(self), [*callers])
                if len(self._vetted) >= _MAX_VETTED:
                    self._vetted.clear()
                self._vetted.add(outline)
        if self._tools and (shared := env.policies(Installed)):
            return _with_readers(self._callable, (one.middleware for one in shared))
        return self._callable


def _with_readers(
    tools: Mapping[str, AnyTool[Any]], stack: Iterable[Middleware[Any]]
) -> Mapping[str, AnyTool[Any]]:
    """A pager's tool is no member of the toolkit, so it is never renamed, wrapped or doubled."""
    for reader in {one.pager.tool for one in stack if one.pager}:
        if (namesake := tools.get(reader.name)) is None:
            tools = {**tools, reader.name: reader}
        elif namesake is not reader:
            raise DuplicateToolName({reader.name: (namesake.source, reader.source)})
    return tools


def _at_any_depth(tools: Mapping[str, Tool[Any]]) -> Iterator[Tool[Any]]:
    for tool in tools.values():
        yield tool
        if isinstance(tool, LocalTool):
            yield from _at_any_depth(tool.inner)


def _targets(tools: Mapping[str, Tool[Any]]) -> list[Target]:
    return [
        Target(
            tool.name, [one.schema for one in tool.shapes], getattr(tool.handler, "__name__", "")
        )
        if isinstance(tool, LocalTool)
        else Target(tool.name, [tool.arguments.schema], "")
        for tool in _at_any_depth(tools)
    ]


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


R1 = TypeVar("R1")
R2 = TypeVar("R2")
R3 = TypeVar("R3")
R4 = TypeVar("R4")
R5 = TypeVar("R5")
R6 = TypeVar("R6")
R7 = TypeVar("R7")
R8 = TypeVar("R8")

# mypy infers `object` for `*tools: Tool[R]`, so each count up to eight has its own overload.
# fmt: off

class Make(Protocol):
    @overload
    def __call__(self) -> Toolkit[Never]: ...
    @overload
    def __call__(self, a: Tool[R1], /) -> Toolkit[R1]: ...
    @overload
    def __call__(self, a: Tool[R1], b: Tool[R2], /) -> Toolkit[R1 | R2]: ...
    @overload
    def __call__(self, a: Tool[R1], b: Tool[R2], c: Tool[R3], /) -> Toolkit[R1 | R2 | R3]: ...
    @overload
    def __call__(self, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], /) -> Toolkit[R1 | R2 | R3 | R4]: ...
    @overload
    def __call__(self, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], e: Tool[R5], /) -> Toolkit[R1 | R2 | R3 | R4 | R5]: ...
    @overload
    def __call__(self, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], e: Tool[R5], f: Tool[R6], /) -> Toolkit[R1 | R2 | R3 | R4 | R5 | R6]: ...
    @overload
    def __call__(self, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], e: Tool[R5], f: Tool[R6], g: Tool[R7], /) -> Toolkit[R1 | R2 | R3 | R4 | R5 | R6 | R7]: ...
    @overload
    def __call__(self, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], e: Tool[R5], f: Tool[R6], g: Tool[R7], h: Tool[R8], /) -> Toolkit[R1 | R2 | R3 | R4 | R5 | R6 | R7 | R8]: ...
    @overload
    def __call__(self, *all: Tool[R1]) -> Toolkit[R1]: ...


class MakeNamespaced(Protocol):
    @overload
    def __call__(self, prefix: str, /) -> Toolkit[Never]: ...
    @overload
    def __call__(self, prefix: str, a: Tool[R1], /) -> Toolkit[R1]: ...
    @overload
    def __call__(self, prefix: str, a: Tool[R1], b: Tool[R2], /) -> Toolkit[R1 | R2]: ...
    @overload
    def __call__(self, prefix: str, a: Tool[R1], b: Tool[R2], c: Tool[R3], /) -> Toolkit[R1 | R2 | R3]: ...
    @overload
    def __call__(self, prefix: str, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], /) -> Toolkit[R1 | R2 | R3 | R4]: ...
    @overload
    def __call__(self, prefix: str, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], e: Tool[R5], /) -> Toolkit[R1 | R2 | R3 | R4 | R5]: ...
    @overload
    def __call__(self, prefix: str, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], e: Tool[R5], f: Tool[R6], /) -> Toolkit[R1 | R2 | R3 | R4 | R5 | R6]: ...
    @overload
    def __call__(self, prefix: str, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], e: Tool[R5], f: Tool[R6], g: Tool[R7], /) -> Toolkit[R1 | R2 | R3 | R4 | R5 | R6 | R7]: ...
    @overload
    def __call__(self, prefix: str, a: Tool[R1], b: Tool[R2], c: Tool[R3], d: Tool[R4], e: Tool[R5], f: Tool[R6], g: Tool[R7], h: Tool[R8], /) -> Toolkit[R1 | R2 | R3 | R4 | R5 | R6 | R7 | R8]: ...
    @overload
    def __call__(self, prefix: str, /, *all: Tool[R1]) -> Toolkit[R1]: ...


class Compose(Protocol):
    @overload
    def __call__(self) -> Toolkit[Never]: ...
    @overload
    def __call__(self, a: Toolkit[R1], /) -> Toolkit[R1]: ...
    @overload
    def __call__(self, a: Toolkit[R1], b: Toolkit[R2], /) -> Toolkit[R1 | R2]: ...
    @overload
    def __call__(self, a: Toolkit[R1], b: Toolkit[R2], c: Toolkit[R3], /) -> Toolkit[R1 | R2 | R3]: ...
    @overload
    def __call__(self, a: Toolkit[R1], b: Toolkit[R2], c: Toolkit[R3], d: Toolkit[R4], /) -> Toolkit[R1 | R2 | R3 | R4]: ...
    @overload
    def __call__(self, a: Toolkit[R1], b: Toolkit[R2], c: Toolkit[R3], d: Toolkit[R4], e: Toolkit[R5], /) -> Toolkit[R1 | R2 | R3 | R4 | R5]: ...
    @overload
    def __call__(self, a: Toolkit[R1], b: Toolkit[R2], c: Toolkit[R3], d: Toolkit[R4], e: Toolkit[R5], f: Toolkit[R6], /) -> Toolkit[R1 | R2 | R3 | R4 | R5 | R6]: ...
    @overload
    def __call__(self, a: Toolkit[R1], b: Toolkit[R2], c: Toolkit[R3], d: Toolkit[R4], e: Toolkit[R5], f: Toolkit[R6], g: Toolkit[R7], /) -> Toolkit[R1 | R2 | R3 | R4 | R5 | R6 | R7]: ...
    @overload
    def __call__(self, a: Toolkit[R1], b: Toolkit[R2], c: Toolkit[R3], d: Toolkit[R4], e: Toolkit[R5], f: Toolkit[R6], g: Toolkit[R7], h: Toolkit[R8], /) -> Toolkit[R1 | R2 | R3 | R4 | R5 | R6 | R7 | R8]: ...
    @overload
    def __call__(self, *all: Toolkit[R1]) -> Toolkit[R1]: ...
# fmt: on

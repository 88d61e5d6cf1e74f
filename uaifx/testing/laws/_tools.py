"""Laws of tools and middleware."""

import copy
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import attrs
import trio
from hypothesis import strategies as st

from uaifx.effect import Env
from uaifx.llm import Failure, JsonObject, Ok, ToolCall, ToolResult
from uaifx.tools import LocalTool, Middleware, Question, Tool, ToolContext, ToolFailure, Toolkit

from .._anywhere import Trial, run_trial, run_upset_trials
from .._engine._logs import Logs
from ..strategies import invalid_arguments, valid_arguments
from ._law import Law, LawBroken, for_all

_EMPTY = Env.empty()
_TAKES_VALID: Law = "valid arguments give a result or a ToolFailure"

_How: TypeAlias = Literal["answer", "wait", "fail", "crash", "time out", "suspend"]


def check_tool(
    tool: LocalTool[Any],
    env: Env[Any] | Callable[[], Env[Any]] = _EMPTY,
    *,
    arguments: st.SearchStrategy[JsonObject] | None = None,
    mock_clock: bool | None = None,
    examples: int | None = None,
) -> None:
    """Really calls `tool`, without asking for approval, so give it stand-in services.

    Valid `arguments` give a result or a `ToolFailure`, and invalid ones are refused. What an
    idempotent tool did once, it can do again. On the mock clock, which is the default for an
    async tool, it also passes `check_cancel_anywhere`. `env` may be a function that makes one.
    """
    if not isinstance(tool, LocalTool):
        raise TypeError(f"Only a local tool has a handler to check; not {tool!r}.")
    tool = attrs.evolve(tool, needs_approval=False)
    on_mock_clock = tool.is_async if mock_clock is None else mock_clock
    tried: dict[str, JsonObject] = {}  # by how the call ended

    @for_all(examples, input=valid_arguments(tool) if arguments is None else arguments)
    def takes_valid_arguments(input: JsonObject) -> None:
        first, *again = _results(tool, [input] * (1 + tool.idempotent), env, on_mock_clock)
        _require_handled(_TAKES_VALID, input, first)
        if isinstance(first, Ok) and not all(isinstance(result, Ok) for result in again):
            raise LawBroken("an idempotent call can be repeated", f"{input} then gave {again[0]}")
        tried[_kind(first)] = input

    if tried.keys() == {"timeout"}:
        raise LawBroken(_TAKES_VALID, f"every input gave a timeout, such as {tried['timeout']}")

    @for_all(examples, input=invalid_arguments(tool))
    def refuses_invalid_arguments(input: JsonObject | str) -> None:
        (result,) = _results(tool, [input], env, on_mock_clock)
        if _kind(result) != "input_validation_error":
            raise LawBroken("invalid arguments are refused", f"{input!r} gave {result}")

    if on_mock_clock:
        input = tried.get("ok", next(iter(tried.values())))
        _cancel_anywhere(lambda: tool, [input], env, examples, runs=1 + tool.idempotent)


def check_middleware(
    middleware: Middleware[Any] | Callable[[], Middleware[Any]],
    env: Env[Any] | Callable[[], Env[Any]] = _EMPTY,
    *,
    transparent: bool = False,
    examples: int | None = None,
) -> None:
    """Wraps a tool that answers, waits, fails, crashes, times out or suspends, on the mock clock.

    The middleware does not crash, even on invalid arguments, or edit a call in place. It runs a
    tool that is not idempotent at most once, leaves a suspended call pending, and still works after
    it was cancelled anywhere. If it is `transparent`, it changes no result. For one with state,
    pass a function that makes it.
    """
    if inspect.iscoroutinefunction(middleware):
        raise TypeError(f"{middleware!r} is a plain function. Decorate it with @middleware.")

    def wrapped(tool: LocalTool[Any]) -> LocalTool[Any]:
        layer = middleware if isinstance(middleware, Middleware) else middleware()
        if layer.reshaping is not None:
            raise TypeError(f"{layer.name} is typed. Use check_tool(tool.with_middleware(...)).")
        return tool.with_middleware(layer)

    def wraps(inputs: list[JsonObject], idempotent: bool) -> None:
        runs: Counter[str] = Counter()

        async def counted(ctx: ToolContext, **arguments: Any) -> object:
            runs[ctx.call.id] += 1
            return await _probe(ctx, **arguments)

        probe = attrs.evolve(_PROBE, handler=counted, idempotent=idempotent)
        for input, result in zip(inputs, _results(wrapped(probe), inputs, env, True), strict=True):
            if not (isinstance(result, Failure) and isinstance(result.exception, _ProbeCrashed)):
                _require_handled("middleware does not crash", input, result)
            if (times := runs[result.call_id]) > 1 and not idempotent:
                evidence = f"{input} ran it {times} times"
                raise LawBroken("a tool that is not idempotent runs at most once", evidence)
            if input["how"] == "suspend":
                if times and _kind(result) != "pending":
                    raise LawBroken("a suspended call stays pending", f"{input} gave {result}")
            elif transparent:
                (plain,) = _results(_PROBE, [input], _EMPTY, True)
                if result != (plain := attrs.evolve(plain, call_id=result.call_id)):
                    evidence = f"{input} gave {result}, not {plain}"
                    raise LawBroken("transparent middleware changes no result", evidence)

    # However few the examples, a cache meets two calls to mix up, and a retry each way to fail.
    wraps([{"how": "answer", "text": "a"}, {"how": "answer", "text": "b"}], idempotent=True)
    for how in get_args(_How):
        wraps([{"how": how, "text": "a"}], idempotent=False)
    several = st.lists(valid_arguments(_PROBE), min_size=1, max_size=3)
    for_all(examples, inputs=several, idempotent=st.booleans())(wraps)

    @for_all(examples, input=invalid_arguments(_PROBE))
    def bears_invalid_arguments(input: JsonObject | str) -> None:
        (result,) = _results(wrapped(_PROBE), [input], env, True)
        if _kind(result) != "input_validation_error":
            _require_handled("middleware does not crash on invalid arguments", input, result)

    waits: list[JsonObject] = [{"how": "wait", "text": "Hi"}] * 2
    _cancel_anywhere(lambda: wrapped(_PROBE), waits, env, examples, runs=2)


class _ProbeCrashed(ConnectionError):
    pass


async def _probe(ctx: ToolContext, how: _How, text: str) -> str | Failure:
    await ctx.emit(text)
    if how == "fail":
        raise ToolFailure(text)
    if how == "crash":
        raise _ProbeCrashed(text)
    if how == "time out":
        return Failure("timeout", "No result in time. It may have taken effect.")
    if how == "suspend":
        return ctx.suspend([Question("approval", ctx.call)], None)
    await trio.sleep(1 if how == "wait" else 0)
    return text


_PROBE = Tool.make("probe", _probe)


def _results(
    tool: LocalTool[Any],
    inputs: list[Any],
    env: Env[Any] | Callable[[], Env[Any]],
    on_mock_clock: bool,
) -> list[ToolResult]:
    calls = _calls(tool, inputs)
    batch = Toolkit.make(tool).run(calls, concurrency=1)
    results: list[ToolResult] = []

    async def mocked(trial: Trial) -> None:
        results.extend(await trial.run(batch, _made(env)))

    async def real() -> None:
        async with batch.open(_made(env)) as events:
            async for _ in events:
                pass
        results.extend(events.state)

    if on_mock_clock:
        run_trial(mocked)
    else:
        with Logs().listening():  # or shrinking would log a traceback for each attempt
            trio.run(real)
    if (after := [call.input for call in calls]) != inputs:
        raise LawBroken("a call is not edited in place", f"{inputs[0]} became {after[0]}")
    return results


def _require_handled(law: Law, input: JsonObject | str, result: ToolResult) -> None:
    if isinstance(result, Failure) and (result.exception or "validation" in result.kind):
        why = repr(result.exception or result.reason)
        raise LawBroken(law, f"{input!r} gave {result.kind}: {why}") from result.exception


def _cancel_anywhere(
    make: Callable[[], LocalTool[Any]],
    inputs: list[JsonObject],
    env: Env[Any] | Callable[[], Env[Any]],
    sample: int | None,
    *,
    runs: int,
) -> None:
    """A second run hangs on whatever an upset first one did not release."""

    async def scenario(trial: Trial) -> None:
        tool, services = make(), _made(env)
        for _ in range(runs):
            await trial.run(Toolkit.make(tool).run(_calls(tool, inputs)), services)

    run_upset_trials(scenario, sample)


def _kind(result: ToolResult) -> str:
    return result.kind if isinstance(result, Failure) else "ok"


def _calls(tool: LocalTool[Any], inputs: list[Any]) -> list[ToolCall]:
    return [ToolCall(f"call_{n}", tool.name, copy.deepcopy(one)) for n, one in enumerate(inputs)]


def _made(env: Env[Any] | Callable[[], Env[Any]]) -> Env[Any]:
    return env if isinstance(env, Env) else env()

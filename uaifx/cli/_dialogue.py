"""What `run` and `chat` share: a model, tools, their services and a history."""

from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import attrs
import trio

from uaifx.agents import AgentState, Outcome, agent
from uaifx.client import Client
from uaifx.effect import Env, Layer, Requirements, Schedule, service
from uaifx.integrations.local import LocalModel, LocalModelError, local_model
from uaifx.llm import ContentFilterError, ContextLengthError, LanguageModel, Model, to_json
from uaifx.tools import Toolkit

from ._download import DownloadView
from ._errors import CommandError, UsageError, as_command_error, crash
from ._history import HistoryFile
from ._loading import load_layer, load_toolkit
from ._models import Embedded, build_request, choose_model
from ._output import Output
from ._screen import Screen
from ._views import JsonView, PersonView, View

_UNFINISHED: dict[Outcome | None, str] = {
    "truncated": "The answer was cut short (truncated). Raise --max-tokens, or ask for less.",
    "filtered": "The provider's filter stopped the answer (filtered). Reword the prompt.",
    "step_limit": "The model was still calling tools (step_limit). Raise --max-steps.",
    "suspended": "An interaction tool awaits an answer, which this command cannot give "
    "(suspended). Leave that tool out, or run the agent from Python.",
}


class Unfinished(CommandError):
    """The run stopped short without an error. In JSON, its result line has said so."""

    in_json = False


@attrs.frozen
class Plan:
    """The arguments, loaded and checked. Nothing has been opened or downloaded yet."""

    args: Namespace
    model: Model | Embedded
    toolkit: Toolkit[Any]
    layers: list[tuple[str, Layer[Any, Any]]]
    file: HistoryFile | None

    @property
    def text_may_not_last(self) -> bool:
        """Whether a turn's text may turn out to lead up to a call, or be taken back by a reset."""
        own_model = any(LanguageModel in layer.provides for _, layer in self.layers)
        return bool(self.toolkit) or self.args.restart or own_model


def make_plan(args: Namespace) -> Plan:
    model = choose_model(args.model, args.base_url)
    file = None if args.history is None else HistoryFile(args.history)
    toolkit = load_toolkit(args.tools)
    layers = [(spec, load_layer(spec)) for spec in args.env]
    provided: set[object] = {LanguageModel}
    if isinstance(model, Embedded):
        provided.add(LocalModel)
    for spec, layer in layers:
        _check(layer.requires.without(provided), f"an --env before {spec}")
        provided |= layer.provides
    _check(toolkit.requires.without(provided), "--env module:attribute")
    return Plan(args, model, toolkit, layers, file)


def _check(missing: Requirements, way: str) -> None:
    if missing:
        needs = "; ".join(
            f"{name} (needed by {', '.join(users)})"
            for name, users in zip(missing.names, missing.values(), strict=True)
        )
        raise UsageError(f"Missing service: {needs}. Name a Layer that provides it with {way}.")


class Dialogue:
    def __init__(self, plan: Plan, env: Env[Any], model: Model, screen: Screen) -> None:
        self.model = model
        self.screen = screen
        self.history = plan.file.loaded if plan.file else ()
        self._plan = plan
        self._env = env
        self._view: View = (
            JsonView(screen.output)
            if plan.args.json
            else PersonView(
                screen, text_may_not_last=plan.text_may_not_last, verbose=plan.args.verbose
            )
        )

    async def ask(self, prompt: str) -> None:
        """Run the agent, and raise `CommandError` unless it finishes or signals.

        However it ends, cancellation included, the history is kept and saved.
        """
        args = self._plan.args
        request = build_request(args, self.model, self.history, prompt)
        task = agent(request, self._plan.toolkit, max_steps=args.max_steps)
        state = None
        try:
            async with task.open(self._env) as run:
                state = run.state
                self._view.start()
                async for event in run:
                    self._view.show(event)
                    await self.screen.output.drain()
        except Exception as error:
            failure = as_command_error(error, self.model)
            if state is not None:
                failure.details.update(steps=state.steps, usage=to_json(state.usage))
            raise failure from error
        finally:
            if state is not None:
                await self._keep(state)
        if reason := _UNFINISHED.get(run.state.outcome):
            raise Unfinished(reason)

    async def _keep(self, state: AgentState) -> None:
        try:
            # A prompt that was refused would get every later one refused with it.
            if state.steps or not isinstance(state.error, ContextLengthError | ContentFilterError):
                self.history = state.history
                if self._plan.file is not None:
                    with trio.CancelScope(shield=True):
                        await trio.to_thread.run_sync(self._plan.file.save, self.history)
        finally:
            self._view.finish(state)


@asynccontextmanager
async def open_dialogue(plan: Plan, output: Output) -> AsyncIterator[Dialogue]:
    screen = Screen(output)
    retry = Schedule.exponential(1.0).jittered().take(plan.args.retries)
    client = Client(retry=retry, restart=plan.args.restart)
    layers: list[tuple[str | None, Layer[Any, Any]]] = list(plan.layers)
    if isinstance(plan.model, Embedded):
        # As late as it can be, so that a broken --env shows before a long download.
        users = (at for at, (_, layer) in enumerate(layers) if LocalModel in layer.requires)
        embedded = local_model(plan.model.spec, on_progress=DownloadView(screen))
        layers.insert(next(users, len(layers)), (None, embedded))
    try:
        async with screen.running(), client, AsyncExitStack() as stack:
            env: Env[Any] = client.env
            for spec, layer in layers:
                try:
                    env = await stack.enter_async_context(env.provide(layer))
                except Exception as error:
                    if spec is None:
                        raise
                    raise CommandError(crash(f"Opening --env {spec} failed", error)) from error
            screen.settle()
            model = plan.model if isinstance(plan.model, Model) else service(env, LocalModel).model
            yield Dialogue(plan, env, model, screen)
    except LocalModelError as error:
        advice = "" if plan.args.model else " (or pass --model to use another model)."
        raise CommandError(f"{str(error).rstrip('.') if advice else error}{advice}") from error

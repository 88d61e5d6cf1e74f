"""What `run` and `chat` share: a model, tools, their services and a history."""

from argparse import Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from fnmatch import fnmatchcase
from typing import Any

import attrs
import trio

from uaifx.agents import AgentState, Budget, Outcome, agent, open_questions
from uaifx.client import Client
from uaifx.effect import Env, Schedule, service
from uaifx.integrations.local import LocalModel, LocalModelError, local_model
from uaifx.llm import ContentFilterError, ContextLengthError, LanguageModel, Model, to_json
from uaifx.tools import Answer, RequireApproval, Toolkit

from ._errors import CommandError, as_command_error
from ._history import HistoryFile
from ._loading.models import Embedded, build_request, choose_model
from ._loading.services import Services, load_services
from ._loading.toolset import Toolset, load_toolset
from ._resuming import describe, resume_command
from ._terminal.asking import asking
from ._terminal.download import DownloadView
from ._terminal.output import Output
from ._terminal.reporting import warn
from ._terminal.screen import Screen
from ._terminal.views import JsonView, PersonView, View

_UNFINISHED: dict[Outcome | None, str] = {
    "truncated": "The answer was cut short (truncated). Raise --max-tokens, or ask for less.",
    "filtered": "The provider's filter stopped the answer (filtered). Reword the prompt.",
    "step_limit": "The model was still calling tools (step_limit). Raise --max-steps.",
    "over_budget": "The run used up its tokens (over_budget). Raise --budget.",
}


class Unfinished(CommandError):
    """The run stopped short without an error. In JSON, its result line has said so."""

    in_json = False


class Suspended(Unfinished):
    status = 3

    def __init__(self) -> None:
        super().__init__("A call waits for an answer (suspended). A new prompt would drop it.")


@attrs.frozen
class Plan:
    """The arguments, loaded and checked. Nothing has been opened or downloaded yet."""

    args: Namespace
    model: Model | Embedded
    tools: Toolset
    services: Services
    file: HistoryFile | None

    @property
    def text_may_not_last(self) -> bool:
        """Whether a turn's text may turn out to lead up to a call, or be taken back by a reset."""
        own_model = any(LanguageModel in layer.provides for _, layer in self.services.layers)
        return bool(self.tools) or self.args.restart or own_model


def make_plan(args: Namespace) -> Plan:
    model = choose_model(args.model, args.base_url)
    file = None if args.history is None else HistoryFile(args.history)
    tools = load_toolset(args)
    built_in = [LanguageModel, LocalModel] if isinstance(model, Embedded) else [LanguageModel]
    return Plan(args, model, tools, load_services(args, tools.own.requires, built_in), file)


class Dialogue:
    def __init__(
        self, plan: Plan, toolkit: Toolkit[Any], env: Env[Any], model: Model, screen: Screen
    ) -> None:
        self.model = model
        self.screen = screen
        self.history = plan.file.loaded if plan.file else ()
        self._args = plan.args
        self._file = plan.file
        self._toolkit = toolkit
        self._env = env
        self._view: View = (
            JsonView(screen.output)
            if plan.args.json
            else PersonView(
                screen, text_may_not_last=plan.text_may_not_last, verbose=plan.args.verbose
            )
        )

    async def ask(self, prompt: str | None, answers: Sequence[Answer] = ()) -> None:
        """Run the agent, and raise `CommandError` unless it finishes or signals.

        Without a prompt, it resumes. However it ends, cancellation included, the history is kept
        and saved.
        """
        with self._file.claimed() if self._file and prompt is None else nullcontext():
            outcome = await self._run(prompt, answers)
        if outcome == "suspended":
            raise Suspended
        if outcome not in ("finished", "signalled"):
            raise Unfinished(_UNFINISHED.get(outcome, f"The run did not finish ({outcome})."))

    def show_open_questions(self) -> None:
        """With the commands that answer them. In JSON, the result line has both."""
        if self._file and not self._args.json and (questions := open_questions(self.history)):
            command = resume_command(self._args, self._file.path)
            text = describe(questions, command, ascii_only=not self.screen.is_unicode)
            self.screen.output.stderr.write(text)

    async def _run(self, prompt: str | None, answers: Sequence[Answer]) -> Outcome | None:
        args, env = self._args, self._env
        request = build_request(args, self.model, self.history, prompt)
        task = agent(request, self._toolkit, max_steps=args.max_steps, answers=answers)
        if args.budget is not None:
            env = env.with_policy(Budget(tokens=args.budget))
        state = None
        try:
            async with asking(env, self.screen) as env, task.open(env) as run:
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
                await self._keep(state, prompt)
        return run.state.outcome

    async def _keep(self, state: AgentState, prompt: str | None) -> None:
        resume = None
        try:
            # A prompt that was refused would get every later one refused with it.
            refused = isinstance(state.error, ContextLengthError | ContentFilterError)
            if prompt is not None and refused and not state.steps:
                return
            self.history = state.history
            suspended = state.outcome == "suspended"
            if suspended and self._file is None and self._args.command == "run":
                self._file = HistoryFile.temporary()
            if self._file is not None:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(self._file.save, self.history)
                resume = resume_command(self._args, self._file.path) if suspended else None
        finally:
            self._view.finish(state, resume)


@asynccontextmanager
async def open_dialogue(plan: Plan, output: Output) -> AsyncIterator[Dialogue]:
    screen = Screen(output)
    retry = Schedule.exponential(1.0).jittered().take(plan.args.retries)
    client = Client(retry=retry, restart=plan.args.restart)
    embedded = None
    if isinstance(plan.model, Embedded):
        embedded = local_model(plan.model.spec, on_progress=DownloadView(screen))
    try:
        async with screen.running(), client, AsyncExitStack() as stack:
            toolkit = await stack.enter_async_context(plan.tools.open(output))
            env = _with_approvals(client.env, plan.args.ask, toolkit, output)
            env = await stack.enter_async_context(plan.services.open(env, embedded))
            screen.settle()
            model = plan.model if isinstance(plan.model, Model) else service(env, LocalModel).model
            yield Dialogue(plan, toolkit, env, model, screen)
    except LocalModelError as error:
        advice = "" if plan.args.model else " (or pass --model to use another model)."
        raise CommandError(f"{str(error).rstrip('.') if advice else error}{advice}") from error


def _with_approvals(
    env: Env[Any], globs: Sequence[str], toolkit: Toolkit[Any], output: Output
) -> Env[Any]:
    if not globs:
        return env
    for glob in globs:
        # Not an error, as the tools of sub-agents are not known here.
        if not any(fnmatchcase(name, glob) for name in toolkit):
            warn(f"--ask {glob} matches no tool, unless a sub-agent has one.", output)
    return env.with_policy(
        RequireApproval(lambda call: any(fnmatchcase(call.name, glob) for glob in globs))
    )

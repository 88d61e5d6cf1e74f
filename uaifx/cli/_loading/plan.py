"""What `run`, `chat` and `batch` share: a model, tools, their services and the rules for them."""

from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import attrs

from uaifx.agents import AgentEvent, AgentState, Compaction, Journal, agent
from uaifx.client import Client
from uaifx.effect import Env, Schedule, Stream, service
from uaifx.integrations.local import LocalModel, LocalModelError, local_model
from uaifx.llm import LanguageModel, Model, Usage
from uaifx.llm._usage import Bill
from uaifx.tools import Answer, InvalidRule, RequireApproval, Toolkit

from .._errors import CommandError, UsageError
from .._terminal.download import DownloadView
from .._terminal.screen import Screen
from .code import load_output_type
from .models import Embedded, build_request, choose_model
from .services import Services, load_services
from .toolset import Toolset, load_toolset


@attrs.frozen
class Agent:
    """A `Plan` that is open: its servers run, and its services are in `env`."""

    plan: "Plan"
    model: Model
    env: Env[Any]
    newest_tools: Callable[[], Awaitable[Toolkit[Any]]]

    async def task(
        self, journal: Journal, prompt: str | None, answers: Sequence[Answer] = ()
    ) -> Stream[AgentEvent, Any, AgentState]:
        """A run for `prompt`. Without one, it goes on where the journal stopped."""
        args = self.plan.args
        return agent(
            build_request(args, self.model, (), prompt),
            await self.newest_tools(),
            output=self.plan.output_type,
            max_steps=args.max_steps,
            answers=answers,
            journal=journal,
        )


@attrs.frozen
class Plan:
    """The arguments, loaded and checked. Nothing has been opened or downloaded yet."""

    args: Namespace
    model: Model | Embedded
    tools: Toolset
    services: Services
    output_type: Any

    @property
    def text_may_not_last(self) -> bool:
        """Whether a turn's text may turn out to lead up to a call, or be taken back by a reset."""
        own_model = any(LanguageModel in layer.provides for _, layer in self.services.layers)
        return bool(self.tools) or self.args.restart or self.args.compact or own_model

    @asynccontextmanager
    async def open(self, screen: Screen) -> AsyncIterator[Agent]:
        args, embedded = self.args, None
        retry = Schedule.exponential(1.0).jittered().take(args.retries)
        if isinstance(self.model, Embedded):
            embedded = local_model(self.model.spec, on_progress=DownloadView(screen))
        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(Client(retry=retry, restart=args.restart))
                newest_tools = await stack.enter_async_context(self.tools.open(screen.output))
                env = _with_rules(client.env, args, await newest_tools())
                env = await stack.enter_async_context(self.services.open(env, embedded))
                screen.settle()
                model = service(env, LocalModel).model if embedded else self.model
                assert isinstance(model, Model)
                yield Agent(self, _priced(model, args), env, newest_tools)
        except LocalModelError as error:
            advice = "" if args.model else " (or pass --model to use another model)."
            raise CommandError(f"{str(error).rstrip('.') if advice else error}{advice}") from error


def make_plan(args: Namespace) -> Plan:
    model = choose_model(args.model, args.base_url)
    if args.max_cost is not None and isinstance(model, Model):
        _check_price_is_known(_priced(model, args))
    tools = load_toolset(args)
    output_type = args.output_type and load_output_type(args.output_type)
    built_in = [LanguageModel, LocalModel] if isinstance(model, Embedded) else [LanguageModel]
    return Plan(args, model, tools, load_services(args, tools.own.requires, built_in), output_type)


def _priced(model: Model, args: Namespace) -> Model:
    return attrs.evolve(model, price=args.price or model.price)


def _check_price_is_known(model: Model) -> None:
    if Bill(str(model), model.price, Usage(1, 1)).dollars() is None:
        raise UsageError(
            f"--max-cost needs the price of {model}, which is unknown. Give it with --price, or "
            "install uaifx's `prices` extra if it is a listed model."
        )


def _with_rules(env: Env[Any], args: Namespace, toolkit: Toolkit[Any]) -> Env[Any]:
    for glob in args.ask:
        try:
            toolkit.matching(glob)
            env = env.with_policy(RequireApproval(glob))
        except InvalidRule as error:
            raise UsageError(f"--ask {glob} would guard nothing. {error}") from None
    return env.with_policy(Compaction(window=args.window)) if args.compact else env

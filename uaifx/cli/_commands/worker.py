"""`uaifx worker`: run durable agents for a Temporal server."""

import signal
from argparse import Namespace
from typing import Any

import trio

from uaifx._extras import require_extra
from uaifx.client import Client
from uaifx.integrations.temporal import DEFAULT_TASK_QUEUE, DurableAgents, DurableError, connect
from uaifx.llm import LanguageModel

from .._errors import CommandError, UsageError
from .._loading.code import load_attribute
from .._loading.services import load_services
from .._terminal.output import Output
from .._terminal.reporting import show_log, warn
from .._terminal.signals import Signals, run_until_signal


def worker(args: Namespace, output: Output) -> int:
    require_extra("temporal", "A worker", CommandError)
    agents = _load_agents(args.agents)
    services = load_services(args, agents.requires, [LanguageModel])
    queue = args.task_queue or DEFAULT_TASK_QUEUE
    if not args.verbose:  # only this log says why a run failed
        show_log(output)

    async def work(_: Signals) -> int:
        try:
            async with (
                connect(task_queue=queue) as temporal,
                Client() as client,
                services.open(client.env) as env,
                temporal.serve(agents, env, drain=args.drain),
            ):
                # Only the first signal is taken here. The next one cancels the command.
                with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
                    warn(f"Serving {', '.join(agents.names)} on the task queue {queue}.", output)
                    await anext(signals)
                warn(f"Draining for up to {args.drain:g} s. Ctrl-C stops at once.", output)
        except DurableError as error:
            advice = "Check TEMPORAL_ADDRESS and the other TEMPORAL_* variables."
            raise CommandError(f"{error}. {advice}") from error
        return 0

    return run_until_signal(work, output)


def _load_agents(spec: str) -> DurableAgents[Any]:
    found = load_attribute("worker", spec, lambda value: isinstance(value, DurableAgents))
    if not isinstance(found, DurableAgents):
        raise UsageError(
            f"{spec} is of type {type(found).__name__}. Name the result of durable(...), "
            "from uaifx.integrations.temporal."
        )
    return found

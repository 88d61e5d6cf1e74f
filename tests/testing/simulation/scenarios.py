"""What the simulator's tests share."""

import pytest

from uaifx import Request, Toolkit, agent, tool
from uaifx.testing import ScenarioFailed, simulate

CALM = ["delays", "io_failures", "model_failures", "cancellation", "crashes"]


def only(*mishaps):
    return [mishap for mishap in CALM if mishap not in mishaps]


def run_of(sim, *tools, **options):
    kit = tools[0] if tools and isinstance(tools[0], Toolkit) else Toolkit.make(*tools)
    return agent(Request(sim.model, prompt="Go."), kit, **options)


def passes(scenario, examples=20, **options):
    simulate(scenario, examples=examples, seed=0, **options)


def fails(scenario, words=None, **options):
    with pytest.raises(ScenarioFailed, match=words) as caught:
        simulate(scenario, **{"examples": 300, "seed": 0} | options)
    return caught.value


def deeds(failure):
    """The timeline without its times."""
    return [" ".join(line.split()[2:]) for line in failure.timeline]


def calls_in(state):
    return [call for message in state.history for call in message.tool_calls]


def results_in(state):
    return [result for message in state.history for result in message.tool_results]


async def racing(sim):
    balances = {"ann": 100, "bob": 100}
    names = {*balances}  # whose order depends on PYTHONHASHSEED
    sim.always(lambda: min(balances.values()) >= 0)

    @tool
    async def withdraw(name: str, amount: int) -> None:
        if name in names and 0 < amount <= balances[name]:
            await sim.io()
            balances[name] -= amount

    await sim.run(run_of(sim, withdraw))

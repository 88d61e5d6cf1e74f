"""A simulation keeps the types of what passes through it."""

from typing import assert_type

from uaifx import AgentState, Request, agent
from uaifx.testing import Simulation, simulate


class Bank:
    async def total(self) -> int:
        return 200


async def scenario(sim: Simulation) -> None:
    bank = sim.unreliable(Bank())
    assert_type(await bank.total(), int)
    run = agent(Request(sim.model, prompt="Go."), output=int, journal=sim.journal())
    assert_type(await sim.run(run, sim.env.bind(Bank).to(bank)), AgentState[int])


simulate(scenario, examples=500, without=["crashes"])

"""What a scenario is given."""

import inspect
import math
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, cast, final

import trio

from uaifx.agents import Journal
from uaifx.effect import Env, Stream
from uaifx.llm import Json, LanguageModel, Model, decode_json, encode_json
from uaifx.tools import Answer, Approver, Question

from .._engine._scheduler import is_users
from .._scripted import Script, ScriptLine
from ._example import Example
from ._model import MODEL
from ._runs import CrashingJournal
from ._timeline import Line
from ._unreliable import unreliable

S = TypeVar("S")
T = TypeVar("T")

Scenario: TypeAlias = Callable[["Simulation"], Awaitable[object]]


@final
class Simulation:
    """What `simulate` gives to a scenario. Make your stand-ins afresh inside the scenario."""

    model: Model
    """For `Request(sim.model, ...)`. It calls any offered tool, for sub-agents too."""
    env: Env[LanguageModel]
    """Bind your services to this. Its model answers whichever `Model` a request names."""
    nursery: trio.Nursery
    """For background tasks. They are cancelled when the scenario ends."""
    person: Approver
    """A policy, for `env.with_policy(sim.person)`: someone who is asked while the run goes on.
    They approve, deny or leave the question open, at once or late."""

    def __init__(self, _example: Example, _nursery: trio.Nursery, /) -> None:
        self._example = _example
        self.model = MODEL
        self.env = _example.stage.rehearsal.added_to(_example.model.env)
        self.nursery = _nursery
        self.person = Approver(_example.person)

    @property
    def disturbed(self) -> bool:
        """Whether anything has been made to fail, or a run cancelled or crashed, so far."""
        return self._example.choices.disturbed

    def always(self, invariant: Callable[[], object]) -> None:
        """Check `invariant` after every step of every task. It may return False, or assert."""
        if inspect.iscoroutinefunction(invariant) or not callable(invariant):
            raise TypeError("always takes a plain function, as in always(lambda: total() == 200).")
        self._example.judge.invariants.append((invariant, Line.of(sys._getframe(1))))

    def allow(self, tool: str, /, **arguments: Sequence[Json]) -> None:
        """Narrow the model: `sim.allow("pay", amount=[30, 60])`.

        An agent that is offered an allowed tool calls only those. Each keyword lists the values
        for one argument, and the others are still generated.
        """
        if not isinstance(tool, str):
            raise TypeError('allow takes the name of a tool, as in allow("pay").')
        if not all(isinstance(one, list | tuple | range) and one for one in arguments.values()):
            raise TypeError('Give a list of values for each argument: allow("pay", to=["ann"]).')
        listed = {name: [*values] for name, values in arguments.items()}
        self._example.explorer.allowed[tool] = decode_json(encode_json(listed))

    def script(self, *replies: ScriptLine) -> None:
        """Fix what the model says, as for a `ScriptedModel`. After the last reply it says "Done.".

        It may still be slow or fail, and the models of sub-agents are still explored.
        """
        self._example.model.script = Script(replies)

    async def io(self, *, fails: bool = True) -> None:
        """Await this in a stand-in wherever the real service would use the network.

        It takes no time, milliseconds, minutes, or longer than the nearest timeout. Unless `fails`
        is false, it may then raise `ConnectionError`.
        """
        frame = sys._getframe(1)
        while not is_users(frame) and frame.f_back is not None:
            frame = frame.f_back
        await self._io(Line.of(frame), fails)

    def unreliable(self, stand_in: T) -> T:
        """`stand_in`, with `io()` before and after each of its async methods.

        So a method may fail without taking effect, or take effect and then fail. There is also an
        `io()` before an `async with` block is entered, and before each item of an `async for`.
        What a method returns is not wrapped. `stand_in` may also be one async function.
        """
        return cast(T, unreliable(stand_in, self._io))

    def journal(self) -> Journal:
        """A new journal, for `agent(..., journal=)`. Its run may crash, and then goes on from it.

        In a crash nothing that awaits gets to finish, whether or not it is shielded.
        """
        return CrashingJournal(self._example.runs)

    async def answer(self, questions: Iterable[Question]) -> list[Answer]:
        """Wait as a person would, and approve, deny or answer a suspended run's questions."""
        return [await self._example.person.answer(question) for question in questions]

    async def run(
        self,
        stream: Stream[Any, Any, S],
        env: Env[Any] | None = None,
        *,
        within: float = math.inf,
        raises: tuple[type[Exception], ...] = (),
    ) -> S:
        """Read `stream` under `env` or `sim.env`, check the promises, and give its state.

        It returns however the run ended, also if the simulation cancelled it or made its model
        fail. Several may run at once.

        Args:
            within: Cancel a run that takes more than so many mock seconds.
            raises: The errors that may end it, besides a `ModelError`. One that keeps it from
                opening, such as `JournalBusy`, is raised.
        """
        if not isinstance(stream, Stream):
            raise TypeError("sim.run takes a stream, as in sim.run(agent(request, toolkit)).")
        env = self.env if env is None else env
        services = env._select(stream.requires).values()
        self._example.look_into({type(service).__name__: service for service in services})
        return cast(S, await self._example.runs.read(stream, env, within, raises))

    async def _io(self, site: Line | str, fails: bool) -> None:
        self._example.runs.before_io()
        await self._example.waits.io(site, fails)

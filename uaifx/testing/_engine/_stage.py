"""One go at a scenario, with everything that watches it."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from uaifx.effect import open_plain_nursery
from uaifx.tools._run._call import REHEARSAL, Rehearsal

from ._askings import Askings
from ._calls import CALLS, CallWatch
from ._reading import Reading
from ._referee import Referee
from ._scheduler import Scheduler


class Stage:
    def __init__(
        self, referee: Referee, scheduler: Scheduler, askings: Askings, calls: CallWatch
    ) -> None:
        self._referee = referee
        self._scheduler = scheduler
        self._askings = askings
        self._calls = calls
        self.rehearsal = Rehearsal(calls)
        scheduler.before_step = calls.before_step

    def reading(self, within: float) -> Reading:
        return Reading(
            self._referee, self._scheduler, self._askings, self.rehearsal, self._calls.begun, within
        )

    def perform(self, scenario: Callable[[trio.Nursery], Awaitable[None]]) -> None:
        """`scenario` gets a nursery for background tasks, which end with it."""

        async def main() -> None:
            REHEARSAL.set(self.rehearsal)
            trios = sys.get_asyncgen_hooks().firstiter

            def first_iteration(generator: Any) -> None:
                if (run := CALLS.get()) is not None:
                    # It is held, or the collector would hide it.
                    run.generators.append((generator, trio.lowlevel.current_task()))
                if trios is not None:
                    trios(generator)

            sys.set_asyncgen_hooks(firstiter=first_iteration)  # Trio puts back its own
            async with open_plain_nursery() as nursery:
                await scenario(nursery)
                nursery.cancel_scope.cancel()

        self._scheduler.run(main)

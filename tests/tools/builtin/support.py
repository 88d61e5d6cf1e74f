import trio
import trio.testing

from tests.tools.support import ENV
from uaifx import Tool, Toolkit


class Probe:
    """A tool that takes `seconds`, gives or raises `outcomes` in turn, and then counts its runs."""

    def __init__(self, *outcomes, name="probe", seconds=0, idempotent=True, **options):
        self.starts = []
        self.running = self.peak = 0
        script = list(outcomes)

        async def run(a: object = None, b: object = None):
            self.starts.append(trio.current_time())
            outcome = script.pop(0) if script else len(self.starts)
            self.running += 1
            self.peak = max(self.peak, self.running)
            try:
                await trio.sleep(seconds)
            finally:
                self.running -= 1
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        self.tool = Tool.make(name, run, idempotent=idempotent, **options)
        self.kit = Toolkit.make(self.tool)


async def call(kit, name="probe", env=ENV, **input):
    return await kit.call(env, name, input)


async def together(*jobs):
    """Start each coroutine once the one before it is blocked, and give their results."""
    results = [None] * len(jobs)

    async def run(position):
        results[position] = await jobs[position]

    async with trio.open_nursery() as nursery:
        for position in range(len(jobs)):
            nursery.start_soon(run, position)
            await trio.testing.wait_all_tasks_blocked()
    return results


async def within(seconds, job):
    with trio.move_on_after(seconds):
        return await job

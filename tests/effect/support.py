"""Ways to disturb work at every point, and to see what it leaves behind."""

import gc
import sys
import weakref
from contextlib import asynccontextmanager, contextmanager

import trio


class _CancelAtStep(trio.abc.Instrument):
    def __init__(self, step):
        self.left = step
        self.scope = trio.CancelScope()

    def after_task_step(self, task):
        self.left -= 1
        if self.left == 0:
            self.scope.cancel()


def _tasks(task):
    nurseries = task.child_nurseries
    return {task}.union(*(_tasks(child) for n in nurseries for child in n.child_tasks))


async def cancel_at_each_step(attempt):
    """Run `attempt(scope)` again and again, cancelling `scope` one scheduler step later.

    No attempt may leave a task or an unfinished async generator.
    """
    hooks, generators = sys.get_asyncgen_hooks(), []
    for step in range(1, 1000):
        instrument = _CancelAtStep(step)
        before = _tasks(trio.lowlevel.current_root_task())
        trio.lowlevel.add_instrument(instrument)
        sys.set_asyncgen_hooks(firstiter=generators.append)
        try:
            await attempt(instrument.scope)
        finally:
            sys.set_asyncgen_hooks(*hooks)
            trio.lowlevel.remove_instrument(instrument)
        assert [one for one in generators if one.ag_frame is not None] == []
        assert _tasks(trio.lowlevel.current_root_task()) == before
        if not instrument.scope.cancel_called:
            assert step > 3
            return
    raise AssertionError("The work never finished.")


@asynccontextmanager
async def resource(log, name, *, closing=0, error=None):
    """Logs its opening, and its closing with what it saw."""
    await trio.lowlevel.checkpoint()
    await trio.lowlevel.cancel_shielded_checkpoint()
    log.append(f"+{name}")
    seen = ""
    try:
        yield name
    except BaseException as raised:
        seen = f" {type(raised).__name__}"
        raise
    finally:
        await trio.sleep(closing)
        log.append(f"-{name}{seen}")
        if error is not None:
            raise error


class Big:
    """Stands for a value that is too large to wait for the garbage collector."""


@contextmanager
def freed_without_gc():
    """Gives a maker of values that must all be gone when the block ends."""
    made = []

    def make():
        made.append(weakref.ref(value := Big()))
        return value

    gc.disable()
    try:
        yield make
        assert made
        assert [ref() for ref in made] == [None] * len(made)
    finally:
        gc.enable()
